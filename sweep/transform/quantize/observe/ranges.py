"""The range of values that an activation's integers are to cover."""

import math
from dataclasses import dataclass, replace

import numpy as np

MASK_BELOW = -1000.0
BIAS_BITS, LARGEST_BIAS = 32, 2**30

# A bin is a float's sign, exponent and first five bits, so one pass needs to know no range.
_DROPPED_BITS = 18
_STARTS = np.arange(2 ** (32 - _DROPPED_BITS), dtype=np.uint32) << _DROPPED_BITS
_CENTRES = (_STARTS | 1 << (_DROPPED_BITS - 1)).view(np.float32)
_ENDS = (_STARTS | (1 << _DROPPED_BITS) - 1).view(np.float32)
_CLIPPED_SHARE = 1e-5
_FEWEST_STEPS = 4
_SHRINKS = np.geomspace(1, 1 / 8, 32)

Range = tuple[float, float]


@dataclass(frozen=True)
class Grid:
    """Integers that stand for `(integer - zero) * scale`. Only a bias, in 32 bits, has a sign."""

    scale: float
    zero: int
    bits: int

    @classmethod
    def over(cls, span: Range, bits: int) -> "Grid":
        low, high, top = min(span[0], 0.0), max(span[1], 0.0), 2**bits - 1
        scale = float(np.float32(max(high - low, 1e-12) / top if high > low else 1 / top))
        return cls(scale, min(round(-low / scale), top), bits)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("int32" if self.bits == BIAS_BITS else f"uint{self.bits}")

    @property
    def span(self) -> Range:
        ends = np.iinfo(self.dtype)
        return (ends.min - self.zero) * self.scale, (ends.max - self.zero) * self.scale

    def integers(self, values: np.ndarray) -> np.ndarray:
        steps = np.rint(np.clip(values, *self.span) / np.float32(self.scale)) + self.zero
        return np.asarray(steps, self.dtype)


@dataclass(frozen=True)
class ValueRange:
    """What calibration saw of a tensor. Every range holds 0."""

    whole: Range
    """From the least finite value to the greatest."""
    clipped: Range
    """Without the rare values for which 8 bits have no room."""
    unmasked_low: float
    """The least value above `MASK_BELOW`."""
    typical: float
    """The mean size of the values that are not zero."""
    finite: bool = True

    def widened(self, growth: Range) -> "ValueRange":
        """With each end moved out by its factor."""
        down, up = growth
        return replace(
            self,
            whole=(self.whole[0] * down, self.whole[1] * up),
            clipped=(self.clipped[0] * down, self.clipped[1] * up),
            unmasked_low=self.unmasked_low * max(growth),
        )

    @property
    def has_outliers(self) -> bool:
        """Whether a range that holds them leaves a typical value too few of its 8 bits."""
        return 0 < self.typical < _FEWEST_STEPS * Grid.over(self.clipped, 8).scale


class Histogram:
    def __init__(self) -> None:
        self.counts = np.zeros(len(_STARTS), np.float32)
        self.low = self.high = 0.0
        self.finite = True

    def add(self, array: np.ndarray) -> None:
        values = array.ravel()
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not math.isfinite(high - low):
            self.finite = False
            return self.add(values[np.isfinite(values)])
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.counts += np.bincount(values.view(np.uint32) >> _DROPPED_BITS, minlength=len(_STARTS))
        return None

    def extent(self, method: str) -> ValueRange:
        whole, filled = (self.low, self.high), np.flatnonzero(self.counts)
        ends, counts = _ENDS[filled].astype(float), self.counts[filled].astype(float)
        low, high = whole
        if method == "percentile" and filled.size:
            shares = [_CLIPPED_SHARE, 1 - _CLIPPED_SHARE]
            low, high = np.quantile(ends, shares, weights=counts, method="inverted_cdf")
        elif method == "mse":
            low, high = _least_error(_CENTRES[filled].astype(float), counts, whole)
        clipped = float(np.clip(low, self.low, 0)), float(np.clip(high, 0, self.high))
        unmasked = max(float(ends[ends > MASK_BELOW].min(initial=0)), self.low)
        sizes, present = np.abs(ends), np.abs(ends) > 1e-30
        typical = float(sizes[present] @ counts[present] / max(counts[present].sum(), 1))
        return ValueRange(whole, clipped, unmasked, typical, self.finite)


def _least_error(values: np.ndarray, counts: np.ndarray, whole: Range) -> Range:
    """The range whose rounding and clipping, at 8 bits, add up to the least squared error."""
    lows, highs = whole[0] * _SHRINKS[:, None], whole[1] * _SHRINKS[:, None]
    values = np.clip(values, *whole)
    below = np.square(np.maximum(lows - values, 0)) @ counts
    above = np.square(np.maximum(values - highs, 0)) @ counts
    rounded = counts[np.abs(values) > 1e-30].sum()  # Zero is exact.
    errors = below[:, None] + above + rounded * np.square((highs.T - lows) / 255) / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return lows[low, 0], highs[high, 0]
