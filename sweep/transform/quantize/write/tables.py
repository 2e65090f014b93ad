"""`quant.embeddings`: large tables in 8 bits, with a scale for each row.

Before: y = Gather(table, ids)     After: y = Cast(Gather(integers, ids)) * Gather(scales, ids)

It saves space and no time. Only the rows that are looked up go back to float. A table that is tied
to a layer's weights is looked up in that layer's integers, whatever its size.
"""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.choose.rounding import round_channels
from sweep.transform.quantize.layers import Packed
from sweep.transform.queries import MICROSOFT, array, picks_rows, source, weight_shape

_FEWEST_VALUES, _FEWEST_COLUMNS = 2**20, 32
"""A smaller table saves little, and may hold positions or settings that must stay exact."""


def is_table_lookup(node: ir.Node, recipe: Recipe) -> bool:
    """Whether it picks rows of a table that the recipe stores in 8 bits."""
    if not recipe.embeddings or not picks_rows(node):
        return False
    rows, columns = weight_shape(node.inputs[0])
    large = rows * columns >= _FEWEST_VALUES and columns >= _FEWEST_COLUMNS
    return large or "Gather" in recipe.ops


def write_tables(
    editor: Editor, recipe: Recipe, tied: Mapping[ir.Value, Packed]
) -> tuple[str, ...]:
    """Returns a note for each kind of change."""

    @cache
    def stored(table: ir.Value) -> list[ir.Value]:
        parts = round_channels(values) if np.isfinite(values := array(table)).all() else ()
        return [editor.constant(part, table) for part in parts]

    notes = set()
    for node in filter(picks_rows, chosen_nodes(editor, recipe)):
        if packed := tied.get(table := source(node)):
            (_read_blocks if packed.blocks else _read_integers)(editor, node, packed)
            notes.add("Tied embeddings are read from their layer's integers.")
        elif is_table_lookup(node, recipe) and (parts := stored(table)):
            _look_up(editor, node, parts[0], parts[1])
            notes.add("Embeddings are stored in 8 bits.")
    return tuple(sorted(notes))


def _look_up(
    editor: Editor, node: ir.Node, steps: ir.Value, scales: ir.Value, zero: int = 0
) -> None:
    add = partial(editor.add, node.graph)
    node.replace_input_with(0, steps)
    rows = cast = add("Cast", node.outputs[0], to=ir.DataType.FLOAT)
    if zero:
        rows = add("Sub", rows, np.float32(zero))
    rows = add("Mul", rows, add("Gather", scales, source(node, 1)))
    editor.succeed(node.outputs[0], rows, but=cast)


def _read_integers(editor: Editor, node: ir.Node, packed: Packed) -> None:
    steps, scales, zeros = filter(None, packed.parts)
    column = np.broadcast_to(array(scales), array(steps).shape[packed.axis])[:, None]
    if packed.axis:
        steps = editor.add(node.graph, "Transpose", steps, perm=[1, 0])
    _look_up(editor, node, steps, editor.constant(column, scales), int(array(zeros).flat[0]))


def _read_blocks(editor: Editor, node: ir.Node, packed: Packed) -> None:

    add, blocks = partial(editor.add, node.graph), packed.blocks
    steps, *others = (add("Reshape", v, [blocks["N"], -1]) for v in packed.parts if v)
    layout = {key: blocks[key] for key in ("bits", "block_size")}
    rows = add("GatherBlockQuantized", steps, source(node, 1), *others, domain=MICROSOFT, **layout)
    editor.replace(node, "Slice", rows, [0], [blocks["K"]], [-1])  # The last block is filled up.
