"""Ways through a model's protobuf: its graphs, nodes and tensors."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import onnx
import onnx.inliner
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

T = TypeVar("T")


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    for found in node.attribute:
        if found.name == name and found.type and not found.ref_attr_name:
            return onnx.helper.get_attribute_value(found)
    return default


def domain(name: str) -> str:
    """The standard domain has two spellings."""
    return "" if name == "ai.onnx" else name


def opsets(model: ModelProto) -> dict[str, int]:
    return {domain(entry.domain): entry.version for entry in model.opset_import}


def may_draw(node: NodeProto) -> bool:
    """Whether it draws random numbers. A Dropout does if its third input says that it trains."""
    if node.op_type == "Dropout":
        return any(node.input[2:])
    return node.op_type.startswith(("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial"))


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for found in node.attribute:
        if found.type == AttributeProto.GRAPH:
            yield found.g
        elif found.type == AttributeProto.GRAPHS:
            yield from found.graphs


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested(graph.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    yield from nested(model.graph.node)
    for function in model.functions:
        yield from nested(function.node)


def all_graphs(model: ModelProto) -> list[GraphProto]:
    return [model.graph, *(graph for node in all_nodes(model) for graph in subgraphs(node))]


def without_functions(model: ModelProto) -> ModelProto:
    """Each call as its own nodes. Functions that onnx cannot expand are left to the runtime."""
    with suppress(RuntimeError, ValueError, onnx.checker.ValidationError):
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    return model


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Initializers and tensor attributes, wherever they are."""
    yield from _initializers(model.graph)
    for node in all_nodes(model):
        for found in node.attribute:
            if found.type == AttributeProto.TENSOR:
                yield found.t
            elif found.type == AttributeProto.TENSORS:
                yield from found.tensors
        for graph in subgraphs(node):
            yield from _initializers(graph)


def _initializers(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The inputs that a caller must give. Older files list their weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def reads(node: NodeProto) -> list[str]:
    return [name for name in node.input if name] + captures(node)


def captures(node: NodeProto) -> list[str]:
    """The names that its subgraphs take from outside."""
    names = []
    for graph in subgraphs(node):
        own = {value.name for value in graph.input} | {t.name for t in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(v.name for v in graph.output)) if name not in own]
    return names


def reach(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts, and all that any number of steps leads to."""
    found, last = set[T](), set(starts)
    while last:
        found |= last
        last = {further for each in last for further in step(each)} - found
    return found


def downstream(model: ModelProto, names: Iterable[str], but: Collection[str] = ()) -> set[str]:
    """The names, and every value computed from them, other than by the operators in `but`."""
    followers: dict[str, list[str]] = defaultdict(list)
    for node in all_nodes(model):
        bodies = list(subgraphs(node))
        for name in node.input if node.op_type not in but else ():
            followers[name] += [*node.output, *(v.name for body in bodies for v in body.input)]
        for value in (value for body in bodies for value in body.output):
            followers[value.name] += node.output
    followers.pop("", None)
    return reach(names, followers.__getitem__) - {""}


def in_order(unsorted: Iterable[NodeProto]) -> list[NodeProto]:
    """Producers before consumers, which ONNX Runtime does not insist on. A cycle is left out."""
    nodes = list(unsorted)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    missing, waiting = [], defaultdict(list)
    for index, node in enumerate(nodes):
        needed = {producers[name] for name in reads(node) if name in producers}
        missing.append(len(needed))
        for producer in needed:
            waiting[producer].append(index)
    ready, ordered = [index for index, count in enumerate(missing) if not count], []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for consumer in waiting.pop(index, ()):
            missing[consumer] -= 1
            if not missing[consumer]:
                heapq.heappush(ready, consumer)
    return ordered


def constant_tensor(node: NodeProto) -> TensorProto | None:
    """The value of a numeric Constant node, in whichever attribute it is spelled."""
    if node.op_type != "Constant" or domain(node.domain) or len(node.attribute) != 1:
        return None
    value = attribute(node, name := node.attribute[0].name)
    if isinstance(value, TensorProto):
        return value
    if value is None or name not in ("value_int", "value_ints", "value_float", "value_floats"):
        return None
    kind = TensorProto.INT64 if "int" in name else TensorProto.FLOAT
    dims, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
    return onnx.helper.make_tensor("", kind, dims, values)
