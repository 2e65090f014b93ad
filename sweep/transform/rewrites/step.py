"""`step_fusion`: a decoder's step in a third of the nodes.

A step multiplies one row, so once its weights are small, the nodes between them take much of its
time. Masks, caches and the softmax stay as they are, so any batch, padding and past still work.
"""

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import made_by, source, unscaled
from sweep.transform.rewrites.editing import Rewritten, Writer
from sweep.transform.rewrites.rotary import fuse_rotations
from sweep.transform.rewrites.sizes import Size, share_sizes, sizes_in, unmarked

_LAST_TWO_SWAPPED = (0, 1, 3, 2)
_FIRST_OPSET = 13


def fuse_step(model: ir.Model) -> Rewritten:
    if (editor := Editor(model)).opset < _FIRST_OPSET:
        return Rewritten(0)
    shared = share_sizes(editor)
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
    if len(shape := editor.shape(left)) != 4 or shape[1] != heads:
        return False
    write = Writer(editor, product)
    cache = write.op("Transpose", cache, perm=_LAST_TWO_SWAPPED) if swap else cache
    result = write.op("MatMul", write.reshape(left, [0, groups, -1, 0]), cache)
    if (factor := scale * by * inner) != 1:  # Here a session folds it into the product.
        result = write.op("Mul", result, np.array(factor, np.float32))
    write.replace("Reshape", result, [0, heads, -1, 0])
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
    if node := made_by(target, "Abs"):
        target = source(node)
    elif (found := unmarked(target)) and set(sizes_in(editor, found[1]) or ()) == {-1}:
        target = found[0]
    return sizes_in(editor, target)
