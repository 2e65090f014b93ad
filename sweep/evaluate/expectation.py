"""What a trial's outputs should be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError
from sweep.evaluate import retry
from sweep.evaluate.cached import key_of
from sweep.evaluate.candidate import Facts, Rejection, faulted
from sweep.evaluate.compare import Difference
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.outputs import first_violation, make_reference
from sweep.evaluate.reference import MAX_TOLERANCE, Reference
from sweep.evaluate.setup import Model, Original, Setup, Workers
from sweep.evaluate.status import Origin, Status
from sweep.evaluate.whole.recording import unoptimized
from sweep.targets import CPU
from sweep.targets.detect import detect, device_works
from sweep.transform.flags.parse import changes_graph, is_lossy, is_precision
from sweep.transform.variant import Variant
from sweep.workload import npz

_ANY_FINITE_ERROR = 1e30
_LOSS_MARGIN = 1.5
_ROUNDING_OF_A_JOB = 10
"""Over that of one call."""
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


def with_reference(setup: Setup, workers: Workers) -> Setup:
    """In a comparison the setup has an original already, which stays."""
    if setup.recording:
        return _with_references(setup, workers)
    if setup.model.traits.precompiled:
        return replace(setup, reference=None)
    own = _original(workers, setup.model)
    return replace(setup, reference=own.reference, original=setup.original or own)


def _with_references(setup: Setup, workers: Workers) -> Setup:
    """A workload's original runs in default sessions, but for those that an optimizer breaks."""
    recording = setup.recording
    assert recording
    components = {name: with_reference(own, workers) for name, own in setup.components.items()}
    jobs = dict(recording.job.components)
    for name, own in components.items():
        job = replace(jobs[name], inputs=own.model.inputs_file)
        if own.reference and not _is_right(workers.inspector, job, own.reference):
            jobs[name] = unoptimized(jobs[name])
    tolerances = [own.reference.tolerance for own in components.values() if own.reference]
    tolerance = min(MAX_TOLERANCE, _ROUNDING_OF_A_JOB * max(tolerances, default=MAX_TOLERANCE))
    reference = Reference(npz.load_saved(recording.answer), tolerance, run_ms=recording.ms)
    original = Original(setup.model, replace(recording.job, components=jobs), reference, recording)
    return replace(
        setup, components=components, reference=reference, original=setup.original or original
    )


def _is_right(inspector: Inspector, job: Job, reference: Reference) -> bool:
    try:
        return first_violation(inspector, job, reference, inspector.inspect(job).outputs) is None
    except WorkerFault:
        return False


def _original(workers: Workers, model: Model) -> Original:
    """The outputs of the model as given. Raises ModelError, with what it lacks, if it has none."""

    def attempt() -> Original | Rejection:
        try:
            path = workers.build(model, (), CPU).path
            job = Job(path, op_libraries=model.op_libraries)
            return Original(model, job, _reference(workers.inspector, model, path))
        except WorkerFault as fault:
            workers.close()
            cache.require_whole(model.path, model.inputs_file)
            return faulted(fault, Facts())

    outcome = attempt()
    if isinstance(outcome, Rejection):
        witness = partial(device_works, detect(CPU))
        outcome, _ = retry.settle(outcome, attempt, witness, Origin.MODEL, CPU.recovery_s)
    if isinstance(outcome, Original):
        return outcome
    said = outcome.reason
    if not outcome.confirmed:
        raise ModelError(f"Sessions keep failing on this machine: {said} Check `sweep doctor`.")
    problem = f"{model.source} does not run on the CPU, even unoptimized."
    raise ModelError(f"{problem} {_advice(model, outcome)} ONNX Runtime says: {said}")


def _advice(model: Model, failure: Rejection) -> str:
    known = next((fix for sign, fix in _ADVICE.items() if sign in failure.reason), None)
    runs = failure.status is Status.FAILED and not failure.refused
    return known or (runs and model.inputs.advice()) or "Check it with onnx.checker."


def expectation(
    inspector: Inspector,
    setup: Setup,
    variant: Variant,
    flags: Sequence[str],
    lossless: Path | None = None,
) -> Expectation | Difference:
    """A loss that a flag asks for is measured, not judged: such a graph is its own reference.

    A Difference says that the variant's file is wrong already, in any session. `lossless` is
    the file that its exact flags make by themselves.
    """
    model, original = setup.model, setup.reference
    assert original
    approximates = any(is_lossy(flag) and not is_precision(flag) for flag in variant.matched)
    expected = Expectation(original)
    if approximates or variant.path != variant.exact_path:
        exact_path = lossless or (None if approximates else variant.exact_path)
        if exact_path and exact_path != model.path:
            # Or a wrong fusion would become part of the reference.
            exact = _reference(inspector, model, exact_path)
            if found := original.violation(exact.outputs):
                return found
        own = _reference(inspector, model, variant.path)
        loss = original.difference(own.outputs)
        if math.isinf(loss.error):
            return loss
        # Kernels that round in other places differ by about as much as the rounding itself loses.
        # In a ruined graph they differ by anything, which is no optimizer's fault.
        room = _LOSS_MARGIN * loss.error
        tolerance = max(own.tolerance, room) if room < MAX_TOLERANCE else _ANY_FINITE_ERROR
        expected = Expectation(replace(own, tolerance=tolerance), original.error(own.outputs))
    if any(is_lossy(flag) and not changes_graph(flag) for flag in flags):
        # What a session approximates is in no file that could be its reference.
        loose = replace(expected.reference, tolerance=_ANY_FINITE_ERROR)
        return replace(expected, reference=loose)
    return expected


def _reference(inspector: Inspector, model: Model, path: Path) -> Reference:
    job = Job(path, model.inputs_file, op_libraries=model.op_libraries)
    content = model.content if path == model.path else None
    return make_reference(inspector, job, cache.key(key_of(job, content), model.inputs_key))
