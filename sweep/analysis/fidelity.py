"""Whether the model that `optimize` built keeps the original's answers, and how well."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweep import cache
from sweep.build.variant import Variant, build_variant
from sweep.check.accuracy.judging import margin, summarize
from sweep.check.accuracy.limits import Limit
from sweep.check.accuracy.record import Accuracy
from sweep.check.accuracy.running import Scores, score
from sweep.check.inspector import Inspector
from sweep.check.outputs import check_same, make_reference
from sweep.errors import ModelError
from sweep.flags.parse import changes_graph, is_lossy, suits
from sweep.flags.registry import GRAPH_FLAGS
from sweep.flags.settings import session_settings, with_settings
from sweep.graph.hashing import content_hash
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.models.inputs import Inputs
from sweep.models.provenance import Provenance
from sweep.models.samples import Samples
from sweep.models.snapshot import Snapshot
from sweep.targets import CPU, Target
from sweep.targets.detect import detect
from sweep.targets.device import State
from sweep.worker.job import Job
from sweep.worker.runtimes import DEFAULT, find_runtime
from sweep.worker.supervisor import WorkerFault

EMULATOR_TIME_S = 30.0


@dataclass(frozen=True)
class Conversion:
    """What `optimize` was asked to make."""

    source: Snapshot
    seeded_weights: bool
    flags: tuple[str, ...]
    target: Target | None
    pins_shapes: bool
    inputs: Inputs
    samples: Samples
    limits: tuple[Limit, ...]

    def build(self, flags: Sequence[str]) -> Variant:
        return build_variant(
            self.source.path,
            flags,
            content=self.source.content,
            shapes=self.inputs.shapes if self.pins_shapes else None,
            calibration=self.samples.calibration,
            target=self.target.name if self.target else None,
            own_inputs=self.samples.origin is not Provenance.GENERATED,
        )


@dataclass(frozen=True)
class Fidelity:
    relative_error: float | None = None
    accuracy: Accuracy | None = None
    measured_on: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Scorer:
    """What scoring a session against the original takes."""

    order: Conversion
    inspector: Inspector
    original: Job
    random: tuple[str, ...]

    def scores(self, job: Job, time_limit_s: float = float("inf")) -> Scores:
        files, limits = self.order.samples.reported, self.order.limits
        job = _with_settings(job, self.order.flags, self.order.target or CPU)
        return score(
            self.inspector,
            job,
            self.original,
            files,
            limits,
            ignore=self.random,
            time_limit_s=time_limit_s,
        )

    def fidelity(self, scores: Scores, where: str) -> Fidelity:
        samples = self.order.samples
        accuracy = summarize(
            scores,
            self.order.limits,
            origin=samples.origin,
            held_out=bool(samples.held_out),
            seeded_weights=self.order.seeded_weights,
        )
        if accuracy is None:
            return Fidelity()
        ruin = [accuracy.reason or ""] if accuracy.ruined and accuracy.meets is not False else []
        return Fidelity(accuracy.error, accuracy, where, accuracy.notes, tuple(ruin))


def verify(order: Conversion, variant: Variant) -> Fidelity:
    """Exact flags are judged, and raise ModelError. What lossy ones cost is measured."""
    applied = (flag for flag in order.flags if flag in variant.matched or not changes_graph(flag))
    has_loss = any(map(is_lossy, applied))
    is_asked = has_loss or bool(order.limits) or order.samples.origin is Provenance.SAMPLES
    if variant.path == order.source.path and not is_asked:
        return Fidelity(relative_error=0.0)
    # A file that states a size of 0 runs on no inputs until it is pinned.
    original = order.build(()).path if order.inputs.must_pin else order.source.path
    with cache.scratch() as folder, Inspector(folder / "log") as inspector:
        order.inputs.save(saved := folder / "inputs.npz")
        exact = _exact_part(order, variant)
        error = check_same(original, exact, saved) if exact != original else 0.0
        found = _measure(order, variant, inspector, Job(original, saved), on_device=is_asked)
    if has_loss or (order.samples.origin is Provenance.SAMPLES and found.accuracy):
        return found
    return replace(found, relative_error=error if found.accuracy else None)


def _exact_part(order: Conversion, variant: Variant) -> Path:
    if any(flag in GRAPH_FLAGS and is_lossy(flag) for flag in variant.matched):
        return order.build([flag for flag in order.flags if not is_lossy(flag)]).exact_path
    return variant.exact_path


def _measure(
    order: Conversion, variant: Variant, inspector: Inspector, original: Job, *, on_device: bool
) -> Fidelity:
    which = "original"
    try:
        reference = make_reference(inspector, original)
        which = "changed"
        scorer = _Scorer(order, inspector, original, reference.random)
        found = Fidelity()
        if on_device and order.target and order.target is not CPU:
            found = _on_target(scorer, order.target, variant)
        if not found.accuracy:
            on_cpu = scorer.fidelity(scorer.scores(_cpu_job(variant.path, order.flags)), CPU.name)
            found = replace(
                on_cpu,
                notes=(*found.notes, *on_cpu.notes),
                warnings=(*found.warnings, *on_cpu.warnings),
            )
    except WorkerFault as fault:
        raise ModelError(f"The {which} model does not run: {fault.reason}") from fault
    return replace(found, notes=(*reference.notes, *found.notes))


def _on_target(scorer: _Scorer, target: Target, variant: Variant) -> Fidelity:
    """Without an accuracy, and with the reason, where the CPU has to stand in."""
    order, instead = scorer.order, "so the accuracy is the CPU's"
    settings = session_settings(order.flags)
    connection = detect(target, settings.runtime, settings.provider_options)
    if connection.device.state is State.ABSENT:
        return Fidelity(notes=(f"{target.name} is absent here, {instead}.",))
    if hazard := target.hazard(traits(read_graph(variant.path))):
        return Fidelity(warnings=(f"It was not run on {target.name}, {instead}. {hazard}",))
    if target.needs_static_shapes:
        shapes, content = order.inputs.shapes, content_hash(variant.path)
        variant = build_variant(variant.path, (), content=content, shapes=shapes)
    is_emulated = connection.device.state is State.EMULATED
    try:
        scores = scorer.scores(
            connection.job(variant.path), EMULATOR_TIME_S if is_emulated else float("inf")
        )
    except WorkerFault as fault:
        return Fidelity(warnings=(f"It does not run on {target.name}, {instead}: {fault.reason}",))
    found = scorer.fidelity(scores, f"{target.name} (emulated)" if is_emulated else target.name)
    if not scores.out_of_time:
        return found
    counted = f"The emulator had time for {len(scores)} of {len(order.samples.reported)} samples"
    if found.accuracy and found.accuracy.meets is False and margin(scores, order.limits) >= 0:
        return Fidelity(notes=(f"{counted}: within the limit, but too few, {instead}.",))
    return replace(found, notes=(f"{counted}.", *found.notes))


def _cpu_job(model: Path, flags: Sequence[str]) -> Job:
    runtime = session_settings(flags).runtime
    return Job(model, runtime=(runtime and find_runtime(runtime)) or DEFAULT)


def _with_settings(job: Job, flags: Sequence[str], target: Target) -> Job:
    """Where the CPU stands in, without what only the target knows."""
    runs_on = CPU if job.provider == CPU.provider else target
    return with_settings(job, [flag for flag in flags if suits(flag, runs_on)], runs_on)
