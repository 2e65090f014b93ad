"""Operators that the NPU lacks, or is slow at, written with others.

`spell_out_operators`   Before: Equal(a, b), of booleans   After: Not(Xor(a, b))
`multiply_out_powers`   Before: Pow(x, 3)                  After: Mul(Mul(x, x), x)
"""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import static
from sweep.transform.editor import Editor
from sweep.transform.queries import array, constant_tensor, given, source
from sweep.transform.rewrites.editing import Rewritten, Writer, rewrite_each

_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_AXES_ARE_AN_INPUT_SINCE = 13
_COMPARISONS_HAVE_SHAPES_SINCE = 16
_LARGEST_MASK = 2**22


def spell_out_operators(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    nodes = (node for operator in _SPELLINGS for node in editor.find(operator))
    matches = filter(_is_lacking, (Writer(editor, node) for node in nodes))
    return rewrite_each("node", matches, _check, lambda at: _SPELLINGS[at.node.op_type](at))


def multiply_out_powers(model: ir.Model) -> Rewritten:
    """Squares stay: the NPU is quick at them, and a norm is recognized by its square."""
    editor, changed = Editor(model), 0
    for node in editor.find("Pow"):
        x, exponent = source(node), editor.fact(source(node, 1)).array()
        if exponent is not None and exponent.shape == () and exponent in (3, 4):
            square = editor.add(node, "Mul", x, x)
            editor.replace(node, "Mul", square, x if exponent == 3 else square)
            changed += 1
    return Rewritten(changed)


def _is_lacking(writer: Writer) -> bool:
    match writer.node.op_type:
        case "Equal":
            return writer.elem_type == ir.DataType.BOOL
        case "GatherND":
            return _picks_all_in_order(writer)
        case "Neg":
            return writer.elem_type in _INTEGERS
        case "GreaterOrEqual" | "LessOrEqual":
            # In older opsets ONNX Runtime knows no shape for these, nor for anything after them.
            return writer.editor.opset < _COMPARISONS_HAVE_SHAPES_SINCE
    return True


def _picks_all_in_order(writer: Writer) -> bool:
    """The dynamo exporter gives an attention mask its four axes in this way."""
    shape, places = writer.editor.fixed_shape(source(writer.node)), source(writer.node, 1)
    if not shape or not constant_tensor(places) or writer.node.attributes.get_int("batch_dims"):
        return False
    indices = array(places)
    depth = indices.shape[-1]
    if indices.size != math.prod(shape[:depth]) * depth or not indices.size:
        return False
    return np.array_equal(indices.reshape(-1, depth), np.argwhere(np.ones(shape[:depth], bool)))


def _check(writer: Writer) -> str | None:
    if not writer.elem_type:
        return "its type is unknown"
    if writer.node.attributes.get_int("noop_with_empty_axes"):
        return "runtimes disagree on what it gives without axes"
    if writer.node.op_type != "Trilu":
        return None
    if writer.elem_type not in (ir.DataType.FLOAT, *_INTEGERS):
        return "Where does not take its type"
    return "its triangle is not fixed, or too large" if _triangle(writer) is None else None


def _equal(writer: Writer) -> ir.Node:
    return writer.replace("Not", writer.op("Xor", source(writer.node), source(writer.node, 1)))


def _or_equal(writer: Writer) -> ir.Node:
    strictly, (a, b) = writer.node.op_type.removesuffix("OrEqual"), given(writer.node)
    return writer.replace("Or", writer.op(strictly, a, b), writer.op("Equal", a, b))


def _reshape(writer: Writer) -> ir.Node:
    sizes = writer.editor.fixed_shape(writer.node.outputs[0])
    return writer.replace("Reshape", source(writer.node), sizes)


def _neg(writer: Writer) -> ir.Node:
    return writer.replace("Sub", writer.number(0), source(writer.node))


def _softsign(writer: Writer) -> ir.Node:
    x = source(writer.node)
    return writer.replace("Div", x, writer.op("Add", writer.op("Abs", x), writer.number(1)))


def _sum(writer: Writer) -> ir.Node:
    node, x = writer.node, source(writer.node)
    attributes, axes = dict(node.attributes), list(node.inputs[1:])
    if "axes" in attributes and writer.editor.opset >= _AXES_ARE_AN_INPUT_SINCE:
        axes = [writer.editor.initializer(list(attributes.pop("axes").as_ints()), node)]
    terms = writer.op("Abs", x) if node.op_type == "ReduceL1" else writer.op("Mul", x, x)
    return writer.replace("ReduceSum", terms, *axes, **attributes)


def _triangle(writer: Writer) -> np.ndarray | None:
    data, *stated = map(writer.editor.fact, given(writer.node))
    sides = static(data.shape and data.shape[-2:])
    offset = stated[0].array() if stated else np.array(0)
    if not sides or offset is None or np.prod(sides) > _LARGEST_MASK:
        return None
    keep = np.triu if writer.node.attributes.get_int("upper", 1) else np.tril
    return keep(np.ones(sides, bool), int(offset.item()))


def _trilu(writer: Writer) -> ir.Node:
    return writer.replace("Where", _triangle(writer), source(writer.node), writer.number(0))


_SPELLINGS: dict[str, Callable[[Writer], ir.Node]] = {
    "Equal": _equal,
    "GatherND": _reshape,
    "GreaterOrEqual": _or_equal,
    "LessOrEqual": _or_equal,
    "Neg": _neg,
    "ReduceL1": _sum,
    "ReduceSumSquare": _sum,
    "Softsign": _softsign,
    "Trilu": _trilu,
}
