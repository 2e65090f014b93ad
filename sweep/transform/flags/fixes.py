"""The flags that may bring nodes back from the CPU to an accelerator."""

from collections.abc import Collection, Set

from sweep.transform.flags.registry import GRAPH_FLAGS

FUSED = frozenset(GRAPH_FLAGS["unfuse_operators"].operators.split("|"))
"""The fused operators that `unfuse_operators` takes apart."""
SPELLED_OUT = {"Erf": "GELU", "ReduceMean": "layer norm", "Pow": "layer norm"}
"""Operators that are usually a part of something which providers take whole."""

_SIZES = {"Shape", "ConstantOfShape", "Range", "Expand"}
_LACKING = set(GRAPH_FLAGS["spell_out_operators"].operators.split("|"))
_CURES: tuple[tuple[Set[str], tuple[str, ...]], ...] = (
    (FUSED, ("unfuse_operators",)),
    ({"Transpose"}, ("highdimRTR_lowdimRTR",)),
    ({"Transpose"}, ("transpose_to_reshape",)),
    ({"Reshape"}, ("lower_elementwise_rank",)),
    (_LACKING, ("spell_out_operators",)),
    (_SIZES, ("shape_folding",)),
    ({"Erf"}, ("gelu_fusion",)),
    ({"ReduceMean"}, ("layer_norm_fusion",)),
)


def fixes_for(fallback_ops: Collection[str], operators: Set[str]) -> list[tuple[str, ...]]:
    """Exact flag lists that may cure a fallback, the likeliest first. They combine.

    `fallback_ops` are a placement's, and `operators` those of the model as given. Only the
    provider can tell whether one helps.
    """
    present = {*operators, *fallback_ops}
    return [
        flags
        for signs, flags in _CURES
        if not signs.isdisjoint(fallback_ops)
        and all(GRAPH_FLAGS[flag].may_match(present) for flag in flags)
    ]
