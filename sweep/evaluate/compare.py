"""How far outputs are from others, by several measures, since any one can hide a fault."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from sweep.evaluate.rows import Array, Matching, Outputs, Selection, matchings
from sweep.evaluate.scales import parts, tiers

WHOLE = ""
ROWS = "rows"
_SPOT_WEIGHT = 0.25  # Rounding's worst spot is a few times as bad as its average.
_TINY = 1e-6
_TILE_SIDE = 16
_TIES_IN_A_TILE = 2
_IN_ORDER = 1e-5  # Outputs that agree this well have no rows to pair.


@dataclass(frozen=True)
class Difference:
    error: float
    """An output's relative error; infinite for another shape, or a new NaN."""
    description: str = ""
    rounding: float = math.inf
    """A smaller error that explains it, as when a score crosses a threshold."""

    @property
    def needs(self) -> float:
        """The least tolerance that allows it."""
        return min(self.error, self.rounding)


Measures = dict[str, Difference]
"""Of one output, by what was measured: the `WHOLE`, a part, the worst spot, or its rows."""


def largest(found: Iterable[Difference]) -> Difference:
    return max(found, key=lambda difference: difference.error, default=Difference(0.0))


def compare(name: str, got: Array | None, want: Array) -> Difference:
    """One output, value by value, by the measure that shows the most."""
    return largest(_measure(name, got, want).values())


def measure_all(
    got: Outputs, want: Outputs, selection: Selection, tolerance: float
) -> dict[str, Measures]:
    """Each output of `want`. Selected rows are paired first, where that explains more."""
    found = {name: _measure(name, got.get(name), array) for name, array in want.items()}
    listed = {name: want[name] for name in selection.outputs if name in want}
    if _needs(found[name] for name in listed) <= _IN_ORDER:
        return found
    for matching in matchings(got, listed, selection, tolerance):
        paired = {name: _measure_rows(name, matching) for name in matching.want}
        if _needs(paired.values()) < _needs(found[name] for name in paired):
            counts = [n for n in listed if n not in paired and is_row_count(got, want, n, matching)]
            found |= paired | {name: {ROWS: _rows(name, matching)} for name in counts}
    return found


def _needs(outputs: Iterable[Measures]) -> float:
    return max((found.needs for measures in outputs for found in measures.values()), default=0)


def _measure_rows(name: str, matching: Matching) -> Measures:
    return _measure(name, matching.got[name], matching.want[name]) | {ROWS: _rows(name, matching)}


def _rows(name: str, matching: Matching) -> Difference:
    came, went = matching.came, matching.went
    what = f"gains {came} and loses {went} of its rows" if came or went else "is in another order"
    error = max(matching.rounding, matching.changed * (came != went))
    return Difference(error, f"output '{name}' {what}", matching.rounding)


def is_row_count(got: Outputs, want: Outputs, name: str, matching: Matching) -> bool:
    """Whether an output is the number of rows, and changed only by those that came or went."""
    new, old = got.get(name), want[name]
    if new is None or new.shape != old.shape or old.ndim > 2 or old.dtype.kind not in "iuf":
        return False
    change = np.abs(new.astype(np.float64) - old).sum()
    return _is_whole(old) and _is_whole(new) and 0 < change <= matching.came + matching.went


def _is_whole(array: Array) -> bool:
    return bool((array == np.rint(array)).all())


def _measure(name: str, got: Array | None, want: Array) -> Measures:
    return {
        key: replace(found, description=f"output '{name}' {found.description}")
        for key, found in _unnamed(got, want).items()
    }


def _unnamed(got: Array | None, want: Array) -> Measures:
    if got is None:
        return {WHOLE: Difference(math.inf, "is missing")}
    if got.shape != want.shape:
        return {WHOLE: Difference(math.inf, f"has shape {list(got.shape)}, not {list(want.shape)}")}
    if np.array_equal(got, want):
        return {WHOLE: Difference(0.0, "is the same")}
    if want.dtype.kind != "f":
        return {WHOLE: changed_share(got, want), "tile": _worst_tile(got != want)}
    finite = np.isfinite(want)
    if not np.isfinite(got[finite]).all() or not np.array_equal(got[~finite], want[~finite], True):
        return {WHOLE: Difference(math.inf, "has NaN or infinity in other places")}
    return _measure_floats(got, want)


def _measure_floats(got: Array, want: Array) -> Measures:
    usual, *huge = tiers(want)
    regions = {WHOLE: usual, **parts(want)}
    regions |= {f"its {'very ' * index}huge values": tier for index, tier in enumerate(huge)}
    # Whole numbers jump at a tie, so that one value says little.
    jumps = _is_whole(want) and _is_whole(got)
    found = {"tile": _worst_tile(got != want)} if jumps else {}
    if 0 < (peak := float(np.abs(want[usual]).max(initial=0))) < _TINY:
        # They may be rounding noise. The reference shows that, and then gives this measure room.
        error = float(np.abs(got[usual] - want[usual]).max()) / peak
        found["tiny"] = Difference(_SPOT_WEIGHT * error, f"is off by {error:.3g} of its tiny size")
    for place, where in regions.items():
        error, spot = _relative_errors(got[where], want[where])
        within = place and f" in {place}"
        found[place] = Difference(error, f"is off by {error:.3g} (relative error){within}")
        if not jumps:
            words = f"has a value that is off by {spot:.3g} of the largest{within}"
            found[f"spot{within}"] = Difference(_SPOT_WEIGHT * spot, words)
    return found


def _relative_errors(got: Array, want: Array) -> tuple[float, float]:
    """The difference's norm over the reference's, and its peak over the reference's."""
    peak = float(np.abs(want).max(initial=0))
    scale = max(peak, float(np.abs(got).max(initial=0)), 1e-30)  # Squares must not overflow.
    want = np.divide(want, scale, dtype=np.float64)
    change = np.abs(np.divide(got, scale, dtype=np.float64) - want)
    size = max(float(np.linalg.norm(want)), _TINY / scale)
    spot = float(change.max(initial=0)) * scale / max(peak, _TINY)
    return float(np.linalg.norm(change)) / size, spot


def changed_share(got: Array, want: Array) -> Difference:
    """A background that fills most of a mask is no credit."""
    middle = np.partition(want.ravel(), want.size // 2)[want.size // 2]
    background = want == middle
    is_mask = 2 * int(np.count_nonzero(background)) > want.size > _TILE_SIDE**2
    counted = want.size - is_mask * int(np.count_nonzero(background & (got == middle)))
    share = int(np.count_nonzero(got != want)) / counted
    return Difference(
        share, f"differs in {share:.2%} of its {'foreground' if is_mask else 'values'}"
    )


def _worst_tile(changed: Array) -> Difference:
    """Ties are scattered, and the values that a fault changes lie together."""
    counts = np.atleast_1d(changed.squeeze())
    side = _TILE_SIDE if counts.ndim > 1 else _TILE_SIDE**2
    for axis in range(counts.ndim)[-2:]:
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], side), axis, np.int32)
    most = int(counts.max())
    error = _SPOT_WEIGHT * max(0, most - _TIES_IN_A_TILE) / _TILE_SIDE**2
    return Difference(error, f"differs in {most} values that lie together")
