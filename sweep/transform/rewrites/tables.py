"""`tile_tables`: store each row of a large embedding table as a small matrix.

Before: Gather(table, ids), with a table of shape [30522, 384]
After:  Reshape(Gather(table, ids)), with the same values as [30522, 12, 32]

QNN's compiler charges a lookup in a matrix for the whole table, and one in three axes for its rows.
"""

import math

import onnx_ir as ir

from sweep.graph.layout import reshape_target
from sweep.transform.rewrites.editing import (
    TOO_DYNAMIC,
    Editor,
    Rewritten,
    Writer,
    checked,
    floats,
    source,
)

_LEAST_VALUES = 2**20
"""A smaller table costs no more as it is."""
_LEAST_TILES = 12
"""With fewer to a row, the compiler is back to the whole table."""
_WIDEST_TILE = 32


def tile_tables(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    matches = (node for node in editor.find("Gather") if _looks_up(editor, node))

    def check(node: ir.Node) -> str | None:
        if not (shape := reshape_target(editor.fact(node.outputs[0]).shape)):
            return TOO_DYNAMIC
        return "its indices have more than two axes" if len(shape) > 3 else None

    passed, result = checked("table", matches, check)
    tiled: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
    for node in passed:
        if (key := (source(node), node.graph)) not in tiled:
            table = floats(source(node))
            assert table is not None
            rows, width = table.shape
            tile = math.gcd(width, _WIDEST_TILE, 2 ** int(math.log2(width / _LEAST_TILES)))
            tiled[key] = editor.initializer(table.reshape(rows, -1, tile), node)
        picked = Writer(editor, node).op("Gather", tiled[key], source(node, 1))
        sizes = editor.constant(reshape_target(editor.fact(node.outputs[0]).shape) or (), node)
        editor.replace(node, ir.node("Reshape", [picked, sizes]))
    return result


def _looks_up(editor: Editor, node: ir.Node) -> bool:
    match editor.fact(source(node)).shape:
        case (int(rows), int(width)) if width >= _LEAST_TILES and rows * width >= _LEAST_VALUES:
            by_row = node.attributes.get_int("axis", 0) in (0, -2)
            return by_row and floats(source(node)) is not None
    return False
