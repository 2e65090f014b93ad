"""Samples that a program yields: an iterable in Python, or `FILE.py:FUNCTION`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sweep import cache
from sweep.errors import SweepError
from sweep.workload import npz
from sweep.workload.samples.prepare import within_limits
from sweep.workload.samples.source import Sample
from sweep.workload.samples.store import as_entry
from sweep.workload.signature import Ports, by_input

_HOW = "Yield a dict of arrays by input name for each sample."


@dataclass(frozen=True)
class Spool:
    """The feeds of an iterable, kept on disk so that each cell of a run can read them."""

    folder: Path
    count: int
    notes: tuple[str, ...]

    def __iter__(self) -> Iterator[Mapping[str, np.ndarray]]:
        cache.require_whole(self.folder)
        return (npz.load_saved(self.folder / f"{index}.npz") for index in range(self.count))


def spool(feeds: Iterable[object]) -> Spool:
    digests, notes = [], list[str]()
    with cache.scratch() as draft:
        for index, sample in enumerate(within_limits(_samples(feeds, "`samples`"), notes)):
            npz.save(sample.arrays, draft / f"{index}.npz")
            digests.append(npz.digest(sample.arrays))
        return Spool(as_entry(draft, "spool", cache.key(digests)), len(digests), tuple(notes))


def from_feeds(feeds: object, ports: Ports, origin: str) -> Iterator[Sample]:
    for sample in _samples(feeds, origin):
        yield Sample(sample.where, by_input(sample.arrays, ports, sample.where))


def _samples(feeds: object, origin: str) -> Iterator[Sample]:
    """A feed may also be a tuple of arrays in the inputs' order, or one array."""
    if isinstance(feeds, Mapping | str) or not isinstance(feeds, Iterable):
        raise SweepError(f"{origin} gave a {type(feeds).__name__}, not a series of samples. {_HOW}")
    for index, feed in enumerate(feeds):
        where = f"{origin}, index {index}"
        if not isinstance(feed, Mapping):
            values = feed if isinstance(feed, tuple) else (feed,)
            feed = {f"arr_{place}": value for place, value in enumerate(values)}
        yield Sample(where, {str(n): _array(value, f"{where}: '{n}'") for n, value in feed.items()})


def _array(value: object, what: str) -> np.ndarray:
    """A copy, since a loader may fill the same buffer again."""
    try:
        array = np.asarray(value).copy()
    except (ValueError, TypeError, RuntimeError) as error:
        raise SweepError(f"{what} is no array ({error}). {_HOW}") from error
    if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
        raise SweepError(f"{what} holds neither numbers nor strings. {_HOW}")
    return array.astype(np.str_) if array.dtype.hasobject else array
