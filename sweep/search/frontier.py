"""What a looser accuracy limit would buy."""

from sweep.check.accuracy.limits import COSINE, ERROR, TOP1, Limit
from sweep.results.records import Trial
from sweep.search.leaderboard import Leaderboard, is_upheld

_ALIKE = 1.1
"""Losses within this factor are as one: the samples cannot tell them apart."""


def frontier(board: Leaderboard) -> list[Trial]:
    """The trials that no other beats in both speed and accuracy, the slowest first.

    The baseline and the champions are always among them.
    """
    proven = board.proven
    always = [board.baseline, proven.exact_leader, proven.leader]
    scored = [t for t in board.ran if t.accuracy and not t.accuracy.ruined]
    others = [t for t in scored if board.trades(t) and not _was_noise(t)]
    limit = next(iter(board.limits), None)
    kept = list(always)
    for trial in sorted(others, key=board.cost):
        as_accurate = (each for each in kept if _loss(each, limit) <= _loss(trial, limit) * _ALIKE)
        if all(board.beats(trial, each) for each in as_accurate):
            kept.append(trial)
    unique = {trial.hypothesis: trial for trial in kept}.values()
    return sorted(unique, key=lambda trial: (trial.ratio or 0, board.cost(trial)), reverse=True)


def _was_noise(trial: Trial) -> bool:
    accurate = trial.accuracy is not None and trial.accuracy.meets is not False
    return is_upheld(trial) is False and accurate


def _loss(trial: Trial, limit: Limit | None) -> float:
    """By the first limit's metric, or else by the first that applies. Less is better."""
    for metric in (limit.metric,) if limit else (COSINE, TOP1, ERROR):
        if trial.accuracy and (mean := trial.accuracy.mean(metric)) is not None:
            return mean if metric == ERROR else 1 - mean
    return 0.0
