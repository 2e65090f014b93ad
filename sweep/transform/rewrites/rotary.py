"""Rotary position embeddings to one node each.

Before: x * cos + Concat(-x[..., half:], x[..., :half]) * sin
After:  RotaryEmbedding(x, 0 1 2 ..., cos[..., :half], sin[..., :half])

The graph still computes the angles, so any scaling of the positions is kept.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import MICROSOFT, given, is_op, made_by, source, unscaled
from sweep.transform.rewrites.editing import Rewritten, Writer, rewrite_each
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
    tables: dict[object, list[ir.Value]] = {}

    def check(found: _Rotation) -> str | None:
        if all(_has_equal_halves(editor, each, found.half) for each in (found.cos, found.sin)):
            return None
        return "its angles are not known to be alike for both halves of all heads"

    def fuse(found: _Rotation) -> None:
        batch, _, length, _ = editor.symbols.get(found.heads) or [found.heads] * 4
        key = found.add.graph, batch, length, _origin(found.cos), _origin(found.sin)
        if key not in tables:
            tables[key] = _tables(Writer(editor, found.add), found)
        editor.replace(found.add, "RotaryEmbedding", found.heads, *tables[key], domain=MICROSOFT)

    matches = filter(None, (_match(editor, add) for add in editor.find("Add")))
    return rewrite_each("rotation", matches, check, fuse)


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
        match [sizes_in(editor, control) for control in given(node)[1:]]:
            case [[int(start)], [int(end)], [-1 | 3], *steps] if steps in ([], [[1]]):
                return range(width)[start:end]
    return None


def _origin(angles: ir.Value) -> ir.Value:
    """Each layer gives the same angles an axis for its heads."""
    lift = made_by(angles, "Unsqueeze")
    return source(lift) if lift else angles


def _has_equal_halves(editor: Editor, angles: ir.Value, half: int) -> bool:
    lift, shape = made_by(angles, "Unsqueeze"), editor.shape(angles)
    if not lift or sizes_in(editor, source(lift, 1)) != [1] or len(shape) != 4:
        return False
    node = unscaled(source(lift))[0].producer()
    while is_op(node, *_KEEP_THE_HALVES):
        node = unscaled(source(node))[0].producer()
    if not is_op(node, "Concat") or node.attributes.get_int("axis") not in (-1, 2):
        return False
    return list(node.inputs) == [source(node)] * 2 and shape[3] in (None, 2 * half)


def _tables(write: Writer, found: _Rotation) -> list[ir.Value]:
    """The number of each token, and a row of cosines and of sines for each number."""
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    sizes = write.op("Gather", write.op("Shape", found.heads), [0, 2])
    numbers = write.op("Range", zero, write.op("ReduceProd", sizes, keepdims=0), one)
    full = write.op("Concat", sizes, [1], axis=0)
    halves = (write.slice(_origin(each), 0, found.half, 2) for each in (found.cos, found.sin))
    rows = (write.reshape(write.op("Expand", each, full), [-1, found.half]) for each in halves)
    return [write.op("Reshape", numbers, sizes), *rows]
