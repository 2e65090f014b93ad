"""A trial's record, built once from its step, its check and its timing. Pure."""

from dataclasses import replace
from statistics import fmean, median
from typing import Any

import numpy as np

from sweep.cell.checking import Checks, Outcome
from sweep.cell.task import LEFT_BY_BUDGET
from sweep.check.candidate import Candidate, Facts, Hypothesis, Rejection
from sweep.check.origin import Origin
from sweep.check.placement import Placement
from sweep.check.setup import Setup
from sweep.check.status import Status
from sweep.plan import Step, opset_alone
from sweep.results.records import BASELINE, CONTROL, SAFE_BASELINE, VOID, Cell, Trial
from sweep.stats import DIFFERENT, Judgement, Verdict, is_beyond
from sweep.timing.measurement import Measurement
from sweep.timing.verdicts import Series

Fields = dict[str, Any]
_STANDS_IN = "Stands in for the baseline: the other trials are compared with it."
_BASELINE_LOST = "The baseline failed while it was timed, so there is nothing to compare with."


def trial_records(
    cell: Cell, setup: Setup, checks: Checks, timed: Measurement
) -> tuple[Trial, ...]:
    """A baseline that is broken, then what the others are compared with, the control, the rest."""
    lead = checks.baseline
    first = {BASELINE, lead and lead.name}
    pairs = [(step, checks.outcomes[step.hypothesis]) for step in checks.steps]
    pairs.sort(key=lambda pair: pair[0].hypothesis not in first)
    if lead and CONTROL in timed.series:
        facts = Facts(lead.facts.emulated, placement=lead.facts.placement)
        control = replace(lead, hypothesis=Hypothesis(CONTROL), facts=facts)
        pairs.insert(len(first), (Step(CONTROL, ()), control))
    return tuple(trial_record(cell, setup, *pair, checks, timed) for pair in pairs)


def trial_record(
    cell: Cell, setup: Setup, step: Step, outcome: Outcome, checks: Checks, timed: Measurement
) -> Trial:
    is_lead = outcome is checks.baseline
    name = BASELINE if is_lead else step.hypothesis
    outcome = timed.failures.get(name, outcome)
    notes = [*outcome.facts.notes]
    notes += [_STANDS_IN] * (is_lead and step.hypothesis not in (BASELINE, SAFE_BASELINE))
    if isinstance(outcome, Rejection):
        fields = _rejected(outcome, name == BASELINE, cell.target)
    elif setup.preflight:
        fields = _estimated(outcome, checks)
    elif name not in timed.series:
        reason = _BASELINE_LOST if BASELINE in timed.failures else LEFT_BY_BUDGET
        fields = {"status": Status.SKIPPED, "reason": reason}
    else:
        series = timed.series[name]
        fields = _figures(series, setup.protocol.pace_ms) | ({"ratio": 1.0} if is_lead else {})
        fields |= _judged(setup, step, outcome, checks, timed) if name in timed.judgements else {}
        notes += ["Ended early: clearly far slower."] * any(t.ended_early for t in series.timings)
        notes += dict.fromkeys(note for timing in series.timings for note in timing.notes)
        notes += filter(None, [timed.remarks.get(name)])
    return Trial(
        model=cell.model,
        target=cell.target,
        hypothesis=step.hypothesis,
        flags=step.flags,
        dims=cell.dims,
        forced=step.forced,
        pruned_by=step.pruned_by,
        **vars(outcome.facts) | {"notes": notes} | fields,
    )


def _rejected(rejection: Rejection, is_baseline: bool, target: str) -> Fields:
    fields = {
        "status": rejection.status,
        "reason": rejection.reason,
        "origin": rejection.origin,
        "confirmed": rejection.confirmed,
        "log_tail": rejection.log_tail,
        "same_as": rejection.same_as,
        "culprits": rejection.culprits,
    }
    if rejection.origin is Origin.DEVICE and not is_baseline:
        reason = f"{target} stopped working, for the baseline too. {rejection.reason}"
        return fields | {"status": Status.UNAVAILABLE, "reason": reason}
    return fields


def _estimated(candidate: Candidate, checks: Checks) -> Fields:
    """The estimate is blind to what runs on the CPU, so it needs the same fallback."""
    baseline = checks.baseline
    assert baseline
    same = _fallback(candidate.facts.placement) == _fallback(baseline.facts.placement)
    ours, theirs = candidate.cycles, baseline.cycles
    return {
        "status": Status.ESTIMATED,
        "cycles": ours,
        "cycle_ratio": round(ours / theirs, 4) if same and ours and theirs else None,
        "reason": _new_fallback(candidate, baseline, "New"),
    }


def _figures(series: Series, pace_ms: float | None) -> Fields:
    """Only the planned sessions give the figures: every trial of the cell took part in those."""
    timings = series.timings[: series.planned]
    medians = [rounded(median(timing.samples_ms)) for timing in series.timings]
    samples = [sample for timing in timings for sample in timing.samples_ms]
    energies = [timing.energy_mj for timing in timings if timing.energy_mj is not None]
    p90, p99 = map(float, np.percentile(samples, [90, 99]))
    return {
        "status": Status.TIMED,
        "session_medians_ms": medians[: series.planned],
        "extra_medians_ms": medians[series.planned :],
        "median_ms": median(medians[: series.planned]),
        "p90_ms": rounded(p90),
        "p99_ms": rounded(p99),
        "cpu_ms": rounded(sum(timing.cpu_ms for timing in timings) / len(samples)),
        "energy_mj": rounded(median(energies)) if energies else None,
        "missed_deadlines": pace_ms and rounded(fmean(ms > pace_ms for ms in samples)),
        "create_ms": rounded(median(timing.create_ms for timing in timings)),
        "peak_memory_mb": round(max(timing.peak_bytes for timing in timings) / 2**20, 1) or None,
    }


def _judged(
    setup: Setup, step: Step, candidate: Candidate, checks: Checks, timed: Measurement
) -> Fields:
    assert checks.baseline
    found = timed.judgements[step.hypothesis]
    lead = "The slowdown coincides with new" if found.verdict is Verdict.SLOWER else "New"
    doubt = VOID if timed.void else _doubt(setup, found)
    said = filter(None, (_new_fallback(candidate, checks.baseline, lead), doubt))
    opset = _opset_ratio(step, checks, timed)
    return {
        "ratio": rounded(found.ratio),
        "ratio_ci": found.ci and tuple(map(rounded, found.ci)),
        "ratio_ci_corrected": found.ci_corrected and tuple(map(rounded, found.ci_corrected)),
        "verdict": found.verdict,
        "confirmed": found.verdict in DIFFERENT,
        "reason": " ".join(said) or None,
        "ratio_to_opset": opset and round(found.ratio / opset, 4),
    }


def _doubt(setup: Setup, found: Judgement) -> str | None:
    if found.verdict is Verdict.INCONCLUSIVE and is_beyond(found.ratio, setup.protocol.threshold):
        return "Not confirmed in the sessions allowed. Raise --sessions to settle it."
    return None


def _opset_ratio(step: Step, checks: Checks, timed: Measurement) -> float | None:
    """That of the hypothesis which has this one's opset and nothing else."""
    flags = opset_alone(step.flags)
    alone = next((other.hypothesis for other in checks.steps if other.flags == flags), "")
    if isinstance(outcome := checks.outcomes.get(alone), Rejection):
        return 1.0 if outcome.status is Status.NO_OP else None
    return timed.judgements[alone].ratio if alone in timed.judgements else None


def _fallback(placement: Placement | None) -> dict[str, int]:
    return placement.fallback_ops if placement else {}


def _new_fallback(candidate: Candidate, baseline: Candidate, lead: str) -> str | None:
    ours, theirs = candidate.facts.placement, baseline.facts.placement
    if not (ours and theirs and ours.falls_back_more(theirs)):
        return None
    fallen = ours.describe_fallback()
    return f"{lead} fallback to the CPU: {fallen}, in {ours.partitions} partition(s)."


def rounded(value: float) -> float:
    return float(f"{value:.6g}")
