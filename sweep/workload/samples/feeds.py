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
from sweep.workload.usercode import HOW_TO_YIELD, UserFunction, series

_ITERABLE = "`samples`"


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
        for index, sample in enumerate(within_limits(_samples(feeds, _ITERABLE), notes)):
            npz.save(sample.arrays, draft / f"{index}.npz")
            digests.append(npz.digest(sample.arrays))
        return Spool(as_entry(draft, "spool", cache.key(digests)), len(digests), tuple(notes))


Given = Path | Iterable[object]
"""Samples as the user gave them. A path may also be `FILE.py:FUNCTION`."""


def name_of(given: Given) -> str:
    return str(given) if isinstance(given, Path) else _ITERABLE


def from_program(given: Given, ports: Ports | None, notes: list[str]) -> Iterator[Sample] | None:
    """None where they are in files. Without ports, they are packed for the user's own pipeline."""
    if not isinstance(given, Path):
        notes += given.notes if isinstance(given, Spool) else ()
        samples = _samples(given, _ITERABLE)
    elif function := UserFunction.read(str(given)):
        samples = _samples(function.items(pack=ports is None), str(function))
    else:
        return None
    if ports is None:
        return samples
    return (Sample(each.where, by_input(each.arrays, ports, each.where)) for each in samples)


def _samples(feeds: object, origin: str) -> Iterator[Sample]:
    """A feed may also be a tuple of arrays in the inputs' order, or one array."""
    for index, feed in enumerate(series(feeds, origin)):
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
        raise SweepError(f"{what} is no array ({error}). {HOW_TO_YIELD}") from error
    if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
        raise SweepError(f"{what} holds neither numbers nor strings. {HOW_TO_YIELD}")
    return array.astype(np.str_) if array.dtype.hasobject else array
