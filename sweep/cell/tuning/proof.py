"""Putting a search's leader to the proof: held-out samples, then fresh sessions with a control."""

from dataclasses import replace

from sweep.cell.champion import confirm, may_win
from sweep.cell.checking import check_step
from sweep.cell.records import trial_record
from sweep.cell.tuning.tried import Tried, step_of
from sweep.check.candidate import Candidate
from sweep.check.setup import Setup, Workers
from sweep.results.records import BASELINE, Cell, Searched, Trial
from sweep.stats import Verdict
from sweep.timing.measurement import Measurement
from sweep.worker.deadline import OutOfTime, time_left_s

_NOT_UPHELD = "It led the search, but fresh sessions did not confirm its gain."
UNDER_LOAD = "It was timed under outside load, which favours fewer threads, so it cannot win."


def prove(cell: Cell, setup: Setup, workers: Workers, trial: Trial, tried: Tried) -> Tried:
    step, baseline = step_of(trial), tried.start.baseline
    assert baseline
    outcome = check_step(setup, workers, step, tried.start)
    tried = tried.checked(step, outcome)

    def ruled(record: Trial, upheld: bool) -> Trial:
        return record.replace(search=(trial.search or Searched()).replace(upheld=upheld))

    if not isinstance(outcome, Candidate) or setup.preflight:
        record = trial_record(cell, setup, step, outcome, tried.checks, Measurement())
        upheld = isinstance(outcome, Candidate) and may_win(outcome, baseline, Measurement())
        return tried.recorded(ruled(record, upheld))
    if not may_win(outcome, baseline, Measurement()):
        return tried.recorded(ruled(trial.replace(accuracy=outcome.facts.accuracy), False))
    workers.close()
    board = tried.board(setup)
    best = board.proven.leader
    holder = None if best is board.baseline or not board.is_fit(best) else tried.candidate(best)
    faster, timed = _confirm(setup, baseline, outcome, holder)
    if BASELINE in timed.failures:
        return tried.without_device(timed)
    record = trial_record(cell, setup, step, outcome, tried.checks, timed)
    # Where nothing else meets the limits, meeting them is worth being slower.
    meets = outcome.facts.accuracy is not None and outcome.facts.accuracy.meets is True
    upheld = faster or (meets and not board.is_fit(best) and record.ratio is not None)
    if faster:
        record = record.replace(verdict=Verdict.FASTER, confirmed=True, reason=None)
    elif record.ratio and not upheld:
        by_load = not may_win(outcome, baseline, timed)
        reason = UNDER_LOAD if by_load else _NOT_UPHELD
        record = record.replace(reason=reason, verdict=Verdict.INCONCLUSIVE, confirmed=False)
    if upheld or best is board.baseline:
        tried = tried.with_baseline(cell, setup, timed)
    confirmations = {**tried.confirmations, f"confirming {trial.hypothesis}": timed}
    return replace(tried, confirmations=confirmations).recorded(ruled(record, upheld))


def _confirm(
    setup: Setup, baseline: Candidate, candidate: Candidate, holder: Candidate | None
) -> tuple[bool, Measurement]:
    faster, timed = confirm(setup, baseline, candidate, holder)
    if timed.void:  # That says nothing of the candidate.
        faster, timed = confirm(setup, baseline, candidate, holder)
    if not faster and time_left_s() <= 0:
        raise OutOfTime
    return faster, timed
