"""A tuned cell: rounds of the search while the budget lasts, each new leader put to the proof."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweep.cell.checking import check_baseline, check_step, given_up, skipped
from sweep.cell.estimate import timing_s
from sweep.cell.planning import Plan
from sweep.cell.records import trial_record
from sweep.cell.task import CellResult, CellTask
from sweep.cell.tuning.proof import prove
from sweep.cell.tuning.result import tuned
from sweep.cell.tuning.rounds import steps_of, try_round
from sweep.cell.tuning.space import space_of
from sweep.cell.tuning.tried import Tried, step_of
from sweep.check.origin import Origin
from sweep.check.scoring import BRIEF_S
from sweep.check.setup import Scoring, Setup, Workers
from sweep.flags.parse import is_precision
from sweep.models.snapshot import model_bytes
from sweep.report.gain import best_so_far
from sweep.report.progress import Progress
from sweep.results.records import Ending, Status, Trial
from sweep.search.leaderboard import Leaderboard, is_upheld
from sweep.search.stages import next_round
from sweep.timing.measurement import Measurement
from sweep.timing.race import race
from sweep.worker.deadline import OutOfTime, time_limit

_WORTH_PROVING_AT_ONCE = 0.15
"""A gain over the confirmed best that an interruption should not lose."""
_MOST_RESERVED = 0.4
_SETTLED = (Status.TIMED, Status.ESTIMATED, Status.NO_OP)
_COPIED_BYTES_A_SECOND = 300e6


def tune_cell(
    task: CellTask, setup: Setup, workers: Workers, plan: Plan, folder: Path, progress: Progress
) -> CellResult:
    """Whenever it is ended, it has the best that has been confirmed."""
    progress.stage(f"{task.title}: checking the baseline")
    setup = replace(setup, scoring=Scoring.BRIEF)
    tried, ending = _begin(task, setup, workers, plan), Ending.DEVICE_FAILED
    try:
        if tried.board(setup).ran:
            for step in _search(task, setup, workers, plan, tried, progress):
                tried, ending = step
    except OutOfTime:
        ending = Ending.OUT_OF_TIME
    except KeyboardInterrupt:
        ending = Ending.INTERRUPTED
    workers.close()
    with suppress(KeyboardInterrupt):  # Copying a large model takes long enough to be interrupted.
        return tuned(task, setup, plan.cell, tried, ending, folder)
    return tuned(task, setup, plan.cell, tried, Ending.INTERRUPTED, folder)


def _search(
    task: CellTask, setup: Setup, workers: Workers, plan: Plan, tried: Tried, progress: Progress
) -> Iterator[tuple[Tried, Ending]]:
    """After each step: all that was tried, and why the search would have ended there."""
    space, reserve_s = space_of(task, setup, workers, plan), _reserve_s(task, setup, tried)
    export_s = 2 * model_bytes(setup.model.path) / _COPIED_BYTES_A_SECOND
    describe = partial(best_so_far, objective=plan.cell.objective)

    def next_trials(tried: Tried, board: Leaderboard) -> Tried | Ending:
        with suppress(OutOfTime), time_limit(task.budget.share_left_s() - export_s - reserve_s):
            if (asked := next_round(space, board)) is None:
                return Ending.FINISHED
            progress.stage(f"{task.title}: {describe(board.leader)}; trying {asked.purpose}")
            steps = list(steps_of(task, setup, plan, asked, tried))
            return try_round(plan.cell, setup, workers, steps, asked.on_top_of, tried)
        return Ending.OUT_OF_TIME

    def proof(tried: Tried, leader: Trial) -> Tried:
        progress.stage(f"{task.title}: {describe(leader)}; confirming it")
        with time_limit(task.budget.share_left_s() - export_s):
            tried = prove(plan.cell, setup, workers, leader, tried)
        if is_upheld(proven := tried.trials[leader.hypothesis]):
            progress.say(f"{task.title}: confirmed, {describe(proven)}")
        return tried

    while not (tried.device_failed or given_up(setup, tried.checks)):
        progress.advance(1 - task.budget.share_left_s() / task.budget.share_s)
        board = tried.board(setup)
        leader = board.leader
        unproven = leader is not board.baseline and not is_upheld(leader)
        if unproven and board.beats(leader, board.proven.leader, _WORTH_PROVING_AT_ONCE):
            tried = proof(tried, leader)
        elif isinstance(step := next_trials(tried, board), Tried):
            tried = step
        elif unproven:
            tried = proof(tried, leader)
        else:
            yield tried, step
            return
        yield tried, Ending.OUT_OF_TIME
    yield tried, Ending.DEVICE_FAILED


def _begin(task: CellTask, setup: Setup, workers: Workers, plan: Plan) -> Tried:
    """The baseline, what is skipped from the start, and what a resumed search has tried."""
    start = check_baseline(setup, workers)
    for step in (s for s in plan.steps if not s.skip and any(map(is_precision, s.flags))):
        if start.baseline is None and not given_up(setup, start):  # An NPU may refuse floats.
            start = start.then(step, check_step(setup, workers, step, start))
    timed = Measurement()
    if start.baseline and not setup.preflight:
        workers.close()
        timed = race(setup, start.baseline, ())
    tried = Tried(start, start).with_baseline(plan.cell, setup, timed)
    for step in (step for step in plan.steps if step.skip):
        record = trial_record(plan.cell, setup, step, skipped(setup, step.skip or ""), start, timed)
        tried = tried.recorded(record)
    return _resumed(task, setup, workers, tried) if tried.board(setup).ran else tried


def _resumed(task: CellTask, setup: Setup, workers: Workers, tried: Tried) -> Tried:
    """A champion is built again at once, so that it can be exported whenever the search ends."""
    earlier = task.tuning.earlier if task.tuning else ()
    done = [t for t in earlier if t.status in _SETTLED or t.origin is Origin.FLAG]
    # The baseline keeps the figures that the champion's go with, unless it fares otherwise now.
    tried = tried.recorded(
        *(t for t in done if tried.trials.get(t.hypothesis, t).status is t.status)
    )
    for trial in tried.board(setup).proven.ran[1:]:
        outcome = check_step(setup, workers, step_of(trial), tried.start)
        tried = tried.checked(step_of(trial), outcome)
        if tried.candidate(trial) is None:
            tried = tried.recorded(trial.replace(search=None))
    return tried


def _reserve_s(task: CellTask, setup: Setup, tried: Tried) -> float:
    """The time to keep for confirming the last leader."""
    baseline = tried.start.baseline
    assert baseline
    timing = 0 if setup.preflight else timing_s(setup.protocol, baseline.run_ms, 3)
    scoring_s = min(2 * len(setup.model.samples.held_out) * baseline.run_ms / 1000, BRIEF_S)
    return min(baseline.check_s + scoring_s + timing, _MOST_RESERVED * task.budget.share_s)
