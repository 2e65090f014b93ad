"""What a trial's outputs should be."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import onnxruntime

import sweep
from sweep import cache
from sweep.check.outputs import MAX_TOLERANCE, Difference, Reference, make_reference
from sweep.errors import ModelError
from sweep.graph.hashing import content_hash
from sweep.runner.bench import Bench
from sweep.runner.builder import Built
from sweep.runner.subject import Subject
from sweep.worker.job import Job
from sweep.worker.supervisor import FaultKind, WorkerFault

_LOSS_MARGIN = 1.5
_ADVICE = {
    "is not a registered function/op": (
        "It has a custom operator: give its library with --op-library FILE."
    ),
    "Unsupported model IR version": (
        "It is newer than this ONNX Runtime: upgrade that, or export with a lower IR version."
    ),
    "under development": (
        "Its opset is newer than this ONNX Runtime: upgrade that, or export with a lower opset."
    ),
    "Failed to allocate": "It does not fit in memory: choose smaller sizes with --dim.",
}


@dataclass(frozen=True)
class Expectation:
    reference: Reference
    precision_loss: float | None = None
    wrong: Difference | None = None
    """The variant's file is wrong already, in any session."""


def model_reference(bench: Bench, subject: Subject) -> Reference:
    """The outputs of the model as given. Raises ModelError, with what it lacks, if it has none."""
    try:
        path = bench.builder.build(subject, (), subject.inputs.must_pin).path
        return _reference(bench, subject, path)
    except WorkerFault as fault:
        known = next((fix for sign, fix in _ADVICE.items() if sign in fault.reason), None)
        inputs = subject.inputs.advice() if fault.kind is FaultKind.FAILED else None
        advice = known or (None if fault.loading else inputs) or "Check it with onnx.checker."
        raise ModelError(
            f"{subject.file.source} does not run on the CPU, even unoptimized. {advice} "
            f"ONNX Runtime says: {fault.reason}"
        ) from fault


def expectation(bench: Bench, subject: Subject, built: Built, original: Reference) -> Expectation:
    """A precision flag's loss is reported, not judged: its graph is its own reference."""
    if built.path == built.exact_path:
        return Expectation(original)
    if built.exact_path != subject.file.path:
        # Or a wrong fusion would become part of the reference.
        exact = _reference(bench, subject, built.exact_path)
        if found := original.violation(exact.outputs):
            return Expectation(original, wrong=found)
    own = _reference(bench, subject, built.path)
    loss = original.difference(own.outputs)
    if math.isinf(loss.error):
        return Expectation(own, wrong=loss)
    # Kernels that round in other places differ by about as much as the rounding itself loses.
    tolerance = min(max(own.tolerance, _LOSS_MARGIN * loss.error), MAX_TOLERANCE)
    return Expectation(replace(own, tolerance=tolerance), loss.error)


def _reference(bench: Bench, subject: Subject, model: Path) -> Reference:
    content = subject.content if model == subject.file.path else content_hash(model)
    versions = sweep.__version__, onnxruntime.__version__
    key = cache.key(content, subject.inputs_key, subject.op_libraries, versions)
    job = Job(model, subject.inputs_file, op_libraries=subject.op_libraries)
    return make_reference(bench.inspector, job, key)
