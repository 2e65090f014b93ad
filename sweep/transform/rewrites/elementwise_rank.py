"""`lower_elementwise_rank`: an operator on single elements moves before a Reshape to rank 6.

Before: y = Reshape(Sigmoid(Reshape(x, six_axes)), shape).
After:  y = Reshape(Sigmoid(x), shape).
"""

import onnx_ir as ir

from sweep.graph.layout import MAX_LOW_RANK, static
from sweep.transform.rewrites.editing import (
    Editor,
    Rewritten,
    is_op,
    only_consumer,
    source,
)

ELEMENTWISE = frozenset(
    "Abs Add Cast Ceil Clip Cos Div Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Log "  # noqa: SIM905
    "Mul Neg Pow Reciprocal Relu Round Sigmoid Sin Softplus Sqrt Sub Tanh".split()
)


def lower_elementwise_rank(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    raising = [node for node in editor.find("Reshape") if _raises_rank(editor, node)]
    chains = [(node, chain) for node in raising if (chain := _followers(editor, node))]
    for reshape, chain in chains:
        reader = only_consumer(chain[-1].outputs[0])
        shape = _fixed_result(editor, reader)
        low, high = source(reshape), reshape.outputs[0]
        for node in chain:
            inputs = [low if value is high else value for value in node.inputs]
            twin = ir.Node("", node.op_type, inputs, list(node.attributes.values()))
            low, high = editor.insert(twin, node), node.outputs[0]
        if reader and shape:
            editor.replace(reader, ir.node("Reshape", [low, editor.constant(shape, reader)]))
        else:
            attributes = list(reshape.attributes.values())
            editor.replace(chain[-1], ir.Node("", "Reshape", [low, source(reshape, 1)], attributes))
    return Rewritten(len(chains))


def _raises_rank(editor: Editor, reshape: ir.Node) -> bool:
    before, after = (editor.fact(value).shape for value in (source(reshape), reshape.outputs[0]))
    return before is not None and len(before) <= MAX_LOW_RANK < len(after or ())


def _followers(editor: Editor, reshape: ir.Node) -> list[ir.Node]:
    """Each reads the one before it, and otherwise scalars alone."""
    chain, value = [], reshape.outputs[0]
    while (node := only_consumer(value)) and node.op_type in ELEMENTWISE:
        others = (other for other in node.inputs if other is not None and other is not value)
        if not is_op(node, node.op_type) or any(editor.fact(v).shape != () for v in others):
            break
        chain.append(node)
        value = node.outputs[0]
    return chain


def _fixed_result(editor: Editor, node: ir.Node | None) -> tuple[int, ...] | None:
    """The shape that a Reshape to a low rank gives, if it is fixed and not empty."""
    shape = static(editor.fact(node.outputs[0]).shape) if node and is_op(node, "Reshape") else None
    return shape if shape and all(shape) and len(shape) <= MAX_LOW_RANK else None
