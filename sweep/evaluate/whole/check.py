"""From a workload's hypothesis to a candidate: each component on its recorded call, then all."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sweep import cache
from sweep.device.job import Job
from sweep.device.runtimes import DEFAULT
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.cached import key_of
from sweep.evaluate.candidate import Candidate, Estimate, Facts, Hypothesis, Rejection, faulted
from sweep.evaluate.checks import check, retried
from sweep.evaluate.inspector import Inspector, memory_of
from sweep.evaluate.placement import Placement
from sweep.evaluate.setup import Original, Setup, Workers, component_setup
from sweep.evaluate.status import BASELINE, Status
from sweep.evaluate.whole.original import blaming
from sweep.targets.device import State
from sweep.transform.flags.components import scoped
from sweep.transform.flags.parse import combine, flags_for, folded
from sweep.transform.flags.settings import session_settings
from sweep.workload import npz
from sweep.workload.pipelines.layout import Kind

_SCRIPT = "script.pickle"
_SCRIPTED = (
    "With its own outputs the pipeline makes other calls than with the original's. It is handed "
    "the original's while it is timed, so that both do the same work."
)


def check_whole(
    setup: Setup,
    workers: Workers,
    hypothesis: Hypothesis,
    baseline: Candidate | None = None,
    earlier: Sequence[Candidate] = (),
) -> Candidate | Rejection:
    """As `check`. A component that has passed with the same flags is not checked again."""
    start, passed = time.monotonic(), [*filter(None, [baseline]), *earlier]
    placed = {name: component_setup(setup, name, hypothesis.flags) for name in setup.components}
    if refusal := _refusal(setup, placed, hypothesis.flags):
        return refusal
    parts = {}
    for name, own in placed.items():
        known = [each.components[name] for each in passed if name in each.components]
        flags = flags_for(name, hypothesis.flags, setup.baseline_flags)
        outcome = _component(own, workers, Hypothesis(name, flags, hypothesis.first_look), known)
        if isinstance(outcome, Rejection):
            cure = scoped(name, outcome.cure)
            return replace(outcome, reason=f"{name}: {outcome.reason}", cure=cure, session=None)
        parts[name] = outcome
    whole = _assembled(setup, hypothesis, parts)
    if twin := next((each for each in passed if _names(each) == _names(whole)), None):
        reason = f"Every component would run as it does in {twin.name}."
        written = replace(twin, hypothesis=hypothesis, portable=whole.portable, components=parts)
        return Rejection(Status.NO_OP, reason, same_as=twin.name, twin=written)

    def attempt() -> Candidate | Rejection:
        try:
            return _rehearsed(setup, workers.inspector, whole)
        except WorkerFault as fault:
            return faulted(fault, whole.facts)

    outcome = whole if setup.preflight else retried(setup, workers, attempt(), attempt, baseline)
    if isinstance(outcome, Rejection):
        return outcome
    return replace(outcome, check_s=time.monotonic() - start)


def _refusal(setup: Setup, placed: Mapping[str, Setup], flags: Sequence[str]) -> Rejection | None:
    facts = Facts(setup.emulated)
    for name, own in placed.items():
        device = own.connection.device
        if own.target.needs_static_shapes and not own.model.samples.alike:
            reason = f"The calls of {name} differ in size, and {own.target.name} takes only one."
            return Rejection(Status.SKIPPED, reason, facts)
        if session_settings((*own.baseline_flags, *flags_for(name, flags))).io_binding:
            return Rejection(Status.SKIPPED, "A pipeline calls `run`, which binds nothing.", facts)
        if device.state is State.ABSENT or (own.emulated and not setup.emulated):
            reason = device.reason or f"{own.target.name} is emulated here."
            return Rejection(Status.UNAVAILABLE, f"{name}: {reason}", facts)
    if len({own.connection.runtime for own in placed.values()} - {DEFAULT}) > 1:
        return Rejection(Status.UNAVAILABLE, "Its targets need different runtimes.", facts)
    if all(own.target.name != setup.target.name for own in placed.values()):
        reason = f"No component is on {setup.target.name}."
        if setup.target.needs_static_shapes:
            reason += " It takes calls of one size alone: use --target cpu."
        return Rejection(Status.SKIPPED, reason, facts)
    return None


def _component(
    own: Setup, workers: Workers, hypothesis: Hypothesis, known: Sequence[Candidate]
) -> Candidate | Rejection:
    """The hypothesis has the component's name and flags. What passes is named by how it runs."""
    name, flags = hypothesis.name, hypothesis.flags
    here = [each for each in known if each.connection.target.name == own.target.name]
    usable = (each for each in here if hypothesis.first_look or not each.simulated)
    if same := next((each for each in usable if each.hypothesis.flags == flags), None):
        return same
    label = f"{name} on {own.target.name} {' + '.join(folded(flags))} {cache.key(flags)[:6]}"
    asked = replace(hypothesis, name=label if flags or known else BASELINE)
    others = [each for each in here[1:] if each.hypothesis.flags != flags]
    outcome = check(own, workers, asked, next(iter(here), None), others)
    if isinstance(outcome, Rejection) and outcome.twin and outcome.same_as:
        return replace(outcome.twin, hypothesis=replace(asked, name=outcome.same_as))
    return outcome


def _names(candidate: Candidate) -> dict[str, str]:
    return {name: own.name for name, own in candidate.components.items()}


def _assembled(setup: Setup, hypothesis: Hypothesis, parts: Mapping[str, Candidate]) -> Candidate:
    assert setup.recording
    facts = {name: own.facts for name, own in parts.items()}
    on_target = [own for own in parts.values() if own.connection.target.name == setup.target.name]
    return Candidate(
        hypothesis,
        _job(setup, {name: own.job for name, own in parts.items()}),
        _job(setup, {name: own.portable for name, own in parts.items()}),
        on_target[0].connection,
        setup.log(hypothesis.name),
        Facts(
            setup.emulated,
            on_target[0].facts.versions,
            _placement([own.facts.placement for own in on_target if own.facts.placement]),
            _largest([each.output_error for each in facts.values()]),
            _largest([each.precision_loss for each in facts.values()]),
            float(f"{sum(each.size_mb or 0 for each in facts.values()):.4g}"),
            tuple(f"{name}: {note}" for name, each in facts.items() for note in each.notes),
        ),
        combine(*(scoped(name, own.matched) for name, own in parts.items())),
        all(own.exact for own in parts.values()),
        setup.recording.ms,
        estimate=_estimate(setup, parts) if setup.preflight else None,
        simulated=any(own.simulated for own in parts.values()),
        disturbed=any(own.disturbed for own in parts.values()),
        warnings=tuple(f"{name}: {w}" for name, own in parts.items() for w in own.warnings),
        components=parts,
    )


def _job(setup: Setup, jobs: Mapping[str, Job]) -> Job:
    """It carries the provider's options too, since some of them reach the whole device."""
    assert setup.recording
    lead = next(job for job in jobs.values() if job.provider == setup.target.provider)
    whole = Job(
        setup.recording.job.model,
        runtime=next((job.runtime for job in jobs.values() if job.runtime != DEFAULT), DEFAULT),
        provider=lead.provider,
        provider_options={k: v for job in jobs.values() for k, v in job.provider_options.items()},
        run_options={k: v for job in jobs.values() for k, v in job.run_options.items()},
        components={**setup.recording.job.components, **jobs},
    )
    return _with_pipeline(setup, whole)


def _with_pipeline(setup: Setup, job: Job) -> Job:
    assert setup.recording and setup.original
    timeout_s = None if setup.emulated else setup.original.job.sample_timeout_s
    model, timed = setup.recording.job.model, setup.original.job.timed
    return replace(job, model=model, timed=timed, sample_timeout_s=timeout_s)


def restored(setup: Setup, workers: Workers, candidate: Candidate) -> Candidate:
    """With the files that the cache has lost, and this request's recording."""
    assert setup.original
    try:
        for own in candidate.components.values():
            cache.require_whole(own.job.model, own.portable.model)
    except cache.CacheLost:
        check_whole(setup, workers, candidate.hypothesis)
    script = candidate.job.script and _script_of(setup.original, workers.inspector)
    job = replace(_with_pipeline(setup, candidate.job), script=script)
    return replace(candidate, job=job, portable=_with_pipeline(setup, candidate.portable))


def _largest(values: Sequence[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _placement(placements: Sequence[Placement]) -> Placement | None:
    if not placements:
        return None
    return Placement(
        partitions=sum(each.partitions for each in placements),
        on_target=sum(each.on_target for each in placements),
        fallback_ops=dict(sum((Counter(each.fallback_ops) for each in placements), Counter())),
    )


def _estimate(setup: Setup, parts: Mapping[str, Candidate]) -> Estimate | None:
    """Of a sample. What stays on the CPU counts with the time that it took on this machine."""
    assert setup.recording
    usage = setup.recording.usage
    emulated = {name: own.estimate for name, own in parts.items() if own.facts.emulated}
    found = [(usage[name].calls, estimate) for name, estimate in emulated.items() if estimate]
    if len(found) < len(emulated):
        return None
    rest_ms = setup.recording.ms - sum(usage[name].ms for name in emulated)
    return Estimate(
        round(sum(calls * each.cycles for calls, each in found)),
        rest_ms + sum(calls * each.low_ms for calls, each in found),
        rest_ms + sum(calls * each.high_ms for calls, each in found),
        sum(calls * each.rank_ms for calls, each in found),
    )


def _rehearsed(setup: Setup, inspector: Inspector, candidate: Candidate) -> Candidate:
    """After a run on the timed samples. One call of each component does not show it exact."""
    assert setup.reference and setup.original and setup.original.recording
    with cache.scratch() as folder, inspector.loaded(job := candidate.job) as worker:
        timeout_s = len(job.timed) * (job.sample_timeout_s or inspector.timeout_s)
        found = worker.ask("rehearse", timeout_s, answer=str(file := folder / "answer.npz"))
        answer, memory_bytes = npz.load_saved(file), memory_of(worker)
    is_rival = setup.model is not setup.original.model
    exact = candidate.exact and (is_rival or setup.reference.violation(answer) is None)
    candidate = replace(candidate, exact=exact, run_ms=found["ms"], memory_bytes=memory_bytes)
    assert setup.model.workload
    is_own = setup.model.workload.layout.kind is Kind.OWN  # A built-in one follows by itself.
    if not is_own or tuple(found["work"]) == setup.original.recording.work:
        return candidate
    facts = replace(candidate.facts, notes=(*candidate.facts.notes, _SCRIPTED))
    scripted = replace(job, script=_script_of(setup.original, inspector))
    return replace(candidate, job=scripted, facts=facts)


def _script_of(original: Original, inspector: Inspector) -> Path:
    """What each call returned on the timed samples."""

    def make(folder: Path) -> None:
        assert original.model.workload
        with (
            blaming(original.model.workload.layout, None),
            inspector.loaded(original.job) as worker,
        ):
            files = {"answer": str(folder / "answer.npz"), "script": str(folder / _SCRIPT)}
            worker.ask("rehearse", inspector.timeout_s, **files)

    key = cache.key(key_of(original.job), original.job.timed)
    return cache.entry("script", key, make) / _SCRIPT
