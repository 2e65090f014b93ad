"""`step_fusion`: a decoder's step in a third of the nodes.

A step multiplies one row, so once its weights are small, the nodes between them take much of its
time. Masks, caches and the softmax stay as they are, so any batch, padding and past still work.
"""

import numpy as np
import onnx_ir as ir

from sweep.transform.rewrites.editing import (
    Editor,
    Rewritten,
    Writer,
    is_op,
    made_by,
    source,
    unscaled,
)
from sweep.transform.rewrites.rotary import fuse_rotations
from sweep.transform.rewrites.sizes import Size, share_sizes, sizes_in

_LAST_TWO_SWAPPED = (0, 1, 3, 2)
_FIRST_OPSET = 13


def fuse_step(model: ir.Model) -> Rewritten:
    if Editor(model).opset < _FIRST_OPSET:
        return Rewritten(0)
    shared = share_sizes(Editor(model))
    editor = Editor(model)  # Constant targets tell more of the shapes.
    rotations = fuse_rotations(editor)
    grouped = sum(_group_queries(editor, product) for product in editor.find("MatMul"))
    return Rewritten(shared + rotations.changed + grouped, rotations.notes)


def _group_queries(editor: Editor, product: ir.Node) -> bool:
    """Before: MatMul(x, each head of a cache, repeated). After: MatMul(x by group, the cache)."""
    (left, scale), (right, by) = unscaled(source(product)), unscaled(source(product, 1))
    swap = made_by(right, "Transpose")
    right, inner = unscaled(source(swap)) if swap else (right, 1.0)
    if (swap and editor.perm(swap) != _LAST_TWO_SWAPPED) or not (found := _repeated(editor, right)):
        return False
    cache, groups, heads = found
    if len(shape := editor.fact(left).shape or ()) != 4 or shape[1] != heads:
        return False
    write = Writer.before(editor, product, left)
    cache = write.op("Transpose", cache, perm=_LAST_TWO_SWAPPED) if swap else cache
    result = write.op("MatMul", write.reshape(left, [0, groups, -1, 0]), cache)
    if (factor := scale * by * inner) != 1:  # Here a session folds it into the product.
        result = write.op("Mul", result, np.array(factor, np.float32))
    sizes = editor.constant([0, heads, -1, 0], product)
    editor.replace(product, ir.node("Reshape", [result, sizes]))
    return True


def _repeated(editor: Editor, value: ir.Value) -> tuple[ir.Value, int, int] | None:
    """The tensor whose heads it repeats, each beside its copies, and the heads before and after."""
    join = made_by(value, "Reshape")
    expand = join and made_by(source(join), "Expand")
    lift = expand and made_by(source(expand), "Unsqueeze")
    if not (join and expand and lift) or sizes_in(editor, source(lift, 1)) not in ([2], [-3]):
        return None
    shape, joined = editor.fact(source(lift)).shape, sizes_in(editor, source(join, 1))
    match shape, _expanded_to(editor, source(expand, 1)), joined:
        case [_, int(groups), _, int(width)], [batch, _, int(copies), length, _], [first, *rest]:
            if first in (batch, 0) and rest == [groups * copies, length, width]:
                return source(lift), groups, groups * copies
    return None


def _expanded_to(editor: Editor, target: ir.Value) -> list[Size] | None:
    """Exporters turn a size of -1 into 1, by Abs or by Where(Equal(sizes, -1), 1, sizes)."""
    node = target.producer()
    if node and is_op(node, "Where") and (test := made_by(source(node), "Equal")):
        marks = sizes_in(editor, source(test, 1)) or ()
        if source(test) is source(node, 2) and set(marks) == {-1}:
            target = source(node, 2)
    return sizes_in(editor, source(node) if node and is_op(node, "Abs") else target)
