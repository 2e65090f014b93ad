"""Timing a cell's candidates against its baseline, to their verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sweep.check.candidate import Candidate, Hypothesis, Rejection
from sweep.check.setup import Setup
from sweep.protocol import Protocol
from sweep.stats import Judgement
from sweep.timing.caveats import caveats, is_loaded
from sweep.timing.names import BASELINE, CONTROL
from sweep.timing.timer import BaselineLost, Timer, neighbour_effect
from sweep.timing.verdicts import Series, measure
from sweep.worker.host import accelerator_warnings

_ALONE = "Timed in whole sessions, since it changes the state of the whole device."
_neighbour_effects: dict[tuple[str, str], str | None] = {}


@dataclass(frozen=True)
class Measurement:
    """By the candidates' names; the baseline goes by `baseline`, whatever stands in for it."""

    series: Mapping[str, Series] = field(default_factory=dict)
    judgements: Mapping[str, Judgement] = field(default_factory=dict)
    failures: Mapping[str, Rejection] = field(default_factory=dict)
    remarks: Mapping[str, str] = field(default_factory=dict)
    mode: str | None = None
    void: str | None = None
    """Why no verdict stands."""
    disturbed: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def samples_ms(self) -> dict[str, list[list[float]]]:
        return {name: [t.samples_ms for t in each.timings] for name, each in self.series.items()}


def time_candidates(
    setup: Setup,
    baseline: Candidate,
    candidates: Sequence[Candidate],
    on_progress: Callable[[float], None] = lambda _share: None,
    wants_more: Callable[[Mapping[str, Judgement]], bool] = lambda _judged: True,
) -> Measurement:
    """`on_progress` hears the share of the planned sessions, which passes 1 in the extra ones."""
    alone = [each for each in candidates if changes_device(each, baseline)]
    together = [each for each in candidates if not changes_device(each, baseline)]
    busy = accelerator_warnings() if setup.target.accelerator else []
    crowded = neighbours_disturb(baseline, setup.protocol)
    planned, done = setup.protocol.sessions * (len(candidates) + 2 + 2 * bool(alone)), 0.0

    def advance(sessions: float) -> None:
        nonlocal done
        on_progress((done := done + sessions) / planned)

    def time_group(group: Sequence[Candidate], alternating: bool) -> Measurement:
        lead = replace(baseline, hypothesis=Hypothesis(BASELINE))
        control = replace(baseline, hypothesis=Hypothesis(CONTROL), log=setup.log(CONTROL))
        trials = {each.name: each for each in group}
        timer = Timer((lead, control), trials, setup.protocol, alternating, advance)
        return _measure(timer, len(candidates), wants_more)

    try:
        first = time_group(together, crowded is not None)
        apart = time_group(alone, True) if alone else Measurement()
    except BaselineLost as lost:
        return Measurement(failures={BASELINE: lost.failure}, disturbed=True)
    alternates = [f"{crowded}, so whole sessions alternate, which is noisier."] if crowded else []
    return replace(
        first,
        series={**apart.series, **first.series},
        judgements={**apart.judgements, **first.judgements},
        failures={**apart.failures, **first.failures},
        remarks={each.name: _ALONE for each in alone},
        disturbed=first.disturbed or apart.disturbed or bool(busy),
        notes=(*alternates, *first.notes, *apart.notes),
        warnings=(*busy, *first.warnings, *filter(None, [apart.void])),
    )


def _measure(
    timer: Timer, comparisons: int, wants_more: Callable[[Mapping[str, Judgement]], bool]
) -> Measurement:
    names = list(timer.trials)
    outcome = measure(
        names, timer.session, timer.protocol, comparisons=comparisons, wants_more=wants_more
    )
    return Measurement(
        outcome.series,
        {name: found for name, found in outcome.judgements.items() if name not in timer.failures},
        timer.failures,
        mode="alternating" if timer.alternating else "interleaved",
        void=outcome.void,
        disturbed=timer.disturbed or is_loaded(outcome.sessions),
        notes=tuple(timer.notes),
        warnings=(*caveats(outcome.sessions, BASELINE), *filter(None, [outcome.void])),
    )


def changes_device(candidate: Candidate, baseline: Candidate) -> bool:
    """Whether it sets an option that reaches other processes too."""
    ours, theirs = ({**c.job.provider_options, **c.job.run_options} for c in (candidate, baseline))
    target = baseline.connection.target
    wide = (*target.device_wide_options, *target.run_options)
    return any(ours.get(key) != theirs.get(key) for key in wide)


def neighbours_disturb(baseline: Candidate, protocol: Protocol) -> str | None:
    """Asked once a process for each accelerator."""
    target, device = baseline.connection.target, baseline.connection.device
    key = target.name, device.model_dump_json()
    if target.accelerator and key not in _neighbour_effects:
        try:
            _neighbour_effects[key] = neighbour_effect(baseline, protocol)
        except BaselineLost:
            return "The device failed while it was tried with two sessions at once"
    return _neighbour_effects.get(key)
