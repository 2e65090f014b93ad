"""Winning back the accuracy of a fast recipe: by its options first, then layer by layer."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from sweep.build.variant import Layer
from sweep.check.accuracy.limits import COSINE, Limit
from sweep.check.accuracy.record import Accuracy
from sweep.flags.advice import refinements
from sweep.flags.parse import combine
from sweep.flags.recipe import keeping
from sweep.results.records import Trial
from sweep.search.leaderboard import Leaderboard
from sweep.search.space import Round, Space, Stage

_LEAST_IMPROVEMENT = 0.05
_MOST_SLOWDOWN = 0.1
_MOST_PROBES = 7
_AIM = 0.85
"""The first probe leaves this share of the harm that the limits seem to allow."""
_OVERHEAD = 0.003
"""What keeping any layer costs in conversions, as a share of the model's arithmetic."""


def repair(space: Space, board: Leaderboard, trial: Trial) -> Stage:
    for change in refinements(combine(space.baseline_flags, trial.flags), space.target):
        flags = combine(trial.flags, change)
        board = yield Round("better quantization", (flags,))
        if (refined := board.find(flags)) and _is_better(board, refined, trial):
            trial = refined
        if board.is_accurate(trial) or not board.may_trade:
            return board
    return (yield from _keep_layers(space, board, trial))


def _is_better(board: Leaderboard, refined: Trial, trial: Trial) -> bool:
    """By its error, which moves long before a count of right answers does."""
    if not refined.accuracy or board.beats(trial, refined, _MOST_SLOWDOWN):
        return False
    ours, theirs = refined.accuracy.error, trial.accuracy.error if trial.accuracy else None
    closer = ours is not None and theirs is not None and ours < theirs * (1 - _LEAST_IMPROVEMENT)
    return closer or board.is_accurate(refined)


def _keep_layers(space: Space, board: Leaderboard, trial: Trial) -> Stage:
    """Bisect for the fewest layers to keep in higher precision, most harm for their time first."""
    option = keeping(combine(space.baseline_flags, trial.flags), space.target)
    layers = by_worth(space.layers(trial.flags)) if option else []
    spent = list(accumulate((_time(layer) for layer in layers), initial=0.0))
    too_few, enough = 0, len(layers)
    count = _first_guess(layers, _allowed_share(trial.accuracy, board.limits))
    for _ in range(_MOST_PROBES):
        if enough - too_few < 2 or spent[enough] - spent[too_few] < board.threshold:
            break
        count = min(max(count, too_few + 1), enough - 1)
        flags = combine(trial.flags, [f"{option}={layer.name}" for layer in layers[:count]])
        could_lead = board.would_lead
        board = yield Round(f"{count} of {len(layers)} layers in higher precision", (flags,))
        probe = board.find(flags)
        if not probe or not board.may_trade:
            break
        if could_lead(probe) and not _splits(probe, trial) and not board.is_accurate(probe):
            too_few = count
        else:
            enough = count  # Or else too slow already, which more layers cannot cure.
        count = bisect_left(spent, (spent[too_few] + spent[enough]) / 2)
    return board


def by_worth(layers: Sequence[Layer]) -> list[Layer]:
    return sorted(layers, key=lambda layer: -layer.harm / _time(layer))


def _time(layer: Layer) -> float:
    return layer.cost + _OVERHEAD


def _splits(probe: Trial, trial: Trial) -> bool:
    ours, theirs = probe.placement, trial.placement
    return bool(ours and theirs and ours.partitions > theirs.partitions)


def _first_guess(layers: Sequence[Layer], allowed_share: float) -> int:
    removed = list(accumulate((layer.harm for layer in layers), initial=0.0))
    return bisect_left(removed, 1 - _AIM * allowed_share)


def _allowed_share(accuracy: Accuracy | None, limits: Sequence[Limit]) -> float:
    """How much of the outputs' squared error may stay."""
    shares = [1.0]
    for limit in limits:
        if accuracy and not limit.function and (mean := accuracy.mean(limit.metric)) is not None:
            allowed, lost = (1 - limit.bound, 1 - mean) if limit.is_floor else (limit.bound, mean)
            # 1 - cosine grows with the squared error, and the other metrics with the error itself.
            power = 1 if limit.metric == COSINE else 2
            shares.append(min(1, allowed / lost) ** power if lost > 0 else math.inf)
    return min(shares)
