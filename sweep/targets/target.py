"""All that is specific to a target, as one record."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sweep.targets.device import Device, Offer, Sighting

if TYPE_CHECKING:
    from sweep.graph.traits import Traits


@dataclass(frozen=True)
class Rates:
    """What a device takes for the cycles that its compiler estimates."""

    float_ms: float
    quantized_ms: float
    """Each for a million cycles."""
    quantized_at_best_ms: float
    """Beside `float_ms`, on the model where quantizing kept most of what its cycles promised."""
    crossing_ms: float
    """For each partition after the first."""
    spread: float
    """The factor by which a model may take more or less."""


@dataclass(frozen=True)
class CycleEstimator:
    """How to make the compiler estimate a graph's cycles."""

    options: Callable[[Path], Mapping[str, str]]
    """The provider options that write the estimate to a file."""
    read: Callable[[Path], int | None]
    rates: Rates


@dataclass(frozen=True)
class Tracer:
    """How to see inside a provider that compiles. The options write what the readers read."""

    refusal_options: Callable[[Path], Mapping[str, str]]
    refusals: Callable[[Path], dict[str, str]]
    """From a folder: the reason for each node that it leaves, by the node's name."""
    cycle_options: Callable[[Path], Mapping[str, str]]
    cycles: Callable[[Path], list[list[tuple[str, int]]]]
    """From a file: each node's cycles, for each time that a partition ran."""


@dataclass(frozen=True)
class Arithmetic:
    """What it gains from lower precision, and how it wants a model quantized."""

    precisions: tuple[str, ...] = ("fp16",)
    """Those that it has kernels for, best expected gain first. For convolutions, w8a8 leads."""
    whole_graph: bool = False
    """A node left in float costs it more than that node's own time."""
    saturates: bool = False
    """Whether its sums of uint8 × int8 products overflow, on some machine of this kind."""
    aligns_channels: bool = False
    """Whether its quickest integer convolution needs channels in fours."""


@dataclass(frozen=True)
class Futile:
    """Flags that cannot make a model faster. Their trials say why, and no search tries them."""

    flags: tuple[str, ...]
    """Each a whole flag, or a name that stands for all its values."""
    why: str
    unless: Callable[[Sequence[str], Device], bool] = lambda _flags, _device: False
    """Whether they can after all, among these flags and on this device."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    ep: str
    """The provider's short name, as in `--ep qnn`."""
    provider: str
    """The provider's name in ONNX Runtime."""
    device: str
    finding_prefix: str
    how_to_get: str
    identify: Callable[[Offer, Mapping[str, str]], Sighting]
    """What a runtime's offer amounts to, given the provider options."""
    plugin_package: str | None = None
    """The module whose `get_library_path()` gives the provider's plug-in."""
    wheels: tuple[str, ...] = ("onnxruntime",)
    """What an app in Python installs to run on it."""
    nuget_packages: tuple[str, ...] = ("Microsoft.ML.OnnxRuntime",)
    """The same for C# and C++."""
    extra: bool = False
    """It is tried unasked only where that module is installed."""
    takes_ep_library: bool = False
    """`--ep-library` and a runtime's library stand in for that module."""
    runtimes: tuple[str, ...] = ("default",)
    """Where to look for it, in order."""
    default_options: Mapping[str, str] = field(default_factory=dict)
    known_options: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    """The keys that `ep.KEY=VALUE` takes, with their values; None stands for a whole number."""
    device_wide_options: tuple[str, ...] = ()
    """Options that reach other processes too: a trial that changes one is timed alone."""
    load_time_options: tuple[str, ...] = ()
    """Options that act on a graph that is already compiled."""
    unsearched_options: tuple[str, ...] = ()
    """Each a `KEY` or a `KEY=VALUE` that `tune` leaves alone, unless `SETTINGS_TO_TRY` has it."""
    run_options: Mapping[str, tuple[str, ...] | None] = field(default_factory=dict)
    """The keys that `run.KEY=VALUE` takes, as `known_options`. They reach the whole device."""
    futile: tuple[Futile, ...] = ()
    chip_option: str | None = None
    """It names the chip to compile for. A champion has it only if a flag does."""
    shared_memory_option: str | None = None
    """The switch that `io_binding=shared` turns on."""
    context_rescue: Mapping[str, str] = field(default_factory=dict)
    """The options with which to try again when a saved context does not load."""
    restart_sign: str | None = None
    """A pattern in a worker's log: the device restarted, even if the run went on."""
    log_notes: Mapping[str, str] = field(default_factory=dict)
    """Failures that the provider only logs, and what a trial then says."""
    optimize_defaults: tuple[str, ...] = ()
    """Our rewrites that `sweep optimize` applies when given no flag."""
    own_rewrites: tuple[str, ...] = ()
    """Our rewrites that serve it alone. Its recipes are first tried with all that apply."""
    sure_rewrites: Mapping[str, str] = field(default_factory=dict)
    """A preflight does not leave out one of the keys where its value has changed the graph."""
    default_hypotheses: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Tried on every model that has no catalog, beside the recipes and flags that suit it."""
    arithmetic: Arithmetic = Arithmetic()
    arithmetic_by_processor: Mapping[str, Arithmetic] = field(default_factory=dict)
    """Where it depends on that. A connection's target has its worker's."""
    refuses: frozenset[str] = frozenset()
    """Operators of ONNX Runtime's own that it leaves to the CPU, whatever their shapes."""
    bakes_fusions: bool = False
    """It takes its nodes before ONNX Runtime's later fusions run, so those matter baked in."""
    needs_static_shapes: bool = False
    caches_context: bool = False
    shares_weights: bool = False
    """The contexts of several models can lie in one binary, which has equal weights once."""
    mem_pattern: bool = True
    tolerance: float = 1e-4
    """The relative error that its float32 arithmetic may show."""
    inexact: bool = False
    """It computes in less than float32, so a trial's error is judged against its baseline's."""
    accelerator: bool = True
    """A suspended process may still hold it, and a crash may leave it unusable for a while."""
    recovery_s: float = 5.0
    hazard: Callable[["Traits"], str | None] = lambda _traits: None
    """Why a graph must not be given to it."""
    cycles: CycleEstimator | None = None
    tracer: Tracer | None = None

    @property
    def packages(self) -> dict[str, str]:
        """Its wheels, each with the key of its release among a device's versions."""
        return dict(zip(self.wheels, ("onnxruntime", "provider"), strict=False))
