"""Two rewrites of linear layers: `matmul_to_gemm` and `fold_scales`.

Before: Add(MatMul(x, W), b)          After: Reshape(Gemm(Reshape(x), W, b))
Before: Mul(Add(MatMul(x, W), b), s)  After: Add(MatMul(x, W * s), b * s)

The NPU adds a Gemm's bias while it multiplies, but makes a pass of its own for an Add or a Mul.
ONNX Runtime's `matmul_add_fusion` leaves out the layers of attention.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import reshape_target
from sweep.graph.operators import RESHAPES
from sweep.transform.editor import Editor, redirect
from sweep.transform.queries import (
    array,
    attribute,
    is_op,
    is_weight,
    made_by,
    only_consumer,
    operand,
    scaling,
    source,
    weight_shape,
)
from sweep.transform.rewrites.editing import TOO_DYNAMIC, Rewritten, Writer, rewrite_each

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
    if node := made_by(value, "Add"):
        for at in (0, 1):
            found = _product(inner) if only_consumer(inner := source(node, at)) else None
            if found and not found.bias and weight_shape(source(node, 1 - at)) == (found.width,):
                return _Layer(found.product, (node, 1 - at), found.width)
    return _product(value)


def _product(value: ir.Value) -> _Layer | None:
    node = made_by(value, "MatMul", "Gemm")
    if node is None or len(shape := weight_shape(source(node, 1))) != 2:
        return None
    if (bias := operand(node, 2)) and not is_weight(bias):
        return None
    return _Layer(node, (node, 2) if bias else None, shape[0 if attribute(node, "transB") else 1])


def matmul_to_gemm(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    layers = (_layer(add.outputs[0]) for add in editor.find("Add"))
    matches = [layer for layer in layers if layer and is_op(layer.product, "MatMul")]

    def check(layer: _Layer) -> str | None:
        return None if reshape_target(editor.fact(source(layer.product)).shape) else TOO_DYNAMIC

    return rewrite_each("MatMul", matches, check, partial(_as_gemm, editor, {}))


def _as_gemm(editor: Editor, flattened: _Flattened, layer: _Layer) -> None:
    assert layer.bias
    add, rows = layer.bias[0], source(layer.product)
    constants = (source(layer.product, 1), source(*layer.bias))
    *leading, depth = reshape_target(editor.shape(rows)) or []
    if len(leading) == 1:
        gemm = editor.replace(add, "Gemm", rows, *constants)
    else:
        if (key := (rows, add.graph)) not in flattened:
            # The product may lie in a graph around that of its bias.
            first = next(node for node in add.graph or () if rows in node.inputs or node is add)
            count = -1 if -1 in leading else math.prod(leading)
            flattened[key] = editor.add(first, "Reshape", rows, [count, depth])
        gemm = editor.node(add, "Gemm", flattened[key], *constants)
        editor.replace(add, "Reshape", gemm.outputs[0], [*leading, layer.width])
    gemm.name = layer.product.name or gemm.name  # By which `quant.keep_float=` knows the layer.


def part_of_layer(
    write: Writer, value: ir.Value, width: int, part: slice, factor: float
) -> ir.Value | None:
    """Some channels of the value, times the factor, if a layer of that width computes it."""
    if (layer := _layer(value)) is None or layer.width != width:
        return None
    node, weights = layer.product, array(source(layer.product, 1))
    biases = [array(source(*layer.bias))] if layer.bias else []
    if any(bias.shape != (width,) for bias in biases):
        return None
    weights = weights[part] if node.attributes.get_int("transB") else weights[:, part]
    inputs = source(node), weights * np.float32(factor)
    biases = [bias[part] * np.float32(factor) for bias in biases]
    if layer.bias and layer.bias[0] is not node:
        return write.op("Add", write.op(node.op_type, *inputs, **node.attributes), *biases)
    return write.op(node.op_type, *inputs, *biases, **node.attributes)


def fold_scales(model: ir.Model) -> Rewritten:
    editor, changed = Editor(model), 0
    for node in editor.nodes:
        if not (found := scaling(node)) or node.outputs[0].is_graph_output():
            continue
        scaled, factor = found
        keeps_rank = factor.ndim <= len(editor.shape(scaled))
        if keeps_rank and (_fold(editor, scaled, factor) or _move(editor, scaled, factor)):
            redirect(node.outputs[0], scaled)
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
    return is_op(node, *RESHAPES, "Transpose") and _fold(editor, source(node), factor)


def _scale(editor: Editor, layer: _Layer, factor: np.ndarray) -> bool:
    by_row = layer.product.attributes.get_int("transB")
    factors = {(layer.product, 1): factor[:, None] if by_row else factor}
    factors |= {layer.bias: factor} if layer.bias else {}
    with np.errstate(all="ignore"):
        scaled = {place: array(source(*place)) * by for place, by in factors.items()}
    if not all(np.isfinite(values).all() for values in scaled.values()):
        return False
    for (node, at), values in scaled.items():
        editor.set_input(node, at, values)
    return True


def _move(editor: Editor, value: ir.Value, factor: np.ndarray) -> bool:
    """From a product to its first operand where that is smaller, as queries are than scores."""
    node = made_by(value, "MatMul")
    if not (node and only_consumer(value) and factor.size == 1):
        return False
    before, after = editor.shape(source(node)), editor.shape(value)
    if min(len(before), len(after)) < 2 or not (before[-1] or math.inf) < (after[-1] or 0):
        return False
    editor.set_input(node, 0, editor.add(node, "Mul", source(node), factor.reshape(())))
    return True
