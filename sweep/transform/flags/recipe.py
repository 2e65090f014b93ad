"""A precision with every option resolved. Imports nothing heavy."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sweep.targets import CPU, TARGETS, Target
from sweep.transform.flags.parse import combine
from sweep.transform.flags.quant import BLOCKS, INTEGER, PRECISION, PREFIX, STATIC
from sweep.transform.flags.registry import OFF, OPTIONS

_FUSIONS = ("conv_bn_fusion", "layer_norm_fusion", "gelu_fusion", "matmul_add_fusion")
_BYTE_KERNELS = ("w8a8", "int8_dynamic")
_BY_TARGET = ("reduce_range", "whole_graph", "align_channels")
"""The options whose default depends on the target or the processor."""


@dataclass(frozen=True)
class Recipe:
    """A field for each `quant.` option, under its name."""

    precision: str
    per_channel: bool = True
    signed: bool = True
    reduce_range: bool = False
    calibration: str = "minmax"
    headroom: bool = True
    block_size: int = 32
    ops: tuple[str, ...] = ()
    """Empty for all that the recipe can convert."""
    whole_graph: bool = False
    align_channels: bool = False
    embeddings: bool = False
    bias_correction: bool = False
    error_feedback: bool = False
    smooth: float = 0.0
    shortlist: int = 0
    shortlist_only: bool = False
    outliers_16bit: bool = False
    keep_float: tuple[str, ...] = ()
    keep_16bit: tuple[str, ...] = ()
    keep_8bit: tuple[str, ...] = ()
    fusions: tuple[str, ...] = _FUSIONS
    """Those that come before static quantization, less any that a `no_` flag holds off."""

    @property
    def weight_bits(self) -> int:
        """Of its layers, where they hold integers."""
        return 4 if self.precision in ("w4a16", "w4") else 8

    @property
    def calibrates(self) -> bool:
        """Whether the model that it builds depends on the samples."""
        return self.precision in STATIC or self.smooth > 0 or self.error_feedback


def recipe_of(flags: Sequence[str], target: Target | None = None) -> Recipe | None:
    """What parsed flags ask for. No target means the first that runs the precision, CPU first."""
    precision = _precision(flags)
    if precision is None:
        return None
    given = _given(flag for flag in flags if _acts(flag, precision))
    arithmetic = (target or _usual_target(precision)).arithmetic
    whole_graph = given.get("whole_graph", precision in STATIC + BLOCKS and arithmetic.whole_graph)
    default = Recipe(
        precision,
        # Only the kernels for unsigned activations and signed weights saturate.
        reduce_range=precision in _BYTE_KERNELS
        and given.get("signed", True)
        and arithmetic.saturates,
        whole_graph=whole_graph,
        align_channels=precision == "w8a8"
        and not whole_graph
        and given.get("signed", True)
        and arithmetic.aligns_channels,
        embeddings=precision in INTEGER and not whole_graph,  # A whole graph has them anyway.
        outliers_16bit=precision == "w8a8" and whole_graph,
        calibration="mse" if precision == "w8a8" else "minmax",
        smooth=0.5 if precision == "w8a8" else 0.0,
        bias_correction=precision in STATIC,
        error_feedback=precision in STATIC,
        fusions=tuple(name for name in _FUSIONS if OFF + name not in flags),
    )
    return replace(default, **given)


def spelled_out(flags: Sequence[str], target: Target | None = None) -> tuple[str, ...]:
    """The flags that build the same model on any machine, with any target or none."""
    recipe = recipe_of(flags, target)
    if recipe is None:
        return tuple(flags)
    names = [name for name in _BY_TARGET if _acts(PREFIX + name, recipe.precision)]
    return combine([f"{PREFIX}{name}={getattr(recipe, name):d}" for name in names], flags)


def keeping(flags: Sequence[str], target: Target) -> str | None:
    """The option that gives a layer of this recipe more precision without leaving the target."""
    precision = _precision(flags)
    names: tuple[str, ...] = ("keep_16bit", "keep_8bit")
    if not target.arithmetic.whole_graph and precision != "w4":
        names = ("keep_float",)
    return next((PREFIX + n for n in names if _acts(PREFIX + n, precision)), None)


def idle_options(flags: Sequence[str]) -> dict[str, str]:
    """The `quant.` flags that cannot act, each with a note that says why."""
    precision = _precision(flags)
    why = f"with precision={precision}" if precision else "without a precision flag"
    idle = (flag for flag in flags if flag.startswith(PREFIX) and not _acts(flag, precision))
    return {flag: f"{flag} does nothing {why}." for flag in idle}


def _precision(flags: Sequence[str]) -> str | None:
    pairs = (flag.partition("=") for flag in flags)
    return next((value for name, _, value in pairs if name == PRECISION.name), None)


def _acts(flag: str, precision: str | None) -> bool:
    return flag.startswith(PREFIX) and precision in OPTIONS[flag.partition("=")[0]].precisions


def _usual_target(precision: str) -> Target:
    return next((t for t in (CPU, *TARGETS.values()) if precision in t.arithmetic.precisions), CPU)


def _given(options: Iterable[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, _, text in (flag.removeprefix(PREFIX).partition("=") for flag in options):
        match getattr(Recipe, name):
            case bool():
                given[name] = text == "1"
            case tuple():
                given[name] = (
                    *given.get(name, ()),
                    *(text.split(",") if name == "ops" else [text]),
                )
            case default:
                given[name] = type(default)(text)
    return given
