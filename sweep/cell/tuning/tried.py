"""All that a search has done so far, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sweep.cell.checking import Checks, Outcome
from sweep.cell.records import trial_records
from sweep.check.candidate import Candidate
from sweep.check.setup import Setup
from sweep.plan import Step
from sweep.results.records import BASELINE, CONTROL, Cell, Searched, Trial
from sweep.search.leaderboard import Leaderboard
from sweep.timing.measurement import Measurement


@dataclass(frozen=True)
class Tried:
    start: Checks
    """Of the baseline, and of what may have had to stand in for it."""
    checks: Checks
    """Of every hypothesis, those of `start` included."""
    trials: Mapping[str, Trial] = field(default_factory=dict)
    """By name, in the order in which they were first tried."""
    timed: Measurement = field(default_factory=Measurement)
    """The one that the baseline's figures come from."""
    confirmations: Mapping[str, Measurement] = field(default_factory=dict)

    @property
    def device_failed(self) -> bool:
        return BASELINE in self.timed.failures

    def board(self, setup: Setup) -> Leaderboard:
        trials = tuple(self.trials.values())
        return Leaderboard(trials, setup.limits, setup.protocol.threshold, setup.baseline_flags)

    def candidate(self, trial: Trial) -> Candidate | None:
        """None for a trial of a resumed search that has not been checked again yet."""
        outcome = self.checks.outcomes.get(trial.hypothesis)
        return outcome if isinstance(outcome, Candidate) else None

    def checked(self, step: Step, outcome: Outcome) -> "Tried":
        return replace(self, checks=self.checks.then(step, outcome))

    def recorded(self, *trials: Trial) -> "Tried":
        return replace(self, trials={**self.trials, **{t.hypothesis: t for t in trials}})

    def without_device(self, lost: Measurement) -> "Tried":
        return replace(self, timed=replace(self.timed, failures=lost.failures, disturbed=True))

    def with_baseline(self, cell: Cell, setup: Setup, timed: Measurement) -> "Tried":
        """The baseline's and the control's records from this measurement, ahead of the rest."""
        first = {
            t.hypothesis: t if t.hypothesis == CONTROL else t.replace(search=Searched(ratio=1.0))
            for t in trial_records(cell, setup, self.start, timed)
        }
        rest = {name: trial for name, trial in self.trials.items() if name not in first}
        return replace(self, trials=first | rest, timed=timed)


def step_of(trial: Trial) -> Step:
    return Step(trial.hypothesis, trial.flags, pruned_by=trial.pruned_by, forced=trial.forced)
