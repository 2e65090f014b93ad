"""Samples from a Python iterable, kept on disk so that each cell of a run can read them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sweep import cache
from sweep.errors import SweepError
from sweep.files import replace, writing
from sweep.workload import npz
from sweep.workload.samples.prepare import within_limits
from sweep.workload.samples.source import Sample


@dataclass(frozen=True)
class Spool:
    folder: Path
    count: int

    def __iter__(self) -> Iterator[Mapping[str, np.ndarray]]:
        cache.require_whole(self.folder)
        return (npz.load_saved(self.folder / f"{index}.npz") for index in range(self.count))


def spool(feeds: Iterable[Mapping[str, np.ndarray]]) -> Spool:
    digests = []
    with cache.scratch() as draft:
        for index, sample in enumerate(within_limits(map(_sample, enumerate(feeds)), [])):
            npz.save(sample.arrays, draft / f"{index}.npz")
            digests.append(npz.digest(sample.arrays))

        def move(folder: Path) -> None:
            with writing(folder):
                for file in list(draft.iterdir()):
                    replace(file, folder / file.name)

        return Spool(cache.entry("spool", cache.key(digests), move), len(digests))


def _sample(numbered: tuple[int, object]) -> Sample:
    where, feed = f"the samples, index {numbered[0]}", numbered[1]
    if not isinstance(feed, Mapping):
        raise SweepError(f"{where} is a {type(feed).__name__}. Yield a dict of arrays by input.")
    arrays = {str(name): np.asarray(value) for name, value in feed.items()}
    return Sample(where, {n: a.astype(str) if a.dtype == object else a for n, a in arrays.items()})
