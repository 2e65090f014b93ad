"""The shape of every tensor, in one pass that also folds the graph's shape computations.

onnx's own inference stops at the first Reshape whose target the graph computes, which is how
TorchScript exports spell all of them. Here onnx is asked node by node, and told those targets.
"""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, numpy_helper

from sweep.graph import walk
from sweep.graph.folding import Array, Partial, fold
from sweep.graph.index import Index
from sweep.graph.layout import Shape, static

_MAX_FOLDED_ELEMENTS = 256
_TAKES_FLOAT_SIZES = ("Range", "Resize", "Upsample")
_SHAPED_LIKE = {"GreaterOrEqual": "Greater", "LessOrEqual": "Less"}
"""Before opset 16 onnx infers no shape for them."""
_REFUSALS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    ValueError,
    RuntimeError,
    IndexError,
)

# ONNX Runtime's own operators: the standard one that gives the same shape, and from which inputs.
_LIKE: dict[str, tuple[str, slice]] = {
    "DynamicQuantizeMatMul": ("MatMul", slice(2)),
    "FusedConv": ("Conv", slice(2)),
    "FusedGemm": ("Gemm", slice(2)),
    "FusedMatMul": ("MatMul", slice(2)),
    "MatMulIntegerToFloat": ("MatMul", slice(2)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
    "QLinearAdd": ("Add", slice(0, 4, 3)),
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QLinearMul": ("Mul", slice(0, 4, 3)),
} | dict.fromkeys(
    (
        "BiasGelu",
        "BiasSoftmax",
        "DequantizeLinear",
        "FastGelu",
        "Gelu",
        "LayerNormalization",
        "QLinearLeakyRelu",
        "QLinearSigmoid",
        "QLinearSoftmax",
        "QuantizeLinear",
        "QuickGelu",
        "SimplifiedLayerNormalization",
        "SkipLayerNormalization",
        "SkipSimplifiedLayerNormalization",
    ),
    ("Identity", slice(1)),
)
_KEPT_ATTRIBUTES = {
    "Concat": ("axis",),
    "Conv": ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"),
    "Gemm": ("transA", "transB"),
}


@dataclass(frozen=True, slots=True)
class Fact:
    """What is known of a tensor. A shape of None is of unknown rank."""

    elem_type: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    value: Partial | None = None

    def array(self) -> Array | None:
        return self.value.whole() if self.value else None


UNKNOWN = Fact()


class Scope(Index):
    """One graph, and the facts of every name that it can see."""

    def __init__(self, graph: GraphProto, facts: ChainMap[str, Fact]) -> None:
        super().__init__(graph)
        self.facts = facts
        self.children: dict[tuple[str, str], Scope] = {}
        """The subgraphs, by their node's first output and their attribute."""

    def __getitem__(self, name: str) -> Fact:
        return self.facts.get(name, UNKNOWN)

    def with_subgraphs(self) -> Iterator["Scope"]:
        yield self
        for child in self.children.values():
            yield from child.with_subgraphs()


def infer(model: ModelProto) -> Scope:
    """Shapes stored in the file may be stale, so they count only where nothing can be inferred."""
    # From IR 4 on, an initializer that is also an input is only a default.
    overridable = {value.name for value in model.graph.input if model.ir_version >= 4}
    return _infer_graph(model.graph, ChainMap(), walk.opsets(model).get("", 0), overridable)


def _infer_graph(graph: GraphProto, outer: ChainMap[str, Fact], opset: int, fed: set[str]) -> Scope:
    facts = {value.name: _of_type(value.type) for value in graph.input}
    facts |= {t.name: _of_tensor(t) for t in graph.initializer if t.name not in fed}
    scope = Scope(graph, outer.new_child(facts))
    declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
    for node in scope.nodes:
        bodies = [found for found in node.attribute if found.HasField("g")]
        for body in bodies:
            child = _infer_graph(body.g, scope.facts, opset, set())
            scope.children[node.output[0], body.name] = child
        inferred = {} if bodies else _infer_node(node, [scope[name] for name in node.input], opset)
        for name in filter(None, node.output):
            fallback = name not in inferred and name in declared
            facts[name] = _of_type(declared[name]) if fallback else inferred.get(name, UNKNOWN)
    return scope


def _infer_node(node: NodeProto, inputs: list[Fact], opset: int) -> dict[str, Fact]:
    if (tensor := walk.constant_tensor(node)) is not None:
        return {node.output[0]: _of_tensor(tensor)}
    schema = None if walk.domain(node.domain) else _schema(node.op_type, opset)
    outputs = _ask_onnx(schema, node, inputs, opset) if schema else _infer_contrib(node, inputs)
    if first := outputs.get(node.output[0]):
        if node.op_type == "Reshape" and static(first.shape) is None:
            first = replace(first, shape=_reshaped(inputs) or first.shape)
        outputs[node.output[0]] = Fact(first.elem_type, first.shape, _value(node, inputs, first))
    return outputs


def _infer_contrib(node: NodeProto, inputs: list[Fact]) -> dict[str, Fact]:
    """By a standard node on floats, which gives the shape of this node's first output."""
    if node.op_type not in _LIKE or node.domain not in ("", "com.microsoft"):
        return {}
    op_type, positions = _LIKE[node.op_type]
    operands = [Fact(TensorProto.FLOAT, fact.shape) for fact in inputs[positions]]
    moves_batch = any(found.name.startswith("transBatch") and found.i for found in node.attribute)
    if not operands or moves_batch:
        return {}
    if node.op_type == "FusedMatMul":
        flags = (walk.attribute(node, "transA"), walk.attribute(node, "transB"))
        operands = [_swapped(f) if flag else f for f, flag in zip(operands, flags, strict=False)]
    kept = [found for found in node.attribute if found.name in _KEPT_ATTRIBUTES.get(op_type, ())]
    names = map(str, range(len(operands)))
    twin = NodeProto(op_type=op_type, input=names, output=node.output[:1], attribute=kept)
    elem_type = _output_type(node, [fact.elem_type for fact in inputs])
    outputs = _infer_node(twin, operands, onnx.defs.onnx_opset_version())
    return {name: Fact(elem_type, fact.shape) for name, fact in outputs.items()}


def _output_type(node: NodeProto, input_types: list[int]) -> int:
    match node.op_type:
        case "QuantizeLinear":
            return input_types[2] if len(input_types) > 2 else TensorProto.UINT8
        case "QLinearConcat":
            return input_types[2]
        case "DequantizeLinear" | "MatMulIntegerToFloat":
            return TensorProto.FLOAT
    return input_types[0]


def _swapped(matrix: Fact) -> Fact:
    return replace(matrix, shape=matrix.shape and matrix.shape[:-2] + matrix.shape[-2:][::-1])


@lru_cache(maxsize=4096)
def _schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    op_type = _SHAPED_LIKE.get(op_type, op_type)
    try:
        return onnx.defs.get_schema(op_type, min(opset, onnx.defs.onnx_opset_version()))
    except (onnx.defs.SchemaError, TypeError):
        return None


def _ask_onnx(
    schema: onnx.defs.OpSchema, node: NodeProto, inputs: list[Fact], opset: int
) -> dict[str, Fact]:
    named = {name: fact for name, fact in zip(node.input, inputs, strict=True) if name}
    if not all(fact.elem_type for fact in named.values()):
        return {}
    sizes = {
        name: numpy_helper.from_array(array)
        for name, fact in named.items()
        if (array := fact.array()) is not None
        and (array.dtype.kind == "i" or node.op_type in _TAKES_FLOAT_SIZES)
    }
    types = {name: _type_proto(fact.elem_type, fact.shape) for name, fact in named.items()}
    imports = [onnx.OperatorSetIdProto(domain="", version=opset)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, sizes, None, imports)
    except _REFUSALS:
        return {}
    return {name: _of_type(kind) for name, kind in found.items()}


def _reshaped(inputs: Sequence[Fact]) -> Shape | None:
    """The sizes that a target gives outright, where onnx needs to know all of them."""
    target = inputs[1].value if len(inputs) > 1 else None
    if target is None or target.values.ndim != 1 or target.known.all():
        return None
    entries = zip(target.values.tolist(), target.known, strict=True)
    return tuple(size if known and size > 0 else None for size, known in entries)


def _value(node: NodeProto, inputs: list[Fact], output: Fact) -> Partial | None:
    if node.op_type == "Shape" and (measured := inputs[0].shape) is not None:
        return Partial.of_shape(
            measured[walk.attribute(node, "start") : walk.attribute(node, "end")]
        )
    if any(name and not fact.value for name, fact in zip(node.input, inputs, strict=True)):
        return None
    shape = static(output.shape)
    if shape is None or math.prod(shape) > _MAX_FOLDED_ELEMENTS:
        return None
    return fold(node, [fact.value for fact in inputs], shape, output.elem_type)


def _of_tensor(tensor: TensorProto) -> Fact:
    fact = Fact(tensor.data_type, tuple(tensor.dims))
    if (
        tensor.data_location == TensorProto.EXTERNAL
        or math.prod(tensor.dims) > _MAX_FOLDED_ELEMENTS
    ):
        return fact
    try:
        return replace(fact, value=Partial.of(numpy_helper.to_array(tensor)))
    except (KeyError, TypeError, ValueError):  # Malformed, which the runtime will report.
        return fact


def _of_type(kind: TypeProto) -> Fact:
    tensor = kind.tensor_type
    if not tensor.HasField("shape"):
        return Fact(tensor.elem_type)
    sizes = (dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    return Fact(tensor.elem_type, tuple(size if size >= 0 else None for size in sizes))


_type_proto = lru_cache(maxsize=4096)(onnx.helper.make_tensor_type_proto)
