"""A tuned cell's record, and its champions."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sweep.cell.champion import Winner, is_exact, with_recommendation
from sweep.cell.export import export
from sweep.cell.result import save_samples, swept
from sweep.cell.task import CellResult, CellTask
from sweep.cell.tuning.proof import UNDER_LOAD
from sweep.cell.tuning.tried import Tried
from sweep.check.setup import Setup
from sweep.results.records import Cell, Ending, Trial
from sweep.search.frontier import frontier
from sweep.search.leaderboard import Leaderboard, is_upheld


def tuned(
    task: CellTask, setup: Setup, cell: Cell, tried: Tried, ending: Ending, folder: Path
) -> CellResult:
    board = tried.board(setup)
    stages = tried.confirmations or {"": tried.timed}
    earlier = task.tuning is not None and task.tuning.was_disturbed
    timed = replace(
        tried.timed, disturbed=earlier or any(m.disturbed for m in (tried.timed, *stages.values()))
    )
    if ending is Ending.FINISHED and _was_whole(task, board):
        best = board.proven.leader
        if best.search and is_upheld(best):
            tried = tried.recorded(
                best.replace(search=best.search.replace(best_within=cell.limits))
            )
    trials = tuple(tried.trials.values())
    cell = swept(cell, setup, tried.checks, timed, trials)
    cell = cell.replace(search=ending, timed_s=save_samples(task, folder, stages))
    if not board.ran:
        return CellResult(cell=cell, trials=trials)
    winners = with_recommendation(_winners(setup, tried, board.proven))
    return CellResult(
        cell=cell.replace(
            frontier=tuple(trial.hypothesis for trial in frontier(board)),
            notes=(*cell.notes, *_second_looks(board)),
            warnings=(*cell.warnings, *_unsupported(board)),
        ),
        trials=trials,
        champions=tuple(export(task, setup, winner, folder) for winner in winners),
    )


def _was_whole(task: CellTask, board: Leaderboard) -> bool:
    """Whether nothing but the limits kept any part of the space from winning."""
    confined = task.tuning is not None and task.tuning.confined
    loaded = any(trial.reason == UNDER_LOAD for trial in board.trials)
    return not (confined or loaded) and (board.may_trade or not board.limits)


def _winners(setup: Setup, tried: Tried, proven: Leaderboard) -> list[Winner]:
    """The best exact one, and after it the one that trades accuracy, if that leads."""
    trials = proven.baseline, proven.exact_leader, proven.leader
    by_kind = {winner.exact: winner for winner in (_winner(setup, tried, t) for t in trials)}
    return sorted(by_kind.values(), key=lambda winner: not winner.exact)


def _winner(setup: Setup, tried: Tried, trial: Trial) -> Winner:
    candidate, baseline = tried.candidate(trial), tried.start.baseline
    assert candidate and baseline
    exact = is_exact(setup, candidate, baseline)
    return Winner(candidate, exact, trial.median_ms, trial.ratio, trial.ratio_ci)


def _second_looks(board: Leaderboard) -> Iterator[str]:
    refused = (t.accuracy for t in board.ran if is_upheld(t) is False)
    if board.may_trade and (count := sum(bool(a and a.meets is False) for a in refused)):
        yield (
            f"The held-out samples refused {count} earlier choice(s), so a figure close to its "
            "limit may be a little flattering."
        )


def _unsupported(board: Leaderboard) -> Iterator[str]:
    if board.limits and not board.may_trade:
        found = (t.accuracy for t in board.ran if t is board.baseline or is_upheld(t) is False)
        reasons = (a.reason for a in found if a and a.reason and not board.misses(a))
        yield f"Only exact settings can be recommended. {next(reasons, '')}"
