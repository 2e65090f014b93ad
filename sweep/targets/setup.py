"""Adding a runtime, and the state of every target on this machine."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.device import host, runtimes, system
from sweep.device.job import CPU_PROVIDER
from sweep.device.runtimes import Runtime
from sweep.documents import Record
from sweep.errors import SweepError, spelling
from sweep.targets import installed_targets
from sweep.targets.detect import NoAnswer, ask_runtime, detect
from sweep.targets.device import ARM, Device, processor_here
from sweep.workspace import Workspace


class Diagnosis(Record):
    format: int = 1
    host: dict[str, Any]
    targets: dict[str, Device]
    warnings: tuple[str, ...]


def diagnose(workspace: Workspace) -> Diagnosis:
    # The load first, before the probes add to it.
    warnings = host.load_warnings() + host.accelerator_warnings()
    warnings += host.power_warnings() + host.lock_screen_warnings()
    warnings += host.disk_warnings(workspace.root, cache.root())
    return Diagnosis(
        host=host.describe_host(),
        targets={name: detect(target).device for name, target in installed_targets().items()},
        warnings=tuple(dict.fromkeys(warnings)),
    )


def runtime_version(runtime: Runtime) -> str:
    """Its ONNX Runtime's version. Raises SweepError if a worker cannot run in it."""
    try:
        offer = ask_runtime(runtime, CPU_PROVIDER)
    except NoAnswer as error:
        offer = str(error)
    if isinstance(offer, str):
        raise SweepError(
            f"{runtime.python} cannot run a worker: {offer} "
            "It needs Python 3.10 or newer, with numpy and onnxruntime."
        )
    return offer.onnxruntime


def add_runtime(
    name: str,
    python: str | None = None,
    requirements: Sequence[str] = (),
    ep_library: Path | None = None,
) -> Runtime:
    """Register `python`, or build an environment from it where there are requirements."""
    folder = runtimes.environment_folder(name)
    if runtimes.find_runtime(name):
        raise SweepError(f"The runtime '{name}' exists. Remove it first, or choose another name.")
    if ep_library and not ep_library.is_file():
        raise SweepError(f"Cannot find the provider library {ep_library}. Check the path.")
    # Not resolved: a venv's interpreter is a link, and its target is another environment.
    found = shutil.which(python) if python else sys.executable
    if found is None:
        raise SweepError(f"Cannot find the interpreter {python}. Give the path of a python.")
    interpreter = str(Path(found).absolute())
    if not (python or requirements or ep_library):
        requirements = _preset(spelling(name))
    if requirements and folder.exists():
        raise SweepError(f"{folder} is in the way. Delete it, or choose another name.")
    library = str(ep_library.absolute()) if ep_library else None
    try:
        runtime = Runtime(
            name=name.strip(),
            python=runtimes.build_environment(name, interpreter, requirements)
            if requirements
            else interpreter,
            requirements=tuple(requirements),
            ep_library=library or ("winml" if spelling(name) == "winml" else None),
        )
        runtime_version(runtime)
    except (SweepError, KeyboardInterrupt):
        if requirements:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    runtimes.register(runtime)
    return runtime


def _preset(name: str) -> tuple[str, ...]:
    if name not in ("dml", "winml"):
        raise SweepError(
            f"Say what the runtime '{name}' is, with --python PATH, --requirement SPEC or "
            "--ep-library FILE. Only dml and winml need none."
        )
    if not system.IS_WINDOWS:
        raise SweepError(f"The runtime '{name}' exists on Windows alone. Run this command there.")
    if name == "winml":
        return ("windowsml[with-ort]", "numpy")
    return ("onnxruntime-windowsml",) if processor_here() == ARM else ("onnxruntime-directml",)
