"""`quant.embeddings`: large tables in 8 bits, with a scale for each row.

Before: y = Gather(table, ids)     After: y = Cast(Gather(integers, ids)) * Gather(scales, ids)

It saves space and no time. Only the rows that are looked up go back to float. A table that is tied
to a layer's weights is looked up in that layer's integers, whatever its size.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.prepare import weights
from sweep.build.precision.products import MICROSOFT, Site, WeightEditor
from sweep.build.tied import transposed_copies
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_FEWEST_VALUES, _FEWEST_COLUMNS = 2**20, 32
"""A smaller table saves little, and may hold positions or settings that must stay exact."""

Use = tuple[str, int]
"""A float matrix, and the axis of a layer's output channels in it."""


@dataclass(frozen=True)
class Packed:
    """How a layer stores its weights."""

    parts: tuple[str, ...]
    """The integers, their scales and their zero points."""
    axis: int
    """Of the output channels in the integers."""
    blocks: Mapping[str, Any] = field(default_factory=dict)
    """MatMulNBits' attributes."""


def _picks_rows(node: NodeProto, stored: Mapping[str, TensorProto]) -> bool:
    if node.op_type != "Gather" or walk.domain(node.domain):
        return False
    table = stored.get(node.input[0])
    if table is None or table.data_type != TensorProto.FLOAT or len(table.dims) != 2:
        return False
    return all(table.dims) and walk.attribute(node, "axis", 0) in (0, -2)


def is_table_lookup(node: NodeProto, stored: Mapping[str, TensorProto], recipe: Recipe) -> bool:
    """Whether it picks rows of a table that the recipe stores in 8 bits."""
    if not recipe.embeddings or not _picks_rows(node, stored):
        return False
    rows, columns = stored[node.input[0]].dims
    return (
        rows * columns >= _FEWEST_VALUES and columns >= _FEWEST_COLUMNS
    ) or "Gather" in recipe.ops


def tied_uses(draft: Draft) -> dict[Use, str]:
    """The ways for a layer to have an output channel for each row of a table, and that table."""
    stored = weights(draft.model)
    tables = {n.input[0] for n in walk.all_nodes(draft.model) if _picks_rows(n, stored)}
    uses = {(table, 0): table for table in sorted(tables)}
    for one, other in transposed_copies(draft) if tables else ():
        uses |= {(copy, 1): of for copy, of in ((one, other), (other, one)) if of in tables}
    return uses


def round_channels(
    table: np.ndarray, axes: tuple[int, ...] = (1,)
) -> tuple[np.ndarray, np.ndarray]:
    """Signed integers, and scales that are shared along those axes."""
    peaks = np.maximum(table.max(axes, keepdims=True), -table.min(axes, keepdims=True))
    scales = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
    steps = table / scales
    return np.rint(steps, out=steps).astype(np.int8), scales


def shrink_tables(draft: Draft, recipe: Recipe, tied: Mapping[str, Packed]) -> Edit:
    editor, stored, shared = WeightEditor(draft), dict[str, tuple[str, str]](), False
    for site in editor.chosen(recipe):
        name = site.input(0)
        if name in tied and _picks_rows(site.node, site.constants):
            (_read_blocks if tied[name].blocks else _read_integers)(editor, site, tied[name])
            shared = True
        elif is_table_lookup(site.node, site.constants, recipe):
            if name not in stored:
                if not np.isfinite(table := editor.values(site, 0)).all():
                    continue
                steps, scales = round_channels(table)
                stored[name] = (
                    editor.constant(f"{name}_quantized", steps),
                    editor.constant(f"{name}_scale", scales),
                )
            _look_up(editor, site, *stored[name])
    notes = ["Embeddings are stored in 8 bits."] if stored else []
    notes += ["Tied embeddings are read from their layer's integers."] if shared else []
    return Edit(
        draft, editor.finish() if notes else draft, (PRECISION.name,) * bool(notes), tuple(notes)
    )


def _look_up(editor: WeightEditor, site: Site, steps: str, scales: str, zero: int = 0) -> None:
    ids, result = site.input(1), site.node.output[0]
    site.node.input[0], site.node.output[0] = steps, editor.new_name(f"{result}_steps")
    rows = editor.append(site, "Cast", site.node.output, f"{result}_rows", to=TensorProto.FLOAT)
    if zero:
        middle = editor.constant(f"{result}_zero", np.array(zero, np.float32))
        rows = editor.append(site, "Sub", [rows, middle], f"{result}_signed")
    factors = editor.append(site, "Gather", [scales, ids], f"{result}_scale")
    site.graph.node.append(helper.make_node("Mul", [rows, factors], [result]))


def _read_integers(editor: WeightEditor, site: Site, packed: Packed) -> None:
    steps, name = packed.parts[0], site.input(0)
    scales, zeros = (editor.draft.values(site.constants[part]) for part in packed.parts[1:3])
    column = np.broadcast_to(scales, site.constants[name].dims[0])[:, None]
    if packed.axis:
        steps = editor.append(site, "Transpose", [steps], f"{name}_quantized", perm=[1, 0])
    _look_up(editor, site, steps, editor.constant(f"{name}_scale", column), int(zeros.flat[0]))


def _read_blocks(editor: WeightEditor, site: Site, packed: Packed) -> None:
    (name, ids), result = site.node.input, site.node.output[0]
    rows, columns = site.constants[name].dims

    def numbers(*values: int) -> str:
        return editor.constant(f"{name}_sizes", np.array(values, np.int64))

    steps, *others = (
        editor.append(site, "Reshape", [part, numbers(rows, -1)], f"{part}_rows")
        for part in filter(None, packed.parts)
    )
    layout = {key: packed.blocks[key] for key in ("bits", "block_size")}
    inputs = [steps, ids, *others]
    padded = editor.append(
        site, "GatherBlockQuantized", inputs, f"{result}_rows", domain=MICROSOFT, **layout
    )
    ends = [numbers(0), numbers(columns), numbers(-1)]  # The last block may be filled up.
    site.node.CopyFrom(helper.make_node("Slice", [padded, *ends], [result], site.node.name))
