"""What a measurement says of each candidate, whether a device timed it or a compiler estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from sweep.evaluate.candidate import Rejection
from sweep.evaluate.status import Status
from sweep.evaluate.timing.verdicts import Series
from sweep.stats import DIFFERENT, Judgement, Verdict


class Cost(NamedTuple):
    """What is minimized, against another candidate's."""

    on_cpu: int = 0
    """Where there is neither a time nor an estimate: how many more nodes fall back."""
    ratio: float = 1.0

    def beats(self, other: "Cost", by: float) -> bool:
        return (self.on_cpu, self.ratio) < (other.on_cpu, other.ratio * (1 - by))

    def on_top_of(self, other: "Cost") -> "Cost":
        return Cost(self.on_cpu + other.on_cpu, self.ratio * other.ratio)


@dataclass(frozen=True)
class Figures:
    """The fields are those of a trial's record."""

    status: Status
    session_medians_ms: tuple[float, ...] = ()
    extra_medians_ms: tuple[float, ...] = ()
    median_ms: float | None = None
    p90_ms: float | None = None
    p99_ms: float | None = None
    cpu_ms: float | None = None
    energy_mj: float | None = None
    missed_deadlines: float | None = None
    create_ms: float | None = None
    peak_memory_mb: float | None = None
    ratio: float | None = None
    ratio_ci: tuple[float, float] | None = None
    ratio_ci_corrected: tuple[float, float] | None = None
    verdict: Verdict | None = None
    confirmed: bool = False
    cycles: int | None = None
    cycle_ratio: float | None = None
    estimated_ms: tuple[float, float] | None = None
    components_ms: Mapping[str, float] | None = None
    pipeline_ms: float | None = None
    first_token_ms: float | None = None
    tokens_per_s: float | None = None


@dataclass(frozen=True)
class Reading:
    figures: Figures
    cost: Cost = field(default_factory=Cost)
    """Against the candidate that the measurement compares with."""
    gains: bool = False
    """The measurement is sure of a gain. A race never is."""
    notes: tuple[str, ...] = ()
    samples_ms: tuple[tuple[float, ...], ...] = ()
    """Every timed run, by session."""


@dataclass(frozen=True)
class Measurement:
    """By the candidates' names, with the one that they are compared with, and any control."""

    readings: Mapping[str, Reading] = field(default_factory=dict)
    failures: Mapping[str, Rejection] = field(default_factory=dict)
    mode: str | None = None
    void: bool = False
    """The control read as different, so no verdict stands."""
    disturbed: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def reading_of(series: Series, pace_ms: float | None, judged: Judgement | None) -> Reading:
    """Only the planned sessions give the figures: every trial of the cell took part in those."""
    timings, ratio = series.timings[: series.planned], (judged or series).ratio
    medians = tuple(rounded(median(timing.samples_ms)) for timing in series.timings)
    samples = [sample for timing in timings for sample in timing.samples_ms]
    energies = [timing.energy_mj for timing in timings if timing.energy_mj is not None]
    p90, p99 = map(float, np.percentile(samples, [90, 99]))
    figures = Figures(
        Status.TIMED,
        session_medians_ms=medians[: series.planned],
        extra_medians_ms=medians[series.planned :],
        median_ms=median(medians[: series.planned]),
        p90_ms=rounded(p90),
        p99_ms=rounded(p99),
        cpu_ms=rounded(sum(timing.cpu_ms for timing in timings) / len(samples)),
        energy_mj=rounded(median(energies)) if energies else None,
        missed_deadlines=pace_ms and rounded(fmean(ms > pace_ms for ms in samples)),
        create_ms=rounded(median(timing.create_ms for timing in timings)),
        peak_memory_mb=round(max(timing.peak_bytes for timing in timings) / 2**20, 1) or None,
        ratio=rounded(ratio),
        **_of_a_job([phase for timing in timings for phase in timing.phases]),
    )
    if judged:
        figures = replace(
            figures,
            ratio_ci=_rounded_ends(judged.ci),
            ratio_ci_corrected=_rounded_ends(judged.ci_corrected),
            verdict=judged.verdict,
            confirmed=judged.verdict in DIFFERENT,
        )
    notes = ["Ended early: clearly far slower."] * any(t.ended_early for t in series.timings)
    notes += dict.fromkeys(note for timing in series.timings for note in timing.notes)
    runs = tuple(tuple(float(f"{ms:.5g}") for ms in t.samples_ms) for t in series.timings)
    return Reading(figures, Cost(0, ratio), figures.verdict is Verdict.FASTER, tuple(notes), runs)


def _of_a_job(phases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Means, so that the components add up to the whole."""
    names = dict.fromkeys(name for each in phases for name in each["components"])
    times = {n: rounded(fmean(each["components"].get(n, 0) for each in phases)) for n in names}
    own = [each["ms"] - sum(each["components"].values()) for each in phases]
    generated = [each for each in phases if "tokens" in each]
    firsts = [each["first_token_ms"] for each in generated]
    rates = [
        (p["tokens"] - 1) / (p["ms"] - p["first_token_ms"]) for p in generated if p["tokens"] > 1
    ]
    return {
        "components_ms": times or None,
        "pipeline_ms": rounded(max(0, fmean(own))) if own else None,
        "first_token_ms": rounded(median(firsts)) if firsts else None,
        "tokens_per_s": rounded(1000 * median(rates)) if rates else None,
    }


def _rounded_ends(interval: tuple[float, float] | None) -> tuple[float, float] | None:
    return interval and (rounded(interval[0]), rounded(interval[1]))


def rounded(value: float) -> float:
    return float(f"{value:.6g}")
