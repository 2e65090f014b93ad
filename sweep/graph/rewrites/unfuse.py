"""`unfuse_operators`: the CPU's fused operators back to their parts, which accelerators take.

Before: y = FusedConv<activation="Relu">(x, w, b).
After:  y = Relu(Conv(x, w, b)).
"""

import math
from collections.abc import Callable

import onnx_ir as ir

from sweep.graph.rewrites import Rewritten, left_alone
from sweep.graph.rewrites.editing import Editor, Writer, source

_DOMAIN = "com.microsoft"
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
Made = ir.Node | str
"""The node that takes the fused one's place, or the obstacle."""


def unfuse_operators(model: ir.Model) -> Rewritten:
    editor, outcomes = Editor(model), list[str | None]()
    fused = [n for n in model.graph.all_nodes() if n.domain == _DOMAIN and n.op_type in _PARTS]
    for writer in [Writer.before(editor, node, typed_as=source(node)) for node in fused]:
        made = _PARTS[writer.node.op_type](writer)
        if isinstance(made, ir.Node):
            editor.replace(writer.node, made)
        outcomes.append(made if isinstance(made, str) else None)
    return Rewritten(outcomes.count(None), left_alone("fused node", filter(None, outcomes)))


def _layer(writer: Writer) -> Made:
    node, attributes = writer.node, writer.node.attributes
    activation = attributes.get_string("activation", "")
    if activation and activation not in _PARAMETERS:
        return f"its activation is {activation}"
    given = (attributes.get_float(f"activation_{name}") for name in ("alpha", "beta"))
    values = attributes.get_floats("activation_params") or list(given)
    pairs = zip(_PARAMETERS.get(activation, ()), values, strict=False)
    parameters = {name: value for name, value in pairs if value is not None}
    takes_inputs = activation == "Clip" and writer.editor.opset >= _CLIP_TAKES_INPUTS_SINCE
    if takes_inputs and not writer.elem_type:
        return "its type is unknown"
    own = [found for name, found in attributes.items() if not name.startswith("activation")]
    plain = ir.Node("", node.op_type.removeprefix("Fused"), node.inputs[:3], own)
    value = _plus(writer, writer.editor.insert(plain, node), 3)
    if takes_inputs:
        return ir.node("Clip", [value, *map(writer.number, parameters.values())])
    return ir.node(activation or "Identity", [value], parameters)


def _plus(writer: Writer, value: ir.Value, index: int) -> ir.Value:
    """With the node's optional input added to it."""
    inputs = writer.node.inputs
    addend = inputs[index] if index < len(inputs) else None
    return value if addend is None else writer.op("Add", value, addend)


def _bias_gelu(writer: Writer) -> Made:
    return ir.node("Gelu", [_plus(writer, source(writer.node), 1)], domain=_DOMAIN)


def _fast_gelu(writer: Writer) -> Made:
    if not writer.elem_type:
        return "its type is unknown"
    x, op, number = _plus(writer, source(writer.node), 1), writer.op, writer.number
    slope = math.sqrt(2 / math.pi)
    factor = op("Add", op("Mul", op("Mul", x, x), number(0.044715 * slope)), number(slope))
    gate = op("Add", op("Tanh", op("Mul", x, factor)), number(1))
    return ir.node("Mul", [op("Mul", x, number(0.5)), gate])


def _skip_layer_norm(writer: Writer) -> Made:
    node = writer.node
    if any(value.uses() or value.is_graph_output() for value in node.outputs[1:3]):
        return "its statistics are used"
    total = _plus(writer, _plus(writer, source(node), 1), 4)
    if len(node.outputs) > 3 and (node.outputs[3].uses() or node.outputs[3].is_graph_output()):
        old = node.outputs[3]
        total.name, total.type, total.shape = old.name, old.type, old.shape
        ir.convenience.replace_all_uses_with(old, total, replace_graph_outputs=True)
    # ONNX Runtime has LayerNormalization at every opset, and ONNX from 17.
    epsilon = node.attributes.get_float("epsilon", 1e-12)
    return ir.node("LayerNormalization", [total, *node.inputs[2:4]], {"epsilon": epsilon})


_PARTS: dict[str, Callable[[Writer], Made]] = {
    "FusedConv": _layer,
    "FusedGemm": _layer,
    "BiasGelu": _bias_gelu,
    "FastGelu": _fast_gelu,
    "SkipLayerNormalization": _skip_layer_norm,
}
