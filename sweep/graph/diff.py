"""What differs between two models: nodes by their outputs, and constants by their content."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Generic, TypeVar

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, defs, helper

from sweep.graph import walk
from sweep.graph.hashing import tensor_hash

T = TypeVar("T")
Key = tuple[str, ...]
"""The way to a subgraph, then a value's name: sibling branches may use the same names."""


@dataclass(frozen=True)
class Changes(Generic[T]):
    """Each by its value's name. What was modified is given as it is afterwards."""

    added: tuple[tuple[str, T], ...]
    removed: tuple[tuple[str, T], ...]
    modified: tuple[tuple[str, T], ...]

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.modified)


@dataclass(frozen=True)
class Diff:
    nodes: Changes[NodeProto]
    constants: Changes[TensorProto]
    produced: tuple[NodeProto, ...]
    """The nodes that are new or have other attributes, without those that were only rewired."""

    def __bool__(self) -> bool:
        return bool(self.nodes or self.constants)


def diff(old: ModelProto, new: ModelProto, old_folder: Path, new_folder: Path) -> Diff:
    """Compare two models, whose external data lies in the folders.

    It is no change when a tensor moves to external data, or from a Constant to an initializer.
    Weights are read only where the two models describe them differently.
    """

    def same_tensor(a: TensorProto, b: TensorProto) -> bool:
        if old_folder == new_folder and a == b:
            return True
        alike = (a.data_type, a.dims) == (b.data_type, b.dims)
        return alike and tensor_hash(a, old_folder) == tensor_hash(b, new_folder)

    def same_node(a: NodeProto, b: NodeProto) -> bool:
        return (a.input, a.output) == (b.input, b.output) and _same_operation(a, b, opsets)

    before, after, opsets = _Parts(old), _Parts(new), walk.opsets(new)
    produced = tuple(
        node
        for key, node in after.nodes.items()
        if key not in before.nodes or not _same_operation(before.nodes[key], node, opsets)
    )
    return Diff(
        _changes(before.nodes, after.nodes, same_node),
        _changes(before.constants, after.constants, same_tensor),
        produced,
    )


class _Parts:
    def __init__(self, model: ModelProto) -> None:
        self.nodes: dict[Key, NodeProto] = {}
        self.constants: dict[Key, TensorProto] = {}
        self.add_graph(model.graph, ())
        for function in model.functions:
            self.add_nodes(function.node, (function.domain, function.name, function.overload))

    def add_graph(self, graph: GraphProto, scope: Key) -> None:
        self.constants.update({(*scope, tensor.name): tensor for tensor in graph.initializer})
        self.add_nodes(graph.node, scope)

    def add_nodes(self, nodes: Iterable[NodeProto], scope: Key) -> None:
        for node in nodes:
            name = next(filter(None, node.output), "")
            if (tensor := walk.constant_tensor(node)) is not None:
                self.constants[*scope, name] = tensor
                continue
            # With the operator in its key, a fused node reads as one removed and one added.
            self.nodes[*scope, node.op_type, name] = node
            for found in node.attribute:
                for index, graph in enumerate([found.g] if found.HasField("g") else found.graphs):
                    self.add_graph(graph, (*scope, name, found.name, str(index)))


def _changes(
    old: Mapping[Key, T], new: Mapping[Key, T], same: Callable[[T, T], bool]
) -> Changes[T]:
    return Changes(
        added=tuple((key[-1], item) for key, item in new.items() if key not in old),
        removed=tuple((key[-1], item) for key, item in old.items() if key not in new),
        modified=tuple(
            (key[-1], item) for key, item in new.items() if key in old and not same(old[key], item)
        ),
    )


def _same_operation(a: NodeProto, b: NodeProto, opsets: Mapping[str, int]) -> bool:
    """Spelling out an attribute's default, as ONNX Runtime does, is no change."""
    if a == b:
        return True
    if walk.domain(a.domain) != walk.domain(b.domain):
        return False
    old, new = _attributes(a), _attributes(b)
    defaults = _defaults(b.op_type, walk.domain(b.domain), opsets.get(walk.domain(b.domain), 1))
    if defaults is None:  # Not one of ONNX's operators, so a new attribute is taken for a default.
        return new | old == new
    return defaults | old == defaults | new


def _attributes(node: NodeProto) -> dict[str, object]:
    """Without subgraphs, whose nodes are compared one by one."""
    plain = (found for found in node.attribute if not found.HasField("g") and not found.graphs)
    return {found.name: found.ref_attr_name or walk.attribute(node, found.name) for found in plain}


@cache
def _defaults(operator: str, domain: str, opset: int) -> dict[str, object] | None:
    try:
        attributes = defs.get_schema(operator, opset, domain).attributes
    except defs.SchemaError:
        return None
    values = {name: found.default_value for name, found in attributes.items()}
    return {name: helper.get_attribute_value(value) for name, value in values.items() if value.type}
