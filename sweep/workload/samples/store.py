"""Samples as the workers read them: a cache entry with a file a sample, and their split."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from sweep import cache
from sweep.documents import Record, parse, read_json, write_json
from sweep.errors import SweepError
from sweep.files import read_text, replace, write_atomic, writing
from sweep.workload import npz
from sweep.workload.axes import needed_inputs
from sweep.workload.samples import Provenance
from sweep.workload.samples.doubt import doubt_about
from sweep.workload.samples.source import Sample, shuffled

HELD_OUT_SHARE = 0.4
MOST_CALIBRATING = 64
INDEX = "sweep-samples.json"


@dataclass(frozen=True)
class Samples:
    key: str
    """A digest of the contents."""
    origin: Provenance
    folder: Path
    calibration: tuple[Path, ...]
    search: tuple[Path, ...]
    """Empty with fewer than five samples."""
    held_out: tuple[Path, ...]
    """Empty with a single set."""
    typical: Path
    """A sample of median size."""
    alike: bool
    """All have the same shapes."""
    notes: tuple[str, ...] = ()
    doubt: str | None = None
    """Why these samples cannot show that a limit is met, and what to give instead."""

    @property
    def files(self) -> tuple[Path, ...]:
        return (*self.calibration, *self.search, *self.held_out)

    @property
    def reported(self) -> tuple[Path, ...]:
        """Those to report a figure on: the held-out ones, or else the only set."""
        return self.held_out or self.calibration


class _Index(Record):
    format: int = 1
    key: str
    origin: Provenance
    places: tuple[str, ...]
    """Where each sample came from."""
    typical: int
    alike: bool
    notes: tuple[str, ...]
    doubt: str | None = None


def store(
    samples: Iterable[Sample],
    model: onnx.ModelProto | None,
    origin: Provenance,
    notes: Sequence[str],
) -> Samples:
    """Save each distinct sample. `notes` is read last, so the samples' reader may add to it.

    Without a model, they are a pipeline's, which gets all of their arrays.
    """
    with cache.scratch() as draft:
        index = _write(samples, model, origin, draft)
        index = index.replace(notes=(*notes, *index.notes))
        write_json(draft / INDEX, index)
        return read_stored(as_entry(draft, "samples", cache.key(index.model_dump())))


def as_entry(draft: Path, kind: str, key: str) -> Path:
    """Move a scratch folder's files into the cache, under a key that only writing them told."""

    def move(folder: Path) -> None:
        with writing(folder):
            for file in list(draft.iterdir()):
                replace(file, folder / file.name)

    return cache.entry(kind, key, move)


def _write(
    samples: Iterable[Sample], model: onnx.ModelProto | None, origin: Provenance, folder: Path
) -> _Index:
    inputs = [value.name for value in needed_inputs(model)] if model else None
    digests: dict[str, str] = {}
    made_up: dict[str, None] = {}
    constant: dict[str, np.ndarray] = {}
    places, sizes, shapes, repeats = [], [], set(), 0
    for sample in samples:
        feed = {n: sample.arrays[n] for n in (sample.arrays if inputs is None else inputs)}
        labels = {name: array for name, array in sample.arrays.items() if name not in feed}
        if (digest := npz.digest(feed)) in digests:
            repeats += 1
            continue
        npz.save(feed, file := _file(folder, len(digests)))
        if labels:
            npz.save(labels, _labels_file(file))
        made_up |= dict.fromkeys(sample.made_up)
        earlier = constant if digests else feed
        constant = {name: a for name, a in earlier.items() if np.array_equal(a, feed.get(name, ()))}
        digests[digest] = npz.digest(labels)
        places.append(sample.where)
        sizes.append(sample.size_bytes)
        shapes.add(tuple(array.shape for array in feed.values()))
    repeated = repeats and origin is not Provenance.GENERATED
    return _Index(
        key=cache.key(list(digests.items())),
        origin=Provenance.INPUTS if origin is Provenance.SAMPLES and len(places) == 1 else origin,
        places=tuple(places),
        typical=sizes.index(sorted(sizes)[len(sizes) // 2]),
        alike=len(shapes) == 1,
        notes=(f"Samples that repeat another are left out: {repeats}.",) if repeated else (),
        doubt=doubt_about(model, list(made_up), constant) if model else None,
    )


def read_stored(folder: Path) -> Samples:
    index = _read_index(folder)
    files = [_file(folder, position) for position in shuffled(len(index.places))]
    if missing := [file for file in files if not file.is_file()]:
        raise SweepError(f"{missing[0]} is missing. Give the samples that {folder} was made from.")
    held_out = max(1, round(HELD_OUT_SHARE * len(files))) if len(files) > 1 else 0
    rest = files[held_out:]
    calibrating = min(MOST_CALIBRATING, math.ceil(len(rest) * 2 / 3))
    return Samples(
        key=index.key,
        origin=index.origin,
        folder=folder,
        calibration=tuple(rest[:calibrating]),
        search=tuple(rest[calibrating:]),
        held_out=tuple(files[:held_out]),
        typical=_file(folder, index.typical),
        alike=index.alike,
        notes=index.notes,
        doubt=index.doubt,
    )


def recall(key: str, make: Callable[[], Samples]) -> Samples:
    """The samples that were made under this key before, if the cache still has them."""
    if link := cache.lookup("samples-link", key):
        if folder := cache.lookup("samples", read_text(link / "name")):
            return read_stored(folder)
        cache.discard(link)
    samples = make()
    name = samples.folder.name.removeprefix("samples-")
    cache.entry("samples-link", key, lambda folder: write_atomic(folder / "name", name))
    return samples


def place_of(file: Path) -> str:
    """Where a stored sample came from, for a message."""
    if not (file.parent / INDEX).is_file() or not file.stem.isdecimal():
        return str(file)
    return _read_index(file.parent).places[int(file.stem)]


def labels_of(file: Path) -> Mapping[str, np.ndarray]:
    """The arrays that came with a stored sample and feed no input."""
    return npz.load_saved(_labels_file(file)) if _labels_file(file).is_file() else {}


def _read_index(folder: Path) -> _Index:
    return parse(_Index, read_json(folder / INDEX), folder / INDEX)


def _file(folder: Path, position: int) -> Path:
    return folder / f"{position:05}.npz"


def _labels_file(file: Path) -> Path:
    return file.with_suffix(".labels.npz")
