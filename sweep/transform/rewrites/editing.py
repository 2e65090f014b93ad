"""What the rewrites share: finding nodes, knowing shapes, and editing without leftovers."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from sweep.graph import ir_files, layout, shapes, walk
from sweep.graph.limits import SMALL_TENSOR_BYTES
from sweep.graph.shapes import UNKNOWN, Fact, Scope

M = TypeVar("M")
Symbols = tuple[object, ...]
"""A number or a name for each axis."""
TOO_DYNAMIC = "too many sizes are dynamic (give them with --dim)"


@dataclass(frozen=True, slots=True)
class Rewritten:
    changed: int
    notes: tuple[str, ...] = ()
    """What matched but was left alone, and why."""


class MismatchError(Exception):
    """A long match has failed. Its text says why."""


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise MismatchError(reason)


def checked(
    what: str, matches: Iterable[M], check: Callable[[M], str | None]
) -> tuple[list[M], Rewritten]:
    """The matches to replace. `check` gives the reason for leaving one alone, which is noted."""
    reasons = [(match, check(match)) for match in matches]
    passed = [match for match, reason in reasons if not reason]
    return passed, Rewritten(len(passed), left_alone(what, (why for _, why in reasons if why)))


def left_alone(what: str, reasons: Iterable[str]) -> tuple[str, ...]:
    """A note for each distinct reason."""
    return tuple(
        f"Left {count} {what}{'' if count == 1 else 's'} alone: {reason}."
        for reason, count in Counter(reasons).items()
    )


def is_op(node: ir.Node, op_type: str) -> bool:
    """Whether it is that standard operator, with an input and an output."""
    well_formed = bool(node.inputs and node.inputs[0] is not None and node.outputs)
    return node.op_type == op_type and not walk.domain(node.domain) and well_formed


def is_qdq(node: ir.Node) -> bool:
    """In ONNX Runtime's domain too, where the 16-bit ones were before opset 21."""
    return node.op_type in ("QuantizeLinear", "DequantizeLinear") and len(node.inputs) > 1


def source(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def made_by(value: ir.Value, op_type: str) -> ir.Node | None:
    node = value.producer()
    return node if node and is_op(node, op_type) else None


def only_consumer(value: ir.Value) -> ir.Node | None:
    uses = list(value.uses())
    return uses[0].node if len(uses) == 1 and not value.is_graph_output() else None


def constant(value: ir.Value, dtype: ir.DataType | None = None) -> np.ndarray | None:
    """Its values, if they are stored, are of that type, and no input overrides them."""
    tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return tensor.numpy() if tensor is not None and dtype in (None, tensor.dtype) else None


def floats(value: ir.Value) -> np.ndarray | None:
    return constant(value, ir.DataType.FLOAT)


def scalar(value: ir.Value) -> float | None:
    values = floats(value)
    return float(values.item()) if values is not None and values.size == 1 else None


def scaling(node: ir.Node) -> tuple[ir.Value, np.ndarray] | None:
    """Of a Mul or a Div by finite constants: what it scales, and the factors."""
    for at in (1, 0) if is_op(node, "Mul") else (1,) if is_op(node, "Div") else ():
        if (values := floats(source(node, at))) is not None:
            with np.errstate(all="ignore"):
                factors = np.asarray(values if node.op_type == "Mul" else 1 / values, np.float32)
            return (source(node, 1 - at), factors) if np.isfinite(factors).all() else None
    return None


def unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """The tensor that it is a constant multiple of, and the factor."""
    node = value.producer()
    if node and (found := scaling(node)) and found[1].shape in ((), (1,)):
        origin, factor = unscaled(found[0])
        return origin, factor * found[1].item()
    return value, 1.0


class Editor:
    """One rewrite's view of a model. Shapes are inferred once, and only if asked for."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.opset = max(model.opset_imports.get(name, 0) for name in ("", "ai.onnx"))
        self._serial = itertools.count()

    def find(self, op_type: str) -> list[ir.Node]:
        """In subgraphs too, but not in functions, whose shapes differ from call to call."""
        return [node for node in self.model.graph.all_nodes() if is_op(node, op_type)]

    def fact(self, value: ir.Value) -> Fact:
        return self._facts.get(value, UNKNOWN)

    def perm(self, transpose: ir.Node) -> tuple[int, ...] | None:
        perm = transpose.attributes.get_ints("perm")
        return layout.permutation(perm, self.fact(source(transpose)).shape)

    def is_along_last_axis(self, softmax: ir.Node) -> bool:
        axis = softmax.attributes.get_int("axis", -1 if self.opset >= 13 else 1)
        return axis in (-1, len(self.fact(source(softmax)).shape or ()) - 1)

    def is_per_axis(self, node: ir.Node) -> bool:
        """Whether it quantizes or dequantizes with what may be more than one scale."""
        return is_qdq(node) and self.fact(source(node, 1)).shape not in ((), (1,))

    def constant(self, sizes: Sequence[int], before: ir.Node) -> ir.Value:
        return self.initializer(np.array(sizes, np.int64), before)

    def initializer(self, values: np.ndarray, before: ir.Node) -> ir.Value:
        assert before.graph is not None
        name = self._new_name()
        tensor = ir.Tensor(values, name=name)
        if self.model.ir_version < 4:  # There an initializer would have to be an input.
            return self.insert(ir.node("Constant", [], {"value": tensor}), before)
        value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=tensor.shape)
        value.const_value = tensor
        before.graph.register_initializer(value)
        return value

    def insert(self, node: ir.Node, before: ir.Node) -> ir.Value:
        node.name = node.outputs[0].name = self._new_name()
        before.prepend(node)
        return node.outputs[0]

    def replace(self, old: ir.Node, new: ir.Node) -> None:
        """The new node takes the old one's place and names."""
        output = self.insert(new, old)
        new.name = old.name
        self.succeed(old.outputs[0], output)
        self.discard(old.outputs[0])

    def succeed(self, old: ir.Value, new: ir.Value) -> None:
        """The new value takes the old one's name, its uses, and all that is known of it."""
        self._facts[new] = self.fact(old)
        new.name, new.type, new.shape = old.name or new.name, old.type, old.shape
        ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)

    def redirect(self, old: ir.Value, new: ir.Value) -> None:
        ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
        self.discard(old)

    def set_input(self, node: ir.Node, index: int, value: ir.Value) -> None:
        old = source(node, index)
        node.replace_input_with(index, value)
        self.discard(old)

    def discard(self, start: ir.Value) -> None:
        """Remove what computes the value, as far back as nothing else needs it."""
        pending = [start]
        while pending:
            value = pending.pop()
            node = value.producer()
            if node and node.graph and all(map(is_unused, node.outputs)):
                pending += [read for read in node.inputs if read is not None]
                node.graph.remove(node, safe=True)
            elif value.is_initializer() and is_unused(value) and not value.is_graph_input():
                assert value.graph is not None and value.name is not None
                del value.graph.initializers[value.name]

    def _new_name(self) -> str:
        return next(name for n in self._serial if (name := f"sweep_{n}") not in self._names)

    @cached_property
    def _names(self) -> set[str | None]:
        graphs = list(ir_files.graphs(self.model))
        names = {value.name for graph in graphs for value in _values(graph)}
        return names | {node.name for graph in graphs for node in graph}

    @cached_property
    def symbols(self) -> dict[ir.Value, Symbols]:
        """Shapes in which free sizes have the same name only if they must be equal."""
        model = _without_weights(self.model)
        _forget_shapes(model.graph)
        dims = (dim for value in model.graph.input for dim in value.type.tensor_type.shape.dim)
        for number, dim in enumerate(dims):
            if dim.dim_value <= 0:  # Exporters give one name to sizes that differ.
                dim.dim_param = f"size_{number}"
        try:
            inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}
        return _symbols_by_value(self.model.graph, inferred.graph)

    @cached_property
    def _facts(self) -> dict[ir.Value, Fact]:
        return _facts_by_value(self.model.graph, shapes.infer(_without_weights(self.model)))


@dataclass(frozen=True)
class Writer:
    """Adds nodes and numbers before one node."""

    editor: Editor
    node: ir.Node
    elem_type: int = 0
    """Of the numbers; 0 where it is unknown."""

    @classmethod
    def before(cls, editor: Editor, node: ir.Node, typed_as: ir.Value) -> "Writer":
        return cls(editor, node, editor.fact(typed_as).elem_type)

    def op(self, op_type: str, *inputs: ir.Value | np.ndarray, **attributes: Any) -> ir.Value:
        constant = self.editor.initializer
        values = [x if isinstance(x, ir.Value) else constant(x, self.node) for x in inputs]
        return self.editor.insert(ir.node(op_type, values, attributes), self.node)

    def reshape(self, value: ir.Value, sizes: Sequence[int]) -> ir.Value:
        return self.op("Reshape", value, np.array(sizes, np.int64))

    def slice(self, value: ir.Value, start: int, end: int, axis: int, step: int = 1) -> ir.Value:
        return self.op("Slice", value, *np.array([[start], [end], [axis], [step]], np.int64))

    def number(self, value: float) -> ir.Value:
        dtype = ir.DataType(self.elem_type).numpy()
        return self.editor.initializer(np.array(value, dtype), self.node)


def is_unused(value: ir.Value) -> bool:
    return not value.uses() and not value.is_graph_output()


def _values(graph: ir.Graph) -> list[ir.Value]:
    outputs = (value for node in graph for value in node.outputs)
    return [*graph.inputs, *graph.initializers.values(), *outputs]


def _facts_by_value(graph: ir.Graph, scope: Scope) -> dict[ir.Value, Fact]:
    facts = {value: scope[value.name or ""] for value in _values(graph)}
    for node in graph:
        for name, found in node.attributes.items():
            key = (node.outputs[0].name or "" if node.outputs else "", name)
            if child := scope.children.get(key):
                facts |= _facts_by_value(found.as_graph(), child)
    return facts


def _forget_shapes(graph: onnx.GraphProto) -> None:
    """All but those of its inputs, since what a file declares may be stale."""
    graph.ClearField("value_info")
    inner = [found.g for node in graph.node for found in node.attribute if found.HasField("g")]
    for value in (*graph.output, *(value for body in inner for value in body.input)):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for body in inner:
        _forget_shapes(body)


def _symbols_by_value(graph: ir.Graph, inferred: onnx.GraphProto) -> dict[ir.Value, Symbols]:
    described = (*inferred.value_info, *inferred.output, *inferred.input)
    shapes = {
        value.name: tuple(dim.dim_param or dim.dim_value or object() for dim in dims)
        for value in described
        if (dims := value.type.tensor_type.shape.dim)
    }
    found = {value: shapes[value.name] for value in _values(graph) if value.name in shapes}
    for node, twin in zip(graph, inferred.node, strict=True):
        for body in (each for each in twin.attribute if each.HasField("g")):
            found |= _symbols_by_value(node.attributes[body.name].as_graph(), body.g)
    return found


def _without_weights(model: ir.Model) -> onnx.ModelProto:
    weights = [
        (tensor, put)
        for tensor, put in ir_files.tensors(model)
        if ir_files.size_bytes(tensor) > SMALL_TENSOR_BYTES
    ]
    for tensor, put in weights:
        shape, name = ir.Shape(tensor.shape.numpy()), tensor.name or ""
        put(ir.ExternalTensor("absent", None, None, tensor.dtype, shape=shape, name=name))
    try:
        with ir_files.serializing():
            return ir.serde.serialize_model(model)
    finally:
        for tensor, put in weights:
            put(tensor)
