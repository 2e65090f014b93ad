"""`quant.shortlist`: an output projection in 4 bits proposes, and its best few are computed again.

Before: y = MatMul(x, w)     After: y = MatMul(x, w in 4 bits), with its top places from w in fp16

A step then reads half as many bytes as with 8 bits, and its pick is nearly that of float.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.layers import bias_after, is_product, tied_uses, use_of
from sweep.transform.queries import array, picks_rows, source, weight_shape

_FEWEST_CHOICES = 4096
_FIRST_OPSET = 13
_LARGEST_BLOCK = 128


def scores_of(node: ir.Node) -> ir.Value | None:
    """The output that it writes, if it is a layer that scores a whole vocabulary."""
    if node.op_type != "MatMul" or not is_product(node):
        return None
    width = weight_shape(node.inputs[1])[1]
    after = bias_after(node, width)
    result = (after[0] if after else node).outputs[0]
    return result if width >= _FEWEST_CHOICES and result.is_graph_output() else None


def shortlisted(editor: Editor, layers: Iterable[ir.Node], recipe: Recipe) -> list[ir.Node]:
    if not recipe.shortlist or recipe.whole_graph or editor.opset < _FIRST_OPSET:
        return []
    most = np.finfo(np.float16).max
    return [n for n in layers if scores_of(n) and np.abs(array(n.inputs[1])).max() < most]


def for_proposing(recipe: Recipe, projection: ir.Node) -> Recipe:
    """With the largest blocks that fit its rows. They are quicker, and it need only be near."""
    rows, _ = weight_shape(projection.inputs[1])
    return replace(recipe, block_size=max(math.gcd(rows, _LARGEST_BLOCK), recipe.block_size))


def write_shortlists(editor: Editor, projections: list[ir.Node], recipe: Recipe) -> None:
    """The projections themselves stay, to be rounded. A tied table is read from the fp16 rows."""
    halves = {
        matrix: editor.constant(array(matrix).T.astype(np.float16, order="C"), matrix)
        for matrix in dict.fromkeys(source(node, 1) for node in projections)
    }
    tied = tied_uses(editor) if projections and recipe.embeddings else {}
    tables = {tied.get(use_of(node)): halves[source(node, 1)] for node in projections}
    for node in editor.nodes:
        if picks_rows(node) and (half := tables.get(node.inputs[0])):
            rows = editor.add(node.graph, "Gather", half, source(node, 1))
            editor.replace(node, "Cast", rows, to=ir.DataType.FLOAT)
    for node in projections:
        _rescore(editor, node, halves[source(node, 1)], recipe.shortlist)


def _rescore(editor: Editor, node: ir.Node, half: ir.Value, count: int) -> None:
    add, coarse = partial(editor.add, node.graph), scores_of(node)
    assert coarse is not None
    after = bias_after(node, len(array(half)))
    last, size = (editor.constant([n]) for n in (-1, count))
    top = editor.node(node.graph, "TopK", coarse, size, outputs=2, axis=-1, sorted=0)
    places = top.outputs[1]
    rows = add("Cast", add("Gather", half, places), to=ir.DataType.FLOAT)
    exact = add("Squeeze", add("MatMul", rows, add("Unsqueeze", source(node), last)), last)
    if after:
        exact = add("Add", exact, add("Gather", after[1], places))
    result = add("ScatterElements", coarse, places, exact, axis=-1)
    editor.succeed(coarse, result, but=result)
    top.replace_input_with(0, coarse)
