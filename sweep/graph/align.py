"""Giving a second export of a model the first one's tensor names, where their graphs agree."""

from collections import defaultdict
from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from sweep.graph import walk
from sweep.graph.index import Index


def renamings(first: GraphProto, second: GraphProto) -> dict[str, str]:
    """New names for the second graph's tensors. Empty where its names agree already."""
    pairs = _Pairs(first, second)
    pairs.forwards()
    pairs.backwards()
    moved = {theirs: ours for theirs, ours in pairs.found.items() if theirs != ours}
    names = {name for node in walk.nested(second.node) for name in (*node.input, *node.output)}
    in_the_way = (names | {t.name for t in second.initializer}) & set(moved.values()) - moved.keys()
    return moved | {name: f"{name}/second" for name in in_the_way}


def rename(graph: GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for tensor in graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
        for inner in walk.subgraphs(node):
            rename(inner, names)


class _Pairs:
    """From both ends, so that a difference in the middle hides only itself."""

    def __init__(self, first: GraphProto, second: GraphProto) -> None:
        self.first, self.second = Index(first), Index(second)
        # The interface keeps its names.
        self.found = {value.name: value.name for value in (*second.input, *second.output)}
        self.taken = {*self.found, *(value.name for value in (*first.input, *first.output))}

    def forwards(self) -> None:
        ours, theirs = self.first.constants, self.second.constants
        waiting: dict[tuple[str | None, ...], list[NodeProto]] = defaultdict(list)
        for node in (node for node in self.first.nodes if not ours.issuperset(node.output)):
            waiting[node.op_type, *("" if n in ours else n for n in node.input)].append(node)
        for node in (node for node in self.second.nodes if not theirs.issuperset(node.output)):
            reads = ("" if name in theirs else self.found.get(name) for name in node.input)
            if twins := waiting.get((node.op_type, *reads)):
                twin = next((each for each in twins if each.input == node.input), twins[0])
                twins.remove(twin)
                self._pair(twin, node)

    def backwards(self) -> None:
        for node in reversed(self.second.nodes):
            twin = self.first.producers.get(self.found.get(node.output[0], ""))
            if twin and twin.op_type == node.op_type:
                self._pair(twin, node)

    def _pair(self, ours: NodeProto, theirs: NodeProto) -> None:
        for sides in ((ours.input, theirs.input), (ours.output, theirs.output)):
            for old, new in zip(*sides, strict=False):
                alike = (old in self.first.constants) == (new in self.second.constants)
                if old and new and alike and old not in self.taken and new not in self.found:
                    self.found[new] = old
                    self.taken.add(old)
