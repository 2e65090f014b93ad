"""`transpose_to_reshape`: a Transpose that moves no data becomes a Reshape, or goes altogether.

Before: y = Transpose<perm=[1, 0, 2]>(x), with x of shape [1, 8, 4].
After:  y = Reshape(x, [8, 1, 4]).
"""

from functools import partial

import onnx_ir as ir

from sweep.graph.layout import Shape, is_identity, is_idle, reshape_target, static
from sweep.transform.rewrites.editing import TOO_DYNAMIC, Editor, Rewritten, checked, source

_ALLOWZERO_SINCE = 14


def transpose_to_reshape(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    matches = (node for node in editor.find("Transpose") if _is_idle(editor, node))
    passed, result = checked("Transpose", matches, partial(_check, editor))
    for node in passed:
        _replace(editor, node)
    return result


def _is_idle(editor: Editor, node: ir.Node) -> bool:
    perm = editor.perm(node)
    return perm is not None and is_idle(editor.fact(source(node)).shape, perm)


def _new_shape(editor: Editor, node: ir.Node) -> Shape | None:
    """None where the Transpose leaves every axis in its place."""
    perm, shape = editor.perm(node) or (), editor.fact(source(node)).shape or ()
    return None if is_identity(perm) else tuple(shape[axis] for axis in perm)


def _check(editor: Editor, node: ir.Node) -> str | None:
    if (shape := _new_shape(editor, node)) is None:
        return None
    # Providers follow a quantization axis through a Transpose, and not through a Reshape.
    if any(map(editor.is_per_axis, (*node.predecessors(), *node.successors()))):
        return "quantized per axis"
    if 0 in shape and editor.opset < _ALLOWZERO_SINCE:
        return f"an empty tensor needs opset {_ALLOWZERO_SINCE}"
    return None if static(shape) or reshape_target(shape) else TOO_DYNAMIC


def _replace(editor: Editor, node: ir.Node) -> None:
    if shape := _new_shape(editor, node):
        inputs = [source(node), editor.constant(static(shape) or reshape_target(shape) or (), node)]
        editor.replace(node, ir.node("Reshape", inputs, {"allowzero": 1} if 0 in shape else {}))
    elif node.outputs[0].is_graph_output():  # Its name is part of the interface.
        editor.replace(node, ir.node("Identity", [source(node)]))
    else:
        editor.redirect(node.outputs[0], source(node))
