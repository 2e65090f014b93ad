"""What one trial shows, and what it may not be taken to show. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.knowledge.records import Effect
from sweep.results.records import BASELINE, CONTROL, SAFE_BASELINE, Cell, Status, Trial
from sweep.stats import Verdict
from sweep.targets.device import State

_FAULTS = {
    Status.WRONG_OUTPUT: Effect.WRONG_OUTPUT,
    Status.FAILED: Effect.FAILS,
    Status.CRASHED: Effect.FAILS,
    Status.TIMEOUT: Effect.HANGS,
}
_RAN = (Status.TIMED, Status.ESTIMATED)
_LATENCY = frozenset({Effect.SLOWER, Effect.FASTER})
_BROKEN = frozenset(_FAULTS.values())


@dataclass(frozen=True)
class Observation:
    trial: Trial
    seen: str
    """What happened, in words that follow the model's name."""
    shows: Effect | None = None
    rules_out: frozenset[Effect] = frozenset()

    @property
    def clears(self) -> bool:
        """It read `same`, `faster` or `no_op` on a real device, so no skip is warranted."""
        return Effect.SLOWER in self.rules_out


def observe(cell: Cell, trials: Sequence[Trial]) -> Iterator[Observation]:
    named = {trial.hypothesis: trial for trial in trials}
    baseline = named.get(SAFE_BASELINE) or named.get(BASELINE)
    # Where a hypothesis stands in for a broken baseline, a ratio is not about one's own flags.
    comparable = not cell.void and (baseline is None or baseline.status is Status.TIMED)
    for trial in trials:
        if trial.hypothesis in (CONTROL, SAFE_BASELINE):
            continue
        emulated = trial.emulated or (cell.device and cell.device.state is State.EMULATED)
        if trial.status in _FAULTS:
            observation = _fault(trial, baseline, bool(emulated))
        elif trial.status is Status.NO_OP:
            observation = None if emulated else _no_op(trial, trials)
        elif trial.status in _RAN:
            observation = _placed(trial, baseline) if emulated else _timed(trial, comparable)
        else:
            observation = None
        if observation:
            yield observation


def _fault(trial: Trial, baseline: Trial | None, emulated: bool) -> Observation | None:
    inherited = trial.hypothesis != BASELINE and baseline and baseline.status in _FAULTS
    merely_slow = emulated and trial.status is Status.TIMEOUT
    if not trial.confirmed or inherited or merely_slow:
        return None
    effect = _FAULTS[trial.status]
    verb = {Effect.WRONG_OUTPUT: "gives wrong outputs", Effect.HANGS: "hangs"}.get(effect, "fails")
    cause = f" because of {', '.join(trial.culprits)}" if trial.culprits else ""
    return Observation(trial, verb + cause, effect)


def _no_op(trial: Trial, trials: Sequence[Trial]) -> Observation | None:
    """A trial that merely equals another one may be as bad as was feared, or as good."""
    twin = next((other for other in trials if other.hypothesis == trial.same_as), None)
    if twin and twin.flags and twin.verdict is not Verdict.SAME:
        return None
    return Observation(trial, "is unchanged", rules_out=frozenset(Effect))


def more_fallback(trial: Trial, baseline: Trial | None) -> bool:
    """Whether some operator falls back to the CPU more often than in the baseline."""
    if not (trial.placement and baseline and baseline.placement):
        return False
    before = baseline.placement.fallback_ops
    return any(count > before.get(op, 0) for op, count in trial.placement.fallback_ops.items())


def _placed(trial: Trial, baseline: Trial | None) -> Observation:
    """An emulator shows where nodes run, and nothing about their speed."""
    if not (trial.placement and baseline and baseline.placement):
        return Observation(trial, "runs", rules_out=_BROKEN)
    if not more_fallback(trial, baseline):
        return Observation(
            trial, "runs with no more fallback", rules_out=_BROKEN | {Effect.FALLBACK}
        )
    before, after = baseline.placement.fallback_ops, trial.placement.fallback_ops
    more = ", ".join(f"{n} {op}" for op, n in after.items() if n > before.get(op, 0))
    return Observation(trial, f"falls back to the CPU ({more})", Effect.FALLBACK, _BROKEN)


def _timed(trial: Trial, comparable: bool) -> Observation:
    verdict = trial.verdict if comparable and trial.hypothesis != BASELINE else None
    if verdict is Verdict.SAME:
        return Observation(trial, "is as fast as its baseline", rules_out=_BROKEN | _LATENCY)
    if verdict not in (Verdict.SLOWER, Verdict.FASTER):
        return Observation(trial, "runs with correct outputs", rules_out=_BROKEN)
    effect = Effect(verdict.value)
    return Observation(
        trial, f"is {_size(trial.ratio)}{effect}", effect, (_BROKEN | _LATENCY) - {effect}
    )


def _size(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.1f}x " if ratio >= 3 else f"{abs(ratio - 1):.1%} "
