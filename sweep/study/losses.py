"""What a configuration loses in accuracy, weighed against the limits and against others. Pure."""

import math
from collections.abc import Iterable, Sequence

from sweep.evaluate.accuracy.limits import CEILINGS, COSINE, ERROR, TOP1, WER, Limit
from sweep.evaluate.accuracy.record import Accuracy
from sweep.study.journal import Entry
from sweep.transform.flags.components import component_of
from sweep.transform.flags.parse import is_lossy, is_of_recipe

_SAFETY = 0.25
"""The share of its 95% interval by which a mean must clear its limit: half a standard error.

The fastest of many trials that just meet a limit is likely to be one that met it by luck.
"""
_ALIKE = 1.1
"""Losses within this factor are as one: the samples cannot tell them apart."""


def trades_accuracy(flags: Iterable[str]) -> bool:
    return any(is_lossy(flag) or is_of_recipe(flag) for flag in flags)


def clears(accuracy: Accuracy | None, limits: Sequence[Limit]) -> bool:
    if accuracy is None or accuracy.ruined:
        return False
    return all(_clears(accuracy, limit) for limit in limits)


def _clears(accuracy: Accuracy, limit: Limit) -> bool:
    if (mean := accuracy.mean(limit.metric)) is None:
        return False
    low, high = accuracy.intervals.get(limit.metric, (mean, mean))
    flawless = mean in (1, math.inf) if limit.is_floor else mean == 0
    doubt = 0 if flawless else mean - low if limit.is_floor else high - mean
    return limit.room(mean) >= _SAFETY * doubt


def tips_refused_words(entry: Entry, tried: Iterable[Entry], limits: Sequence[Limit]) -> bool:
    """Words change at near-ties, which an error like a refused one's tips as well.

    Errors are alike only within one component.
    """
    component, *others = entry.components or {""}
    if others or all(limit.metric != WER for limit in limits):
        return False
    return any(
        0 < (each.error or 0) < 2 * (entry.error or 0)
        for each in tried
        if each.misses and trades_accuracy(f for f in each.flags if component_of(f) == component)
    )


def is_as_accurate(entry: Entry, other: Entry, limits: Sequence[Limit]) -> bool:
    ours, theirs = _loss(entry, limits), _loss(other, limits)
    return ours <= max(theirs, theirs * _ALIKE)  # A user's metric above 1 is a loss below zero.


def _loss(entry: Entry, limits: Sequence[Limit]) -> float:
    """By the first limit's metric, or else by the first that applies. Less is better."""
    for metric in (limits[0].metric,) if limits else (COSINE, TOP1, WER, ERROR):
        if entry.accuracy and (mean := entry.accuracy.mean(metric)) is not None:
            return mean if metric in CEILINGS else 1 - mean
    return 0.0


def squared_error(entry: Entry) -> float:
    """These add up, and move long before a word or an answer changes. Texts have only their wer."""
    if entry.error is not None:
        return entry.error**2
    return (entry.accuracy.wer if entry.accuracy else None) or 0.0


def used_share(accuracy: Accuracy | None, limits: Sequence[Limit]) -> float:
    """Its outputs' squared error, over the most that the limits seem to allow."""
    shares = [0.0]
    for limit in limits:
        if accuracy and not limit.function and (mean := accuracy.mean(limit.metric)) is not None:
            allowed, lost = (1 - limit.bound, 1 - mean) if limit.is_floor else (limit.bound, mean)
            # 1 - cosine grows with the squared error, and the other metrics with the error itself.
            shares.append((lost / max(allowed, 1e-12)) ** (1 if limit.metric == COSINE else 2))
    return max(shares)
