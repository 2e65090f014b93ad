"""What every reader of samples returns, and how many samples are taken from it."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np

T = TypeVar("T")

MAX_SAMPLES = 2000
MAX_SAMPLE_BYTES = 2 * 2**30
"""Of all the samples together, as the model takes them."""
LIMITS = f"the limit is {MAX_SAMPLES} samples or {MAX_SAMPLE_BYTES >> 30} GiB"


@dataclass(frozen=True)
class Sample:
    where: str
    """Its file and position, for messages."""
    arrays: Mapping[str, np.ndarray]
    made_up: tuple[str, ...] = ()
    """The inputs that were generated, and do not follow from the others."""

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())


@dataclass(frozen=True)
class Source:
    """Samples that are counted, and not yet decoded."""

    count: int
    read: Callable[[Sequence[int]], Iterator[Sample]]
    """Decodes the samples at these positions, which ascend."""
    notes: Sequence[str] = ()


def one_each(items: Sequence[T], read: Callable[[T], Sample], notes: Sequence[str] = ()) -> Source:
    """A source that makes a sample of each item, in any order."""
    return Source(len(items), lambda positions: (read(items[n]) for n in positions), notes)


def joined(sources: Sequence[Source], notes: Sequence[str]) -> Source:
    def read(positions: Sequence[int]) -> Iterator[Sample]:
        starts = np.cumsum([0, *(source.count for source in sources)])
        cuts = np.searchsorted(positions, starts)
        for source, start, first, end in zip(sources, starts, cuts, cuts[1:], strict=False):
            if first < end:
                yield from source.read([int(place - start) for place in positions[first:end]])

    return Source(sum(source.count for source in sources), read, notes)


def chosen(source: Source, notes: list[str]) -> Iterator[Sample]:
    """All of its samples, or as many as the limits allow, drawn with a fixed seed."""
    notes += source.notes
    size_bytes = next(source.read([0])).size_bytes if source.count > 1 else 0
    room = min(MAX_SAMPLES, max(1, MAX_SAMPLE_BYTES // max(1, size_bytes)))
    if room < source.count:
        notes.append(f"A seeded choice of {room} of the {source.count} samples is used: {LIMITS}.")
    return source.read(sorted(Random(0).sample(range(source.count), min(room, source.count))))


def shuffled(count: int) -> list[int]:
    """One fixed order, which no release of Python or NumPy changes."""
    return sorted(range(count), key=lambda index: hashlib.sha256(b"%d" % index).digest())


def files_under(folder: Path) -> list[Path]:
    """Without hidden files, and with `2.npy` before `10.npy`. Linked folders are read once."""
    found: list[Path] = []
    seen, pending = set(folder.resolve().parents), deque([folder])
    while pending:
        if (real := (current := pending.popleft()).resolve()) in seen:
            continue
        seen.add(real)
        for path in sorted(current.iterdir()):
            if not path.name.startswith((".", "__MACOSX")):
                (pending if path.is_dir() else found).append(path)
    return sorted(found, key=_natural)


def _natural(path: Path) -> tuple[str, str]:
    text = path.as_posix()
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), text.lower()), text
