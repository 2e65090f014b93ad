"""Whether a configuration computes what the model does: making the reference, and using it."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from onnx import ModelProto

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import FaultKind, WorkerFault
from sweep.evaluate.branches import explore
from sweep.evaluate.compare import ROWS, WHOLE, Difference, Measures, compare, measure_all
from sweep.evaluate.inspector import Inspector, fed, inputs_of, repeatable
from sweep.evaluate.probes import with_rankings
from sweep.evaluate.reference import MAX_TOLERANCE, Reference, spelled
from sweep.evaluate.rows import Outputs, Selection
from sweep.evaluate.structure import selection_of
from sweep.graph import walk
from sweep.graph.load import model_files, read_graph
from sweep.graph.traits import traits
from sweep.workload import npz
from sweep.workload.uses import Uses

_CHECK_VERSION = 6  # Raise it when a cached reference would no longer be made the same way.
_SENSITIVITY_MARGIN = 3.0


@dataclass(frozen=True)
class Rounding:
    """How far rounding alone may move the outputs of a graph."""

    tolerance: float
    jitter: float
    """A relative change of the inputs as large as that rounding, summed over many layers."""


FLOAT32 = Rounding(tolerance=1e-4, jitter=1e-5)
FLOAT16 = Rounding(tolerance=1e-2, jitter=1e-3)
QUANTIZED = Rounding(tolerance=5e-2, jitter=1e-4)


def arithmetic_of(model: Path) -> Rounding:
    found = traits(read_graph(model))
    return QUANTIZED if found.rounds_to_integers else FLOAT16 if found.rounds_to_half else FLOAT32


def make_reference(inspector: Inspector, job: Job, key: str | None = None) -> Reference:
    """Run the job's model unoptimized. With a `key`, the result is cached."""
    if key is None:
        return _make(inspector, job)
    name = cache.key(key, _CHECK_VERSION)
    return _read(cache.entry("reference", name, lambda to: _write(_make(inspector, job), to)))


def first_violation(
    inspector: Inspector, job: Job, reference: Reference, seen: Sequence[Outputs] = ()
) -> Difference | None:
    """In the job's outputs that were `seen`, or else on the inputs that take its other branches."""
    found = next(filter(None, map(reference.violation, seen)), None)
    if found or not reference.others:
        return found
    feeds = [{**inputs_of(job), **change} for change, _ in reference.others]
    with closing(inspector.outputs_on(job, feeds)) as runs:
        for (change, other), outputs in zip(reference.others, runs, strict=True):
            if found := replace(other, tolerance=reference.tolerance).violation(outputs):
                return replace(found, description=f"{found.description}, with {spelled(change)}")
    return None


def _make(inspector: Inspector, job: Job) -> Reference:
    # A probe reads embedded weights as external data, which ONNX Runtime refuses behind a link.
    file = job.model.resolve() if len(model_files(job.model)) == 1 else job.model
    job = repeatable(replace(job, model=file, opt_level="disable"))
    model, inputs = walk.without_functions(read_graph(job.model)), inputs_of(job)
    first = _observe(inspector, job, model)
    coverage, others = explore(inspector, job, model, inputs), []
    for change in coverage.changes:
        with fed(job, {**inputs, **change}) as changed:
            others.append((change, _observe(inspector, changed, model)))
    return replace(first, others=tuple(others), untaken=coverage.untaken)


def _observe(inspector: Inspector, job: Job, model: ModelProto) -> Reference:
    """The outputs, whether they repeat, and how much rounding can move them."""
    arithmetic = arithmetic_of(job.model)
    try:
        seen = inspector.inspect(job, [0.0, 0.0, arithmetic.jitter], _exact(model, inputs_of(job)))
    except WorkerFault as fault:
        if fault.loading or fault.kind is not FaultKind.FAILED:
            raise
        seen = inspector.inspect(job, [0.0, 0.0, 0.0])  # It may refuse only the moved inputs.
    first, *again, moved = seen.outputs
    limit = arithmetic.tolerance / 10
    random = [n for n in first if any(compare(n, o.get(n), first[n]).error > limit for o in again)]
    steady = {name: array for name, array in first.items() if name not in random}
    selection = with_rankings(inspector, job, model, selection_of(model, steady), inputs_of(job))
    moves = measure_all(moved, steady, selection, arithmetic.tolerance)
    margins = {name: _margins(found) for name, found in moves.items()}
    return Reference(first, arithmetic.tolerance, margins, tuple(random), seen.run_ms, selection)


def _exact(model: ModelProto, inputs: Outputs) -> list[str]:
    """Float inputs that rounding never moves: scales, sizes, indices, and masks of 0 and 1."""
    floats = {name: array for name, array in inputs.items() if array.dtype.kind == "f"}
    uses = Uses(model)
    return [
        name
        for name, array in floats.items()
        if uses.of(name).is_exact(array.shape) or np.isin(array, (0, 1)).all()
    ]


def _margins(moves: Measures) -> dict[str, float]:
    """A part or a spot may be all noise, but an output as a whole is always held to something."""
    finite = {key: found.needs for key, found in moves.items() if math.isfinite(found.needs)}
    margins = {key: _SENSITIVITY_MARGIN * needs for key, needs in finite.items()}
    return margins | {
        key: min(margins[key], MAX_TOLERANCE) for key in (WHOLE, ROWS) if key in margins
    }


def _write(reference: Reference, folder: Path) -> None:
    npz.save(reference.outputs, folder / "outputs.npz")
    facts = asdict(replace(reference, outputs={}, others=())) | {"others": len(reference.others)}
    (folder / "facts.json").write_text(json.dumps(facts), encoding="utf-8")
    for index, (change, other) in enumerate(reference.others):
        (inner := folder / str(index)).mkdir()
        npz.save(change, inner / "change.npz")
        _write(other, inner)


def _read(folder: Path) -> Reference:
    facts = json.loads((folder / "facts.json").read_text(encoding="utf-8"))
    inner = [folder / str(index) for index in range(facts["others"])]
    return Reference(
        npz.load_saved(folder / "outputs.npz"),
        facts["tolerance"],
        facts["margins"],
        tuple(facts["random"]),
        facts["run_ms"],
        Selection(**facts["selection"]),
        tuple((npz.load_saved(other / "change.npz"), _read(other)) for other in inner),
        tuple(facts["untaken"]),
    )
