"""`shape_folding`: what is known of a shape with a dynamic axis becomes a constant.

ONNX Runtime folds a Shape only when all of it is fixed. What is left are islands of arithmetic on
sizes, and an accelerator makes a partition of each.

Before: n = Gather(Shape(x), 1), with x of shape [?, 10].
After:  n = 10.
"""

import onnx_ir as ir

from sweep.transform.editor import Editor, redirect
from sweep.transform.queries import downstream, given, is_op, made_by, source
from sweep.transform.rewrites.editing import Rewritten
from sweep.transform.rewrites.sizes import unmarked

_MOVES_SIZES = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


def fold_shapes(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    of_sizes = downstream((node.outputs[0] for node in editor.find("Shape")), lambda _node: True)
    nodes = [n for n in editor.nodes if of_sizes.intersection(n.outputs[:1])]
    inner = [node for node in nodes if not node.outputs[0].is_graph_output()]
    idle = [node for node in inner if _changes_no_size(editor, node)]
    known = [(node, editor.fact(node.outputs[0]).array()) for node in inner]
    changed = 0
    for node, values in reversed(known):  # The last first, so that what feeds it just goes.
        if values is not None and node.graph:
            redirect(node.outputs[0], editor.initializer(values, node))
            changed += 1
    for node in (node for node in idle if node.graph):
        redirect(node.outputs[0], source(node, 2))
        changed += 1
    return Rewritten(changed)


def _changes_no_size(editor: Editor, node: ir.Node) -> bool:
    """Whether it is a Where that replaces negative sizes, of which there are none."""
    if not (found := unmarked(node.outputs[0])):
        return False
    sizes, marks = found[0], editor.fact(found[1]).array()
    shape = editor.fact(sizes).shape
    keeps_shape = shape is not None and editor.fact(node.outputs[0]).shape == shape
    is_negative = marks is not None and bool((marks < 0).all())
    return is_negative and keeps_shape and None not in (shape or ()) and _are_sizes(editor, sizes)


def _are_sizes(editor: Editor, value: ir.Value) -> bool:
    if (known := editor.fact(value).array()) is not None:
        return bool((known >= 0).all())
    if node := made_by(value, *_MOVES_SIZES):
        moved = given(node) if node.op_type == "Concat" else [source(node)]
        return all(_are_sizes(editor, each) for each in moved)
    return is_op(value.producer(), "Shape")
