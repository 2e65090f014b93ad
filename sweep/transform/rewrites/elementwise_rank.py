"""`lower_elementwise_rank`: an operator on single elements moves before a Reshape to rank 6.

Before: y = Reshape(Sigmoid(Reshape(x, six_axes)), shape).
After:  y = Reshape(Sigmoid(x), shape).
"""

import onnx_ir as ir

from sweep.graph.layout import MAX_LOW_RANK
from sweep.transform.editor import Editor
from sweep.transform.queries import given, is_op, only_consumer, source
from sweep.transform.rewrites.editing import Rewritten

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
            low, high = editor.add(node, node.op_type, *inputs, **node.attributes), node.outputs[0]
        if reader and shape:
            editor.replace(reader, "Reshape", low, shape)
        else:
            editor.replace(chain[-1], "Reshape", low, source(reshape, 1), **reshape.attributes)
    return Rewritten(len(chains))


def _raises_rank(editor: Editor, reshape: ir.Node) -> bool:
    before, after = (editor.fact(value).shape for value in (source(reshape), reshape.outputs[0]))
    return before is not None and len(before) <= MAX_LOW_RANK < len(after or ())


def _followers(editor: Editor, reshape: ir.Node) -> list[ir.Node]:
    """Each reads the one before it, and otherwise scalars alone."""
    chain, value = [], reshape.outputs[0]
    while is_op(node := only_consumer(value), *ELEMENTWISE):
        if any(editor.fact(other).shape != () for other in given(node) if other is not value):
            break
        chain.append(node)
        value = node.outputs[0]
    return chain


def _fixed_result(editor: Editor, node: ir.Node | None) -> tuple[int, ...] | None:
    """The shape that a Reshape to a low rank gives, if it is fixed and not empty."""
    shape = editor.fixed_shape(node.outputs[0]) if is_op(node, "Reshape") else ()
    return shape if shape and all(shape) and len(shape) <= MAX_LOW_RANK else None
