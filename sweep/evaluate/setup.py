"""A cell's fixed facts, and the processes that build and check in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sweep import cache
from sweep.device.calls import Caller
from sweep.device.job import Job
from sweep.evaluate import retry
from sweep.evaluate.accuracy.limits import Limit
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.reference import Reference
from sweep.files import safe_name
from sweep.graph.traits import Traits
from sweep.targets import Target
from sweep.targets.detect import Connection
from sweep.targets.device import State
from sweep.transform.flags.parse import changes_graph
from sweep.transform.flags.registry import PINNED
from sweep.transform.flags.settings import session_settings
from sweep.transform.variant import Layer, Variant, build_variant, rank_layers
from sweep.workload.inputs import Inputs
from sweep.workload.samples.store import Samples


@dataclass(frozen=True)
class Model:
    """A model made ready to sweep: a snapshot of its file, what is known of it, and its inputs."""

    path: Path
    source: str
    content: str
    seeded: bool
    traits: Traits
    output_count: int
    inputs: Inputs
    inputs_file: Path
    inputs_key: str
    samples: Samples
    op_libraries: tuple[str, ...]

    @property
    def own_inputs(self) -> bool:
        return self.samples.origin != "generated"

    @property
    def data_key(self) -> str:
        """A hash of all that it is fed."""
        many = self.samples.origin == "samples"
        return cache.key(self.inputs_key, self.samples.key) if many else self.inputs_key


@dataclass(frozen=True)
class Original:
    """What accuracy is measured against: the model as given, or the first of a comparison."""

    model: Model
    job: Job
    reference: Reference


@dataclass(frozen=True)
class Setup:
    """All that is fixed in a cell."""

    model: Model
    connection: Connection
    baseline_flags: tuple[str, ...]
    protocol: Protocol
    logs: Path
    reference: Reference | None = None
    """The outputs of the model as given. A precompiled model has none."""
    original: Original | None = None
    limits: tuple[Limit, ...] = ()
    preflight: bool = False
    """Everything is checked, and nothing is timed."""
    force: bool = False
    ep_library: str | None = None
    stands_in_for: str | None = None
    """The target that the model is made for, where this one runs it in its place."""

    @property
    def target(self) -> Target:
        return self.connection.target

    @property
    def emulated(self) -> bool:
        return self.connection.device.state is State.EMULATED

    def log(self, name: str) -> Path:
        return self.logs / f"{safe_name(name)}.log"


def connect(target: Target, flags: Sequence[str], ep_library: str | None) -> Connection:
    """The device that these flags reach: they can name another runtime or adapter."""
    settings = session_settings(flags)
    return retry.reach(target, settings.runtime, settings.provider_options, ep_library)


class Workers:
    """The builder and the inspector. They start when needed; close them before timing."""

    def __init__(self, logs: Path, timeout_s: float) -> None:
        self.builder = Caller(build_variant.__module__, logs / "build.log", timeout_s)
        self.inspector = Inspector(logs / "check.log", timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.builder.close()
        self.inspector.close()

    def build(self, model: Model, flags: Sequence[str], target: Target) -> Variant:
        if not is_pinned(model, flags, target) and not any(map(changes_graph, flags)):
            return Variant(model.path, model.path)
        ingredients = _ingredients(model, flags, target)
        return self.builder.call(build_variant, model.path, flags, **ingredients)

    def rank(self, model: Model, flags: Sequence[str], target: Target) -> list[Layer]:
        """The layers that these flags quantize, the most harmful first."""
        return self.builder.call(
            rank_layers, model.path, flags, **_ingredients(model, flags, target)
        )


def is_pinned(model: Model, flags: Sequence[str], target: Target) -> bool:
    wanted = target.needs_static_shapes or PINNED in flags
    return model.inputs.must_pin or (wanted and model.traits.dynamic_shapes)


def _ingredients(model: Model, flags: Sequence[str], target: Target) -> dict[str, Any]:
    return {
        "content": model.content,
        "shapes": model.inputs.shapes if is_pinned(model, flags, target) else None,
        "calibration": model.samples.calibration,
        "target": target.name,
        "own_inputs": model.own_inputs,
        "op_libraries": model.op_libraries,
    }
