"""A graph with all that is known of its tensors, as `shapes.infer` gives it."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from onnx import NodeProto, TensorProto

from sweep.graph import walk
from sweep.graph.folding import Array, Partial
from sweep.graph.layout import Shape
from sweep.graph.operators import TRANSPARENT


@dataclass(frozen=True, slots=True)
class Fact:
    """What is known of a tensor. A shape of None is of unknown rank."""

    elem_type: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    value: Partial | None = None

    def array(self) -> Array | None:
        return self.value.whole() if self.value else None


UNKNOWN = Fact()


@dataclass(frozen=True)
class Scope:
    """One graph: its nodes in order, and the facts of every name that it can see."""

    nodes: list[NodeProto]
    facts: ChainMap[str, Fact]
    initializers: frozenset[str]
    children: dict[tuple[str, str], "Scope"] = field(default_factory=dict)
    """The subgraphs, by their node's first output and their attribute."""

    def __getitem__(self, name: str) -> Fact:
        return self.facts.get(name, UNKNOWN)

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.nodes for name in node.output if name}

    @cached_property
    def consumers(self) -> dict[str, list[NodeProto]]:
        """The nodes that take a value as their first input: their data, as a rule."""
        found: dict[str, list[NodeProto]] = {}
        for node in self.nodes:
            for name in filter(None, node.input[:1]):
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def constants(self) -> set[str]:
        """The weights, and what is computed from them alone."""
        return walk.constant_names(self.nodes, self.initializers)

    def before(self, name: str) -> NodeProto | None:
        """The node that computes the value, seen through Q, DQ, Cast and the like."""
        node = self.producers.get(name)
        while node and node.op_type in TRANSPARENT and node.input:
            node = self.producers.get(node.input[0])
        return node

    def after(self, node: NodeProto, through: frozenset[str] = TRANSPARENT) -> Iterator[NodeProto]:
        """The nodes that take this one's output as their data, seen through those operators."""
        pending = [node]
        while pending:
            for consumer in self.consumers.get(pending.pop().output[0], ()):
                if consumer.op_type in through:
                    pending.append(consumer)
                else:
                    yield consumer

    def with_subgraphs(self) -> Iterator["Scope"]:
        yield self
        for child in self.children.values():
            yield from child.with_subgraphs()
