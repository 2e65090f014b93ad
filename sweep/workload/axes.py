"""The inputs that a model wants fed, and their axes."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import onnx

from sweep.graph import walk

_PLACEHOLDERS = ("", "?", "*", "-1", "none", "unknown")
_LONGEST_FORMULA = 200
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class Axis:
    """One axis of one input."""

    input: str
    index: int
    rank: int
    label: str | None  # The model's own name for it.
    stated: int | None  # The size in the file.

    @property
    def place(self) -> str:
        return f"{self.input}:{self.index}"

    @property
    def name(self) -> str:
        """What `--dim` calls it."""
        return self.label or self.place

    @property
    def is_open(self) -> bool:
        """Some exporters write 0 for "any size"."""
        return not self.stated


def needed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that need a value."""
    return [v for v in walk.fed_inputs(model.graph) if not v.type.HasField("optional_type")]


def axes_of(value: onnx.ValueInfoProto) -> tuple[Axis, ...] | None:
    """None where the input is no tensor, or even its rank is unknown."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    dims = value.type.tensor_type.shape.dim
    return tuple(
        Axis(
            value.name,
            index,
            len(dims),
            None if dim.dim_param.strip().lower() in _PLACEHOLDERS else dim.dim_param,
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None,
        )
        for index, dim in enumerate(dims)
    )


def terms(label: str) -> list[str]:
    """The names in a label that is a formula, such as `past_length + 1`; else none."""
    formula = _parse(label)
    return [n.id for n in ast.walk(formula) if isinstance(n, ast.Name)] if formula else []


def evaluate(label: str, sizes: Mapping[str, int]) -> int | None:
    """The size that a formula comes to; None if it is no formula or has no value."""

    def value(node: ast.expr | None) -> int:
        match node:
            case ast.Name(id=name):
                return sizes[name]
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
        raise KeyError(label)

    try:
        size = value(_parse(label))
    except (KeyError, ZeroDivisionError):
        return None
    return size if size >= 0 else None


def _parse(label: str) -> ast.BinOp | None:
    try:
        tree = ast.parse(label.strip(), mode="eval") if len(label) <= _LONGEST_FORMULA else None
    except (SyntaxError, ValueError):
        return None
    return tree.body if tree and isinstance(tree.body, ast.BinOp) else None
