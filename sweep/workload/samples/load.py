"""A cell's inputs: the set that is checked and timed, and the samples that measure accuracy."""

import functools
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import onnx

from sweep import cache
from sweep.errors import SweepError
from sweep.files import read_text, stamp
from sweep.workload import npz
from sweep.workload.inputs import Inputs, make_inputs
from sweep.workload.samples import Provenance, prepare
from sweep.workload.samples.arrays import one_set
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.feeds import Spool, from_feeds
from sweep.workload.samples.readers import Reader, is_array_file, reader_for
from sweep.workload.samples.source import MAX_SAMPLES, Sample, Source, subset
from sweep.workload.samples.store import INDEX, Samples, place_of, read_stored, recall, store
from sweep.workload.samples.tokens import implied
from sweep.workload.signature import ports_of
from sweep.workload.sources import ModelFile
from sweep.workload.usercode import UserFunction

SamplesArgument = str | os.PathLike[str] | Iterable[Mapping[str, np.ndarray]]

_MOST_GENERATED, _FEWEST_GENERATED = 13, 2
_GENERATED_BYTES = 32 * 2**20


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
    model = Consumer(graph, file, dims, ports_of(graph, dims), preprocessor, one_size)
    if samples is None:
        return _from_inputs(inputs, model) if inputs else _generated(model)
    if inputs is None:
        stored = _read(samples, model)
        return _timed(stored, model), stored
    timed = _from_inputs(inputs, model)[0]
    if one_size:  # The timed set decides the one size.
        model = replace(model, dims=timed.dims, ports=ports_of(graph, timed.dims))
    return timed, _read(samples, model)


def _generated(model: Consumer) -> tuple[Inputs, Samples]:
    timed = make_inputs(model.graph, model.dims)
    size_bytes = Sample("", timed.arrays).size_bytes
    count = min(_MOST_GENERATED, max(_FEWEST_GENERATED, _GENERATED_BYTES // max(1, size_bytes)))
    sets = (
        Sample("generated inputs", made.arrays, made.made_up)
        for made in (make_inputs(model.graph, model.dims, seed=n + 1) for n in range(count))
    )
    key = cache.key(readers_key(), stamp(model.file.path), npz.digest(timed.arrays))
    return timed, recall(key, lambda: store(sets, model.graph, Provenance.GENERATED, ()))


def _from_inputs(path: Path, model: Consumer) -> tuple[Inputs, Samples]:
    if is_array_file(path) and (given := one_set(path, ports_of(model.graph, {}))) is not None:
        timed = model.inputs(given)
        following = implied(given, timed.shapes, model.ports)
        made_up = tuple(name for name in timed.made_up if name not in following)
        only = Sample(str(path), timed.arrays, made_up)
        return timed, store([only], model.graph, Provenance.INPUTS, ())
    stored = _read(path, model)
    return _timed(stored, model), stored


def _timed(stored: Samples, model: Consumer) -> Inputs:
    if stored.origin is Provenance.GENERATED:
        return make_inputs(model.graph, model.dims)
    return model.inputs(npz.load_saved(stored.typical))


def _read(given: SamplesArgument, model: Consumer) -> Samples:
    if not isinstance(given, str | os.PathLike):
        notes = list(given.notes) if isinstance(given, Spool) else []
        return _store(from_feeds(given, model.ports, "`samples`"), model, "`samples`", notes)
    if function := UserFunction.read(os.fspath(given)):
        return _store(
            from_feeds(function.items(), model.ports, str(function)), model, str(function), []
        )
    path = Path(given).absolute()
    try:
        if (path / INDEX).is_file():
            return _stored(path, model)
        reader = reader_for(path, model)
    except OSError as error:
        place = error.filename or path
        raise SweepError(f"Cannot read {place}: {error.strerror}. Check the path.") from error
    stamps = [stamp(file) for file in reader.files]
    wanted = model.ports, model.dims, model.one_size, stamp(model.file.path)
    key = cache.key(readers_key(), stamps, reader.notes, wanted)
    return recall(key, lambda: _from_files(reader, model, str(path)))


def _stored(folder: Path, model: Consumer) -> Samples:
    stored = read_stored(folder)
    if model.one_size and not stored.alike:
        files = (*stored.calibration, *stored.search, *stored.held_out)
        for _ in prepare.of_one_size(
            (Sample(place_of(f), npz.load_saved(f)) for f in files), model.ports
        ):
            pass  # It raises at the first that differs.
    return stored


def _from_files(reader: Reader, model: Consumer, origin: str) -> Samples:
    notes = list(reader.notes)
    return _store(chosen(reader.open(), notes), model, origin, notes)


def chosen(source: Source, notes: list[str]) -> Iterator[Sample]:
    """All of its samples, or as many as the limits allow."""
    notes += source.notes
    if len(positions := subset(source)) < source.count:
        notes.append(
            f"A seeded choice of {len(positions)} of the {source.count} samples is used: "
            f"{prepare.LIMITS}."
        )
    return source.read(positions)


def in_order(given: Path | Spool, model: Consumer, notes: list[str]) -> Generator[Sample]:
    """The first samples as they come, with none left out and no input made up."""
    if isinstance(given, Spool):
        samples = from_feeds(given, model.ports, "`samples`")
    elif function := UserFunction.read(str(given)):
        samples = from_feeds(function.items(), model.ports, str(function))
    else:
        source = reader_for(given, model).open()
        samples = source.read(range(min(source.count, MAX_SAMPLES + 1)))
    yield from prepare.within_limits(prepare.batched_and_fitted(samples, model.ports), notes)


def _store(samples: Iterable[Sample], model: Consumer, origin: str, notes: list[str]) -> Samples:
    feeds = prepare.batched_and_fitted(samples, model.ports)
    feeds = prepare.completed(feeds, model, notes)
    if model.one_size:
        feeds = prepare.of_one_size(feeds, model.ports)
    feeds = at_least_one(prepare.within_limits(feeds, notes), origin)
    return store(feeds, model.graph, Provenance.SAMPLES, notes)


def at_least_one(samples: Iterator[Sample], origin: str) -> Iterator[Sample]:
    if (first := next(samples, None)) is None:
        raise SweepError(f"{origin} holds no samples. Give at least one.")
    yield first
    yield from samples


@functools.cache
def readers_key() -> str:
    """A digest of the code that reads and generates inputs, so that a change reuses nothing."""
    code = [read_text(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return cache.key(code, [found.version for found in distributions(name="transformers")])
