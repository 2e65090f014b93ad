"""`highdimRTR_lowdimRTR`: bring Reshape -> Transpose -> Reshape chains down to rank 5 or less.

Before: Reshape [2, 8, 7, 8, 7, 96] -> Transpose [0, 1, 3, 2, 4, 5] -> Reshape [128, 49, 96]
After:  Reshape [16, 7, 8, 672]     -> Transpose [0, 2, 1, 3]       -> Reshape [128, 49, 96]
"""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from sweep.graph.layout import MAX_LOW_RANK, merge_axes, reshape_target
from sweep.transform.editor import Editor
from sweep.transform.queries import is_op, is_qdq, only_consumer, source
from sweep.transform.rewrites.editing import TOO_DYNAMIC, Rewritten, rewrite_each


@dataclass(frozen=True)
class _Chain:
    first: ir.Node
    inner: list[ir.Node]
    """The Transpose, and any Q and DQ nodes around it, in order."""
    transpose: ir.Node
    perm: tuple[int, ...]
    lasts: list[ir.Node]


def lower_high_rank_chains(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    matches = filter(None, (_match(editor, node) for node in editor.find("Transpose")))
    free: list[_Chain] = []
    result = rewrite_each("high-rank chain", matches, partial(_check, editor), free.append)
    # Two chains may share a Reshape. It ends the earlier one before the later one copies it.
    for chain in free:
        _spell_out_targets(editor, chain)
    for chain in free:
        _lower(editor, chain)
    return result


def _match(editor: Editor, transpose: ir.Node) -> _Chain | None:
    stated = transpose.attributes.get_ints("perm")
    perm = editor.perm(transpose) if stated is None or len(stated) > MAX_LOW_RANK else None
    if perm is None or len(perm) <= MAX_LOW_RANK:
        return None
    inner = [transpose]
    while (first := source(inner[0]).producer()) and is_qdq(first):
        inner.insert(0, first)
    while (after := only_consumer(inner[-1].outputs[0])) and is_qdq(after):
        inner.append(after)
    lasts = [use.node for use in inner[-1].outputs[0].uses() if _reshapes(*use)]
    if first is None or not _reshapes(first, 0) or not lasts:
        return None
    return _Chain(first, inner, transpose, perm, lasts)


def _reshapes(node: ir.Node, index: int) -> bool:
    return index == 0 and is_op(node, "Reshape") and len(node.inputs) == 2


def _check(editor: Editor, chain: _Chain) -> str | None:
    shape = editor.fact(source(chain.transpose)).shape
    end = chain.inner[-1].outputs[0]
    shared = any(only_consumer(node.outputs[0]) is None for node in chain.inner[:-1])
    if shared or end.is_graph_output() or len(end.uses()) > len(chain.lasts):
        return "the high-rank tensor is also used elsewhere"
    if any(map(editor.is_per_axis, chain.inner)):
        return "quantized per axis"
    if shape is not None and 0 in shape:
        return "the tensor is empty"
    if shape is None or reshape_target(merged := merge_axes(shape, chain.perm)[0]) is None:
        return TOO_DYNAMIC
    if len(merged) > MAX_LOW_RANK:
        return f"the permutation needs rank {len(merged)}"
    for last in chain.lasts:
        if _may_copy_sizes(editor, last) and not _own_target(editor, last):
            return TOO_DYNAMIC
    return None


def _may_copy_sizes(editor: Editor, reshape: ir.Node) -> bool:
    """A 0 in a target copies a size from the input, whose axes are about to change."""
    target = editor.fact(source(reshape, 1)).array()
    return not reshape.attributes.get_int("allowzero") and (target is None or 0 in target)


def _own_target(editor: Editor, reshape: ir.Node) -> list[int] | None:
    return reshape_target(editor.fact(reshape.outputs[0]).shape)


def _spell_out_targets(editor: Editor, chain: _Chain) -> None:
    for last in chain.lasts:
        if _may_copy_sizes(editor, last) and (target := _own_target(editor, last)):
            editor.set_input(last, 1, target)


def _lower(editor: Editor, chain: _Chain) -> None:
    shape, perm = merge_axes(editor.shape(source(chain.transpose)), chain.perm)
    head, first = chain.inner[0], chain.first
    target = reshape_target(shape) or []
    if only_consumer(first.outputs[0]):
        editor.set_input(first, 1, target)
        first.outputs[0].shape = None
    else:
        editor.set_input(head, 0, editor.add(first, "Reshape", source(first), target))
    chain.transpose.attributes["perm"] = ir.AttrInt64s("perm", perm)
    for node in chain.inner:
        node.outputs[0].shape = None
