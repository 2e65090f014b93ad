"""Pairing the rows of two lists of detections, which rounding may reorder, lengthen or shorten."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Outputs = Mapping[str, Array]
Indices = NDArray[np.intp]
Pairs = tuple[Indices, Indices]

_WIDEST = 8  # Wider rows, such as masks, are paired by this many sums, and hold no score.
_PAIRS_TRIED = 2**18  # Short lists try every pair, and long ones each row's neighbours.
_LEAST_REACH = 4
_CHOICES = 4
_LEAST_MOVE, _MOST_MOVE = 1e-5, 0.25  # That a row is allowed, as a share of each column's peak.
_TIMES_USUAL = 10
MOST_ROWS = 2**17  # An axis with more rows, and as many on both sides, is no list.
_LEAST_UNEXPLAINED = 5e-3  # However long the list, float32 loses no row without a reason.


@dataclass(frozen=True)
class Selection:
    """How a model picks rows by their values, as with TopK or suppression."""

    outputs: Sequence[str] = ()
    """Those whose rows are picked."""
    thresholds: Sequence[float] = ()
    """Scores at which a list may end."""
    rankings: Sequence[Sequence[Sequence[float]]] = ()
    """For each TopK of the reference, the scores that it picks, and as many runners-up."""


@dataclass(frozen=True)
class Matching:
    """Some outputs that list the same things, with the rows that both sides have."""

    got: Outputs
    want: Outputs
    """The paired rows, in one order, along the first axis."""
    came: int
    went: int
    changed: float
    """The share of the rows that came or went."""
    rounding: float
    """The relative change of the scores that would explain the order, and what came or went."""


_UNKNOWN = Selection()


def matchings(
    got: Outputs, want: Outputs, selection: Selection = _UNKNOWN, tolerance: float = _LEAST_MOVE
) -> Iterator[Matching]:
    """One for each axis that may be a list's."""
    both = [n for n in want if n in got and got[n].ndim == want[n].ndim]
    both = [n for n in both if want[n].dtype.kind in "biuf" and got[n].dtype.kind in "biuf"]
    resized: dict[tuple[int, int], dict[str, int]] = {}
    for name in both:
        pairs = list(zip(got[name].shape, want[name].shape, strict=True))
        if len(axes := [axis for axis, (a, b) in enumerate(pairs) if a != b]) == 1:
            resized.setdefault(pairs[axes[0]], {})[name] = axes[0]
    for group in resized.values():
        new, old = ({n: np.moveaxis(s[n], a, 0) for n, a in group.items()} for s in (got, want))
        yield from _matchings(new, old, 1, selection, tolerance)
    alike = {n: want[n].shape for n in both if got[n].shape == want[n].shape and want[n].size}
    starts = {s[: axis + 1] for s in alike.values() for axis in range(len(s)) if s[axis] > 1}
    for start in sorted(start for start in starts if math.prod(start) <= MOST_ROWS):
        rests = {n: s[len(start) :] for n, s in alike.items() if s[: len(start)] == start}
        new, old = ({n: s[n].reshape(-1, *r) for n, r in rests.items()} for s in (got, want))
        yield from _matchings(new, old, math.prod(start[:-1]), selection, tolerance)


def _pairings(got: Sequence[Array], want: Sequence[Array], tolerance: float) -> list[Pairs]:
    """Which rows of `got` are which of `want`, at a cost that is near linear.

    First within the tolerance, and then within what most rows move, if that is more.
    """
    if not len(got[0]) or not len(want[0]):
        return [(np.empty(0, np.intp), np.empty(0, np.intp))]
    columns = [_scaled(new, old) for new, old in zip(got, want, strict=True)]
    new, old = (np.hstack(side) for side in zip(*columns, strict=True))
    choices, distances = _nearest(new, old)
    usual = max(_TIMES_USUAL * float(np.median(distances[:, 0])), tolerance)
    limits = sorted({min(limit, _MOST_MOVE) for limit in (tolerance, usual)})
    return [_nearest_first(choices, distances, limit) for limit in limits]


def _nearest_first(choices: Indices, distances: Array, limit: float) -> Pairs:
    rows, ranks = np.nonzero(distances <= limit)
    order = np.lexsort((ranks, distances[rows, ranks]))
    partners, taken = [-1] * len(choices), set()
    for row, choice in zip(rows[order].tolist(), choices[rows, ranks][order].tolist(), strict=True):
        if partners[row] < 0 and choice not in taken:
            partners[row] = choice
            taken.add(choice)
    found = np.array(partners, np.intp)
    return np.flatnonzero(found >= 0), found[found >= 0]


def _table(array: Array) -> Array:
    flat = array.reshape(len(array), math.prod(array.shape[1:])).astype(np.float64)
    return np.nan_to_num(flat, posinf=0, neginf=0)


def _scaled(got: Array, want: Array) -> tuple[Array, Array]:
    new, old = _table(got), _table(want)
    if is_wide := old.shape[1] > _WIDEST:
        edges = np.arange(_WIDEST) * old.shape[1] // _WIDEST
        new, old = np.add.reduceat(new, edges, 1), np.add.reduceat(old, edges, 1)
    if want.dtype.kind != "f" and not is_wide:
        return new, old
    peaks = np.maximum(np.abs(old).max(0), 1e-6)
    return new / peaks, old / peaks


def _nearest(new: Array, old: Array) -> tuple[Indices, Array]:
    """The few nearest rows of `old` for each of `new`, among its neighbours along one direction."""
    direction = np.random.default_rng(0).uniform(0.5, 1.5, old.shape[1])
    keys, old_keys = (new * direction).sum(1), (old * direction).sum(1)
    own_order, order = np.argsort(keys, kind="stable"), np.argsort(old_keys, kind="stable")
    # Equal rows, such as padding, must not all ask for the same partner.
    repeat = np.argsort(own_order) - np.searchsorted(keys[own_order], keys)
    centres = np.searchsorted(old_keys[order], keys) + repeat
    reach = min(len(old), max(_LEAST_REACH, _PAIRS_TRIED // len(new)))
    steps = np.array(sorted(range(-reach, reach + 1), key=abs))[: len(old)]
    candidates = order[(centres[:, None] + steps) % len(old)]
    distances = np.zeros(candidates.shape)
    for ours, theirs in zip(new.T, old.T, strict=True):
        np.maximum(distances, np.abs(ours[:, None] - theirs[candidates]), out=distances)
    best = np.argsort(distances, axis=1, kind="stable")[:, :_CHOICES]
    return np.take_along_axis(candidates, best, 1), np.take_along_axis(distances, best, 1)


@dataclass(frozen=True)
class _Side:
    lists: Indices  # Which list of a batch each row is in.
    paired: Indices
    alone: Indices


def _matchings(
    got: Outputs, want: Outputs, lists: int, selection: Selection, tolerance: float
) -> Iterator[Matching]:
    owners = [
        np.repeat(np.arange(lists), len(next(iter(s.values()))) // lists) for s in (got, want)
    ]
    pairings = _pairings([owners[0], *got.values()], [owners[1], *want.values()], tolerance)
    # What most rows do is no guide where ties may have replaced most of them.
    for pairs in pairings if selection.rankings else pairings[-1:]:
        new, old = (
            _Side(owner, paired, np.delete(np.arange(len(owner)), paired))
            for owner, paired in zip(owners, pairs, strict=True)
        )
        yield _matching(got, want, new, old, selection)


def _matching(
    got: Outputs, want: Outputs, new: _Side, old: _Side, selection: Selection
) -> Matching:
    counts = [len(new.lists), len(old.lists)]
    roundings = [_rounding(a, b, new, old, selection.thresholds) for a, b in _scores(got, want)]
    roundings += [
        _ranked_rounding(np.array(best), np.array(runners_up), old)
        for best, runners_up in selection.rankings
        if counts == [len(best)] * 2 and len(old.paired)
    ]
    moved = float(np.count_nonzero(np.sort(old.paired) != old.paired)) / max(counts)
    changed = max(len(new.alone), len(old.alone)) / max(counts)
    return Matching(
        {name: array[new.paired] for name, array in got.items()},
        {name: array[old.paired] for name, array in want.items()},
        came=len(new.alone),
        went=len(old.alone),
        changed=changed,
        rounding=min([(moved or changed) and max(moved + changed, _LEAST_UNEXPLAINED), *roundings]),
    )


def _scores(got: Outputs, want: Outputs) -> Iterator[tuple[Array, Array]]:
    """The columns that may be what the rows were chosen by."""
    for name, array in want.items():
        if array.dtype.kind == "f" and math.prod(array.shape[1:]) <= _WIDEST:
            for new, old in zip(_table(got[name]).T, _table(array).T, strict=True):
                if (new % 1).any() or (old % 1).any():
                    yield new, old


def _rounding(
    got: Array, want: Array, new: _Side, old: _Side, thresholds: Sequence[float]
) -> float:
    """Rows may swap where their scores tie, and come or go where their score is at a cut."""
    swapped = np.abs(want[old.paired] - want[np.sort(old.paired)]).max(initial=0)
    scores = np.concatenate([got[new.alone], want[old.alone]])
    lists = np.concatenate([new.lists[new.alone], old.lists[old.alone]])
    cuts: list[float | Array] = list(thresholds)
    # Where most rows are others, tied scores are no excuse.
    if 2 * len(old.paired) >= max(len(got), len(want)):
        if len(got) == len(want):  # The best so many: each side ends at the cut.
            ends = want.reshape(old.lists[-1] + 1, -1)
            cuts += [ends[lists, -1], ends.min(1)[lists]]
        elif not thresholds:
            cuts.append(min(got.min(), want.min()))
    gaps = np.min([np.full(len(scores), np.inf), *(np.abs(scores - cut) for cut in cuts)], axis=0)
    peak = max(np.abs(got).max(initial=0), np.abs(want).max(initial=0), 1e-30)
    return float(max(swapped, gaps.max(initial=0)) / peak)


def _ranked_rounding(best: Array, runners_up: Array, old: _Side) -> float:
    """A list may lose a row for each runner-up that ties with it."""
    swapped = np.abs(best[old.paired] - best[np.sort(old.paired)]).max()
    lists = old.lists[old.alone]
    places = np.searchsorted(old.lists, lists) + np.arange(len(lists))
    rivals = runners_up[places - np.searchsorted(lists, lists)]
    gap = np.abs(best[old.alone] - rivals).max(initial=0)
    return float(max(swapped, gap) / max(np.abs(best).max(), 1e-30))
