"""Timing a cell's candidates against its baseline, to their verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sweep.device.host import accelerator_warnings
from sweep.evaluate.candidate import Candidate, Hypothesis
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.setup import Setup
from sweep.evaluate.status import CONTROL
from sweep.evaluate.timing.caveats import caveats, is_loaded
from sweep.evaluate.timing.readings import Measurement, reading_of
from sweep.evaluate.timing.timer import ReferenceLost, Timer, neighbour_effect
from sweep.evaluate.timing.verdicts import Verdicts, measure
from sweep.stats import Judgement

_ALONE = "Timed in whole sessions, since it changes the state of the whole device."
_neighbour_effects: dict[tuple[str, str], str | None] = {}


def time_candidates(
    setup: Setup,
    baseline: Candidate,
    candidates: Sequence[Candidate],
    on_progress: Callable[[], None] = lambda: None,
    wants_more: Callable[[Mapping[str, Judgement]], bool] = lambda _judged: True,
) -> Measurement:
    alone = [each for each in candidates if changes_device(each, baseline)]
    together = [each for each in candidates if not changes_device(each, baseline)]
    busy = accelerator_warnings() if setup.target.accelerator else []
    crowded = neighbours_disturb(baseline, setup.protocol)
    control = replace(baseline, hypothesis=Hypothesis(CONTROL), log=setup.log(CONTROL))

    def time_group(group: Sequence[Candidate], alternating: bool) -> Measurement:
        trials = {each.name: each for each in group}
        timer = Timer((baseline, control), trials, setup.protocol, alternating, on_progress)
        outcome = measure(
            list(trials),
            timer.session,
            setup.protocol,
            baseline=baseline.name,
            comparisons=len(candidates),
            wants_more=wants_more,
        )
        warnings = (*caveats(outcome.sessions, baseline.name), *filter(None, [outcome.void]))
        return replace(measurement_of(timer, outcome), warnings=warnings)

    try:
        first = time_group(together, crowded is not None)
        apart = time_group(alone, True) if alone else Measurement()
    except ReferenceLost as lost:
        return Measurement(failures={baseline.name: lost.failure}, disturbed=True)
    alternates = [f"{crowded}, so whole sessions alternate, which is noisier."] if crowded else []
    theirs = {n: replace(r, notes=(*r.notes, _ALONE)) for n, r in apart.readings.items()}
    return replace(
        first,
        readings={**theirs, **first.readings},
        failures={**apart.failures, **first.failures},
        void=first.void or apart.void,
        disturbed=first.disturbed or apart.disturbed or bool(busy),
        notes=(*alternates, *first.notes, *apart.notes),
        warnings=(*busy, *first.warnings, *(apart.warnings if apart.void else ())),
    )


def measurement_of(timer: Timer, outcome: Verdicts) -> Measurement:
    names = *(each.name for each in timer.references), *timer.trials
    readings = {
        name: reading_of(outcome.series[name], timer.protocol.pace_ms, outcome.judgements.get(name))
        for name in names
        if name in outcome.series and name not in timer.failures
    }
    return Measurement(
        readings,
        timer.failures,
        mode="alternating" if timer.alternating else "interleaved",
        void=outcome.void is not None,
        disturbed=timer.disturbed or is_loaded(outcome.sessions),
        notes=tuple(timer.notes),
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
        except ReferenceLost:
            return "The device failed while it was tried with two sessions at once"
    return _neighbour_effects.get(key)
