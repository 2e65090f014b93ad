"""`unfuse_operators`: the CPU's fused operators back to their parts, which accelerators take.

Before: y = FusedConv<activation="Relu">(x, w, b).
After:  y = Relu(Conv(x, w, b)).
"""

import math
from collections.abc import Callable

import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import MICROSOFT, is_unused, operand, source
from sweep.transform.rewrites.editing import Rewritten, Writer, rewrite_each

_PARAMETERS = {
    "Relu": (),
    "Sigmoid": (),
    "Tanh": (),
    "Softplus": (),
    "Softsign": (),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Clip": ("min", "max"),
}
_CLIP_TAKES_INPUTS_SINCE = 11


def unfuse_operators(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    fused = (n for n in editor.nodes if n.domain == MICROSOFT and n.op_type in _PARTS)
    matches = (Writer(editor, node) for node in fused)
    return rewrite_each("fused node", matches, _check, lambda at: _PARTS[at.node.op_type](at))


def _check(writer: Writer) -> str | None:
    node, activation = writer.node, writer.node.attributes.get_string("activation", "")
    if activation and activation not in _PARAMETERS:
        return f"its activation is {activation}"
    if not writer.elem_type and (node.op_type == "FastGelu" or _clips_by_inputs(writer)):
        return "its type is unknown"
    return None if all(map(is_unused, node.outputs[1:3])) else "its statistics are used"


def _clips_by_inputs(writer: Writer) -> bool:
    clips = writer.node.attributes.get_string("activation") == "Clip"
    return clips and writer.editor.opset >= _CLIP_TAKES_INPUTS_SINCE


def _layer(writer: Writer) -> ir.Node:
    node, attributes = writer.node, writer.node.attributes
    activation = attributes.get_string("activation", "")
    stated = (attributes.get_float(f"activation_{name}") for name in ("alpha", "beta"))
    values = attributes.get_floats("activation_params") or list(stated)
    pairs = zip(_PARAMETERS.get(activation, ()), values, strict=False)
    parameters = {name: value for name, value in pairs if value is not None}
    own = {name: found for name, found in attributes.items() if not name.startswith("activation")}
    value = _plus(writer, writer.op(node.op_type.removeprefix("Fused"), *node.inputs[:3], **own), 3)
    if _clips_by_inputs(writer):
        return writer.replace("Clip", value, *map(writer.number, parameters.values()))
    return writer.replace(activation or "Identity", value, **parameters)


def _plus(writer: Writer, value: ir.Value, at: int) -> ir.Value:
    """With the node's optional input added to it."""
    return writer.op("Add", value, addend) if (addend := operand(writer.node, at)) else value


def _bias_gelu(writer: Writer) -> ir.Node:
    return writer.replace("Gelu", _plus(writer, source(writer.node), 1), domain=MICROSOFT)


def _fast_gelu(writer: Writer) -> ir.Node:
    x, op, number = _plus(writer, source(writer.node), 1), writer.op, writer.number
    slope = math.sqrt(2 / math.pi)
    factor = op("Add", op("Mul", op("Mul", x, x), number(0.044715 * slope)), number(slope))
    gate = op("Add", op("Tanh", op("Mul", x, factor)), number(1))
    return writer.replace("Mul", op("Mul", x, number(0.5)), gate)


def _skip_layer_norm(writer: Writer) -> ir.Node:
    node = writer.node
    total = _plus(writer, _plus(writer, source(node), 1), 4)
    for old in node.outputs[3:]:
        writer.editor.succeed(old, total)
    # ONNX Runtime has LayerNormalization at every opset, and ONNX from 17.
    epsilon = node.attributes.get_float("epsilon", 1e-12)
    return writer.replace("LayerNormalization", total, *node.inputs[2:4], epsilon=epsilon)


_PARTS: dict[str, Callable[[Writer], ir.Node]] = {
    "FusedConv": _layer,
    "FusedGemm": _layer,
    "BiasGelu": _bias_gelu,
    "FastGelu": _fast_gelu,
    "SkipLayerNormalization": _skip_layer_norm,
}
