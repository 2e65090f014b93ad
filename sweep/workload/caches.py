"""A decoder's cache of keys and values: the axis along which it grows, and the size of a head."""

from onnx import NodeProto

from sweep.graph import walk
from sweep.workload.axes import Axis
from sweep.workload.uses import Uses

# The inputs that hold a cache, whose last two axes are the past length and the head size.
_PAST_INPUTS = {"GroupQueryAttention": (3, 4), "MultiHeadAttention": (6, 7), "Attention": (4, 5)}
_LOWEST_RANK = 3


def growing_axis(axis: Axis, uses: Uses) -> int | None:
    """Which axis of the same input counts past tokens. None unless the graph shows a cache."""
    if axis.rank < _LOWEST_RANK:
        return None
    if _attention(axis, uses):
        return axis.rank - 2
    join = _join(axis, uses)
    return int(walk.attribute(join, "axis", 0)) % axis.rank if join else None


def head_size(axis: Axis, uses: Uses) -> int | None:
    """The size that the graph demands of a cache's axis, if that is neither batch nor length."""
    if not axis.index or growing_axis(axis, uses) in (None, axis.index):
        return None
    if join := _join(axis, uses):
        return uses.size(join.input[-1], axis.index)
    if (node := _attention(axis, uses)) is None or axis.index != axis.rank - 1:
        return None
    heads = walk.attribute(node, "num_heads", 0) or walk.attribute(node, "q_num_heads", 0)
    width = uses.fixed_size(node.output[0], 2, 3) or uses.size(node.output[0], 2)
    return width // int(heads) if width and heads else None


def _attention(axis: Axis, uses: Uses) -> NodeProto | None:
    readers = uses.readers(axis.input)
    return next((n for n, slot in readers if slot in _PAST_INPUTS.get(n.op_type, ())), None)


def _join(axis: Axis, uses: Uses) -> NodeProto | None:
    """The Concat that appends to the input, if the result is both used and handed back."""
    joins = (n for n, slot in uses.readers(axis.input) if n.op_type == "Concat" and slot == 0)
    return next(
        (n for n in joins if n.output[0] in uses.outputs and uses.readers(n.output[0])), None
    )
