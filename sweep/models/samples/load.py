"""A cell's inputs: the set that is checked and timed, and the samples that measure accuracy."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from sweep import cache
from sweep.errors import SweepError
from sweep.models import npz
from sweep.models.inputs import Inputs, make_inputs
from sweep.models.samples import prepare
from sweep.models.samples.arrays import one_set
from sweep.models.samples.readers import ARRAYS, open_source
from sweep.models.samples.signature import Ports, input_names, ports_of
from sweep.models.samples.source import Sample, files_under, subset
from sweep.models.samples.store import INDEX, Origin, Samples, read_stored, store
from sweep.models.sources import ModelFile

SamplesArgument = str | os.PathLike[str] | Iterable[Mapping[str, np.ndarray]]

_MOST_GENERATED, _FEWEST_GENERATED = 13, 2
_GENERATED_BYTES = 32 * 2**20


@dataclass(frozen=True)
class _Model:
    """What the samples have to suit."""

    graph: onnx.ModelProto
    file: ModelFile
    dims: Mapping[str, int]
    ports: Ports
    preprocessor: Path | None
    one_size: bool

    def inputs(self, given: Mapping[str, np.ndarray]) -> Inputs:
        with cache.scratch() as folder:
            npz.save(given, folder / "inputs.npz")
            return make_inputs(self.graph, self.dims, folder / "inputs.npz")


def load_samples(
    graph: onnx.ModelProto,
    file: ModelFile,
    *,
    dims: Mapping[str, int],
    inputs: Path | None = None,
    samples: SamplesArgument | None = None,
    preprocessor: Path | None = None,
    one_size: bool = False,
) -> tuple[Inputs, Samples]:
    """The set to check and time, and the samples. `one_size` is for static shapes.

    The set is `inputs` if given, else a sample of median size, else generated. An iterator of
    samples is used up: pass `Samples.folder` to read them again.
    """
    model = _Model(graph, file, dims, ports_of(graph, dims), preprocessor, one_size)
    if samples is None:
        return _from_inputs(inputs, model) if inputs else _generated(model)
    stored = _read(samples, model)
    if inputs is None:
        is_generated = stored.origin is Origin.GENERATED
        return make_inputs(graph, dims) if is_generated else _typical(stored, model), stored
    timed = _from_inputs(inputs, model)[0]
    if one_size and stored.origin is not Origin.GENERATED:
        both = Sample(str(inputs), timed.arrays), Sample("the samples", _arrays(stored))
        list(prepare.of_one_size(both, model.ports))
    return timed, stored


def _generated(model: _Model) -> tuple[Inputs, Samples]:
    timed = make_inputs(model.graph, model.dims)
    size_bytes = Sample("", timed.arrays).size_bytes
    count = min(_MOST_GENERATED, max(_FEWEST_GENERATED, _GENERATED_BYTES // max(1, size_bytes)))
    sets = (
        Sample("generated inputs", make_inputs(model.graph, model.dims, seed=seed).arrays)
        for seed in range(1, count + 1)
    )
    key = cache.key(npz.digest(timed.arrays), count)
    return timed, _recall(key) or _remember(key, store(sets, [*model.ports], Origin.GENERATED, ()))


def _from_inputs(path: Path, model: _Model) -> tuple[Inputs, Samples]:
    is_array_file = path.suffix.lower() in ARRAYS and path.is_file()
    if is_array_file and (given := one_set(path, ports_of(model.graph, {}))) is not None:
        typed = {
            n: npz.convert(a, model.ports[n].dtype, f"{path}: '{n}'") for n, a in given.items()
        }
        timed = model.inputs(typed)
        return timed, store([Sample(str(path), timed.arrays)], [*model.ports], Origin.INPUTS, ())
    stored = _read(path, model)
    return _typical(stored, model), stored


def _typical(stored: Samples, model: _Model) -> Inputs:
    return model.inputs(_arrays(stored))


def _arrays(stored: Samples) -> dict[str, np.ndarray]:
    return npz.load_saved(stored.typical)


def _read(given: SamplesArgument, model: _Model) -> Samples:
    if not isinstance(given, str | os.PathLike):
        return _store(_yielded(given, model.ports, "the samples"), model, "The iterable", [])
    path = Path(given).absolute()
    if (path / INDEX).is_file():
        return read_stored(path)
    files = files_under(path) if path.is_dir() else [path]
    key = cache.key([_stamp(file) for file in files], model.ports, model.dims, model.one_size)
    return _recall(key) or _remember(key, _from_files(path, files, model))


def _from_files(path: Path, files: list[Path], model: _Model) -> Samples:
    source = open_source(path, files, model.ports)
    positions = subset(source) if source.count else []
    notes = list(source.notes)
    if len(positions) < source.count:
        notes.append(
            f"A seeded choice of {len(positions)} of the {source.count} samples is used: "
            f"{prepare.LIMITS}."
        )
    return _store(source.read(positions), model, str(path), notes)


def _yielded(feeds: Iterable[Mapping[str, np.ndarray]], ports: Ports, of: str) -> Iterator[Sample]:
    for index, feed in enumerate(feeds):
        where = f"{of}, index {index}"
        names = input_names(feed, ports, where)
        yield Sample(where, {new: np.asarray(feed[old]) for old, new in names.items()})


def _store(samples: Iterable[Sample], model: _Model, origin: str, notes: list[str]) -> Samples:
    feeds = prepare.feeds(samples, model.ports)
    feeds = prepare.completed(feeds, model.ports, lambda given: model.inputs(given).arrays, notes)
    if model.one_size:
        feeds = prepare.of_one_size(feeds, model.ports)
    feeds = _at_least_one(prepare.within_limits(feeds, notes), origin)
    return store(feeds, list(model.ports), Origin.SAMPLES, notes)


def _at_least_one(samples: Iterator[Sample], origin: str) -> Iterator[Sample]:
    if (first := next(samples, None)) is None:
        raise SweepError(f"{origin} holds no samples. Give at least one.")
    yield first
    yield from samples


def _stamp(file: Path) -> tuple[str, int, int, int]:
    with npz.reading(file):
        status = file.stat()
    return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _recall(key: str) -> Samples | None:
    """The samples that were made from the same files before, if the cache still has them."""
    link = cache.lookup("samples-link", key)
    name = (link / "name").read_text(encoding="utf-8") if link else None
    folder = cache.lookup("samples", name) if name else None
    return read_stored(folder) if folder else None


def _remember(key: str, samples: Samples) -> Samples:
    name = samples.folder.name.removeprefix("samples-")
    cache.entry("samples-link", key, lambda to: (to / "name").write_text(name, encoding="utf-8"))
    return samples
