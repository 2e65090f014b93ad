"""One round of a search: check its hypotheses, race them, and score those that are fast."""

from collections.abc import Iterator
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
from sweep.check.scoring import accuracy_of
from sweep.check.setup import Scoring, Setup, Workers
from sweep.plan import Step, plan
from sweep.results.records import BASELINE, Cell, Searched, Trial
from sweep.search.space import Round
from sweep.search.standing import is_upheld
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
    standing = tried.standing(setup)
    leader = base or standing.leader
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
    # What only ties here may win at another size, and then serves both if it is accurate enough.
    margin = -standing.threshold if cell.family and base is None else 0
    for step in steps:
        trial = _record(cell, setup, step, tried, timed, leader)
        needed = not standing.is_fit(standing.leader) and tried.candidate(trial)
        if (standing.beats(trial, base or standing.baseline, by=margin) or needed) and is_upheld(
            trial
        ) is None:
            trial = _scored(cell, setup, workers, step, tried, trial)
        tried = tried.recorded(trial)
    if BASELINE in timed.failures:
        return replace(tried, timed=replace(tried.timed, failures=timed.failures, disturbed=True))
    return tried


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
    try:
        accuracy = accuracy_of(
            replace(setup, scoring=Scoring.CHOOSING), workers.inspector, candidate.job
        )
    except WorkerFault as fault:
        failure = faulted(fault, candidate.facts)
        return trial_record(cell, setup, step, failure, tried.checks, Measurement())
    return trial.replace(accuracy=accuracy)
