"""What one trial shows, and what it may not be taken to show. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sweep.evaluate.status import BASELINE, CONTROL, RAN, SAFE_BASELINE, Origin, Status
from sweep.knowledge.records import Effect
from sweep.objective import Objective
from sweep.results.records import Cell, Interval, Trial
from sweep.stats import Verdict, is_beyond
from sweep.targets.device import State
from sweep.transform.flags.parse import is_lossy

THRESHOLD = 0.03
"""The smallest change that is learned, whatever a run's `--threshold` calls a verdict."""
_FAULTS = {
    Status.WRONG_OUTPUT: Effect.WRONG_OUTPUT,
    Status.FAILED: Effect.FAILS,
    Status.CRASHED: Effect.FAILS,
    Status.TIMEOUT: Effect.HANGS,
}
_LATENCY = frozenset({Effect.SLOWER, Effect.FASTER})
_BROKEN = frozenset(_FAULTS.values())


@dataclass(frozen=True)
class Observation:
    trial: Trial
    seen: str
    """What happened, in words that follow the model's name."""
    shows: Effect | None = None
    rules_out: frozenset[Effect] = frozenset()
    reproduced: bool = False
    """Fresh sessions showed it again."""
    doubtful: bool = False
    """Something other than the flags may have caused it. It changes no standing."""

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
            # The user's own function may be at fault, and its message may quote a sample.
            is_theirs = ":" in (cell.pipeline or "")
            observation = None if is_theirs else _fault(trial, baseline, bool(emulated))
        elif trial.status is Status.NO_OP:
            observation = None if emulated else _no_op(trial, trials)
        elif trial.status in RAN:
            observation = (
                _placed(trial, baseline)
                if emulated
                else _timed(_as_needed(trial, trials), comparable, cell.objective)
            )
        else:
            observation = None
        if observation and cell.disturbed:
            yield replace(observation, doubtful=True, rules_out=observation.rules_out - _LATENCY)
        elif observation:
            yield observation


def _as_needed(trial: Trial, trials: Sequence[Trial]) -> Trial:
    """A gain is that of the fewest flags that run just as the trial's do."""
    twins = (t for t in trials if t.same_as == trial.hypothesis and set(t.flags) < set(trial.flags))
    shortest = min(twins, key=lambda twin: len(twin.flags), default=trial)
    return trial.replace(flags=shortest.flags) if trial.verdict is Verdict.FASTER else trial


def reading(
    verdict: Verdict | None, ratio: float | None, ci: Interval | None, corrected: Interval | None
) -> Verdict | None:
    """What a trial's figures show at `THRESHOLD`, or None where they settle nothing."""
    if verdict is None or ratio is None or ci is None:
        return None
    if not any(is_beyond(end, THRESHOLD) for end in ci):
        return Verdict.SAME
    low, high = corrected or ci
    # Figures that look clear are `inconclusive` where fresh sessions did not bear them out.
    if verdict is Verdict.INCONCLUSIVE or low <= 1 <= high or not is_beyond(ratio, THRESHOLD):
        return None
    return Verdict.SLOWER if ratio > 1 else Verdict.FASTER


def _reading(trial: Trial) -> Verdict | None:
    return reading(trial.verdict, trial.ratio, trial.ratio_ci, trial.ratio_ci_corrected)


def is_too_inaccurate(trial: Trial) -> bool:
    """Whether its gain, however real, is none to recommend to other runs."""
    if not (accuracy := trial.accuracy):
        return False
    return accuracy.meets is False or (accuracy.ruined and any(map(is_lossy, trial.flags)))


def _fault(trial: Trial, baseline: Trial | None, emulated: bool) -> Observation | None:
    inherited = trial.hypothesis != BASELINE and baseline and baseline.status in _FAULTS
    merely_slow = emulated and trial.status is Status.TIMEOUT
    to_blame = Origin.MODEL if trial.hypothesis == BASELINE else Origin.FLAG
    if not trial.confirmed or inherited or merely_slow or trial.origin is not to_blame:
        return None
    effect = _FAULTS[trial.status]
    verb = {Effect.WRONG_OUTPUT: "gives wrong outputs", Effect.HANGS: "hangs"}.get(effect, "fails")
    cause = f" because of {', '.join(trial.culprits)}" if trial.culprits else ""
    return Observation(trial, verb + cause, effect, reproduced=True)


def _no_op(trial: Trial, trials: Sequence[Trial]) -> Observation | None:
    """A trial that merely equals another one may be as bad as was feared, or as good."""
    twin = next((other for other in trials if other.hypothesis == trial.same_as), None)
    if twin and twin.flags and _reading(twin) is not Verdict.SAME:
        return None
    return Observation(trial, "is unchanged", rules_out=frozenset(Effect))


def _placed(trial: Trial, baseline: Trial | None) -> Observation:
    """An emulator shows where nodes run, and nothing about their speed."""
    if trial is baseline or not (trial.placement and baseline and baseline.placement):
        return Observation(trial, "runs", rules_out=_BROKEN)
    if not trial.falls_back_more(baseline):
        return Observation(
            trial, "runs with no more fallback", rules_out=_BROKEN | {Effect.FALLBACK}
        )
    before, after = baseline.placement.fallback_ops, trial.placement.fallback_ops
    more = ", ".join(f"{n} {op}" for op, n in after.items() if n > before.get(op, 0))
    return Observation(
        trial, f"falls back to the CPU ({more})", Effect.FALLBACK, _BROKEN, trial.confirmed
    )


def _timed(trial: Trial, comparable: bool, objective: Objective) -> Observation:
    verdict = _reading(trial) if comparable and trial.hypothesis != BASELINE else None
    if verdict is Verdict.SAME:
        return Observation(trial, "is as fast as its baseline", rules_out=_BROKEN | _LATENCY)
    if verdict not in (Verdict.SLOWER, Verdict.FASTER):
        return Observation(trial, "runs with correct outputs", rules_out=_BROKEN)
    if verdict is Verdict.FASTER and trial.surplus_flags:
        return Observation(trial, "is faster", rules_out=_BROKEN | {Effect.SLOWER})
    effect = Effect(verdict.value)
    # Under a lower threshold, `confirmed` asks less of the fresh sessions than learning does.
    clear = all(is_beyond(end, THRESHOLD / 2) for end in trial.ratio_ci or ())
    seen, others = f"is {_size(trial.ratio or 1)} {effect}", (_BROKEN | _LATENCY) - {effect}
    if objective is not Objective.LATENCY:
        seen = f"takes {trial.ratio or 1:.2f} times the {objective.noun}"
    return Observation(trial, seen, effect, others, reproduced=trial.confirmed and clear)


def _size(ratio: float) -> str:
    if ratio <= 2 / 3:  # A third of the time would read as "67% faster".
        return f"{1 / ratio:.1f}x"
    return f"{ratio:.1f}x" if ratio >= 3 else f"{abs(ratio - 1):.1%}"
