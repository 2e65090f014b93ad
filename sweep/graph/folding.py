"""The small computations by which exporters derive shapes and indices inside the graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from sweep.graph.operators import RESHAPES, Q
from sweep.graph.walk import attribute

Array = NDArray[Any]
_UINT8_ZERO = np.array(0, np.uint8)


@dataclass(frozen=True, slots=True)
class Partial:
    """A small tensor of which some elements may be unknown, as in a shape with a free batch."""

    values: Array
    known: NDArray[np.bool_]

    @classmethod
    def of(cls, values: Array) -> "Partial":
        return cls(values, np.ones(values.shape, np.bool_))

    @classmethod
    def of_shape(cls, shape: Sequence[int | None]) -> "Partial":
        values = np.array([1 if size is None else size for size in shape], np.int64)
        return cls(values, np.array([size is not None for size in shape], np.bool_))

    def whole(self) -> Array | None:
        return self.values if self.known.all() else None

    def moved(self, move: Callable[[Array], Array]) -> "Partial":
        return Partial(np.asarray(move(self.values)), np.asarray(move(self.known)))


def _divide(a: Array, b: Array) -> Any:
    """ONNX rounds an integer quotient toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _dequantize(steps: Array, scale: Array, zero: Array = _UINT8_ZERO) -> Any:
    return (steps.astype(np.int64) - zero).astype(scale.dtype) * scale


def _quantize(real: Array, scale: Array, zero: Array = _UINT8_ZERO) -> Any:
    bounds = np.iinfo(zero.dtype)
    return np.clip(np.rint(real / scale) + zero, bounds.min, bounds.max)


def _quantized(operation: Callable[..., Any]) -> Callable[..., Any]:
    """A QLinear operator takes two operands with their scales and zeros, then the result's."""
    return lambda *a: _quantize(operation(_dequantize(*a[:3]), _dequantize(*a[3:6])), *a[6:])


# The quantized ones are here because quantizers do not spare a shape's float arithmetic.
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": np.asarray,
    "Ceil": np.ceil,
    "DequantizeLinear": _dequantize,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Identity": np.asarray,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "QLinearAdd": _quantized(np.add),
    "QLinearMul": _quantized(np.multiply),
    "QuantizeLinear": _quantize,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def fold(
    node: onnx.NodeProto, inputs: Sequence[Partial | None], shape: tuple[int, ...], elem_type: int
) -> Partial | None:
    """The node's value, given its inferred shape and type. None in `inputs` is one left out."""
    try:
        with np.errstate(all="ignore"):
            result = _compute(node, inputs, shape)
            if result is None or result.values.shape != shape:
                return None
            dtype = onnx.helper.tensor_dtype_to_np_dtype(elem_type)
            return Partial(result.values.astype(dtype), result.known)
    except (IndexError, KeyError, TypeError, ValueError):  # An invalid node has no value.
        return None


def _compute(
    node: onnx.NodeProto, inputs: Sequence[Partial | None], shape: tuple[int, ...]
) -> Partial | None:
    given = [value for value in inputs if value]
    if node.op_type.endswith("izeLinear") and given[1].values.size > 1:
        return None  # Per axis, which does not broadcast as numpy does.
    if node.op_type == Q and len(given) == 2 and (kind := attribute(node, "output_dtype")):
        given.append(Partial.of(np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(kind))))
    if operation := _ELEMENTWISE.get(node.op_type):
        operation = np.fmod if attribute(node, "fmod") else operation
        known = reduce(np.logical_and, (value.known for value in given))
        return Partial(np.asarray(operation(*(value.values for value in given))), np.asarray(known))
    if node.op_type == "Concat":
        axis = attribute(node, "axis")
        values = np.concatenate([value.values for value in given], axis)
        return Partial(values, np.concatenate([value.known for value in given], axis))
    if not all(value.known.all() for value in given[1:]):
        return None
    if move := _move(node, [value.values if value else None for value in inputs[1:]], shape):
        return given[0].moved(move)
    return (
        _generate(node, [value.values for value in given], shape) if given[0].known.all() else None
    )


def _move(
    node: onnx.NodeProto, controls: Sequence[Any], shape: tuple[int, ...]
) -> Callable[[Array], Array] | None:
    """For an operator that only picks and places the elements of its first input."""
    match node.op_type:
        case name if name in RESHAPES:
            return lambda data: data.reshape(shape)
        case "Expand":
            return lambda data: np.broadcast_to(data, shape)
        case "Transpose":
            return lambda data: data.transpose(attribute(node, "perm"))
        case "Gather":
            return lambda data: np.take(data, controls[0], attribute(node, "axis", 0))
        case "Slice":
            old_style = [attribute(node, name) for name in ("starts", "ends", "axes")]
            return lambda data: sliced(data, *(controls or old_style))
    return None


def sliced(data: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    window = [slice(None)] * data.ndim
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        step = 1 if steps is None else int(steps[index])
        axis = index if axes is None else axes[index]
        # Stepping back from before the first element, ONNX takes that one, and Python none.
        window[axis] = slice(max(int(start), -data.shape[axis]), int(end), step)
    return data[tuple(window)]


def _generate(node: onnx.NodeProto, inputs: list[Array], shape: tuple[int, ...]) -> Partial | None:
    match node.op_type:
        case "Range":
            return Partial.of(inputs[0] + np.arange(shape[0]) * inputs[2])
        case "ConstantOfShape":
            fill = attribute(node, "value")
            return Partial.of(
                np.full(shape, onnx.numpy_helper.to_array(fill).item() if fill else 0)
            )
        case "ReduceProd" if not shape or shape == (1,):
            return Partial.of(np.full(shape, inputs[0].prod()))
    return None
