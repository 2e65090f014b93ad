"""Whether a configuration computes what the reference does."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep import cache
from sweep.check.inspector import Inspector, read_outputs
from sweep.errors import ModelError
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.models import npz
from sweep.worker.job import Job
from sweep.worker.supervisor import WorkerFault

Outputs = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Arithmetic:
    """How far rounding alone may move the outputs of a graph."""

    tolerance: float
    jitter: float
    """A relative change of the inputs as large as that rounding, summed over many layers."""


FLOAT32 = Arithmetic(tolerance=1e-4, jitter=1e-5)
FLOAT16 = Arithmetic(tolerance=1e-2, jitter=1e-3)
QUANTIZED = Arithmetic(tolerance=5e-2, jitter=1e-4)
_SENSITIVITY_MARGIN = 3.0
_NOTABLE_MARGIN = 0.01
MAX_TOLERANCE = 0.5


@dataclass(frozen=True)
class Difference:
    error: float
    """An output's relative error; infinite for another shape, or a new NaN."""
    description: str = ""


@dataclass(frozen=True)
class Reference:
    """A model's outputs on the CPU with all optimization off."""

    outputs: Outputs
    tolerance: float
    margins: Mapping[str, float] = field(default_factory=dict)
    """More room for each output that amplifies rounding."""
    random: tuple[str, ...] = ()
    """Outputs that differ from run to run, whose values cannot be checked."""
    run_ms: float = 0.0

    def difference(self, outputs: Outputs) -> Difference:
        """The largest one, allowed or not."""
        return max(self._differences(outputs).values(), key=_error, default=Difference(0.0))

    def violation(self, outputs: Outputs) -> Difference | None:
        """The largest difference that its output's tolerance does not allow."""
        beyond = (
            found
            for name, found in self._differences(outputs).items()
            if found.error > max(self.tolerance, self.margins.get(name, 0.0))
        )
        return max(beyond, key=_error, default=None)

    def _differences(self, got: Outputs) -> dict[str, Difference]:
        checked = (name for name in self.outputs if name not in self.random)
        return {name: compare(name, got.get(name), self.outputs[name]) for name in checked}

    @property
    def blank(self) -> tuple[str, ...]:
        """Outputs without one finite value, in which no wrong value can show."""
        return tuple(
            name
            for name, array in self.outputs.items()
            if not (np.isfinite(array).any() if array.dtype.kind == "f" else array.size)
        )

    @property
    def loose(self) -> tuple[str, ...]:
        bar = max(self.tolerance, _NOTABLE_MARGIN)
        return tuple(name for name, margin in self.margins.items() if margin > bar)

    @property
    def checks_nothing(self) -> bool:
        return set(self.outputs) <= {*self.random, *self.blank}


def _error(found: Difference) -> float:
    return found.error


def compare(name: str, got: NDArray[Any] | None, want: NDArray[Any]) -> Difference:
    if got is None:
        return Difference(math.inf, f"output '{name}' is missing")
    if got.shape != want.shape:
        shapes = f"{list(got.shape)}, not {list(want.shape)}"
        return Difference(math.inf, f"output '{name}' has shape {shapes}")
    if not want.size:
        return Difference(0.0)
    if want.dtype.kind != "f":
        share = float(np.mean(got != want))
        return Difference(share, f"output '{name}' differs in {share:.2%} of its values")
    finite = np.isfinite(want)
    if not np.isfinite(got[finite]).all() or not np.array_equal(got[~finite], want[~finite], True):
        return Difference(math.inf, f"output '{name}' has NaN or infinity in other places")
    error = _relative_error(got[finite].astype(np.float64), want[finite].astype(np.float64))
    return Difference(error, f"output '{name}' is off by {error:.3g} (relative error)")


def _relative_error(got: NDArray[np.float64], want: NDArray[np.float64]) -> float:
    # Masks of -3.4e38 that both sides agree on would hide any error in the other values.
    kept = ~((got == want) & (np.abs(want) > 1e9))
    got, want = got[kept], want[kept]
    scale = float(max(np.abs(want).max(initial=0), np.abs(got).max(initial=0), 1e-30))
    size = max(float(np.linalg.norm(want / scale)), 1e-6 / scale)
    return float(np.linalg.norm(got / scale - want / scale)) / size


def arithmetic_of(model: Path) -> Arithmetic:
    found = traits(read_graph(model))
    return QUANTIZED if found.quantized else FLOAT16 if found.half_precision else FLOAT32


def make_reference(inspector: Inspector, job: Job, key: str | None = None) -> Reference:
    """Run the job's model unoptimized. With a `key`, the result is cached."""
    if key is not None:
        return _read(cache.entry("reference", key, lambda folder: _write(inspector, job, folder)))
    with cache.scratch() as folder:
        _write(inspector, job, folder)
        return _read(folder)


def _write(inspector: Inspector, job: Job, folder: Path) -> None:
    """Three runs: the outputs, whether they repeat, and how much rounding can move them."""
    arithmetic = arithmetic_of(job.model)
    jitters = (0.0, 0.0, arithmetic.jitter)
    seen = inspector.inspect(replace(job, opt_level="disable"), jitters)
    first, again, moved = seen.outputs
    limit = arithmetic.tolerance / 10
    random = [n for n in first if compare(n, again.get(n), first[n]).error > limit]
    moves = {n: compare(n, moved.get(n), first[n]).error for n in first if n not in random}
    margins = {
        name: min(_SENSITIVITY_MARGIN * error, MAX_TOLERANCE)
        for name, error in moves.items()
        if math.isfinite(error)
    }
    npz.save(first, folder / "outputs.npz")
    facts = {
        "tolerance": arithmetic.tolerance,
        "margins": margins,
        "random": random,
        "run_ms": seen.run_ms,
    }
    (folder / "facts.json").write_text(json.dumps(facts), encoding="utf-8")


def _read(folder: Path) -> Reference:
    facts = json.loads((folder / "facts.json").read_text(encoding="utf-8"))
    outputs = read_outputs(folder / "outputs.npz")
    return Reference(outputs, **facts | {"random": tuple(facts["random"])})


def check_same(original: Path, changed: Path, inputs: Path, *, judge: bool = True) -> float:
    """The relative error of `changed`, with both models unoptimized on the CPU."""
    with cache.scratch() as logs, Inspector(logs / "log") as inspector:
        which = "original"
        try:
            reference = make_reference(inspector, Job(original, inputs))
            which = "changed"
            outputs = inspector.inspect(Job(changed, inputs, opt_level="disable")).outputs[0]
        except WorkerFault as fault:
            raise ModelError(f"The {which} model does not run: {fault.reason}") from fault
    if judge and (found := reference.violation(outputs)):
        raise ModelError(f"The changed model computes something else: {found.description}.")
    return reference.difference(outputs).error
