"""A folder to send to a package's makers. It is made of generated inputs alone, and is written
only once its own script has shown the change."""

import json
import platform
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep import cache, files
from sweep.device.job import Job
from sweep.device.runtimes import Runtime
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.inspector import inputs_of, repeatable
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.explanation.answers import Configuration, find_errors
from sweep.explanation.error import companions
from sweep.graph.load import read_graph
from sweep.lab.bisect.outcome import Bisection
from sweep.study.metadata import cut_folders
from sweep.study.plan import Flags
from sweep.study.prepare import set_up
from sweep.study.strategies.releases import Kind
from sweep.study.task import CellTask
from sweep.transform.flags.parse import combine
from sweep.transform.output import write_model
from sweep.workload import npz

_SCRIPT = Path(__file__).with_name("reproduce.py")
_SETTINGS = ("provider", "plugin", "adapter", "provider_options", "opt_level", "threads", "config")
_FAULTS = (Kind.FAILS, Kind.WRONG_OUTPUT)


def write_bug_report(
    output: Path,
    task: CellTask,
    own: Setup,
    workers: Workers,
    pair: Sequence[Flags],
    result: Bisection,
) -> Bisection:
    """`pair` has the flags of the release before and of the one after."""
    if not result.before:
        return result.replace(notes=(f"There is no change to write to {output}.",))
    entry = replace(task.model, samples=None, inputs=None, dims=own.model.inputs.dims)
    good, bad = (combine(own.baseline_flags, f) for f in (pair if result.worse else pair[::-1]))
    why = "on generated inputs its script does not show the change, and yours are kept out"
    try:
        with cache.scratch() as scratch:
            setup = with_reference(set_up(replace(task, model=entry), scratch), workers)
            built = Configuration.build(setup, workers, bad, scratch)
            runtimes = connect(setup.target, good, None).runtime, built.job.runtime
            for job, tolerance, share in _models(built, workers, result, scratch):
                with files.beside(output.absolute()) as folder, files.writing(output):
                    _fill(folder, job, workers, setup, result, tolerance)
                    cut_folders(folder / "model.onnx", Path(task.source))
                    ran = [_reproduce(folder, each, setup.protocol.timeout_s) for each in runtimes]
                    if _shows(result.kind, *ran):
                        text = _readme(setup, result, share, runtimes, [said for _, said in ran])
                        files.write_atomic(folder / "README.md", text)
                        logs = shutil.ignore_patterns("profile*")
                        shutil.copytree(folder, output, ignore=logs, dirs_exist_ok=True)
                        note = f"{output} holds {share} of your model's weights, and no sample."
                        return result.replace(report=str(output), notes=(note,))
    except (ModelError, WorkerFault) as error:
        why = f"on generated inputs, {str(error).rstrip('.')}"
    return result.replace(notes=(f"No bug report is written: {why}.",))


def _models(
    built: Configuration, workers: Workers, result: Bisection, scratch: Path
) -> list[tuple[Job, float, str]]:
    """The smallest piece, if there is one, and the whole. Each with the error that is a fault."""
    setup, piece = built.setup, scratch / "piece.onnx"
    assert setup.reference
    whole = repeatable(built.job), max(setup.reference.tolerance, setup.target.tolerance), "all"
    given = read_graph(setup.model.path).graph
    found = result.kind in _FAULTS and find_errors(setup, workers, built, given, scratch, piece)
    if not (found and found.divergence):
        return [whole]
    npz.save(npz.load_saved(companions(piece)[0]), inputs := scratch / "piece.npz")
    job = replace(built.job, model=piece, inputs=inputs)
    kept, every = (len(read_graph(each.model).graph.initializer) for each in (job, built.job))
    return [(job, found.divergence.tolerance, "some" if kept < every else "all"), whole]


def _fill(
    folder: Path, job: Job, workers: Workers, setup: Setup, result: Bisection, tolerance: float
) -> None:
    write_model(job.model, folder / "model.onnx")
    npz.save_plainly(inputs_of(job), folder / "inputs.npz")
    settings: dict[str, Any] = {key: getattr(job, key) for key in (*_SETTINGS, "disabled")}
    settings["kind"] = result.kind
    if result.kind in _FAULTS:
        plain = Job(job.model, job.inputs, opt_level="disable", op_libraries=job.op_libraries)
        npz.save_plainly(workers.inspector.inspect(plain).outputs[0], folder / "expected.npz")
        settings["tolerance"] = tolerance
    elif result.kind is Kind.CYCLES and setup.target.cycles:
        estimating = setup.target.cycles.options(Path("profile.csv"))
        settings["provider_options"] = {**job.provider_options, **estimating}
    files.write_atomic(folder / "settings.json", json.dumps(settings, indent=2) + "\n")
    shutil.copyfile(_SCRIPT, folder / _SCRIPT.name)


def _reproduce(folder: Path, runtime: Runtime, timeout_s: float) -> tuple[int, str]:
    """Its exit status and its last line."""
    command = [runtime.python, "-I", "-X", "utf8", _SCRIPT.name]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        return 1, f"(no answer in {timeout_s:.0f} s)"
    lines = done.stdout.decode(errors="replace").splitlines()
    said = next((line for line in lines[::-1] if line.startswith("onnxruntime ")), None)
    return done.returncode, said or f"(ends with status {done.returncode})"


def _shows(kind: Kind | None, good: tuple[int, str], bad: tuple[int, str]) -> bool:
    if good[0] or bool(bad[0]) != (kind in _FAULTS):
        return False
    before, after = (said.partition(": ")[2] for _, said in (good, bad))
    is_timed = kind is Kind.SLOWER  # Then they read "median N ms".
    return float(after.split()[1]) > float(before.split()[1]) if is_timed else before != after


def _readme(
    setup: Setup, result: Bisection, share: str, runtimes: Sequence[Runtime], said: Sequence[str]
) -> str:
    runs = "".join(
        f"$ pip install {' '.join(runtime.requirements)}\n$ python reproduce.py\n{line}\n"
        for runtime, line in zip(runtimes, said, strict=True)
    )
    claim = result.summary.removeprefix(result.model)
    return (
        f"# {result.package} {result.before} to {result.after}: {result.kind}\n\n"
        f"`model.onnx`{claim}\n\n```console\n{runs}```\n\n"
        f"Seen on {setup.connection.device.name}, with {platform.platform()} and Python "
        f"{platform.python_version()}. `settings.json` has the session's settings.\n\n"
        f"`model.onnx` holds {share} of the original model's weights, with its names. "
        "`inputs.npz` comes from generated inputs, not from anyone's data."
        + " `expected.npz` is what the CPU computes with all optimization off."
        * (result.kind in _FAULTS)
        + "\n"
    )
