"""Who computes and who reads each tensor of a prepared model, whose names are unique."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from onnx import NodeProto, TensorProto

from sweep.build.draft import Draft
from sweep.build.precision.prepare import graphs, weights
from sweep.graph import walk
from sweep.graph.operators import RESHAPES

MOVERS = RESHAPES | {
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "Identity", "MaxPool"),
    *("Resize", "Slice", "SpaceToDepth", "Split", "Tile", "Transpose"),
}
"""They pick, place or blend the elements of their first input, and so keep its range."""
_MEASURES = ("Shape", "Size")


class Wiring:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.nodes = [node for node in walk.nested(draft.model.graph.node) if node.output]
        self.stored = weights(draft.model)
        self.results = {value.name for graph in graphs(draft.model) for value in graph.output}
        self.producers = {name: node for node in self.nodes for name in node.output if name}
        self._homes = {
            name: index
            for index, graph in enumerate(graphs(draft.model))
            for node in graph.node
            for name in node.output
        }
        self.measured = {node.input[0] for node in self.nodes if node.op_type in _MEASURES}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input if node.op_type not in _MEASURES else ():
                self.readers[name].append(node)

    def constant(self, name: str) -> np.ndarray | None:
        """The values of a float32 weight."""
        tensor = self.stored.get(name)
        if tensor is None or tensor.data_type != TensorProto.FLOAT:
            return None
        return self.draft.values(tensor)

    def sole_reader(self, name: str) -> NodeProto | None:
        """The one node that needs the values of a computed tensor, if it is in the same graph."""
        readers = self.readers[name]
        if len(readers) != 1 or name in self.results:
            return None
        return readers[0] if self._homes[readers[0].output[0]] == self._homes[name] else None

    def downstream(self, names: Iterable[str], through: Callable[[NodeProto], bool]) -> set[str]:
        """The names, and what such nodes compute from them."""
        found = set(names)
        for node in self.nodes:
            if not found.isdisjoint(node.input) and through(node):
                found.update(filter(None, node.output))
        return found

    def upstream(self, names: Iterable[str], through: Callable[[NodeProto], bool]) -> set[str]:
        """The names, and what such nodes compute them from."""
        found = set(names)
        for node in reversed(self.nodes):
            if not found.isdisjoint(node.output) and through(node):
                found.update(filter(None, node.input))
        return found
