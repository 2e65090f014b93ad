"""Three answers to "is this the same model?": by bytes, by computation and by structure."""

import hashlib
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    numpy_helper,
)

from sweep.graph import external, walk
from sweep.graph.load import model_files, read_graph, reading

_HEX_DIGITS = 32
_LONGEST_SHAPE = 16
Names = ChainMap[str, str]


def content_hash(path: Path) -> str:
    """Of the bytes of all the model's files."""
    digests = []
    with reading(path):
        for name in model_files(path):
            with name.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return _digest(*digests)


def computation_hash(path: Path) -> str:
    """Of what the model computes, with its weights by content wherever they are stored.

    Blind to names, node order, value_info, unused weights and unused opset imports.
    """
    with reading(path):
        return _Hasher(partial(tensor_hash, folder=path.parent)).model(read_graph(path))


def fingerprint(model: ModelProto) -> str:
    """Of structure, shapes and types. As `computation_hash`, and blind to weights too."""
    return _Hasher(_shape_values).model(model)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode("ascii")).hexdigest()[:_HEX_DIGITS]


def tensor_hash(tensor: TensorProto, folder: Path) -> str:
    """Of its values, however they are stored."""
    digest = hashlib.sha256()
    place = external.extent(tensor)
    for chunk in place.chunks(folder) if place else [_raw_bytes(tensor)]:
        digest.update(chunk)
    return digest.hexdigest()


def _shape_values(tensor: TensorProto) -> str:
    """Short int64 tensors are shapes and axes, which belong to the structure."""
    is_shape = tensor.data_type == TensorProto.INT64 and math.prod(tensor.dims) <= _LONGEST_SHAPE
    return _raw_bytes(tensor).hex() if is_shape else ""


def _raw_bytes(tensor: TensorProto) -> bytes:
    if tensor.HasField("raw_data"):
        return tensor.raw_data
    if tensor.data_type == TensorProto.STRING:
        return ascii(list(tensor.string_data)).encode("ascii")
    try:
        return numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
    except (KeyError, TypeError, ValueError):  # Malformed, which the runtime will report.
        return tensor.SerializeToString()


def _type(kind: TypeProto) -> object:
    """Without the names of dynamic axes."""
    if not kind.HasField("tensor_type"):
        return kind.SerializeToString()
    tensor = kind.tensor_type
    dims = [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]
    return tensor.elem_type, dims if tensor.HasField("shape") else None


class _Hasher:
    """Names each value by a digest of how it is computed, so that the file's names drop out."""

    def __init__(self, values: Callable[[TensorProto], str]) -> None:
        self.values = values
        self.domains: set[str] = set()

    def model(self, model: ModelProto) -> str:
        graph = self.graph(model.graph, ChainMap())
        functions = sorted(self.function(function) for function in model.functions)
        used = sorted(entry for entry in walk.opsets(model).items() if entry[0] in self.domains)
        return _digest(graph, functions, used)

    def function(self, function: FunctionProto) -> str:
        names = ChainMap({name: str(index) for index, name in enumerate(function.input)})
        defaults = self.attributes(function.attribute_proto, names)
        body = self.body(function.node, function.output, names)
        return _digest(function.domain, function.name, function.overload, defaults, body)

    def graph(self, graph: GraphProto, outer: Names) -> str:
        names = outer.new_child({tensor.name: self.tensor(tensor) for tensor in graph.initializer})
        for sparse in graph.sparse_initializer:
            parts = self.tensor(sparse.values), self.tensor(sparse.indices)
            names[sparse.values.name] = _digest(list(sparse.dims), parts)
        inputs = walk.fed_inputs(graph)
        for index, value in enumerate(inputs):
            names[value.name] = _digest("input", len(names.maps), index)
        types = [[_type(value.type) for value in side] for side in (inputs, graph.output)]
        return _digest(types, self.body(graph.node, [v.name for v in graph.output], names))

    def body(self, nodes: Iterable[NodeProto], outputs: Sequence[str], names: Names) -> str:
        digests = []  # Of every node: computing a value twice is not the same as sharing it.
        for node in walk.in_order(nodes):
            if node.output and (tensor := walk.constant_tensor(node)) is not None:
                names[node.output[0]] = self.tensor(tensor)
                continue
            digests.append(digest := self.node(node, names))
            names.update({name: f"{digest}:{i}" for i, name in enumerate(node.output) if name})
        return _digest(sorted(digests), [names.get(name) for name in outputs])

    def node(self, node: NodeProto, names: Names) -> str:
        self.domains.add(domain := walk.domain(node.domain))
        inputs = [(index, names.get(name)) for index, name in enumerate(node.input) if name]
        outputs = [index for index, name in enumerate(node.output) if name]
        attributes = self.attributes(node.attribute, names)
        return _digest(domain, node.op_type, node.overload, inputs, outputs, attributes)

    def attributes(self, attributes: Iterable[AttributeProto], names: Names) -> list[str]:
        return sorted(self.attribute(found, names) for found in attributes)

    def attribute(self, found: AttributeProto, names: Names) -> str:
        match found.type:
            case AttributeProto.GRAPH | AttributeProto.GRAPHS:
                value: object = [self.graph(graph, names) for graph in found.graphs or [found.g]]
            case AttributeProto.TENSOR | AttributeProto.TENSORS:
                value = [self.tensor(tensor) for tensor in found.tensors or [found.t]]
            case AttributeProto.INT:  # Some writers leave a zero out.
                value = found.i
            case _:
                value = hashlib.sha256(found.SerializeToString()).hexdigest()
        return _digest(found.name, found.ref_attr_name, value)

    def tensor(self, tensor: TensorProto) -> str:
        return _digest(tensor.data_type, list(tensor.dims), self.values(tensor))
