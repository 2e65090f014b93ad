"""Which precision flags are worth trying, so that a search needs to know no recipe by name."""

from collections.abc import Sequence, Set

from sweep.targets import Target
from sweep.transform.flags.fixes import FUSED
from sweep.transform.flags.parse import combine
from sweep.transform.flags.quant import PRECISION
from sweep.transform.flags.recipe import recipe_of
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF

Flags = tuple[str, ...]

_PRODUCTS = frozenset({"MatMul", "Gemm"})
_CONVERTS = {
    "int8_dynamic": _PRODUCTS | {"Attention", "LSTM"},
    "w8a8": _PRODUCTS | {"Conv"},
    "w8": _PRODUCTS,
    "w4": _PRODUCTS,
}
"""Where a target runs the rest in float, a graph needs one of these operators to gain."""
_SIGNS_OF_A_TRANSFORMER = frozenset({"Attention", "Erf", "Gelu", "LayerNormalization", "LSTM"})
_DYNAMIC = (f"{PRECISION.name}=int8_dynamic",)
_HALF = (f"{PRECISION.name}=fp16",)
_UNFUSE = "unfuse_operators"
_BESIDE_DYNAMIC = ("gelu_approximation", "no_skip_layer_norm_fusion", "self_attention_fusion")
"""On x86, SkipLayerNormalization is slower than the Add and the norm that it replaces."""
_REFINEMENTS = {
    "w8a8": (
        "quant.per_channel=1",
        "quant.error_feedback=1",
        "quant.bias_correction=1",
        "quant.smooth=0.5",
        "quant.calibration=percentile",
        "quant.calibration=minmax",
        "quant.calibration=mse",
        "quant.smooth=0.7",
    ),
    "w8a16": ("quant.per_channel=1", "quant.error_feedback=1", "quant.smooth=0.5"),
    "w4a16": ("quant.per_channel=1", "quant.error_feedback=1"),
    "int8_dynamic": ("quant.per_channel=1", "quant.smooth=0.8", "quant.smooth=0.5"),
    "w4": ("quant.signed=0", "quant.block_size=16"),
    "w8": ("quant.signed=0",),
}
"""Defaults that were switched off come first. Another calibration method builds in a moment."""


def recipes_for(target: Target, operators: Set[str], convolutional: bool = False) -> list[Flags]:
    """The recipes worth trying on a graph with these operators, best expected gain first."""
    fused = FUSED & operators
    operators = {*operators, *(name.removeprefix("Fused") for name in fused)}
    precisions = list(target.arithmetic.precisions)
    if not target.arithmetic.whole_graph:
        precisions = [p for p in precisions if p not in _CONVERTS or _CONVERTS[p] & operators]
    if "Conv" in operators and (convolutional or operators.isdisjoint(_SIGNS_OF_A_TRANSFORMER)):
        # The time goes to the convolutions, which the recipes for products leave alone.
        able = [p for p in precisions if "Conv" in _CONVERTS.get(p, {"Conv"})]
        able.sort(key=lambda precision: precision != "w8a8")
        precisions = able + [p for p in precisions if p not in able and "MatMul" in operators]
    recipes: list[Flags] = [(f"{PRECISION.name}={precision}",) for precision in precisions]
    if _DYNAMIC in recipes and (beside := _beside_dynamic(operators)):
        recipes.insert(recipes.index(_DYNAMIC), combine(_DYNAMIC, beside))
    # No recipe for integers converts a fused operator.
    return [combine(flags, [_UNFUSE]) if fused and flags != _HALF else flags for flags in recipes]


def _beside_dynamic(operators: Set[str]) -> list[str]:
    """Once a transformer's products are fast, the nodes between them take a third of its time."""
    rows = {flag: GRAPH_FLAGS[flag.removeprefix(OFF)] for flag in _BESIDE_DYNAMIC}
    return [flag for flag, row in rows.items() if row.may_match(operators)]


def refinements(flags: Sequence[str], target: Target | None = None) -> list[Flags]:
    """Changes that may win back accuracy at little cost in speed, most promising first.

    `combine(flags, change)` applies one.
    """
    recipe = recipe_of(flags, target)
    options = _REFINEMENTS.get(recipe.precision, ()) if recipe else ()
    return [(flag,) for flag in options if recipe_of(combine(flags, [flag]), target) != recipe]
