"""`quant.embeddings`: large tables in 8 bits, with a scale for each row.

Before: y = Gather(table, ids)     After: y = Cast(Gather(integers, ids)) * Gather(scales, ids)

It saves space and no time. Only the rows that are looked up go back to float. A table that is tied
to a layer's weights is looked up in that layer's integers, whatever its size.
"""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import MICROSOFT, Editor, array, given, redirect, weight_shape
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.choose.rounding import round_channels
from sweep.transform.quantize.layers import Outcome, Packed, picks_rows

_FEWEST_VALUES, _FEWEST_COLUMNS = 2**20, 32
"""A smaller table saves little, and may hold positions or settings that must stay exact."""


def is_table_lookup(node: ir.Node, recipe: Recipe) -> bool:
    """Whether it picks rows of a table that the recipe stores in 8 bits."""
    if not recipe.embeddings or not picks_rows(node):
        return False
    rows, columns = weight_shape(node.inputs[0]) or ()
    large = rows * columns >= _FEWEST_VALUES and columns >= _FEWEST_COLUMNS
    return large or "Gather" in recipe.ops


def write_tables(editor: Editor, recipe: Recipe, tied: Mapping[ir.Value, Packed]) -> Outcome:
    @cache
    def stored(table: ir.Value) -> list[ir.Value]:
        parts = round_channels(values) if np.isfinite(values := array(table)).all() else ()
        return [editor.constant(part, table) for part in parts]

    notes = set()
    for node in filter(picks_rows, chosen_nodes(editor, recipe)):
        if packed := tied.get(table := given(node)[0]):
            (_read_blocks if packed.blocks else _read_integers)(editor, node, packed)
            notes.add("Tied embeddings are read from their layer's integers.")
        elif is_table_lookup(node, recipe) and (parts := stored(table)):
            _look_up(editor, node, parts[0], parts[1])
            notes.add("Embeddings are stored in 8 bits.")
    return Outcome(bool(notes), tuple(sorted(notes)))


def _look_up(
    editor: Editor, node: ir.Node, steps: ir.Value, scales: ir.Value, zero: int = 0
) -> None:
    add = partial(editor.add, node.graph)
    node.replace_input_with(0, steps)
    rows = cast = add("Cast", node.outputs[0], to=ir.DataType.FLOAT)
    if zero:
        rows = add("Sub", rows, editor.constant(np.float32(zero)))
    redirect(node.outputs[0], add("Mul", rows, add("Gather", scales, given(node)[1])), but=cast)


def _read_integers(editor: Editor, node: ir.Node, packed: Packed) -> None:
    steps, scales, zeros = filter(None, packed.parts)
    column = np.broadcast_to(array(scales), array(steps).shape[packed.axis])[:, None]
    if packed.axis:
        steps = editor.add(node.graph, "Transpose", steps, perm=[1, 0])
    _look_up(editor, node, steps, editor.constant(column, scales), int(array(zeros).flat[0]))


def _read_blocks(editor: Editor, node: ir.Node, packed: Packed) -> None:
    def numbers(*values: int) -> ir.Value:
        return editor.constant(np.array(values, np.int64))

    add, blocks = partial(editor.add, node.graph), packed.blocks
    steps, *others = (add("Reshape", v, numbers(blocks["N"], -1)) for v in packed.parts if v)
    layout = {key: blocks[key] for key in ("bits", "block_size")}
    rows = add("GatherBlockQuantized", steps, given(node)[1], *others, domain=MICROSOFT, **layout)
    # The last block may be filled up.
    editor.replace(node, "Slice", [rows, numbers(0), numbers(blocks["K"]), numbers(-1)])
