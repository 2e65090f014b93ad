"""Two rewrites of linear layers: `matmul_to_gemm` and `fold_scales`.

Before: Add(MatMul(x, W), b)          After: Reshape(Gemm(Reshape(x), W, b))
Before: Mul(Add(MatMul(x, W), b), s)  After: Add(MatMul(x, W * s), b * s)

The NPU adds a Gemm's bias while it multiplies, but makes a pass of its own for an Add or a Mul.
ONNX Runtime's `matmul_add_fusion` leaves out the layers of attention.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import reshape_target
from sweep.graph.operators import RESHAPES
from sweep.transform.rewrites.editing import (
    TOO_DYNAMIC,
    Editor,
    Rewritten,
    Writer,
    checked,
    floats,
    is_op,
    only_consumer,
    scaling,
    source,
)

_Place = tuple[ir.Node, int]
"""An input of a node."""
_Flattened = dict[tuple[ir.Value, ir.Graph | None], ir.Value]
"""Layers that read one tensor go on doing so, or smoothing could not rescale it."""


@dataclass(frozen=True)
class _Layer:
    product: ir.Node
    bias: _Place | None
    width: int


def _layer(value: ir.Value) -> _Layer | None:
    """The product with a constant matrix, and its bias, that the value is."""
    node = value.producer()
    if node and is_op(node, "Add"):
        for at in (0, 1):
            inner, bias = source(node, at), floats(source(node, 1 - at))
            found = _product(inner) if only_consumer(inner) else None
            if found and not found.bias and bias is not None and bias.shape == (found.width,):
                return _Layer(found.product, (node, 1 - at), found.width)
    return _product(value)


def _product(value: ir.Value) -> _Layer | None:
    node = value.producer()
    if node is None or not (is_op(node, "MatMul") or is_op(node, "Gemm")):
        return None
    weights, *bias = (floats(given) for given in node.inputs[1:] if given)
    if weights is None or weights.ndim != 2 or any(each is None for each in bias):
        return None
    width = weights.shape[0 if node.attributes.get_int("transB") else 1]
    return _Layer(node, (node, 2) if bias else None, width)


def matmul_to_gemm(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    layers = (_layer(add.outputs[0]) for add in editor.find("Add"))
    matches = [layer for layer in layers if layer and is_op(layer.product, "MatMul")]

    def check(layer: _Layer) -> str | None:
        return None if reshape_target(editor.fact(source(layer.product)).shape) else TOO_DYNAMIC

    passed, result = checked("MatMul", matches, check)
    flattened: _Flattened = {}
    for layer in passed:
        _as_gemm(editor, layer, flattened)
    return result


def _as_gemm(editor: Editor, layer: _Layer, flattened: _Flattened) -> None:
    assert layer.bias
    add, rows = layer.bias[0], source(layer.product)
    *leading, depth = reshape_target(editor.fact(rows).shape) or []
    if len(leading) == 1:
        gemm = ir.node("Gemm", [rows, source(layer.product, 1), source(*layer.bias)])
        editor.replace(add, gemm)
    else:
        if (key := (rows, add.graph)) not in flattened:
            first = next(n for n in add.graph or () if rows in n.inputs)
            count = -1 if -1 in leading else math.prod(leading)
            flattened[key] = Writer(editor, first).reshape(rows, [count, depth])
        gemm = ir.node("Gemm", [flattened[key], source(layer.product, 1), source(*layer.bias)])
        result = [editor.insert(gemm, add), editor.constant([*leading, layer.width], add)]
        editor.replace(add, ir.node("Reshape", result))
    gemm.name = layer.product.name or gemm.name  # By which `quant.keep_float=` knows the layer.


def part_of_layer(
    write: Writer, value: ir.Value, width: int, part: slice, factor: float
) -> ir.Value | None:
    """Some channels of the value, times the factor, if a layer of that width computes it."""
    if (layer := _layer(value)) is None or layer.width != width:
        return None
    node, weights = layer.product, np.asarray(floats(source(layer.product, 1)))
    biases = [np.asarray(floats(source(*layer.bias)))] if layer.bias else []
    if any(bias.shape != (width,) for bias in biases):
        return None
    weights = weights[part] if node.attributes.get_int("transB") else weights[:, part]
    inputs = source(node), np.ascontiguousarray(weights * np.float32(factor))
    biases = [bias[part] * np.float32(factor) for bias in biases]
    attributes = {name: each.value for name, each in node.attributes.items()}
    if layer.bias and layer.bias[0] is not node:
        return write.op("Add", write.op(node.op_type, *inputs, **attributes), *biases)
    return write.op(node.op_type, *inputs, *biases, **attributes)


def fold_scales(model: ir.Model) -> Rewritten:
    editor, changed = Editor(model), 0
    for node in (node for node in list(model.graph.all_nodes()) if node.outputs):
        if not (found := scaling(node)) or node.outputs[0].is_graph_output():
            continue
        scaled, factor = found
        keeps_rank = factor.ndim <= len(editor.fact(scaled).shape or ())
        if keeps_rank and (_fold(editor, scaled, factor) or _move(editor, scaled, factor)):
            editor.redirect(node.outputs[0], scaled)
            changed += 1
    return Rewritten(changed)


def _fold(editor: Editor, value: ir.Value, factor: np.ndarray) -> bool:
    """Into the layer that computes the value, if nothing else reads what lies between them."""
    node = value.producer()
    if node is None or not only_consumer(value):
        return False
    if layer := _layer(value):
        by_channel = factor.size == layer.width and factor.shape[-1:] == (layer.width,)
        return (factor.size == 1 or by_channel) and _scale(editor, layer, factor.ravel())
    if factor.size > 1:
        return False
    if is_op(node, "MatMul"):
        return any(_fold(editor, source(node, at), factor) for at in (0, 1))
    moves = any(is_op(node, op_type) for op_type in (*RESHAPES, "Transpose"))
    return moves and _fold(editor, source(node), factor)


def _scale(editor: Editor, layer: _Layer, factor: np.ndarray) -> bool:
    by_row = layer.product.attributes.get_int("transB")
    factors = {(layer.product, 1): factor[:, None] if by_row else factor}
    factors |= {layer.bias: factor} if layer.bias else {}
    with np.errstate(all="ignore"):
        scaled = {place: floats(source(*place)) * by for place, by in factors.items()}
    if not all(np.isfinite(values).all() for values in scaled.values()):
        return False
    for (node, at), values in scaled.items():
        editor.set_input(node, at, editor.initializer(values, node))
    return True


def _move(editor: Editor, value: ir.Value, factor: np.ndarray) -> bool:
    """From a product to its first operand where that is smaller, as queries are than scores."""
    node = value.producer()
    if not (node and is_op(node, "MatMul") and only_consumer(value) and factor.size == 1):
        return False
    before, after = (editor.fact(each).shape or () for each in (source(node), value))
    if min(len(before), len(after)) < 2 or not (before[-1] or math.inf) < (after[-1] or 0):
        return False
    editor.set_input(node, 0, Writer(editor, node).op("Mul", source(node), factor.reshape(())))
    return True
