"""Running the very session that will be timed: are its outputs right, and where do nodes run?"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.candidate import Candidate, Facts, Rejection, faulted, wrong
from sweep.evaluate.compare import Difference
from sweep.evaluate.compiled import Way, before_compiling, compile_once, compile_to_estimate
from sweep.evaluate.estimate import estimate_of
from sweep.evaluate.expectation import Expectation, expectation
from sweep.evaluate.inspector import Inspection, Inspector
from sweep.evaluate.outputs import first_violation
from sweep.evaluate.placement import Part, summarize
from sweep.evaluate.reference import MAX_TOLERANCE, Reference
from sweep.evaluate.setup import Setup
from sweep.evaluate.status import Status
from sweep.transform.flags.parse import combine
from sweep.transform.variant import Variant

_ERROR_MARGIN = 3.0


def check_session(
    setup: Setup,
    inspector: Inspector,
    candidate: Candidate,
    variant: Variant,
    lossless: Path,
    baseline: Candidate | None,
    afresh: bool,
) -> Candidate | Rejection:
    """The candidate with all that its session shows, or why it may not be timed."""
    flags = combine(setup.baseline_flags, candidate.hypothesis.flags)
    try:
        if setup.reference is None:  # A precompiled model has no reference but its own baseline.
            usual = inspector.inspect(baseline.job).outputs[0] if baseline else None
            own = Reference(usual, setup.target.tolerance) if usual else None
            return _on_device(setup, inspector, candidate, own, baseline)
        expected = expectation(inspector, setup, variant, flags, lossless)
        if isinstance(expected, Difference):
            return wrong(expected, candidate.facts)
        facts = replace(candidate.facts, precision_loss=expected.precision_loss)
        if not setup.target.bakes_fusions:
            candidate = replace(candidate, facts=facts)
            return _on_device(setup, inspector, candidate, expected.reference, baseline)
        return _compiled(
            setup, inspector, replace(candidate, facts=facts), expected, baseline, afresh
        )
    except WorkerFault as fault:
        return faulted(fault, candidate.facts)


def _compiled(
    setup: Setup,
    inspector: Inspector,
    candidate: Candidate,
    expected: Expectation,
    baseline: Candidate | None,
    afresh: bool,
) -> Candidate | Rejection:
    job, connection = candidate.portable, candidate.connection
    # First the graph that the compiler gets, on the CPU: there the arithmetic is exact, so a
    # faulty optimizer shows.
    exact = _run(inspector, before_compiling(job), expected.reference, 1, candidate.facts)
    if isinstance(exact, Rejection):
        return exact
    if setup.preflight and (compiled := compile_to_estimate(inspector, job, connection)):
        cycles, parts = compiled
        facts = _placed(setup, candidate.facts, parts)
        assert facts.placement
        estimate = estimate_of(setup, inspector, job, cycles, facts.placement)
        candidate = replace(candidate, estimate=estimate)
        if candidate.hypothesis.first_look:
            return replace(candidate, facts=facts, simulated=True)
    ways = [Way(job)]
    if setup.target.caches_context:
        shared = baseline is not None and baseline.portable.model == job.model
        ways = compile_once(inspector, job, connection, afresh and not shared)

    def start(way: Way) -> Candidate | Rejection:
        started = replace(candidate, job=way.job)
        return _on_device(setup, inspector, started, expected.reference, baseline, way.parts)

    outcome = _first_that_loads(ways, start)
    if isinstance(outcome, Rejection):
        return replace(outcome, session=None)  # The optimizers have just been cleared.
    return outcome


def _first_that_loads(
    ways: Sequence[Way], start: Callable[[Way], Candidate | Rejection]
) -> Candidate | Rejection:
    """A busy device refuses a context too, so a later way needs the first to keep failing."""

    def is_refused(outcome: Candidate | Rejection) -> bool:
        return isinstance(outcome, Rejection) and outcome.refused

    outcomes = ((way, start(way)) for way in ways)
    way, outcome = first = next(outcomes)
    if is_refused(outcome):
        way, outcome = next((pair for pair in outcomes if not is_refused(pair[1])), first)
    if way is not ways[0] and not all(is_refused(start(ways[0])) for _ in range(2)):
        way, outcome = first  # It was chance, which is for the retry policy.
    notes = (*outcome.facts.notes, *filter(None, [way.note]))
    return replace(outcome, facts=replace(outcome.facts, notes=notes))


def _on_device(
    setup: Setup,
    inspector: Inspector,
    candidate: Candidate,
    reference: Reference | None,
    baseline: Candidate | None,
    parts: Sequence[Part] | None = None,
) -> Candidate | Rejection:
    """`parts` are those of the source, where the job loads a compiled context."""
    target, facts = setup.target, _placed(setup, candidate.facts, parts)
    allowed = reference and _with_device_error(setup, reference, baseline)
    runs = 1 if setup.preflight and target.bakes_fusions else 2
    seen = _run(inspector, candidate.job, allowed, runs, facts, setup)
    if isinstance(seen, Rejection):
        return seen
    facts = _placed(setup, facts, seen.parts)
    if target.accelerator and facts.placement is None:
        reason = "This ONNX Runtime cannot tell where nodes run. Use 1.24.2 or newer."
        return Rejection(Status.UNAVAILABLE, reason, facts)
    if target.accelerator and facts.placement and not facts.placement.on_target:
        fallen = facts.placement.describe_fallback() or "every node"
        return Rejection(
            Status.FAILED, f"No node runs on {target.name}; the CPU takes {fallen}.", facts
        )
    errors = [reference.error(outputs) for outputs in seen.outputs] if reference else []
    error = max((each for each in errors if each is not None), default=None)
    facts = replace(facts, output_error=error)
    return replace(candidate, facts=facts, run_ms=seen.run_ms, memory_bytes=seen.memory_bytes)


def _run(
    inspector: Inspector,
    job: Job,
    reference: Reference | None,
    runs: int,
    facts: Facts,
    setup: Setup | None = None,
) -> Inspection | Rejection:
    session = None if reference is None else (job, reference)
    try:
        seen = inspector.inspect(job, [0.0] * runs)
        found = _violation(inspector, job, reference, seen) if reference else None
    except WorkerFault as fault:
        return replace(faulted(fault, facts), session=session)
    if found:
        placed = _placed(setup, facts, seen.parts) if setup else facts
        return replace(wrong(found, placed), session=session)
    return seen


def _violation(
    inspector: Inspector, job: Job, reference: Reference, seen: Inspection
) -> Difference | None:
    found = next(filter(None, map(reference.violation, seen.outputs)), None)
    return found or first_violation(inspector, job, reference)


def _with_device_error(setup: Setup, reference: Reference, baseline: Candidate | None) -> Reference:
    """An inexact device may err by as much as it does on the baseline, with a margin."""
    allowed = setup.target.tolerance
    if setup.target.inexact and baseline:
        allowed = max(allowed, _ERROR_MARGIN * (baseline.facts.output_error or 0))
    elif setup.target.inexact:
        allowed = MAX_TOLERANCE
    return replace(reference, tolerance=max(reference.tolerance, min(allowed, MAX_TOLERANCE)))


def _placed(setup: Setup, facts: Facts, parts: Sequence[Part] | None) -> Facts:
    if parts is None or facts.placement:
        return facts
    edges = len(setup.model.inputs.arrays), setup.model.output_count
    return replace(facts, placement=summarize(parts, setup.target.bakes_fusions, *edges))
