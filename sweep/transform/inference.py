"""The types and shapes of the values of a graph in onnx-ir. No weight is read."""

import onnx
import onnx_ir as ir

from sweep.graph import ir_files, shapes, walk
from sweep.graph.limits import SMALL_TENSOR_BYTES
from sweep.graph.shapes import Fact, Scope
from sweep.transform.queries import defined_in

Symbols = tuple[object, ...]
"""A number or a name for each axis."""


def infer_facts(model: ir.Model) -> dict[ir.Value, Fact]:
    return _facts_by_value(model.graph, shapes.infer(_without_weights(model)))


def infer_symbols(model: ir.Model) -> dict[ir.Value, Symbols]:
    """Shapes in which free sizes have the same name only if they must be equal."""
    light = _without_weights(model)
    for nested, graph in enumerate(walk.all_graphs(light)):
        graph.ClearField("value_info")  # What a file declares may be stale, but for its inputs.
        for value in (*graph.output, *(graph.input if nested else ())):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    dims = (dim for value in light.graph.input for dim in value.type.tensor_type.shape.dim)
    for number, dim in enumerate(dims):
        if dim.dim_value <= 0:  # Exporters give one name to sizes that differ.
            dim.dim_param = f"size_{number}"
    try:
        inferred = onnx.shape_inference.infer_shapes(light, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    return _symbols_by_value(model.graph, inferred.graph)


def _facts_by_value(graph: ir.Graph, scope: Scope) -> dict[ir.Value, Fact]:
    facts = {value: scope[value.name or ""] for value in defined_in(graph)}
    for node in (node for node in graph if node.outputs):
        for name, found in node.attributes.items():
            if child := scope.children.get((node.outputs[0].name or "", name)):
                facts |= _facts_by_value(found.as_graph(), child)
    return facts


def _symbols_by_value(graph: ir.Graph, inferred: onnx.GraphProto) -> dict[ir.Value, Symbols]:
    named = {
        value.name: tuple(dim.dim_param or dim.dim_value or object() for dim in dims)
        for value in (*inferred.value_info, *inferred.output, *inferred.input)
        if (dims := value.type.tensor_type.shape.dim)
    }
    found = {value: named[value.name] for value in defined_in(graph) if value.name in named}
    for node, twin in zip(graph, inferred.node, strict=True):
        for body in (each for each in twin.attribute if each.HasField("g")):
            found |= _symbols_by_value(node.attributes[body.name].as_graph(), body.g)
    return found


def _without_weights(model: ir.Model) -> onnx.ModelProto:
    tensors = ir_files.tensors(model)
    weights = [(t, put) for t, put in tensors if ir_files.size_bytes(t) > SMALL_TENSOR_BYTES]
    for tensor, put in weights:
        shape, name = ir.Shape(tensor.shape.numpy()), tensor.name or ""
        put(ir.ExternalTensor("absent", None, None, tensor.dtype, shape=shape, name=name))
    try:
        with ir_files.serializing():
            return ir.serde.serialize_model(model)
    finally:
        for tensor, put in weights:
            put(tensor)
