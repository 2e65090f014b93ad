"""The samples that set a recipe's ranges."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from sweep import cache
from sweep.workload.inputs import make_inputs
from sweep.workload.npz import digest, load_saved

Feeds = dict[str, Any]
_ENOUGH_SAMPLES, _MOST_GAIN = 20, 4.0
"""Twenty samples seldom miss a kind of input that is one in eight. Nine often do."""


@dataclass(frozen=True)
class Calibration:
    files: tuple[Path, ...] = ()
    """Saved samples. Without any, one is generated."""
    amplified: tuple[str, ...] = ()
    """The inputs that are multiplied by `gain`."""
    gain: float = 1.0

    @cached_property
    def key(self) -> str:
        return cache.key([digest(load_saved(file)) for file in self.files])

    def first(self, count: int) -> "Calibration":
        return Calibration(self.files[:count])

    def louder(self) -> "Calibration | None":
        """The samples as loud as later inputs may be, where they are too few to show that.

        Only floats get louder, and not those whose peak recurs, as that of pixels or masks does.
        """
        if not 1 < len(self.files) < _ENOUGH_SAMPLES:
            return None
        peaks = defaultdict(list)
        for feeds in map(load_saved, self.files):
            for name, array in feeds.items():
                if array.dtype.kind == "f":
                    peaks[name].append(np.abs(array).max(initial=0))
        free = tuple(name for name, seen in peaks.items() if seen.count(max(seen)) == 1)
        gain = min((_ENOUGH_SAMPLES / len(self.files)) ** 2, _MOST_GAIN)
        return Calibration(self.files, free, gain) if free else None

    def samples(self, model: Callable[[], ModelProto]) -> Iterator[Feeds]:
        """One at a time, as ONNX Runtime takes them. Only a generated one needs the model."""
        loaded = map(load_saved, self.files) if self.files else [make_inputs(model()).arrays]
        for saved in loaded:
            feeds = saved | {name: np.asarray(saved[name] * self.gain) for name in self.amplified}
            yield {
                name: a.astype(object) if a.dtype.kind == "U" else a for name, a in feeds.items()
            }
