"""Rotary position embeddings to one node each.

Before: x * cos + Concat(-x[..., half:], x[..., :half]) * sin
After:  RotaryEmbedding(x, 0 1 2 ..., cos[..., :half], sin[..., :half])

The graph still computes the angles, so any scaling of the positions is kept.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import MICROSOFT
from sweep.transform.rewrites.editing import (
    Editor,
    Rewritten,
    Writer,
    checked,
    is_op,
    made_by,
    source,
    unscaled,
)
from sweep.transform.rewrites.sizes import sizes_in

_KEEP_THE_HALVES = ("Cast", "Cos", "Sin")


@dataclass(frozen=True)
class _Rotation:
    add: ir.Node
    heads: ir.Value
    cos: ir.Value
    sin: ir.Value
    half: int


def fuse_rotations(editor: Editor) -> Rewritten:
    def check(found: _Rotation) -> str | None:
        plain = all(_has_equal_halves(editor, each, found.half) for each in (found.cos, found.sin))
        return (
            None if plain else "its angles are not known to be alike for both halves of all heads"
        )

    matches = filter(None, (_match(editor, add) for add in editor.find("Add")))
    rotations, result = checked("rotation", matches, check)
    tables: dict[object, list[ir.Value]] = {}
    for each in rotations:
        batch, _, length, _ = editor.symbols.get(each.heads) or [each.heads] * 4
        if (
            key := (each.add.graph, batch, length, *map(_origin, (each.cos, each.sin)))
        ) not in tables:
            tables[key] = _tables(Writer(editor, each.add), each)
        fused = ir.node("RotaryEmbedding", [each.heads, *tables[key]], domain=MICROSOFT)
        editor.replace(each.add, fused)
        editor.model.opset_imports.setdefault(MICROSOFT, 1)
    return result


def _match(editor: Editor, add: ir.Node) -> _Rotation | None:
    products = [node for at in (0, 1) if (node := made_by(source(add, at), "Mul"))]
    for straight, crossed in permutations(products, 2):
        heads, swap = source(straight), made_by(source(crossed), "Concat")
        fact = editor.fact(heads)
        if not swap or len(swap.inputs) != 2 or swap.attributes.get_int("axis") not in (-1, 3):
            continue
        match fact.elem_type, fact.shape, made_by(source(swap), "Neg"):
            case ir.DataType.FLOAT, [_, _, _, int(width)], ir.Node() as minus if width % 2 == 0:
                parts = [_part(editor, v, heads, width) for v in (source(swap, 1), source(minus))]
                if parts == [range(half := width // 2), range(half, width)]:
                    return _Rotation(add, heads, source(straight, 1), source(crossed, 1), half)
    return None


def _part(editor: Editor, value: ir.Value, whole: ir.Value, width: int) -> range | None:
    """The places along the last of four axes that a Slice takes."""
    if (node := made_by(value, "Slice")) and source(node) is whole:
        match [sizes_in(editor, given) for given in node.inputs[1:] if given]:
            case [[int(start)], [int(end)], [-1 | 3], *steps] if steps in ([], [[1]]):
                return range(width)[start:end]
    return None


def _origin(angles: ir.Value) -> ir.Value:
    """Each layer gives the same angles an axis for its heads."""
    lift = made_by(angles, "Unsqueeze")
    return source(lift) if lift else angles


def _has_equal_halves(editor: Editor, angles: ir.Value, half: int) -> bool:
    lift, shape = made_by(angles, "Unsqueeze"), editor.fact(angles).shape or ()
    if not lift or sizes_in(editor, source(lift, 1)) != [1] or len(shape) != 4:
        return False
    node = unscaled(source(lift))[0].producer()
    while node and any(is_op(node, name) for name in _KEEP_THE_HALVES):
        node = unscaled(source(node))[0].producer()
    if not node or not is_op(node, "Concat") or node.attributes.get_int("axis") not in (-1, 2):
        return False
    return list(node.inputs) == [source(node)] * 2 and shape[3] in (None, 2 * half)


def _tables(write: Writer, found: _Rotation) -> list[ir.Value]:
    """The number of each token, and a row of cosines and of sines for each number."""
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    sizes = write.op("Gather", write.op("Shape", found.heads), np.array([0, 2], np.int64))
    numbers = write.op("Range", zero, write.op("ReduceProd", sizes, keepdims=0), one)
    full = write.op("Concat", sizes, one[None], axis=0)
    halves = (write.slice(_origin(each), 0, found.half, 2) for each in (found.cos, found.sin))
    rows = (write.reshape(write.op("Expand", each, full), [-1, found.half]) for each in halves)
    return [write.op("Reshape", numbers, sizes), *rows]
