"""Between light models and onnx-ir's. No weight is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import onnx
import onnx_ir as ir

from sweep.errors import ModelError
from sweep.graph.limits import GraphError

_MAP_TYPES = "sweep.map_types"
Setter = Callable[[ir.TensorProtocol], None]


def from_proto(light: onnx.ModelProto) -> ir.Model:
    """Its external tensors stay references."""
    if light.graph.sparse_initializer:
        raise GraphError("has sparse initializers, which cannot be rewritten. Make them dense.")
    maps = _take_map_types(light.graph)
    try:
        model = ir.serde.deserialize_model(light)
    except ir.serde.SerdeError as error:
        raise GraphError(f"cannot be rewritten: {_first_cause(error)}") from error
    model.meta[_MAP_TYPES] = maps
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    with serializing():
        proto = ir.serde.serialize_model(model)
    maps = model.meta.get(_MAP_TYPES, {})
    for value in (*proto.graph.input, *proto.graph.output):
        if value.name in maps:
            value.type.ParseFromString(maps[value.name])
    return proto


@contextmanager
def serializing() -> Iterator[None]:
    """onnx-ir writes less than it reads, and wraps the error of a weight's file in its own."""
    try:
        yield
    except ir.serde.SerdeError as error:
        raise ModelError(f"The model cannot be rewritten: {_first_cause(error)}") from error


def tensors(model: ir.Model) -> Iterator[tuple[ir.TensorProtocol, Setter]]:
    """Each initializer and tensor attribute, with the way to put another in its place."""
    for graph in graphs(model):
        for value in graph.initializers.values():
            if value.const_value is not None:
                yield value.const_value, partial(setattr, value, "const_value")
        for node in graph:
            for name, found in list(node.attributes.items()):
                if found.type == ir.AttributeType.TENSOR and not found.is_ref():
                    yield found.as_tensor(), partial(_set_attribute, node, name)


def graphs(model: ir.Model) -> Iterator[ir.Graph]:
    """The main graph, the bodies of functions, and the subgraphs of both."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        yield graph
        yield from graph.subgraphs()


def _take_map_types(graph: onnx.GraphProto) -> dict[str, bytes]:
    """onnx-ir has no map type, which classifiers return. Set those aside for `to_proto`."""
    taken = {}
    for value in (*graph.input, *graph.output, *graph.value_info):
        kinds = value.type, value.type.sequence_type.elem_type
        if any(kind.HasField("map_type") for kind in kinds):
            taken[value.name] = value.type.SerializeToString()
            value.ClearField("type")
    return taken


def _set_attribute(node: ir.Node, name: str, tensor: ir.TensorProtocol) -> None:
    node.attributes[name] = ir.AttrTensor(name, tensor)


def size_bytes(tensor: ir.TensorProtocol) -> int:
    return 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes


def _first_cause(error: BaseException) -> str:
    return _first_cause(error.__cause__) if error.__cause__ else str(error).partition("\n")[0][:200]
