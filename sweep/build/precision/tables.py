"""`quant.embeddings`: large tables in 8 bits, with a scale for each row.

Before: y = Gather(table, ids)     After: y = Cast(Gather(integers, ids)) * Gather(scales, ids)

It saves space and no time. Only the rows that are looked up go back to float.
"""

from collections.abc import Mapping

import numpy as np
from onnx import NodeProto, TensorProto, helper

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.products import WeightEditor
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_FEWEST_VALUES, _FEWEST_COLUMNS = 2**20, 32
"""A smaller table saves little, and may hold positions or settings that must stay exact."""


def is_table_lookup(node: NodeProto, stored: Mapping[str, TensorProto], recipe: Recipe) -> bool:
    """Whether it picks rows of a table that the recipe stores in 8 bits."""
    if not recipe.embeddings or node.op_type != "Gather" or walk.domain(node.domain):
        return False
    table = stored.get(node.input[0])
    if table is None or table.data_type != TensorProto.FLOAT or len(table.dims) != 2:
        return False
    rows, columns = table.dims
    large = rows * columns >= _FEWEST_VALUES and columns >= _FEWEST_COLUMNS
    asked = "Gather" in recipe.ops and rows * columns > 0
    return (large or asked) and walk.attribute(node, "axis", 0) in (0, -2)


def round_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Signed integers, and a column of scales."""
    peaks = np.maximum(table.max(axis=1, keepdims=True), -table.min(axis=1, keepdims=True))
    scales = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
    steps = table / scales
    return np.rint(steps, out=steps).astype(np.int8), scales


def shrink_tables(draft: Draft, recipe: Recipe) -> Edit:
    editor, stored = WeightEditor(draft), dict[int, tuple[str, str]]()
    for site in editor.chosen(recipe):
        if not is_table_lookup(site.node, site.constants, recipe):
            continue
        (name, ids), result = site.node.input, site.node.output[0]
        if (key := id(site.constants[name])) not in stored:
            if not np.isfinite(table := editor.values(site, 0)).all():
                continue
            steps, scales = round_rows(table)
            stored[key] = (
                editor.constant(f"{name}_quantized", steps),
                editor.constant(f"{name}_scale", scales),
            )
        site.node.input[0], site.node.output[0] = stored[key][0], editor.new_name(f"{result}_steps")
        rows = editor.append(site, "Cast", site.node.output, f"{result}_rows", to=TensorProto.FLOAT)
        factors = editor.append(site, "Gather", [stored[key][1], ids], f"{result}_scale")
        site.graph.node.append(helper.make_node("Mul", [rows, factors], [result]))
    if not stored:
        return Edit(draft, draft, ())
    return Edit(draft, editor.finish(), (PRECISION.name,), ("Embeddings are stored in 8 bits.",))
