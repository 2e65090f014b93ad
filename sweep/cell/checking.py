"""Building and checking the steps of a plan, one after another, while the budget lasts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sweep.cell.estimate import timing_s
from sweep.cell.prepare import prepare_model
from sweep.cell.task import LEFT_BY_BUDGET, Budget, CellTask, Rival
from sweep.check.candidate import Candidate, Facts, Hypothesis, Rejection
from sweep.check.checks import check
from sweep.check.expectation import with_reference
from sweep.check.origin import Origin
from sweep.check.setup import Setup, Workers
from sweep.check.status import Status
from sweep.errors import ModelError
from sweep.flags.parse import combine
from sweep.plan import Step
from sweep.results.records import BASELINE, SAFE_BASELINE
from sweep.worker.deadline import OutOfTime, time_left_s

DEVICE_FAULTS = (Status.CRASHED, Status.TIMEOUT)
_MAX_FAULTS_IN_A_ROW = 3
_EXTRA_SESSIONS_RESERVE = 1.4

Outcome = Candidate | Rejection


@dataclass(frozen=True)
class Checks:
    """What became of each step, the baseline first."""

    steps: tuple[Step, ...]
    outcomes: Mapping[str, Outcome]

    def then(self, step: Step, outcome: Outcome) -> "Checks":
        return Checks((*self.steps, step), {**self.outcomes, step.hypothesis: outcome})

    @property
    def passed(self) -> list[Candidate]:
        return [each for each in self.outcomes.values() if isinstance(each, Candidate)]

    @property
    def baseline(self) -> Candidate | None:
        """What the others are compared with: the first that passed."""
        return next(iter(self.passed), None)

    @property
    def held_off(self) -> tuple[str, ...]:
        """The flags that keep an optimizer from breaking the baseline. Every trial gets them."""
        safe = self.outcomes.get(SAFE_BASELINE)
        return safe.hypothesis.flags if isinstance(safe, Candidate) else ()


def check_baseline(setup: Setup, workers: Workers) -> Checks:
    """Where an optimizer breaks the baseline, go on with that optimizer held off."""
    first = check(setup, workers, Hypothesis(BASELINE))
    checks = Checks((Step(BASELINE, ()),), {BASELINE: first})
    if isinstance(first, Rejection) and first.cure:
        safe = check(setup, workers, Hypothesis(SAFE_BASELINE, first.cure))
        if isinstance(safe, Candidate):
            return checks.then(Step(SAFE_BASELINE, first.cure), safe)
    return checks


def check_steps(
    task: CellTask,
    setup: Setup,
    workers: Workers,
    steps: Sequence[Step],
    on_step: Callable[[str, float], None],
) -> Checks:
    """`on_step` hears what is checked next, and the share that is done."""
    on_step(BASELINE, 0)
    checks, rivals = check_baseline(setup, workers), {r.name: r for r in task.rivals or ()}
    for index, step in enumerate(steps):
        on_step(step.hypothesis, (index + 1) / (len(steps) + 1))
        reason = step.skip or given_up(setup, checks) or _left_by_budget(setup, task.budget, checks)
        try:
            if reason:
                outcome: Outcome = skipped(setup, reason)
            elif rival := rivals.get(step.hypothesis):
                outcome = _check_rival(setup, workers, rival, checks)
            else:
                outcome = check_step(setup, workers, step, checks)
        except OutOfTime:
            outcome = skipped(setup, LEFT_BY_BUDGET)
        checks = checks.then(step, outcome)
    return checks


def check_step(setup: Setup, workers: Workers, step: Step, checks: Checks) -> Outcome:
    hypothesis = Hypothesis(step.hypothesis, combine(checks.held_off, step.flags))
    return check(setup, workers, hypothesis, checks.baseline, checks.passed[1:])


def _check_rival(setup: Setup, workers: Workers, rival: Rival, checks: Checks) -> Outcome:
    """Against its own reference, and never as a no-op."""
    if checks.baseline is None:
        return skipped(setup, "The baseline does not run, so there is nothing to compare with.")
    try:
        model = prepare_model(rival.model, rival.model.source, setup.target)
        own = with_reference(replace(setup, model=model, baseline_flags=()), workers)
    except ModelError as error:
        return Rejection(Status.FAILED, str(error), Facts(setup.emulated), Origin.MODEL)
    outcome = check(own, workers, Hypothesis(rival.name, rival.flags))
    if model.inputs.shapes == setup.model.inputs.shapes:
        return outcome
    warning = f"{rival.name} takes other inputs than the {BASELINE}."
    return replace(outcome, warnings=(*outcome.warnings, warning))


def skipped(setup: Setup, reason: str) -> Rejection:
    return Rejection(Status.SKIPPED, reason, Facts(setup.emulated))


def given_up(setup: Setup, checks: Checks) -> str | None:
    """Why nothing more is tried on this device."""
    failures = [o for o in checks.outcomes.values() if isinstance(o, Rejection) and o.is_fault]
    if any(failure.origin is Origin.DEVICE for failure in failures):
        return f"{setup.target.name} stopped working, for the baseline too."
    latest = [failure.status in DEVICE_FAULTS for failure in failures[1:][-_MAX_FAULTS_IN_A_ROW:]]
    if checks.baseline is None and sum(latest) == _MAX_FAULTS_IN_A_ROW:
        return f"Given up: {setup.target.name} keeps failing on this model."
    return None


def _left_by_budget(setup: Setup, budget: Budget, checks: Checks) -> str | None:
    """The most promising trial may use more than the cell's share, up to the limit."""
    if (baseline := checks.baseline) is None:
        return LEFT_BY_BUDGET if budget.share_left_s() < 0 else None
    left_s = budget.share_left_s() if checks.passed[1:] else time_left_s()
    needed_s = baseline.check_s + reserve_s(setup, baseline, len(checks.passed) + 2)
    return LEFT_BY_BUDGET if needed_s > left_s else None


def reserve_s(setup: Setup, baseline: Candidate, candidates: int) -> float:
    """The time to keep for timing so many candidates, the baseline and the control included."""
    planned_s = 0 if setup.preflight else timing_s(setup.protocol, baseline.run_ms, candidates)
    return _EXTRA_SESSIONS_RESERVE * planned_s
