"""`tile_tables`: store each row of a large embedding table as a small matrix.

Before: Gather(table, ids), with a table of shape [30522, 384]
After:  Reshape(Gather(table, ids)), with the same values as [30522, 12, 32]

QNN's compiler charges a lookup in a matrix for the whole table, and one in three axes for its rows.
"""

import math

import onnx_ir as ir

from sweep.graph.layout import reshape_target
from sweep.transform.editor import Editor
from sweep.transform.queries import array, picks_rows, source, weight_shape
from sweep.transform.rewrites.editing import TOO_DYNAMIC, Rewritten, rewrite_each

_LEAST_VALUES = 2**20
"""A smaller table costs no more as it is."""
_LEAST_TILES = 12
"""With fewer to a row, the compiler is back to the whole table."""
_WIDEST_TILE = 32


def tile_tables(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    tiled: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}

    def check(node: ir.Node) -> str | None:
        if not (shape := reshape_target(editor.shape(node.outputs[0]))):
            return TOO_DYNAMIC
        return "its indices have more than two axes" if len(shape) > 3 else None

    def replace(node: ir.Node) -> None:
        if (key := (source(node), node.graph)) not in tiled:
            rows, width = weight_shape(source(node))
            tile = math.gcd(width, _WIDEST_TILE, 2 ** int(math.log2(width / _LEAST_TILES)))
            tiled[key] = editor.initializer(array(source(node)).reshape(rows, -1, tile), node)
        picked = editor.add(node, "Gather", tiled[key], source(node, 1))
        editor.replace(node, "Reshape", picked, reshape_target(editor.shape(node.outputs[0])))

    return rewrite_each("table", filter(_is_large_lookup, editor.nodes), check, replace)


def _is_large_lookup(node: ir.Node) -> bool:
    rows, width = weight_shape(source(node)) if picks_rows(node) else (0, 0)
    return width >= _LEAST_TILES and rows * width >= _LEAST_VALUES
