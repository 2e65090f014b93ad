"""Values of one output that are also measured apart, since larger ones could hide their faults."""

import numpy as np
from numpy.typing import NDArray

from sweep.evaluate.rows import Array

Where = NDArray[np.bool_]

_LEAST_HUGE = 512.0
_HUGE_GAP_OCTAVES = 6
_LEAST_LARGE = 8.0  # Below it lie probabilities, whose small values are rightly small.
_PART_GAP = 8.0
_NEGLIGIBLE = 1e-4
_FEWEST_SCORES, _LEAST_BEST_SCORE = 8, 0.1


def tiers(want: Array) -> list[Where]:
    """The finite values, split wherever huge ones such as -1e4 lie far from the smaller ones."""
    finite: Where = np.isfinite(want)
    sizes = np.abs(np.where(finite, want, 0), dtype=np.float64)
    if sizes.max(initial=0) < _LEAST_HUGE:
        return [finite]
    exponents = np.frexp(sizes[sizes > 0])[1]
    octaves = np.flatnonzero(np.bincount(exponents - exponents.min())) + exponents.min()
    starts = np.ldexp(0.5, octaves[1:][np.diff(octaves) > _HUGE_GAP_OCTAVES])
    tier = np.searchsorted(starts := starts[starts >= _LEAST_HUGE], sizes, side="right")
    return [finite & (tier == index) for index in range(len(starts) + 1)]


def parts(want: Array) -> dict[str, Where]:
    """The slices of an axis that share a scale, such as scores beside pixel boxes, by their place.

    Empty where the output has one scale. Huge values are in no part. Parts may overlap.
    """
    kept = tiers(want)[0]
    sizes = np.abs(np.where(kept, want, 0), dtype=np.float64)
    if sizes.max(initial=0) < _LEAST_LARGE:
        return {}
    found = {}
    for axis in (axis for axis, length in enumerate(want.shape) if length > 1):
        peaks = sizes.max(tuple(a for a in range(want.ndim) if a != axis), keepdims=True)
        for band in _bands(peaks):
            found[_place(axis, np.flatnonzero(band))] = band & kept
    return found


def scores_among(want: Array) -> list[Where]:
    """Where an output has probabilities beside larger values, as a detector has beside boxes."""
    return [
        where
        for where in parts(want).values()
        if (values := want[where]).size >= _FEWEST_SCORES
        and values.min() >= 0
        and _LEAST_BEST_SCORE <= values.max() <= 1
    ]


def _bands(peaks: NDArray[np.float64]) -> list[Where]:
    ordered = np.unique(peaks[peaks > _NEGLIGIBLE])
    lower, upper = ordered[:-1], ordered[1:]
    tops = lower[(upper >= _LEAST_LARGE) & (upper >= _PART_GAP * lower)]
    if not tops.size:
        return []
    # A column of small class numbers must not hide the scores beside it.
    edges = np.unique([_NEGLIGIBLE, 1.0, *tops, np.inf])
    band = np.searchsorted(edges, peaks)
    return [band == index for index in np.unique(band) if index]


def _place(axis: int, indices: NDArray[np.intp]) -> str:
    first, last = indices[0], indices[-1]
    if last - first >= len(indices):
        return f"{len(indices)} slices of axis {axis}, from {first} on"
    return f"index {first} of axis {axis}" if first == last else f"{first} to {last} of axis {axis}"
