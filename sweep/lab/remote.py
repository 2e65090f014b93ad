"""What a Dask worker runs, and what travels to it and back. No file system is shared."""

import io
import platform
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import sweep
from sweep import cache
from sweep.device.host import exclusive
from sweep.errors import SweepError
from sweep.evaluate.setup import connect
from sweep.files import writing
from sweep.graph.load import model_files
from sweep.study.cell import run_cell
from sweep.study.prepare import model_of
from sweep.study.task import CellTask, Progress
from sweep.targets import installed_targets
from sweep.targets.device import State


@dataclass(frozen=True)
class Capabilities:
    version: str
    machine: str
    targets: Mapping[str, State]


def capabilities() -> Capabilities:
    """Runs on a Dask worker."""
    with exclusive(lambda _message: None):  # A probe would disturb a sweep that is timing.
        targets = installed_targets().values()
        states = {each.name: connect(each, (), None).device.state for each in targets}
    return Capabilities(sweep.__version__, platform.node(), states)


@dataclass(frozen=True)
class PackedTask:
    """A cell's task with the files that only the client has."""

    task: CellTask
    model: tuple[str, str, bytes] | None
    """The content's hash, the file's name, and a zip of it with its external data."""
    inputs: bytes | None
    samples: bytes | None
    """A zip of their folder in the cache."""


def _zip(files: Sequence[Path], root: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.relative_to(root))
    return buffer.getvalue()


def unzip(data: bytes, folder: Path) -> None:
    with writing(folder), zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.extractall(folder)  # zipfile keeps every name inside the folder.


def pack(task: CellTask) -> PackedTask:
    """The user's text, images and code are read here, so a worker gets arrays alone."""
    if (entry := task.model).pipeline and not entry.pipeline.function:
        raise SweepError(f"{entry.name} is a whole job, which cannot be sent to Dask. Use --shard.")
    model = model_of(task)
    files, samples = model_files(model.path), model.samples.folder
    return PackedTask(
        replace(task, model=replace(entry, inputs=None, samples=None, preprocessor=None)),
        None if model.seeded else (model.content, model.path.name, _zip(files, model.path.parent)),
        model.inputs_file.read_bytes() if model.own_inputs else None,
        _zip(list(samples.iterdir()), samples) if model.own_inputs else None,
    )


def run_remotely(packed: PackedTask) -> tuple[str, bytes]:
    """Runs on a Dask worker. Returns the result as JSON, and a zip of the cell's files."""
    task, entry = packed.task, packed.task.model
    with exclusive(lambda _message: None), cache.scratch() as folder, cache.scratch() as aside:
        if packed.model:
            content, name, data = packed.model
            home = cache.entry("received", cache.key(content, name), lambda to: unzip(data, to))
            entry = replace(entry, source=str(home / name), sources={})
        if packed.inputs is not None:
            (aside / "inputs.npz").write_bytes(packed.inputs)
            entry = replace(entry, inputs=aside / "inputs.npz")
        if packed.samples is not None:
            unzip(packed.samples, aside / "samples")
            entry = replace(entry, samples=aside / "samples")
        result = run_cell(replace(task, model=entry), folder, Progress())
        result = result.with_cell(source=task.source)
        files = _zip([file for file in folder.rglob("*") if file.is_file()], folder)
        cache.prune()
    return result.model_dump_json(), files
