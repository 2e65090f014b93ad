"""`shape_folding`: what is known of a shape with a dynamic axis becomes a constant.

ONNX Runtime folds a Shape only when all of it is fixed. What is left are islands of arithmetic on
sizes, and an accelerator makes a partition of each.

Before: n = Gather(Shape(x), 1), with x of shape [?, 10].
After:  n = 10.
"""

import onnx_ir as ir

from sweep.transform.rewrites.editing import Editor, Rewritten, is_op, source

_MOVES_SIZES = ("Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


def fold_shapes(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    of_sizes = {value for node in editor.find("Shape") for value in node.outputs}
    for node in model.graph.all_nodes():
        if not of_sizes.isdisjoint(node.inputs):
            of_sizes.update(node.outputs)
    nodes = [n for n in model.graph.all_nodes() if of_sizes.intersection(n.outputs[:1])]
    inner = [node for node in nodes if not node.outputs[0].is_graph_output()]
    idle = [node for node in inner if _changes_no_size(editor, node)]
    known = [(node, editor.fact(node.outputs[0]).array()) for node in inner]
    changed = 0
    for node, values in reversed(known):  # The last first, so that what feeds it just goes.
        if values is not None and node.graph:
            editor.redirect(node.outputs[0], editor.initializer(values, node))
            changed += 1
    for node in (node for node in idle if node.graph):
        editor.redirect(node.outputs[0], source(node, 2))
        changed += 1
    return Rewritten(changed)


def _changes_no_size(editor: Editor, node: ir.Node) -> bool:
    """Exporters write `expand` with Where(Equal(sizes, -1), 1, sizes), but no size is negative."""
    test = source(node).producer() if is_op(node, "Where") else None
    if test is None or not is_op(test, "Equal") or source(test) is not source(node, 2):
        return False
    sizes, marks = source(test), editor.fact(source(test, 1)).array()
    shape = editor.fact(sizes).shape
    keeps_shape = shape is not None and editor.fact(node.outputs[0]).shape == shape
    is_negative = marks is not None and bool((marks < 0).all())
    return is_negative and keeps_shape and None not in (shape or ()) and _are_sizes(editor, sizes)


def _are_sizes(editor: Editor, value: ir.Value) -> bool:
    if (known := editor.fact(value).array()) is not None:
        return bool((known >= 0).all())
    if (node := value.producer()) is None:
        return False
    if any(is_op(node, operator) for operator in _MOVES_SIZES):
        count = len(node.inputs) if node.op_type == "Concat" else 1
        return all(_are_sizes(editor, source(node, index)) for index in range(count))
    return is_op(node, "Shape")
