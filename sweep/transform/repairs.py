"""Undoing what folding constants and converting opsets do to a model unasked."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from sweep.graph import walk
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor, to_ir
from sweep.transform.queries import array, attribute, given, swaps_axes, weight, weight_shape

_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def transposed_copies(editor: Editor) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each stored matrix that is the transpose of an earlier one, and that one."""
    alike: dict[object, list[ir.Value]] = defaultdict(list)
    for value in list(editor.graph.initializers.values()):
        tensor = value.const_value
        if tensor is None or tensor.dtype not in _FLOATS or len(tensor.shape) != 2:
            continue
        if min(tensor.shape.numpy()) < 2 or value.is_graph_input() or not value.uses():
            continue
        values = array(value)
        earlier = alike[*sorted(values.shape), values.diagonal().tobytes()]
        if first := next((v for v in earlier if np.array_equal(array(v).T, values)), None):
            yield value, first
        else:
            earlier.append(value)


def store_once(editor: Editor) -> bool:
    """Folding copies a tied weight. A Transpose costs nothing, as sessions fold it on loading."""
    copies = list(transposed_copies(editor))
    for copy, first in copies:
        editor.succeed(copy, editor.add(editor.graph, "Transpose", first, perm=[1, 0]))
    return bool(copies)


def without_copies(folded: Draft) -> Draft:
    return editor.draft() if store_once(editor := Editor.of(folded)) else folded


def with_tables_transposed(draft: Draft, scratch: Path) -> Draft:
    """Once, and into a file. Folding would give each branch a copy, and hold it many times over."""
    matrices = {t.name for t in draft.model.graph.initializer if len(t.dims) == 2}
    turns = (node for node in walk.all_nodes(draft.model) if node.op_type == "Transpose")
    if matrices.isdisjoint(name for node in turns for name in node.input):
        return draft
    editor = Editor.of(draft)
    for value in list(editor.graph.initializers.values()):
        results = (node.outputs[0] for node in value.consumers() if swaps_axes(node))
        inner = [result for result in results if not result.is_graph_output()]
        if inner and len(shape := weight_shape(value)) == 2:
            turned = editor.derived(value, np.transpose, shape[::-1])
            for result in inner:
                result.replace_all_uses_with(turned)
    editor.spill(scratch, "transposed.data")
    return editor.draft()


def with_constants_of(folded: Draft, original: Draft) -> Draft:
    """The original with the folded graph's constants, and none of the CPU's other changes."""
    editor, constants = Editor.of(original), to_ir(folded).graph.initializers
    known = [value for node in editor.graph for value in node.outputs if value.name in constants]
    for value in known:
        editor.succeed(value, editor.constant(array(constants[value.name or ""])))
    return editor.draft() if known else original


def with_nearest_pixels(converted: Draft) -> Draft:
    """At opset 10, a nearest Resize rounds positions up along the axes that it shrinks.

    The converter makes it round down along all, so a Resize of its own does the shrinking.
    """
    editor = Editor.of(converted)
    up = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
    for node in editor.find("Resize"):
        if attribute(node, "mode", "nearest") != "nearest":
            continue
        image, roi, scales = given(node)
        if (known := weight(scales)) is None or known.min() < 1 < known.max():
            one = editor.constant(np.float32(1))
            shrink, grow = (editor.add(node.graph, op, scales, one) for op in ("Min", "Max"))
            node.replace_input_with(0, editor.add(node.graph, "Resize", image, roi, shrink, **up))
            node.replace_input_with(2, grow)
        elif known.min() < 1:
            editor.replace(node, "Resize", *node.inputs, **up)
    return editor.draft()
