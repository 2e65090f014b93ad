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
_FEW_TOKENS, _MANY_TOKENS = 4, 256
_SMOOTH, _SHORTLIST = "quant.smooth=0.5", "quant.shortlist=32"
_STEPS = (
    ("w8", _SMOOTH, "quant.block_size=64", "quant.error_feedback=1"),
    ("w8", "quant.shortlist_only=1"),
    ("int8_dynamic", _SMOOTH),
    ("w4", _SMOOTH, "quant.error_feedback=1"),
)
"""A step takes as long as its weights take to load. The second is all but lossless."""
_REFINEMENTS = {
    "w8a8": (
        "quant.per_channel=1",
        "quant.error_feedback=1",
        "quant.bias_correction=1",
        _SMOOTH,
        "quant.calibration=percentile",
        "quant.calibration=minmax",
        "quant.calibration=mse",
        "quant.smooth=0.7",
    ),
    "w8a16": ("quant.per_channel=1", "quant.error_feedback=1", _SMOOTH),
    "w4a16": ("quant.per_channel=1", "quant.error_feedback=1"),
    "int8_dynamic": ("quant.per_channel=1", "quant.smooth=0.8", _SMOOTH),
    "w4": ("quant.error_feedback=1", _SMOOTH),
    "w8": (_SMOOTH, "quant.error_feedback=1", "quant.block_size=32"),
}
"""Defaults that were switched off come first. Another calibration method builds in a moment."""


def recipes_for(
    target: Target, operators: Set[str], convolutional: bool = False, tokens: int | None = None
) -> list[Flags]:
    """The recipes worth trying on a graph with these operators, best expected gain first.

    `tokens` is the number of rows that a typical call multiplies, where real calls are at hand.
    """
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
    if tokens is not None and (suited := _for_calls(precisions, tokens)):
        exact = fusions_for(target, operators, tokens)
        recipes = [combine(flags, exact) for flags in suited]
    # No recipe for integers converts a fused operator.
    return [combine(flags, [_UNFUSE]) if fused and flags != _HALF else flags for flags in recipes]


def fusions_for(target: Target, operators: Set[str], tokens: int) -> Flags:
    """The exact flags that suit such calls. They are worth a try alone where no recipe passes."""
    name = "step_fusion" if tokens <= _FEW_TOKENS else "flash_attention_fusion"
    suits = not target.accelerator and not _FEW_TOKENS < tokens < _MANY_TOKENS
    return (name,) if suits and GRAPH_FLAGS[name].may_match(operators) else ()


def _for_calls(precisions: Sequence[str], tokens: int) -> list[Flags]:
    if precisions[:1] != ["int8_dynamic"]:
        return []
    if tokens <= _FEW_TOKENS:
        return [(f"{PRECISION.name}={p}", _SHORTLIST, *more) for p, *more in _STEPS]
    return [(*_DYNAMIC, "quant.smooth=0.8")] if tokens >= _MANY_TOKENS else []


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
