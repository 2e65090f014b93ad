"""Questions about the nodes and values of a graph in onnx-ir. Nothing here edits it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeGuard

import numpy as np
import onnx_ir as ir

from sweep.graph import walk
from sweep.graph.operators import READS_SHAPE

MICROSOFT = "com.microsoft"


def is_op(node: ir.Node | None, *op_types: str) -> TypeGuard[ir.Node]:
    """Whether it is one of those standard operators, with an input and an output."""
    if node is None or node.op_type not in op_types or walk.domain(node.domain):
        return False
    return operand(node, 0) is not None and bool(node.outputs)


def is_qdq(node: ir.Node) -> bool:
    """In ONNX Runtime's domain too, where the 16-bit ones were before opset 21."""
    return node.op_type in ("QuantizeLinear", "DequantizeLinear") and len(node.inputs) > 1


def swaps_axes(node: ir.Node | None) -> TypeGuard[ir.Node]:
    """Whether it transposes its input, given that this is a matrix."""
    return is_op(node, "Transpose") and tuple(attribute(node, "perm", (1, 0))) == (1, 0)


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def source(node: ir.Node, at: int = 0) -> ir.Value:
    """An input that it must have."""
    value = node.inputs[at]
    assert value is not None
    return value


def operand(node: ir.Node, at: int) -> ir.Value | None:
    """None where an optional input is absent."""
    return node.inputs[at] if at < len(node.inputs) else None


def given(node: ir.Node) -> list[ir.Value]:
    """The inputs that are not absent."""
    return [value for value in node.inputs if value is not None]


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [found.value for found in node.attributes.values() if isinstance(found.value, ir.Graph)]


def defined_in(graph: ir.Graph) -> list[ir.Value]:
    results = (value for node in graph for value in node.outputs)
    return list(dict.fromkeys((*graph.inputs, *graph.initializers.values(), *results)))


def made_by(value: ir.Value, *op_types: str) -> ir.Node | None:
    return node if is_op(node := value.producer(), *op_types) else None


def is_unused(value: ir.Value) -> bool:
    return not value.uses() and not value.is_graph_output()


def only_consumer(value: ir.Value) -> ir.Node | None:
    uses = list(value.uses())
    return uses[0].node if len(uses) == 1 and not value.is_graph_output() else None


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that need its values, once for each input that it is."""
    return [use.node for use in value.uses() if use.node.op_type not in READS_SHAPE]


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The one node that needs its values, if that is in the same graph."""
    found = readers(value)
    alone = len(found) == 1 and found[0].graph is value.graph and not value.is_graph_output()
    return found[0] if alone else None


def downstream(values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> set[ir.Value]:
    """The values, and what such nodes compute from them."""
    return walk.reach(values, lambda v: (w for n in v.consumers() if through(n) for w in n.outputs))


def upstream(values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> set[ir.Value]:
    """The values, and what such nodes compute them from."""
    return walk.reach(values, lambda v: given(n) if (n := v.producer()) and through(n) else ())


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """If its values are stored, and no input overrides them."""
    return ir.convenience.get_const_tensor(value) if value and not value.is_graph_input() else None


def array(value: ir.Value | None) -> np.ndarray:
    """A constant's values, to be read and not written."""
    tensor = constant_tensor(value)
    assert tensor is not None
    return tensor.numpy()


def weight_shape(value: ir.Value | None) -> tuple[int, ...]:
    """That of a float32 constant that is not empty. Else empty, as a scalar's is."""
    return tuple(tensor.shape.numpy()) if (tensor := _weight_tensor(value)) else ()


def weight(value: ir.Value | None) -> np.ndarray | None:
    """The values of a float32 constant that is not empty."""
    return tensor.numpy() if (tensor := _weight_tensor(value)) else None


def is_weight(value: ir.Value | None) -> bool:
    return _weight_tensor(value) is not None


def _weight_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    tensor = constant_tensor(value)
    return tensor if tensor and tensor.dtype == ir.DataType.FLOAT and tensor.size else None


def picks_rows(node: ir.Node) -> bool:
    """Whether it looks up rows in a constant table."""
    gathers = is_op(node, "Gather") and attribute(node, "axis", 0) in (0, -2)
    return gathers and len(weight_shape(source(node))) == 2


def scalar(value: ir.Value) -> float | None:
    values = weight(value)
    return float(values.item()) if values is not None and values.size == 1 else None


def scaling(node: ir.Node | None) -> tuple[ir.Value, np.ndarray] | None:
    """Of a Mul or a Div by finite constants: what it scales, and the factors."""
    if not is_op(node, "Mul", "Div"):
        return None
    for at in (1, 0) if node.op_type == "Mul" else (1,):
        if (values := weight(source(node, at))) is not None:
            with np.errstate(all="ignore"):
                factors = np.asarray(values if node.op_type == "Mul" else 1 / values, np.float32)
            return (source(node, 1 - at), factors) if np.isfinite(factors).all() else None
    return None


def unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """The tensor that it is a constant multiple of, and the factor."""
    if (found := scaling(value.producer())) and found[1].shape in ((), (1,)):
        origin, factor = unscaled(found[0])
        return origin, factor * found[1].item()
    return value, 1.0
