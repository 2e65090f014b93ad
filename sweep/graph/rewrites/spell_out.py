"""`spell_out_operators`: operators that the NPU lacks, written with ones that it has.

Before: y = Equal(a, b), of booleans.
After:  y = Not(Xor(a, b)).
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import static
from sweep.graph.rewrites import Rewritten
from sweep.graph.rewrites.editing import Editor, Writer, source
from sweep.graph.scope import Fact

_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_AXES_ARE_AN_INPUT_SINCE = 13
_COMPARISONS_HAVE_SHAPES_SINCE = 16
_LARGEST_MASK = 2**22


def spell_out_operators(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    # Read all facts first: a replaced node's output is a new value, of which nothing is known.
    found = [
        (Writer.before(editor, node, source(node)), [editor.fact(v) for v in node.inputs if v])
        for operator in _SPELLINGS
        for node in editor.find(operator)
    ]
    changed = 0
    for writer, facts in found:
        if writer.elem_type and (new := _SPELLINGS[writer.node.op_type](writer, facts)):
            editor.replace(writer.node, new)
            changed += 1
    return Rewritten(changed)


def _equal(writer: Writer, _facts: list[Fact]) -> ir.Node | None:
    if writer.elem_type != ir.DataType.BOOL:
        return None
    return ir.node("Not", [writer.op("Xor", source(writer.node), source(writer.node, 1))])


def _or_equal(writer: Writer, _facts: list[Fact]) -> ir.Node | None:
    """In older opsets ONNX Runtime knows no shape for these, nor for anything after them."""
    if writer.editor.opset >= _COMPARISONS_HAVE_SHAPES_SINCE:
        return None
    strictly, operands = writer.node.op_type.removesuffix("OrEqual"), writer.node.inputs
    a, b = filter(None, operands)
    return ir.node("Or", [writer.op(strictly, a, b), writer.op("Equal", a, b)])


def _neg(writer: Writer, _facts: list[Fact]) -> ir.Node | None:
    if writer.elem_type not in _INTEGERS:
        return None
    return ir.node("Sub", [writer.number(0), source(writer.node)])


def _softsign(writer: Writer, _facts: list[Fact]) -> ir.Node:
    x = source(writer.node)
    return ir.node("Div", [x, writer.op("Add", writer.op("Abs", x), writer.number(1))])


def _sum(writer: Writer, _facts: list[Fact]) -> ir.Node | None:
    node, x = writer.node, source(writer.node)
    attributes, axes = dict(node.attributes), list(node.inputs[1:])
    if node.attributes.get_int("noop_with_empty_axes"):
        return None  # Runtimes disagree on whether the values are then still squared.
    if "axes" in attributes and writer.editor.opset >= _AXES_ARE_AN_INPUT_SINCE:
        axes = [writer.editor.constant(attributes.pop("axes").as_ints(), node)]
    terms = writer.op("Abs", x) if node.op_type == "ReduceL1" else writer.op("Mul", x, x)
    return ir.Node("", "ReduceSum", [terms, *axes], list(attributes.values()))


def _trilu(writer: Writer, facts: list[Fact]) -> ir.Node | None:
    sides = static(facts[0].shape and facts[0].shape[-2:])
    offset = facts[1].array() if facts[1:] else np.array(0)
    has_where = writer.elem_type in (ir.DataType.FLOAT, *_INTEGERS)
    if not sides or offset is None or not has_where or np.prod(sides) > _LARGEST_MASK:
        return None
    keep = np.triu if writer.node.attributes.get_int("upper", 1) else np.tril
    mask = writer.editor.initializer(keep(np.ones(sides, bool), int(offset.item())), writer.node)
    return ir.node("Where", [mask, source(writer.node), writer.number(0)])


_SPELLINGS: dict[str, Callable[[Writer, list[Fact]], ir.Node | None]] = {
    "Equal": _equal,
    "GreaterOrEqual": _or_equal,
    "LessOrEqual": _or_equal,
    "Neg": _neg,
    "ReduceL1": _sum,
    "ReduceSumSquare": _sum,
    "Softsign": _softsign,
    "Trilu": _trilu,
}
