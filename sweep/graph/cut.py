"""Cutting a piece out of a model's main graph."""

from collections.abc import Collection, Iterable, Sequence

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from sweep.graph import walk


def constant_names(graph: GraphProto) -> set[str]:
    return walk.constant_names(walk.in_order(graph.node), (t.name for t in graph.initializer))


def needed_for(
    nodes: Sequence[NodeProto], outputs: Iterable[str], given: Collection[str] = ()
) -> list[NodeProto]:
    """Of nodes in order, those that compute the outputs from the `given` tensors."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if any(name in wanted and name not in given for name in node.output):
            kept.append(node)
            wanted.update(walk.reads(node))
    return kept[::-1]


def cut(
    model: ModelProto, outputs: Sequence[ValueInfoProto], inputs: Sequence[ValueInfoProto] = ()
) -> ModelProto:
    """What computes the outputs from these inputs and the model's own. The rest is left out."""
    whole, names = model.graph, [value.name for value in outputs]
    nodes = needed_for(walk.in_order(whole.node), names, {value.name for value in inputs})
    made = {name for node in nodes for name in node.output}
    read = {*names, *(name for node in nodes for name in walk.reads(node))} - made
    fed = {value.name: value for value in (*whole.input, *inputs) if value.name in read}
    graph = GraphProto(
        name=whole.name or "piece",
        node=nodes,
        input=fed.values(),
        output=outputs,
        initializer=[tensor for tensor in whole.initializer if tensor.name in read],
        sparse_initializer=[t for t in whole.sparse_initializer if t.values.name in read],
        value_info=[v for v in whole.value_info if v.name in made and v.name not in names],
    )
    return ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=graph,
    )
