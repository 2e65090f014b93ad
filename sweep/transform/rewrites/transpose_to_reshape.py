"""`transpose_to_reshape`: a Transpose that moves no data becomes a Reshape, or goes altogether.

Before: y = Transpose<perm=[1, 0, 2]>(x), with x of shape [1, 8, 4].
After:  y = Reshape(x, [8, 1, 4]).
"""

from functools import partial

import onnx_ir as ir

from sweep.graph.layout import Shape, is_identity, is_idle, reshape_target, static
from sweep.transform.editor import Editor, redirect
from sweep.transform.queries import source
from sweep.transform.rewrites.editing import TOO_DYNAMIC, Rewritten, rewrite_each

_ALLOWZERO_SINCE = 14


def transpose_to_reshape(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    matches = (node for node in editor.find("Transpose") if _is_idle(editor, node))
    return rewrite_each("Transpose", matches, partial(_check, editor), partial(_replace, editor))


def _is_idle(editor: Editor, node: ir.Node) -> bool:
    perm = editor.perm(node)
    return perm is not None and is_idle(editor.fact(source(node)).shape, perm)


def _new_shape(editor: Editor, node: ir.Node) -> Shape | None:
    """None where the Transpose leaves every axis in its place."""
    perm, shape = editor.perm(node) or (), editor.shape(source(node))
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
        sizes = static(shape) or reshape_target(shape)
        editor.replace(node, "Reshape", source(node), sizes, allowzero=1 if 0 in shape else None)
    elif node.outputs[0].is_graph_output():  # Its name is part of the interface.
        editor.replace(node, "Identity", source(node))
    else:
        redirect(node.outputs[0], source(node))
