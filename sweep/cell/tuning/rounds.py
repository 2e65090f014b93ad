"""One round of a search: check its hypotheses, race them, and score those that are fast."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count

from sweep.cell.champion import may_win
from sweep.cell.checking import check_step, given_up, skipped
from sweep.cell.planning import Plan
from sweep.cell.records import rounded, trial_record
from sweep.cell.task import CellTask
from sweep.cell.tuning.proof import UNDER_LOAD
from sweep.cell.tuning.tried import Tried, step_of
from sweep.check.candidate import Candidate, faulted
from sweep.check.compiled import before_compiling
from sweep.check.scoring import accuracy_of
from sweep.check.setup import Scoring, Setup, Workers
from sweep.plan import Step, plan
from sweep.results.records import BASELINE, Cell, Searched, Trial
from sweep.search.leaderboard import has_run, is_upheld
from sweep.search.space import Round
from sweep.timing.measurement import Measurement
from sweep.timing.race import race
from sweep.worker.supervisor import WorkerFault


def steps_of(
    task: CellTask, setup: Setup, planned: Plan, asked: Round, tried: Tried
) -> Iterator[Step]:
    """Each with a name, and with the skip sets and the findings heard on it."""
    named = {step.flags: step.hypothesis for step in planned.steps}
    taken = {*tried.trials, *named.values()}
    numbered = (name for number in count(1) if (name := f"h_{number}") not in taken)
    for flags in asked.hypotheses:
        name = named.get(flags) or next(numbered)
        steps = plan(
            planned.cell,
            setup.target,
            {name: flags},
            planned.analysis,
            task.findings,
            force=task.force,
            precompiled=setup.model.traits.precompiled,
        )
        yield next(step for step in steps if step.hypothesis == name)


def try_round(
    cell: Cell, setup: Setup, workers: Workers, steps: list[Step], base: Trial | None, tried: Tried
) -> Tried:
    """`base` is the trial that the steps have to beat to be of interest, if not the baseline."""
    board = tried.board(setup)
    leader = base or board.leader
    for step in ([] if tried.candidate(leader) else [step_of(leader)]) + steps:
        reason = step.skip or given_up(setup, tried.checks)
        # Accuracy waits for the race: it is most of a check's time, and of no use for a loser.
        unscored = replace(setup, original=None)
        outcome = (
            skipped(setup, reason) if reason else check_step(unscored, workers, step, tried.checks)
        )
        tried = tried.checked(step, outcome)
    if (anchor := tried.candidate(leader)) is None:  # It worked before this search was resumed.
        return tried.recorded(_record(cell, setup, step_of(leader), tried, Measurement(), leader))
    outcomes = (tried.checks.outcomes[step.hypothesis] for step in steps)
    passed = [outcome for outcome in outcomes if isinstance(outcome, Candidate)]
    timed = Measurement()
    if passed and not setup.preflight:
        workers.close()
        timed = race(setup, anchor, passed)
    if BASELINE in timed.failures:
        return _after_losing(leader, setup, tried, timed)
    # What only ties here may win at another size, and then serves both if it is accurate enough.
    margin = -board.threshold if cell.family and base is None else 0
    any_speed_will_do = not board.is_fit(board.leader)
    for step in steps:
        trial = _record(cell, setup, step, tried, timed, leader)
        in_the_running = has_run(trial) and is_upheld(trial) is None
        is_fast = board.beats(trial, base or board.baseline, by=margin)
        if in_the_running and (is_fast or any_speed_will_do):
            trial = _scored(cell, setup, workers, step, tried, trial)
        tried = tried.recorded(trial)
    return tried


def _after_losing(leader: Trial, setup: Setup, tried: Tried, lost: Measurement) -> Tried:
    """The leader kept failing in its race. Unless the baseline does too, the search goes on."""
    baseline = tried.start.baseline
    assert baseline
    if leader.hypothesis == baseline.name or race(setup, baseline, ()).failures:
        return tried.without_device(lost)
    fault = lost.failures[BASELINE]
    unproven = {"origin": None, "verdict": None, "confirmed": False, "search": Searched()}
    return tried.recorded(leader.replace(status=fault.status, reason=fault.reason, **unproven))


def _record(
    cell: Cell, setup: Setup, step: Step, tried: Tried, timed: Measurement, leader: Trial
) -> Trial:
    """A race is against the leader, and gives no verdict."""
    outcome = tried.checks.outcomes[step.hypothesis]
    trial = trial_record(cell, setup, step, outcome, tried.checks, replace(timed, judgements={}))
    if (found := timed.judgements.get(step.hypothesis)) is None:
        return trial.replace(search=Searched())
    ratio = rounded(found.ratio * ((leader.search and leader.search.ratio) or 1))
    anchor = tried.candidate(leader)
    if isinstance(outcome, Candidate) and anchor and not may_win(outcome, anchor, timed):
        return trial.replace(
            ratio=ratio, reason=UNDER_LOAD, search=Searched(ratio=ratio, upheld=False)
        )
    return trial.replace(ratio=ratio, search=Searched(ratio=ratio))


def _scored(
    cell: Cell, setup: Setup, workers: Workers, step: Step, tried: Tried, trial: Trial
) -> Trial:
    """On the samples that may choose, and on few of them where the answer is clear."""
    candidate = tried.candidate(trial)
    assert candidate
    # An emulator takes seconds a sample, and the CPU computes a quantized graph almost alike.
    job = before_compiling(candidate.portable) if setup.preflight else candidate.job
    choosing = replace(setup, scoring=Scoring.CHOOSING)
    try:
        with suppress(WorkerFault):
            return trial.replace(accuracy=accuracy_of(choosing, workers.inspector, job))
        workers.close()  # Once more, or an accident would cost a whole recipe.
        return trial.replace(accuracy=accuracy_of(choosing, workers.inspector, job))
    except WorkerFault as fault:
        failure = faulted(fault, candidate.facts)
        return trial_record(cell, setup, step, failure, tried.checks, Measurement())
