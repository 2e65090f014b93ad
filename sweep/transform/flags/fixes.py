"""The flags that may bring nodes back from the CPU to an accelerator."""

from collections.abc import Collection, Set

from sweep.transform.flags.registry import GRAPH_FLAGS

FUSED = frozenset(GRAPH_FLAGS["unfuse_operators"].operators.split("|"))
"""The fused operators that `unfuse_operators` takes apart."""
SPELLED_OUT = {"Erf": "GELU", "ReduceMean": "layer norm", "Pow": "layer norm"}
"""Operators that are usually a part of something which providers take whole."""

_LACKING = set(GRAPH_FLAGS["spell_out_operators"].operators.split("|"))
_CURES: dict[str, Set[str]] = {
    "unfuse_operators": FUSED,
    "highdimRTR_lowdimRTR": {"Transpose"},
    "transpose_to_reshape": {"Transpose"},
    "lower_elementwise_rank": {"Reshape"},
    "spell_out_operators": _LACKING,
    "shape_folding": {"Shape", "ConstantOfShape", "Range", "Expand"},
    "gelu_fusion": {"Erf"},
    "layer_norm_fusion": {"ReduceMean"},
}
"""Each flag, and the operators whose fallback it may cure."""


def fixes_for(fallback_ops: Collection[str], operators: Set[str]) -> list[tuple[str, ...]]:
    """Exact flag lists that may cure a fallback, the likeliest first. They combine.

    `fallback_ops` are a placement's, and `operators` those of the model as given. Only the
    provider can tell whether one helps.
    """
    present = {*operators, *fallback_ops}
    suspects = (flag for flag, cured in _CURES.items() if not cured.isdisjoint(fallback_ops))
    return [(flag,) for flag in suspects if GRAPH_FLAGS[flag].may_match(present)]
