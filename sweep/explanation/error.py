"""Whether a configuration computes what the model does, and if not, where and through what."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import GraphProto

from sweep import files
from sweep.destinations import remember
from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.blame import blame
from sweep.evaluate.candidate import Rejection
from sweep.evaluate.compare import Difference
from sweep.evaluate.compiled import before_compiling
from sweep.evaluate.expectation import expectation
from sweep.evaluate.inspector import Inspector, fed, inputs_of, repeatable
from sweep.evaluate.outputs import FLOAT16, arithmetic_of
from sweep.evaluate.reference import Reference, spelled
from sweep.evaluate.rows import Outputs
from sweep.evaluate.setup import Setup
from sweep.evaluate.status import Origin, Status
from sweep.explanation.bisection import Parting, smallest_piece
from sweep.explanation.pieces import Pair, PieceResult, Side
from sweep.explanation.records import Divergence
from sweep.explanation.subject import label, working_copy
from sweep.graph.index import Index
from sweep.transform.flags.parse import is_lossy
from sweep.transform.flags.recipe import recipe_of
from sweep.transform.output import write_model
from sweep.transform.variant import Variant
from sweep.workload import npz

_SESSIONS = ("session", "device")


@dataclass(frozen=True)
class Suspect:
    """One step from the model to its session, at which the answers may part."""

    source: str
    job: Job
    standard: Path
    """The model that should compute the same, unoptimized on the CPU."""
    reference: Reference
    rescaled: bool = False


@dataclass(frozen=True)
class Fault:
    suspect: Suspect
    difference: Difference
    inputs: Outputs
    when: str = ""
    """The inputs that had to change to reach it, in words."""


def as_written(setup: Setup, model: Path) -> Job:
    libraries = setup.model.op_libraries
    return Job(model, setup.model.inputs_file, opt_level="disable", op_libraries=libraries)


def suspects(
    setup: Setup, inspector: Inspector, variant: Variant, flags: Sequence[str], job: Job
) -> Iterator[Suspect]:
    """The file, the optimizers, the device, and last the loss that was asked for."""
    assert setup.original
    model, original, target = setup.original.job.model, setup.original.reference, setup.target
    lossy = any(map(is_lossy, flags))
    allowed = max(arithmetic_of(variant.path).tolerance, FLOAT16.tolerance * lossy)
    loose = replace(original, tolerance=max(original.tolerance, allowed))
    if variant.exact_path not in (model, setup.model.path):
        file = as_written(setup, variant.exact_path)
        yield Suspect("flag", file, model, loose if lossy else original)
    expected = expectation(inspector, setup, variant, flags)
    if not isinstance(expected, Difference):
        own = expected.reference
        if target.bakes_fusions or not target.accelerator:
            on_cpu = before_compiling(job) if target.bakes_fusions else job
            yield Suspect("session", on_cpu, variant.path, own)
        if target.accelerator:
            tolerance = max(own.tolerance, target.tolerance)
            yield Suspect("device", job, variant.path, replace(own, tolerance=tolerance))
    if lossy:
        on_cpu = as_written(setup, variant.path) if target.accelerator else job
        recipe = recipe_of(flags, target)
        yield Suspect("precision", on_cpu, model, loose, bool(recipe and recipe.smooth))


def first_fault(
    inspector: Inspector, steps: Iterable[Suspect]
) -> tuple[Outputs | None, Fault | None]:
    """The outputs that stand for the configuration, and the earliest fault."""
    seen = None
    for suspect in steps:
        outputs, fault = examine(inspector, suspect)
        seen = seen if seen and suspect.source == "precision" else outputs
        if fault:
            return seen, fault
    return seen, None


def examine(inspector: Inspector, suspect: Suspect) -> tuple[Outputs | None, Fault | None]:
    """Its outputs, and its fault on these inputs or on those that take the other branches."""
    inputs, whole, first = inputs_of(suspect.job), suspect.reference, None
    for change, reference in (({}, whole), *whole.others):
        try:
            with fed(suspect.job, {**inputs, **change}) as job:
                outputs = inspector.inspect(job).outputs[0]
        except WorkerFault as fault:
            failure = Difference(math.inf, f"the session fails: {fault.reason}")
            return first, Fault(suspect, failure, {**inputs, **change}, spelled(change))
        first = outputs if first is None else first
        if found := replace(reference, tolerance=whole.tolerance).violation(outputs):
            return first, Fault(suspect, found, {**inputs, **change}, spelled(change))
    return first, None


def pair_for(inspector: Inspector, fault: Fault, folder: Path) -> Pair:
    suspect, size = fault.suspect, min(fault.difference.error, 1)
    standard = Job(suspect.standard, opt_level="disable", op_libraries=suspect.job.op_libraries)
    sides = (Side(working_copy(repeatable(job), folder)) for job in (standard, suspect.job))
    # Inner tensors round more than outputs do, and a large fault is not to be missed for that.
    tolerance = suspect.reference.tolerance
    floor = size * (0.1 if tolerance >= FLOAT16.tolerance else 0.001)
    tolerance = min(max(tolerance, floor), 0.9 * size)
    return Pair(inspector, next(sides), next(sides), fault.inputs, tolerance, suspect.rescaled)


def divergence_at(pair: Pair, parting: Parting, given: GraphProto, fault: Fault) -> Divergence:
    found = parting.outcome.worst[1]
    makers = pair.subject.scope.producers | Index(given).producers
    node = makers.get(parting.tensor) or makers[parting.outcome.piece.outputs[-1]]
    return Divergence(
        name=label(node),
        op=node.op_type,
        outputs=tuple(node.output),
        error=found.error if math.isfinite(found.error) else None,
        error_before=parting.error_before,
        tolerance=pair.tolerance,
        description=found.description + f", with {fault.when}" * bool(fault.when),
        source=fault.suspect.source,
        sessions=parting.sessions,
    )


def in_full(
    first: Divergence, pair: Pair, parting: Parting, fault: Fault, output: Path | None
) -> Divergence:
    """With the smallest piece that shows it, and the optimizers at fault."""
    smallest = smallest_piece(pair, parting)
    culprits, cure = _blamed(pair.inspector, fault.suspect)
    return first.replace(
        source="optimizer" if cure else first.source,
        culprits=culprits,
        cure=cure,
        pattern=_pattern(pair, smallest),
        files=_write(pair, smallest, fault, output) if output else (),
    )


def _pattern(pair: Pair, outcome: PieceResult) -> tuple[str, ...]:
    scope, piece = pair.reference.scope, outcome.piece
    nodes = scope.needed_for(piece.outputs, piece.fed)
    return tuple(label(node) for node in nodes if not scope.is_constant(node))


def _blamed(inspector: Inspector, suspect: Suspect) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The optimizers at fault, and the flags with which the whole model was seen to be right."""
    # For a compiler the optimizers were cleared on the CPU, and each try would be a compile.
    if suspect.source not in _SESSIONS or suspect.job.plugin:
        return (), ()
    session = suspect.job, suspect.reference
    failure = Rejection(Status.WRONG_OUTPUT, "", origin=Origin.MODEL, session=session)
    blamed = blame(inspector, failure, recovery_s=0)
    return blamed.culprits, blamed.cure


def companions(output: Path) -> tuple[Path, Path, Path]:
    """The files beside a piece: its inputs, its right outputs, and the same piece as it was."""
    stem = output.name.removesuffix(".onnx")
    names = (f"{stem}.{ending}" for ending in ("inputs.npz", "expected.npz", "original.onnx"))
    inputs, expected, original = map(output.with_name, names)
    return inputs, expected, original


def _write(pair: Pair, outcome: PieceResult, fault: Fault, output: Path) -> tuple[str, ...]:
    inputs, expected, original = companions(output)
    ours, theirs = (
        pair.job(side, outcome.piece, outcome.expected) for side in (pair.subject, pair.reference)
    )
    models = {output: ours} | ({} if fault.suspect.source in _SESSIONS else {original: theirs})
    right = pair.inspector.inspect(theirs).outputs[0]
    arrays = {inputs: inputs_of(ours), expected: right}
    for path, job in models.items():
        write_model(job.model, path)
    for path, values in arrays.items():
        with files.beside(path) as folder, files.writing(path):
            (draft := folder / path.name).touch(0o600)  # They come from the user's samples.
            npz.save_plainly(values, draft)
            remember(draft)
            files.replace(draft, path)
    return tuple(map(str, (*models, *arrays)))
