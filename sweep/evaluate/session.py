"""Running the very session that will be timed: are its outputs right, and where do nodes run?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.candidate import Candidate, Facts, Rejection, faulted, wrong
from sweep.evaluate.compare import Difference
from sweep.evaluate.compiled import Way, before_compiling, compile_once, compile_to_estimate
from sweep.evaluate.estimate import estimate_of
from sweep.evaluate.expectation import expectation
from sweep.evaluate.inspector import Inspection, Inspector
from sweep.evaluate.outputs import first_violation
from sweep.evaluate.placement import Part, summarize
from sweep.evaluate.reference import MAX_TOLERANCE, Reference
from sweep.evaluate.setup import Setup
from sweep.evaluate.status import Status
from sweep.transform.variant import Variant

_ERROR_MARGIN = 3.0


@dataclass(frozen=True)
class SessionCheck:
    setup: Setup
    inspector: Inspector
    baseline: Candidate | None
    afresh: bool
    """A saved context is compiled again, unless it is of the baseline's own file."""

    def check(
        self, candidate: Candidate, flags: Sequence[str], variant: Variant, lossless: Path
    ) -> Candidate | Rejection:
        """The candidate with all that its session shows, or why it may not be timed."""
        setup, facts = self.setup, candidate.facts
        try:
            if setup.reference is None:  # A precompiled model has none but its own baseline.
                usual = self.baseline and self.inspector.inspect(self.baseline.job).outputs[0]
                own = Reference(usual, setup.target.tolerance) if usual else None
                return self._on_device(candidate, own)
            expected = expectation(self.inspector, setup, variant, flags, lossless)
            if isinstance(expected, Difference):
                return wrong(expected, facts)
            measured = replace(facts, precision_loss=expected.precision_loss)
            proceed = self._compiled if setup.target.bakes_fusions else self._on_device
            return proceed(replace(candidate, facts=measured), expected.reference)
        except WorkerFault as fault:
            return faulted(fault, facts)

    def _compiled(self, candidate: Candidate, reference: Reference) -> Candidate | Rejection:
        setup, inspector, job = self.setup, self.inspector, candidate.portable
        # First the graph that the compiler gets, on the CPU: there the arithmetic is exact, so a
        # faulty optimizer shows.
        exact = self._run(before_compiling(job), reference, 1, candidate.facts)
        if isinstance(exact, Rejection):
            return exact
        connection = candidate.connection
        if setup.preflight and (compiled := compile_to_estimate(inspector, job, connection)):
            cycles, parts = compiled
            facts = self._placed(candidate.facts, parts)
            assert facts.placement
            estimate = estimate_of(setup, inspector, job, cycles, facts.placement)
            candidate = replace(candidate, estimate=estimate)
            if candidate.hypothesis.first_look:
                return replace(candidate, facts=facts, simulated=True)
        ways = [Way(job)]
        if setup.target.caches_context:
            shared = self.baseline is not None and self.baseline.portable.model == job.model
            ways = compile_once(inspector, job, connection, self.afresh and not shared)

        def start(way: Way) -> Candidate | Rejection:
            facts = self._placed(candidate.facts, way.parts)
            return self._on_device(replace(candidate, job=way.job, facts=facts), reference)

        outcome = _first_that_loads(ways, start)
        if isinstance(outcome, Rejection):
            return replace(outcome, session=None)  # The optimizers have just been cleared.
        return outcome

    def _on_device(
        self, candidate: Candidate, reference: Reference | None
    ) -> Candidate | Rejection:
        target, allowed = self.setup.target, reference and self._with_device_error(reference)
        runs = 1 if self.setup.preflight and target.bakes_fusions else 2
        seen = self._run(candidate.job, allowed, runs, candidate.facts)
        if isinstance(seen, Rejection):
            return seen
        facts = self._placed(candidate.facts, seen.parts)
        if target.accelerator and facts.placement is None:
            reason = "This ONNX Runtime cannot tell where nodes run. Use 1.24.2 or newer."
            return Rejection(Status.UNAVAILABLE, reason, facts)
        if target.accelerator and facts.placement and not facts.placement.on_target:
            fallen = facts.placement.describe_fallback() or "every node"
            reason = f"No node runs on {target.name}; the CPU takes {fallen}."
            return Rejection(Status.FAILED, reason, facts)
        errors = [reference.error(outputs) for outputs in seen.outputs] if reference else []
        error = max((each for each in errors if each is not None), default=None)
        facts = replace(facts, output_error=error)
        return replace(candidate, facts=facts, run_ms=seen.run_ms, memory_bytes=seen.memory_bytes)

    def _run(
        self, job: Job, reference: Reference | None, runs: int, facts: Facts
    ) -> Inspection | Rejection:
        session = reference and (job, reference)
        try:
            seen = self.inspector.inspect(job, [0.0] * runs)
            found = reference and first_violation(self.inspector, job, reference, seen.outputs)
        except WorkerFault as fault:
            return replace(faulted(fault, facts), session=session)
        if not found:
            return seen
        parts = seen.parts if job.provider == self.setup.target.provider else None
        return replace(wrong(found, self._placed(facts, parts)), session=session)

    def _with_device_error(self, reference: Reference) -> Reference:
        """An inexact device may err by as much as it does on the baseline, with a margin."""
        target = self.setup.target
        allowed = target.tolerance
        if target.inexact and self.baseline:
            allowed = max(allowed, _ERROR_MARGIN * (self.baseline.facts.output_error or 0))
        elif target.inexact:
            allowed = MAX_TOLERANCE
        return replace(reference, tolerance=max(reference.tolerance, min(allowed, MAX_TOLERANCE)))

    def _placed(self, facts: Facts, parts: Sequence[Part] | None) -> Facts:
        """The first placement stays, since a saved context no longer shows its source's nodes."""
        if parts is None or facts.placement:
            return facts
        edges = len(self.setup.model.inputs.arrays), self.setup.model.output_count
        return replace(facts, placement=summarize(parts, self.setup.target.bakes_fusions, *edges))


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
