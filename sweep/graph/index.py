"""Who makes and who reads each value of a light model, for all code that only reads one.

What rewrites a graph has onnx-ir's index instead. Loading that takes longer than a whole analysis.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from sweep.graph import walk
from sweep.graph.operators import TRANSPARENT

_IN_A_SUBGRAPH = -1


class Index:
    """Each table is made when it is first needed."""

    def __init__(self, of: GraphProto | ModelProto) -> None:
        """Of a model, it takes the subgraphs and functions too, as if they were one graph."""
        graphs = walk.all_graphs(of) if isinstance(of, ModelProto) else [of]
        self.listed = list(walk.all_nodes(of) if isinstance(of, ModelProto) else of.node)
        self.weights = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """In order, and without those that have no output. `listed` is as in the file."""
        return [node for node in walk.in_order(self.listed) if node.output]

    def numbers(self, nodes: Iterable[NodeProto]) -> list[int]:
        """Their places in `listed`."""
        return [self._numbers[id(node)] for node in nodes]

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return {id(node): number for number, node in enumerate(self.listed)}

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        return {name: node for node in self.listed for name in node.output if name}

    @cached_property
    def _readers(self) -> dict[str, list[tuple[NodeProto, int]]]:
        found = defaultdict(list)
        for node in self.listed:
            for slot, name in enumerate(node.input):
                found[name].append((node, slot))
            for name in walk.captures(node):
                found[name].append((node, _IN_A_SUBGRAPH))
        found.pop("", None)
        return found

    def readers(self, name: str) -> list[tuple[NodeProto, int]]:
        """Each node that takes the value itself, and at which input."""
        return [use for use in self._readers.get(name, ()) if use[1] != _IN_A_SUBGRAPH]

    def sources(self, node: NodeProto) -> list[NodeProto]:
        return [self.producers[name] for name in walk.reads(node) if name in self.producers]

    def followers(self, node: NodeProto) -> list[NodeProto]:
        uses = (use for name in node.output for use in self._readers.get(name, ()))
        return list({id(reader): reader for reader, _ in uses}.values())

    @cached_property
    def tensors(self) -> dict[str, TensorProto]:
        """The weights, and the values of Constant nodes."""
        stated = ((node, walk.constant_tensor(node)) for node in self.listed if node.output)
        return self.weights | {node.output[0]: value for node, value in stated if value is not None}

    @cached_property
    def constants(self) -> set[str]:
        """The weights, and what is computed from them alone."""
        names = {"", *self.weights}
        for node in self.nodes:
            draws = map(walk.may_draw, walk.nested([node]))
            if names.issuperset(walk.reads(node)) and not any(draws):
                names.update(node.output)
        return names

    def is_constant(self, node: NodeProto) -> bool:
        return self.constants.issuperset(node.output)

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
            for reader, slot in self.readers(pending.pop().output[0]):
                if slot == 0 and reader.output and reader.op_type in through:
                    pending.append(reader)
                elif slot == 0 and reader.output:
                    yield reader

    def needed_for(self, outputs: Iterable[str], given: Collection[str] = ()) -> list[NodeProto]:
        """The nodes that compute the outputs from the `given` values, in order."""
        wanted, kept = set(outputs), []
        for node in reversed(self.nodes):
            if any(name in wanted and name not in given for name in node.output):
                kept.append(node)
                wanted.update(walk.reads(node))
        return kept[::-1]
