"""A cell's fixed facts, and the processes that build and check in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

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
from sweep.targets import TARGETS, Target
from sweep.targets.detect import Connection
from sweep.targets.device import State
from sweep.transform.flags.parse import changes_graph, flags_for, is_of_recipe, target_of
from sweep.transform.flags.recipe import spelled_out
from sweep.transform.flags.registry import PINNED
from sweep.transform.flags.settings import session_settings
from sweep.transform.variant import Layer, Variant, build_variant, rank_layers
from sweep.workload.inputs import Inputs
from sweep.workload.pipelines.layout import Layout
from sweep.workload.samples.store import Samples
from sweep.workload.snapshot import Snapshot, model_bytes

T = TypeVar("T")


@dataclass(frozen=True)
class Workload:
    layout: Layout
    files: Mapping[str, Snapshot]
    """By component."""
    program: Path
    """Its pipeline, as a worker loads it."""
    vocabulary: Mapping[str, Path]
    """The files of the tokenizer, where its answers are tokens."""


@dataclass(frozen=True)
class Model:
    """A model made ready to sweep: a snapshot of its file, what is known of it, and its inputs.

    For a workload, the file is that of its largest component, and the samples are its pipeline's.
    """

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
    workload: Workload | None = None
    tokens: int | None = None
    """Of a component: as its `Usage` has them."""

    @property
    def size_bytes(self) -> int:
        """Of all that its champion's folder copies."""
        if not self.workload:
            return model_bytes(self.path)
        files = *(each.path for each in self.workload.files.values()), *self.workload.layout.unused
        return sum(map(model_bytes, files))

    @property
    def own_inputs(self) -> bool:
        return self.samples.origin != "generated"

    @property
    def data_key(self) -> str:
        """A hash of all that it is fed."""
        many = self.samples.origin == "samples"
        return cache.key(self.inputs_key, self.samples.key) if many else self.inputs_key


@dataclass(frozen=True)
class Usage:
    """What the original pipeline asks of one component, for the mean sample."""

    calls: float
    ms: float
    share: float
    """Of the whole job's time."""
    kept: tuple[Path, ...]
    """A bounded, seeded choice of its calls."""
    typical: Path
    alike: bool
    """All its calls had the same sizes."""
    tokens: int | None
    """Of a typical call, where it returns a sequence."""


@dataclass(frozen=True)
class Recording:
    job: Job
    """The original workload on the CPU, with the samples to time."""
    usage: Mapping[str, Usage]
    """Of the components that were called, the largest share first."""
    answer: Path
    """To the first timed sample."""
    work: tuple[str, ...]
    """A digest of the calls of each timed sample."""
    ms: float
    longest_s: float


@dataclass(frozen=True)
class Original:
    """What accuracy is measured against: the model as given, or the first of a comparison."""

    model: Model
    job: Job
    reference: Reference
    recording: Recording | None = None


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
    recording: Recording | None = None
    components: Mapping[str, "Setup"] = field(default_factory=dict)
    """Of a workload: each model that it calls as a cell of its own, with its recorded calls."""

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


def component_setup(setup: Setup, name: str, flags: Sequence[str] = ()) -> Setup:
    """On the target that these flags and the baseline's give it."""
    own, whole = setup.components[name], (*setup.baseline_flags, *flags)
    baseline = baseline_for(own.model.traits, flags_for(name, setup.baseline_flags, whole))
    target = TARGETS[target_of(name, whole) or setup.target.name]
    connection = connect(
        target, baseline, setup.ep_library if target.ep == setup.target.ep else None
    )
    preflight = setup.preflight and connection.device.state is State.EMULATED
    return replace(own, connection=connection, baseline_flags=baseline, preflight=preflight)


def baseline_for(model: Traits, flags: tuple[str, ...]) -> tuple[str, ...]:
    """A quantized model is never quantized again, and a precompiled one has no graph to change."""
    if model.precompiled:
        return tuple(flag for flag in flags if not changes_graph(flag))
    return tuple(flag for flag in flags if not (model.quantized and is_of_recipe(flag)))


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
        built = self._call(build_variant, model, flags, target)
        return replace(built, matched=tuple(flag for flag in built.matched if flag in flags))

    def rank(self, model: Model, flags: Sequence[str], target: Target) -> list[Layer]:
        """The layers that these flags quantize, the most harmful first."""
        return self._call(rank_layers, model, flags, target)

    def _call(
        self, step: Callable[..., T], model: Model, flags: Sequence[str], target: Target
    ) -> T:
        # The builder knows a target by name, and so has our processor's defaults, not the worker's.
        spelled = flags if target is TARGETS.get(target.name) else spelled_out(flags, target)
        return self.builder.call(
            step,
            model.path,
            spelled,
            content=model.content,
            shapes=model.inputs.shapes if is_pinned(model, flags, target) else None,
            calibration=model.samples.calibration,
            target=target.name,
            own_inputs=model.own_inputs,
            op_libraries=model.op_libraries,
        )


def is_pinned(model: Model, flags: Sequence[str], target: Target) -> bool:
    wanted = target.needs_static_shapes or PINNED in flags
    return model.inputs.must_pin or (wanted and model.traits.dynamic_shapes)
