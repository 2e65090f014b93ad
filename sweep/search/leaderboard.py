"""How the trials of a search stand: which are accurate enough, and which one leads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sweep.check.accuracy.limits import Limit
from sweep.check.accuracy.record import Accuracy
from sweep.flags.parse import combine, is_lossy, is_of_recipe, keeps_layer
from sweep.results.records import CONTROL, Status, Trial

_SAFETY = 0.25
"""The share of its 95% interval by which a mean must clear its limit: half a standard error.

The fastest of many trials that just meet a limit is likely to be one that met it by luck.
"""
_UNESTIMATED = 1e30
"""More cycles than any estimate, so that a guess never beats one."""
_ACTIVATION_BITS = {"precision=w8a8": 8, "precision=w8a16": 16}


class Cost(NamedTuple):
    """What a search minimizes."""

    on_cpu: int
    """In a preflight, the nodes that fall back. They count before any cycle does."""
    time: float
    """Latency over the baseline's, or in a preflight the compiler's cycles."""

    def beats(self, other: "Cost", by: float) -> bool:
        return (self.on_cpu, self.time) < (other.on_cpu, other.time * (1 - by))


def has_run(trial: Trial) -> bool:
    timed = trial.status is Status.TIMED and trial.search and trial.search.ratio
    return trial.status is Status.ESTIMATED or bool(timed)


def _guessed_cycles(flags: Sequence[str]) -> float:
    """An order for a compiler that estimates nothing, as QNN's for Windows x64: fewer bits win."""
    bits = min((_ACTIVATION_BITS.get(flag, 32) for flag in flags), default=32)
    kept = sum(map(keeps_layer, flags))
    return _UNESTIMATED * (bits + 4 * kept / (kept + 1))


def trades_accuracy(flags: Iterable[str]) -> bool:
    return any(is_lossy(flag) or is_of_recipe(flag) for flag in flags)


def is_upheld(trial: Trial) -> bool | None:
    return trial.search.upheld if trial.search else None


@dataclass(frozen=True)
class Leaderboard:
    trials: tuple[Trial, ...]
    """The first that ran is the baseline."""
    limits: tuple[Limit, ...] = ()
    threshold: float = 0.03
    baseline_flags: tuple[str, ...] = ()

    def cost(self, trial: Trial) -> Cost:
        """Of a trial that has run."""
        if trial.status is not Status.ESTIMATED:
            assert trial.search and trial.search.ratio
            return Cost(0, trial.search.ratio)
        cycles = trial.cycles or _guessed_cycles(combine(self.baseline_flags, trial.flags))
        return Cost(trial.placement.burden if trial.placement else 0, cycles)

    def only(self, trials: Iterable[Trial]) -> "Leaderboard":
        return replace(self, trials=tuple(trials))

    def find(self, flags: Sequence[str]) -> Trial | None:
        """The trial of these flags; for a no-op, the trial that it equals."""
        found = next((t for t in self.trials if t.flags == flags and t.hypothesis != CONTROL), None)
        twins = (t for t in self.trials if found and t.hypothesis == found.same_as)
        return next(twins, found)

    @property
    def ran(self) -> list[Trial]:
        return [trial for trial in self.trials if has_run(trial)]

    @property
    def baseline(self) -> Trial:
        return self.ran[0]

    @property
    def may_trade(self) -> bool:
        """Whether there is a limit, and the samples and the outputs can show that it is met."""
        usual = self.baseline.accuracy
        if usual and any(usual.mean(limit.metric) is None for limit in self.limits):
            return False
        refused = (t.accuracy for t in self.ran if is_upheld(t) is False)
        doubted = (each for each in refused if each and each.meets is False)
        return bool(self.limits) and all(self.misses(each) for each in doubted)

    def misses(self, accuracy: Accuracy) -> bool:
        """Whether it was measured to lie beyond a limit."""
        means = ((limit, accuracy.mean(limit.metric)) for limit in self.limits)
        return accuracy.ruined or any(m is not None and limit.room(m) < 0 for limit, m in means)

    def is_accurate(self, trial: Trial) -> bool:
        accuracy = trial.accuracy
        if trial is self.baseline or is_upheld(trial) is not None:
            return accuracy is None or not self.misses(accuracy)
        if accuracy is None or accuracy.ruined:
            return False
        return all(_clears(accuracy, limit) for limit in self.limits)

    def is_fit(self, trial: Trial) -> bool:
        """Whether it may be shipped, for all that is known."""
        if not has_run(trial) or is_upheld(trial) is False:
            return False
        return self.is_accurate(trial) if self.may_trade else not self.trades(trial)

    def trades(self, trial: Trial) -> bool:
        """Whether it has a flag, beyond the baseline's, that gives up accuracy."""
        return trades_accuracy(set(trial.flags) - set(self.baseline.flags))

    @property
    def leader(self) -> Trial:
        """The best that meets the limits, or else the best exact one."""
        fit = [trial for trial in self.ran if self.is_fit(trial)]
        return self._best(fit) if fit else self.exact_leader

    @property
    def exact_leader(self) -> Trial:
        return self._best([t for t in self.ran if not self.trades(t) and is_upheld(t) is not False])

    @property
    def proven(self) -> "Leaderboard":
        """Of the baseline and the trials that have been confirmed."""
        return self.only(t for t in self.ran if t is self.baseline or is_upheld(t))

    def beats(self, trial: Trial, other: Trial, by: float | None = None) -> bool:
        by = self.threshold if by is None else by
        return has_run(trial) and has_run(other) and self.cost(trial).beats(self.cost(other), by)

    def would_lead(self, trial: Trial) -> bool:
        """Whether it is fast enough to take the lead, were it accurate enough."""
        leader = self.leader
        return has_run(trial) and (self.beats(trial, leader) or not self.is_fit(leader))

    def _best(self, trials: Sequence[Trial]) -> Trial:
        """Of those about as fast as any: one that is confirmed, or else has the fewest flags."""
        near = [t for t in trials if not any(self.beats(other, t) for other in trials)]

        def preference(trial: Trial) -> tuple[bool, int, Cost]:
            unproven = trial is not self.baseline and not is_upheld(trial)
            return unproven, sum(not keeps_layer(flag) for flag in trial.flags), self.cost(trial)

        return min(near, key=preference)


def _clears(accuracy: Accuracy, limit: Limit) -> bool:
    if (mean := accuracy.mean(limit.metric)) is None:
        return False
    low, high = accuracy.intervals.get(limit.metric, (mean, mean))
    flawless = mean in (1, float("inf")) and limit.is_floor
    doubt = 0 if flawless else mean - low if limit.is_floor else high - mean
    return limit.room(mean) >= _SAFETY * doubt
