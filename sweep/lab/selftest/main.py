"""The checks in order, on each real target, in a workspace that is thrown away."""

import platform
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sweep
from sweep import cache
from sweep.device.host import exclusive
from sweep.device.runtimes import get_runtime, list_runtimes
from sweep.errors import SweepError
from sweep.lab.api import run
from sweep.lab.selftest import expectations, processes
from sweep.lab.selftest.records import Check, SelfTest, judged
from sweep.privacy import anonymous
from sweep.results.records import Results
from sweep.targets import Target, get_target
from sweep.targets.device import Device, State
from sweep.targets.setup import Diagnosis
from sweep.workspace import PACKAGED, Workspace

MODEL, SMALL_MODEL = "zoo:resnet-18", "zoo:resnet-demo"


def self_test(diagnosis: Diagnosis, on_check: Callable[[Check], None]) -> SelfTest:
    """Whatever stops one target's checks is a failed check, and the others go on."""
    checks: list[Check] = []
    runs: list[Results] = []
    for name, device in diagnosis.targets.items():
        for found in _of_target(get_target(name), device, diagnosis.host["processor"]):
            if isinstance(found, Results):
                runs.append(found)
            else:
                checks.append(found)
                on_check(found)
    return SelfTest(
        sweep_version=sweep.__version__,
        checks=tuple(checks),
        diagnosis=diagnosis,
        cells=tuple(cell for results in runs for cell in results.cells),
        trials=tuple(trial for results in runs for trial in results.trials),
    )


def _of_target(target: Target, device: Device, processor: str) -> Iterator[Check | Results]:
    yield expectations.of_device(target, device, processor)
    if device.state is not State.REAL:
        return
    try:
        with cache.scratch() as folder:
            yield (results := _sweep(target, folder))
            yield from expectations.of_sweep(target, results)
            if not results.champions:
                return
            kept, runtime = Workspace(folder).results, get_runtime(device.runtime)
            with exclusive(lambda _waiting: None):
                check = processes.of_champion(
                    results.champions[0], kept / results.run.id, runtime.python, runtime.ep_library
                )
            yield check
            yield processes.of_kill(target.name, SMALL_MODEL, Workspace(folder / "killed"))
    except SweepError as error:
        yield judged(target.name, "sweep", False, str(error))


def _sweep(target: Target, folder: Path) -> Results:
    is_npu = target.name == "qnn_npu"
    return run(
        models=MODEL,
        targets=target.name,
        baseline="precision=w8a16" if is_npu else (),
        hypotheses=expectations.FALLS_BACK if is_npu else "h_gelu",  # A no-op, so only the control.
        force=True,
        require_device=True,
        iterations=100,
        workspace=folder,
    )


def shareable(report: SelfTest, workspace: Workspace) -> Any:
    """Its JSON, without paths and without the names of the user and the machine."""
    pythons = (Path(runtime.python).parent for runtime in list_runtimes())
    folders = Path.home(), Path.cwd(), workspace.root, cache.root(), sys.prefix, PACKAGED, *pythons
    names = Path.home().name, platform.node()
    return anonymous(report.model_dump(mode="json"), map(str, folders), names)
