"""A cell's planned steps to their trial records: the baseline, the checks, the timing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sweep.flags.parse import combine
from sweep.knowledge.observations import more_fallback
from sweep.plan import Step, opset_alone
from sweep.results.records import BASELINE, SAFE_BASELINE, Status, Trial
from sweep.runner.bench import Bench, Checked
from sweep.runner.checks import Checker
from sweep.runner.estimate import timing_s
from sweep.runner.timing import CHECKS_SHARE, Timed, time_trials
from sweep.stats import Verdict

LEFT_BY_BUDGET = "Left by the time budget."
DEVICE_FAULTS = (Status.CRASHED, Status.TIMEOUT)
_MAX_FAULTS_IN_A_ROW = 3
_EXTRA_SESSIONS_RESERVE = 1.4
_NOTABLE_ERROR = 0.1


@dataclass
class Lineup:
    """A cell's trials after their checks."""

    broken: Trial | None = None
    """The baseline, where it failed or computed wrong outputs."""
    baseline: Checked | None = None
    """What the others are compared with: the baseline, or what stands in for it."""
    others: list[Checked] = field(default_factory=list)

    @property
    def ready(self) -> list[Checked]:
        return [each for each in self.others if each.arm]


def check_baseline(checker: Checker) -> Lineup:
    """Where an optimizer breaks the baseline, go on with that optimizer held off."""
    first = checker.check(Step(BASELINE, ()))
    if first.arm:
        return Lineup(baseline=first)
    trial = first.trial
    if trial.status not in (Status.SKIPPED, Status.UNAVAILABLE):
        does = "computes wrong outputs" if trial.status is Status.WRONG_OUTPUT else "fails"
        checker.bench.warnings.append(f"The baseline {does}. {trial.reason}")
    if first.cure:
        safe = checker.check(Step(SAFE_BASELINE, first.cure))
        if safe.arm:
            checker.base_flags = combine(checker.base_flags, first.cure)
            return Lineup(trial, safe)
    return Lineup(trial)


def check_steps(checker: Checker, lineup: Lineup, steps: Sequence[Step]) -> None:
    bench, given_up, faults = checker.bench, None, 0
    for index, step in enumerate(steps):
        reason = step.skip or given_up or _left_by_budget(bench, lineup)
        if reason:
            fields = {"flags": step.flags, "reason": reason, "pruned_by": step.pruned_by}
            lineup.others.append(Checked(bench.trial(step.hypothesis, Status.SKIPPED, **fields)))
            continue
        checked = checker.check(step)
        faults = faults + 1 if checked.trial.status in DEVICE_FAULTS else 0
        if faults and not checker.device_works():
            given_up = f"{bench.target.name} stopped working, for the baseline too."
            blameless = checked.trial.replace(status=Status.UNAVAILABLE, confirmed=False)
            checked = Checked(blameless.replace(reason=f"{given_up} {checked.trial.reason}"))
        elif faults >= _MAX_FAULTS_IN_A_ROW and not lineup.baseline:
            given_up = f"Given up: {bench.target.name} keeps failing on this model."
        _join(lineup, checked)
        bench.progress.advance((index + 1) / len(steps) * (1 if bench.preflight else CHECKS_SHARE))


def _join(lineup: Lineup, checked: Checked) -> None:
    """With no baseline that works, the first hypothesis that does stands in for it."""
    if checked.arm and lineup.baseline is None:
        note = "Stands in for the baseline: the other trials are compared with it."
        lineup.baseline = replace(checked, trial=_noted(checked.trial, note))
    else:
        lineup.others.append(checked)


def _left_by_budget(bench: Bench, lineup: Lineup) -> str | None:
    """The most promising trial may use more than the cell's share, up to the limit."""
    if lineup.baseline is None:
        return LEFT_BY_BUDGET if bench.elapsed_s > bench.task.budget.share_s else None
    ready = len(lineup.ready)
    allowed_s = bench.task.budget.share_s if ready else bench.task.budget.limit_s
    needed_s = lineup.baseline.check_s + _timing_s(bench, lineup.baseline, ready + 3)
    return LEFT_BY_BUDGET if bench.elapsed_s + needed_s > allowed_s else None


def _timing_s(bench: Bench, baseline: Checked, arms: int) -> float:
    if bench.preflight or baseline.arm is None:
        return 0.0
    return _EXTRA_SESSIONS_RESERVE * timing_s(bench.protocol, baseline.arm.run_ms, arms)


def conclude(bench: Bench, lineup: Lineup) -> tuple[list[Trial], Timed | None]:
    """Time the lineup, or estimate it in a preflight. Returns every record, in order."""
    baseline, timed = lineup.baseline, None
    records = {each.trial.hypothesis: each.trial for each in lineup.others}
    if baseline is None:
        return [*filter(None, [lineup.broken]), *records.values()], None
    _warn_of_error(bench, baseline.trial)
    if bench.preflight:
        leads = [_estimated(baseline, baseline)]
        records |= {each.trial.hypothesis: _estimated(each, baseline) for each in lineup.ready}
    elif bench.elapsed_s + _timing_s(bench, baseline, 2) > bench.task.budget.limit_s:
        left = {"status": Status.SKIPPED, "reason": LEFT_BY_BUDGET}
        leads = [baseline.trial.replace(**left)]
        records |= {each.trial.hypothesis: each.trial.replace(**left) for each in lineup.ready}
    else:
        timed = time_trials(bench, baseline, lineup.ready)
        leads = [timed.baseline, *filter(None, [timed.control])]
        records |= timed.trials
    others = list(records.values())
    explained = [_with_fallback(_with_opset(t, others), baseline.trial) for t in others]
    return [*filter(None, [lineup.broken]), *leads, *explained], timed


def _warn_of_error(bench: Bench, baseline: Trial) -> None:
    if (baseline.output_error or 0) > _NOTABLE_ERROR:
        bench.warnings.append(
            f"On {bench.target.name} the baseline's outputs are off by {baseline.output_error:.2g} "
            "(relative error), so only large faults of a trial show. Check it on real data."
        )


def _estimated(checked: Checked, baseline: Checked) -> Trial:
    """The estimate is blind to what runs on the CPU, so it needs the same fallback."""
    same = _fallback(checked.trial) == _fallback(baseline.trial)
    ours, theirs = checked.cycles, baseline.cycles
    ratio = round(ours / theirs, 4) if same and ours and theirs else None
    return checked.trial.replace(status=Status.ESTIMATED, cycle_ratio=ratio)


def _fallback(trial: Trial) -> dict[str, int]:
    return trial.placement.fallback_ops if trial.placement else {}


def _with_fallback(trial: Trial, baseline: Trial) -> Trial:
    ran = trial.status in (Status.TIMED, Status.ESTIMATED)
    if not (ran and trial.placement and more_fallback(trial, baseline)):
        return trial
    lead = "The slowdown coincides with new" if trial.verdict is Verdict.SLOWER else "New"
    fallen, partitions = trial.placement.describe_fallback(), trial.placement.partitions
    reason = f"{lead} fallback to the CPU: {fallen}, in {partitions} partition(s)."
    return trial.replace(reason=" ".join(filter(None, (reason, trial.reason))))


def _with_opset(trial: Trial, trials: Sequence[Trial]) -> Trial:
    flags = opset_alone(trial.flags)
    alone = next((other for other in trials if other.flags == flags), None)
    if alone is None or trial.ratio is None:
        return trial
    ratio = 1.0 if alone.status is Status.NO_OP else alone.ratio
    return trial.replace(ratio_to_opset=round(trial.ratio / ratio, 4)) if ratio else trial


def _noted(trial: Trial, note: str) -> Trial:
    return trial.replace(notes=(*trial.notes, note))
