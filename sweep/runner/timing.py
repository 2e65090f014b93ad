"""Timing checked trials against a baseline, and writing what came of it into their records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from sweep.results.records import Status, Trial
from sweep.runner.bench import Bench, Checked
from sweep.runner.verify import Rejected
from sweep.stats import DIFFERENT, Judgement, Verdict, is_beyond
from sweep.timing.caveats import caveats
from sweep.timing.session import Arm
from sweep.timing.timer import BaselineLost, Timer, neighbour_effect
from sweep.timing.verdicts import BASELINE, CONTROL, Outcome, Series, measure
from sweep.worker.supervisor import WorkerFault

CHECKS_SHARE = 0.1
"""Of a cell's progress."""
_PLANNED_SHARE = 0.7
_LATER_STAGE_SESSIONS = 3
_neighbour_effects: dict[tuple[str, str], str | None] = {}


@dataclass(frozen=True)
class Timed:
    baseline: Trial
    control: Trial | None
    trials: dict[str, Trial]
    mode: str | None = None
    void: bool = False


def time_trials(
    bench: Bench, baseline: Checked, trials: Sequence[Checked], label: str = ""
) -> Timed:
    """A `label` marks a later stage, such as the champion's, whose sessions are all fresh."""
    bench.quiet()
    bench.stage(f"timing {label}".strip())
    alone = [each for each in trials if _changes_device(bench, each, baseline)]
    together = [each for each in trials if each not in alone]
    disturbed = _neighbours(bench, baseline)
    if disturbed and not label:
        bench.notes.append(f"{disturbed}, so whole sessions alternate, which is noisier.")
    groups = [(together, disturbed is not None), *([(alone, True)] if alone else [])]
    try:
        first, *rest = (
            _time_group(bench, baseline, group, alternating, len(trials), label)
            for group, alternating in groups
        )
    except BaselineLost as lost:
        reason = "The baseline failed while it was timed, so there is nothing to compare with."
        skipped = (each.trial.replace(status=Status.SKIPPED, reason=reason) for each in trials)
        return Timed(_faulted(baseline.trial, lost.fault), None, {t.hypothesis: t for t in skipped})
    note = "Timed in whole sessions, since it changes the state of the whole device."
    apart = {n: t.replace(notes=(*t.notes, note)) for r in rest for n, t in r.trials.items()}
    return replace(first, trials=first.trials | apart)


def _changes_device(bench: Bench, trial: Checked, baseline: Checked) -> bool:
    ours, theirs = (_arm(each).job.provider_options for each in (trial, baseline))
    return any(ours.get(key) != theirs.get(key) for key in bench.target.device_wide_options)


def _neighbours(bench: Bench, baseline: Checked) -> str | None:
    """Asked once a process for each accelerator."""
    key = bench.target.name, bench.binding.device.model_dump_json()
    if bench.target.accelerator and key not in _neighbour_effects:
        _neighbour_effects[key] = neighbour_effect(_arm(baseline), bench.protocol)
    return _neighbour_effects.get(key)


def _arm(checked: Checked) -> Arm:
    assert checked.arm
    return checked.arm


def _time_group(
    bench: Bench,
    baseline: Checked,
    trials: Sequence[Checked],
    alternating: bool,
    comparisons: int,
    label: str,
) -> Timed:
    first = replace(_arm(baseline), name=BASELINE)
    arms = {each.trial.hypothesis: _arm(each) for each in trials}
    least = _LATER_STAGE_SESSIONS if label else 1
    protocol = bench.protocol.replace(sessions=max(least, bench.protocol.sessions))
    planned, done = protocol.sessions * (len(arms) + 2), 0.0

    def on_progress(arm_sessions: float) -> None:
        nonlocal done
        done += arm_sessions / planned
        # How many extra sessions there will be is not known: approach the end, never reach it.
        share = _PLANNED_SHARE * done if done <= 1 else 1 - (1 - _PLANNED_SHARE) / done
        bench.progress.advance(CHECKS_SHARE + (0.95 - CHECKS_SHARE) * share)

    references = first, replace(first, name=CONTROL, log=bench.log(CONTROL))
    timer = Timer(references, arms, protocol, bench.recovery_s, alternating, on_progress)
    outcome = measure(
        list(arms),
        timer.session,
        protocol,
        comparisons=comparisons,
        has_time=lambda: not label and bench.elapsed_s < bench.task.budget.limit_s,
    )
    if not bench.samples:  # The cell's first timing speaks for its conditions.
        bench.warnings += caveats(outcome.sessions, BASELINE)
    _keep_samples(bench, outcome, label)
    bench.notes += timer.notes
    if outcome.void:
        bench.warnings.append(outcome.void)
    control = bench.trial(CONTROL, Status.PLANNED, placement=baseline.trial.placement)
    return Timed(
        _measured(baseline.trial, outcome.series[BASELINE]).replace(ratio=1.0),
        _judged(bench, control, outcome),
        _records(bench, trials, outcome, timer.faults),
        "alternating" if timer.alternating else "interleaved",
        outcome.void is not None,
    )


def _keep_samples(bench: Bench, outcome: Outcome, label: str) -> None:
    for name, series in outcome.series.items():
        sessions = bench.samples.setdefault(f"{label}: {name}" if label else name, [])
        sessions += [timing.samples_ms for timing in series.timings]


def _records(
    bench: Bench, trials: Sequence[Checked], outcome: Outcome, faults: Mapping[str, WorkerFault]
) -> dict[str, Trial]:
    return {
        name: _faulted(trial, faults[name]) if name in faults else _judged(bench, trial, outcome)
        for name, trial in ((each.trial.hypothesis, each.trial) for each in trials)
    }


def _faulted(trial: Trial, fault: WorkerFault) -> Trial:
    return Rejected.of(fault, confirmed=True).record(trial)


def _measured(trial: Trial, series: Series) -> Trial:
    """Only the planned sessions give the figures: every trial of the cell took part in those."""
    timings = series.timings[: series.planned]
    medians = [_rounded(median(timing.samples_ms)) for timing in series.timings]
    samples = [sample for timing in timings for sample in timing.samples_ms]
    p90, p99 = map(float, np.percentile(samples, [90, 99]))
    early = ("Ended early: clearly far slower.",) * any(timing.ended_early for timing in timings)
    return trial.replace(
        status=Status.TIMED,
        session_medians_ms=tuple(medians[: series.planned]),
        extra_medians_ms=tuple(medians[series.planned :]),
        median_ms=median(medians[: series.planned]),
        p90_ms=_rounded(p90),
        p99_ms=_rounded(p99),
        cpu_ms=_rounded(sum(timing.cpu_ms for timing in timings) / len(samples)),
        create_ms=_rounded(median(timing.create_ms for timing in timings)),
        peak_memory_mb=round(max(timing.peak_bytes for timing in timings) / 2**20, 1) or None,
        notes=(*trial.notes, *early),
    )


def _judged(bench: Bench, trial: Trial, outcome: Outcome) -> Trial:
    found = outcome.judgements[trial.hypothesis]
    return _measured(trial, outcome.series[trial.hypothesis]).replace(
        ratio=_rounded(found.ratio),
        ratio_ci=_interval(found.ci),
        ratio_ci_corrected=_interval(found.ci_corrected),
        verdict=found.verdict,
        confirmed=found.verdict in DIFFERENT,
        reason="Void: the control read as different." if outcome.void else _doubt(bench, found),
    )


def _doubt(bench: Bench, found: Judgement) -> str | None:
    if found.verdict is Verdict.INCONCLUSIVE and is_beyond(found.ratio, bench.protocol.threshold):
        return "Not confirmed in the sessions allowed. Raise --sessions to settle it."
    return None


def _interval(ends: tuple[float, float] | None) -> tuple[float, float] | None:
    return ends and (_rounded(ends[0]), _rounded(ends[1]))


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")
