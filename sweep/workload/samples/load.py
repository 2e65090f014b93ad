"""A cell's inputs: the set that is checked and timed, and the samples that measure accuracy."""

import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from importlib.metadata import distributions
from itertools import chain
from pathlib import Path

import numpy as np
import onnx

from sweep import cache
from sweep.errors import SweepError
from sweep.files import read_text, reading, stamp, stamps
from sweep.workload import npz
from sweep.workload.inputs import Inputs, make_inputs
from sweep.workload.samples import Provenance, prepare
from sweep.workload.samples.arrays import one_set
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.feeds import Given, from_program, name_of
from sweep.workload.samples.readers import is_array_file, reader_for
from sweep.workload.samples.source import MAX_SAMPLES, Sample, chosen
from sweep.workload.samples.store import INDEX, Samples, place_of, read_stored, recall, store
from sweep.workload.samples.tokens import implied
from sweep.workload.signature import ports_of
from sweep.workload.sources import ModelFile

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
    model = Consumer(graph, file, dims, preprocessor, one_size)
    if samples is None:
        return _from_inputs(inputs, model) if inputs else _generated(model)
    given = Path(samples) if isinstance(samples, str | os.PathLike) else samples
    if inputs is None:
        return _with_typical(given, model)
    timed = _from_inputs(inputs, model)[0]
    if one_size:  # The timed set decides the one size.
        model = replace(model, dims=timed.dims)
    return timed, _read(given, model)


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
    return _with_typical(path, model)


def _with_typical(given: Given, model: Consumer) -> tuple[Inputs, Samples]:
    samples = _read(given, model)
    is_real = samples.origin is not Provenance.GENERATED
    return model.inputs(npz.load_saved(samples.typical) if is_real else {}), samples


def _read(given: Given, model: Consumer) -> Samples:
    notes: list[str] = []
    keep = functools.partial(store_given, given=given, graph=model.graph, notes=notes)
    if samples := from_program(given, model.ports, notes):
        return keep(prepare.whole_feeds(samples, model, notes))
    assert isinstance(given, Path)
    with reading(path := given.absolute()):
        if (path / INDEX).is_file():
            return _stored(path, model)
    return from_files(path, model, notes, keep, purpose="model")


def from_files(
    path: Path,
    model: Consumer,
    notes: list[str],
    keep: Callable[[Iterator[Sample]], Samples],
    purpose: str,
) -> Samples:
    """What `keep` makes of the feeds. Unchanged files are decoded once for each purpose."""
    reader = reader_for(path, model, notes)
    files = stamps((*reader.files, model.file.path))
    key = cache.key(readers_key(), files, notes, model.ports, model.dims, model.one_size, purpose)
    return recall(
        key, lambda: keep(prepare.whole_feeds(chosen(reader.open(), notes), model, notes))
    )


def _stored(folder: Path, model: Consumer) -> Samples:
    stored = read_stored(folder)
    if model.one_size and not stored.alike:
        samples = (Sample(place_of(file), npz.load_saved(file)) for file in stored.files)
        for _ in prepare.of_one_size(samples, model.ports):
            pass  # It raises at the first that differs.
    return stored


def in_order(given: Given, model: Consumer, notes: list[str]) -> Generator[Sample]:
    """The first samples as they come, with none left out and no input made up."""
    if (samples := from_program(given, model.ports, notes)) is None:
        assert isinstance(given, Path)
        source = reader_for(given, model, notes).open()
        samples = source.read(range(min(source.count, MAX_SAMPLES + 1)))
    yield from prepare.within_limits(prepare.batched_and_fitted(samples, model.ports), notes)


def store_given(
    feeds: Iterable[Sample], given: Given, graph: onnx.ModelProto | None, notes: list[str]
) -> Samples:
    """The user's samples: at least one, and no more than the limits allow."""
    few = prepare.within_limits(feeds, notes)
    if (first := next(few, None)) is None:
        raise SweepError(f"{name_of(given)} holds no samples. Give at least one.")
    return store(chain([first], few), graph, Provenance.SAMPLES, notes)


@functools.cache
def readers_key() -> str:
    """A digest of the code that reads and generates inputs, so that a change reuses nothing."""
    code = [read_text(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return cache.key(code, [found.version for found in distributions(name="transformers")])
