"""From a hypothesis to an arm that may be timed: build, no-op, outputs, placement."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sweep.check.inspector import Inspection
from sweep.check.outputs import MAX_TOLERANCE, Reference
from sweep.check.placement import Part, Placement, summarize
from sweep.flags.parse import combine
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.plan import Step
from sweep.results.records import Status, Trial
from sweep.runner.bench import Bench, Checked, bind, with_settings
from sweep.runner.builder import Built
from sweep.runner.compiled import compile_once, estimate_cycles
from sweep.runner.identity import before_compiling, identity_of, recipe_of
from sweep.runner.references import expectation, model_reference
from sweep.runner.subject import Subject
from sweep.runner.verify import Rejected, blame, twice, verify
from sweep.targets.detect import Connection
from sweep.targets.device import State
from sweep.timing.session import Arm
from sweep.worker.job import Job
from sweep.worker.supervisor import WorkerFault

_ERROR_MARGIN = 3.0


class Checker:
    """Checks the trials of one model. The first that passes is the baseline of the others."""

    def __init__(self, bench: Bench, subject: Subject, base_flags: Sequence[str]) -> None:
        self.bench, self.subject, self.base_flags = bench, subject, tuple(base_flags)
        self.reference = None if subject.traits.precompiled else model_reference(bench, subject)
        self.baseline: Checked | None = None
        self.twins: dict[str, str] = {}
        """The trials that passed, by their file and settings, and by what they would run."""

    def check(self, step: Step) -> Checked:
        self.bench.stage(f"checking {step.hypothesis}")
        trial = self.bench.trial(
            step.hypothesis,
            Status.PLANNED,
            flags=step.flags,
            forced=step.forced,
            pruned_by=step.pruned_by,
        )
        start, flags = time.monotonic(), combine(self.base_flags, step.flags)
        binding = bind(self.bench.task, flags)
        if binding.runtime != self.bench.binding.runtime:
            trial = trial.replace(versions=binding.device.versions)
        try:
            checked = self._check(trial, flags, binding)
        except Rejected as end:
            return Checked(end.record(trial), cure=end.cure)
        checked = replace(checked, check_s=time.monotonic() - start)
        self.baseline = self.baseline or checked
        return checked

    def device_works(self) -> bool:
        """Whether the baseline still runs. If not, a trial's crash was none of its doing."""
        try:
            if self.baseline and self.baseline.arm:
                self.bench.inspector.inspect(self.baseline.arm.job)
        except WorkerFault:
            return False
        return True

    def _check(self, trial: Trial, flags: tuple[str, ...], binding: Connection) -> Checked:
        bench, subject = self.bench, self.subject
        self._require_same_kind(binding)
        built = self._build(flags)
        job = with_settings(binding.job(built.path, subject.inputs_file), flags)
        job = replace(job, op_libraries=subject.op_libraries)
        recipe = recipe_of(job)
        self._require_new(recipe, "It changes nothing in this model", built.notes)
        has_graph = not subject.traits.precompiled
        identity = (has_graph and identity_of(bench, job, self.baseline)) or recipe
        self._require_new(identity, "The session would run the same graph", built.notes)
        reference, loss = self._expect(built) if has_graph else (self.reference, None)
        timed, parts, seen, error = self._run(job, binding, reference)
        trial = trial.replace(
            placement=self._placement(parts),
            output_error=error,
            precision_loss=loss,
            notes=built.notes,
        )
        estimates = bench.preflight and has_graph
        cycles = estimate_cycles(bench.inspector, job, binding) if estimates else None
        name = trial.hypothesis
        arm = Arm(name, timed, bench.log(name), seen.run_ms, seen.memory_bytes)
        checked = Checked(trial, arm, job, binding, identity, cycles)
        self.twins |= {recipe: name, identity: name}
        return checked

    def _require_same_kind(self, binding: Connection) -> None:
        if binding.device.state is not self.bench.binding.device.state:
            why = binding.device.reason or "Its device is real, and the baseline's is emulated."
            emulated = binding.device.state is State.EMULATED
            raise Rejected(Status.UNAVAILABLE, why, emulated=emulated)

    def _build(self, flags: Sequence[str]) -> Built:
        bench, subject = self.bench, self.subject
        static = bench.target.needs_static_shapes and subject.traits.dynamic_shapes
        build = partial(bench.builder.build, subject, flags, subject.inputs.must_pin or static)
        built = twice(bench, build, "Cannot build: ")
        hazard = bench.target.hazard(traits(read_graph(built.path)))
        if hazard and bench.task.force is not True:
            raise Rejected(Status.SKIPPED, hazard)
        return built

    def _require_new(self, key: str, why: str, notes: tuple[str, ...]) -> None:
        if twin := self.twins.get(key):
            usual = self.baseline.trial.notes if self.baseline else ()
            news = tuple(note for note in notes if note not in usual)
            raise Rejected(Status.NO_OP, f"{why}: same as {twin}.", notes=news, same_as=twin)

    def _expect(self, built: Built) -> tuple[Reference, float | None]:
        assert self.reference
        ask = partial(expectation, self.bench, self.subject, built, self.reference)
        expected = twice(self.bench, ask)
        if expected.wrong:
            raise Rejected.wrong(expected.wrong, confirmed=True)
        return expected.reference, expected.precision_loss

    def _run(
        self, job: Job, binding: Connection, reference: Reference | None
    ) -> tuple[Job, list[Part] | None, Inspection, float | None]:
        """Check the very session that will be timed. Returns its job, and what was seen."""
        if reference is None or self.subject.traits.precompiled:
            return self._check_compiled(job, binding, reference)
        if not self.bench.target.bakes_fusions:
            seen, error = self._verify_or_blame(job, self._on_device(reference), runs=2)
            return job, seen.parts, seen, error
        # First the graph that the compiler gets, on the CPU: there the arithmetic is exact, so
        # a faulty optimizer shows.
        self._verify_or_blame(before_compiling(job), reference, runs=1)
        return self._check_compiled(job, binding, reference)

    def _verify_or_blame(
        self, job: Job, reference: Reference, runs: int
    ) -> tuple[Inspection, float | None]:
        try:
            return verify(self.bench, job, reference, runs)
        except Rejected as rejected:
            raise blame(self.bench, job, reference, rejected) from None

    def _check_compiled(
        self, job: Job, binding: Connection, reference: Reference | None
    ) -> tuple[Job, list[Part] | None, Inspection, float | None]:
        """Compile for the device, and run there the very file that will be timed."""
        bench, compiled = self.bench, None
        if bench.target.caches_context and not self.subject.traits.precompiled:
            compiled = twice(bench, lambda: compile_once(bench.inspector, job, binding))
        timed, parts = compiled or (job, None)
        expected = reference and self._on_device(reference)
        seen, error = verify(bench, timed, expected, 1 if bench.preflight else 2)
        if self.reference is None:  # A precompiled model has no reference but its own baseline.
            self.reference = Reference(seen.outputs[0], bench.target.tolerance)
        return timed, parts or seen.parts, seen, error

    def _on_device(self, reference: Reference) -> Reference:
        """An inexact device may err by as much as it does on the baseline, with a margin."""
        target = self.bench.target
        tolerance = max(reference.tolerance, target.tolerance)
        if target.inexact and self.baseline:
            tolerance = max(tolerance, _ERROR_MARGIN * (self.baseline.trial.output_error or 0))
        elif target.inexact:
            tolerance = MAX_TOLERANCE
        return replace(reference, tolerance=min(tolerance, MAX_TOLERANCE))

    def _placement(self, parts: list[Part] | None) -> Placement | None:
        target = self.bench.target
        if parts is None and not target.accelerator:
            return None
        if parts is None:
            reason = "This ONNX Runtime cannot tell where nodes run. Use 1.24.2 or newer."
            raise Rejected(Status.UNAVAILABLE, reason)
        edges = len(self.subject.inputs.arrays), self.subject.output_count
        placement = summarize(parts, target.bakes_fusions, *edges)
        if target.accelerator and not placement.on_target:
            fallen = placement.describe_fallback() or "every node"
            reason = f"No node runs on {target.name}; the CPU takes {fallen}."
            raise Rejected(Status.FAILED, reason, placement=placement, confirmed=True)
        return placement
