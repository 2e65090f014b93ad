"""Products of an activation and a constant matrix, and the editing of their weights."""

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from sweep.build.draft import Draft
from sweep.build.precision.choice import chosen_nodes
from sweep.build.precision.prepare import graphs, in_order
from sweep.flags.recipe import Recipe
from sweep.graph import walk

MICROSOFT = "com.microsoft"
_PRODUCTS = {("", "MatMul"), ("", "Gemm"), (MICROSOFT, "Attention")}


@dataclass(frozen=True, eq=False)
class Site:
    """A node in its graph. Names alone do not do: the branches of an If may share them."""

    node: NodeProto
    graph: GraphProto
    outer_graphs: tuple[GraphProto, ...]
    constants: Mapping[str, TensorProto]

    @property
    def operator(self) -> tuple[str, str]:
        return walk.domain(self.node.domain), self.node.op_type

    def input(self, index: int) -> str:
        """Empty where an optional input is absent."""
        return self.node.input[index] if index < len(self.node.input) else ""


class WeightEditor:
    """Edits a copy of a prepared draft. Only the weights that are asked for are read."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.model = draft.copy()
        self._added: dict[str, TensorProto] = {}
        self.sites = list(_sites(self.model.graph, (), ChainMap(self._added)))
        self.readers: dict[str, list[Site]] = defaultdict(list)
        self.makers: dict[str, list[Site]] = defaultdict(list)
        for site in self.sites:
            for name in site.node.input:
                self.readers[name].append(site)
            for name in site.node.output:
                self.makers[name].append(site)
        self.outputs = {value.name for graph in graphs(self.model) for value in graph.output}
        self._names = set(self.makers)
        for graph in graphs(self.model):
            self._names.update(value.name for value in graph.input)
            self._names.update(tensor.name for tensor in graph.initializer)
        self._removed: list[Site] = []

    def chosen(self, recipe: Recipe) -> list[Site]:
        nodes = chosen_nodes(self.model, recipe)
        wanted = set(map(id, nodes))  # Protobuf hands out one object for a message in use.
        return [site for site in self.sites if id(site.node) in wanted]

    def weight(self, site: Site, index: int) -> TensorProto | None:
        """That input, where it is a float32 constant that is not empty."""
        tensor = site.constants.get(site.input(index))
        usable = tensor is not None and tensor.data_type == TensorProto.FLOAT and all(tensor.dims)
        return tensor if usable else None

    def values(self, site: Site, index: int) -> np.ndarray:
        return self.draft.values(site.constants[site.input(index)])

    def is_product(self, site: Site) -> bool:
        """Whether it multiplies the last axis of its first input by a constant matrix."""
        weight = self.weight(site, 1) if site.operator in _PRODUCTS else None
        transposes = walk.attribute(site.node, "transA", 0)
        return weight is not None and len(weight.dims) == 2 and not transposes

    def matrix(self, site: Site) -> np.ndarray:
        """A product's weights, with a row for each input channel."""
        return as_stored(site, self.values(site, 1))

    def new_name(self, stem: str) -> str:
        names = (f"{stem}_{number}" if number else stem for number in itertools.count())
        self._names.add(name := next(name for name in names if name not in self._names))
        return name

    def constant(self, stem: str, values: np.ndarray) -> str:
        """It goes to the main graph, where every subgraph sees it."""
        name = self.new_name(stem)
        self.model.graph.initializer.append(numpy_helper.from_array(values, name))
        self._added[name] = self.model.graph.initializer[-1]
        return name

    def append(
        self, site: Site, op_type: str, inputs: Sequence[str], stem: str, **more: Any
    ) -> str:
        """A new node in the site's graph. Returns its output."""
        name = self.new_name(stem)
        site.graph.node.append(helper.make_node(op_type, inputs, [name], name, **more))
        return name

    def remove(self, site: Site) -> None:
        self._removed.append(site)

    def finish(self) -> Draft:
        """The edited model, in order, and without the weights that nothing reads any more."""
        for site in self._removed:
            site.graph.node.remove(site.node)
        nodes = list(walk.nested(self.model.graph.node))
        used = self.outputs.union(*(node.input for node in nodes))
        for graph in graphs(self.model):
            for index in reversed(range(len(graph.initializer))):
                if graph.initializer[index].name not in used:
                    del graph.initializer[index]
        if MICROSOFT in {node.domain for node in nodes} - walk.opsets(self.model).keys():
            self.model.opset_import.add(domain=MICROSOFT, version=1)
        return self.draft.with_model(in_order(self.model))


def as_stored(site: Site, matrix: np.ndarray) -> np.ndarray:
    """Between a row for each input channel and the node's own layout, in either direction."""
    return matrix.T if walk.attribute(site.node, "transB", 0) else matrix


def _sites(
    graph: GraphProto, around: tuple[GraphProto, ...], outer: ChainMap[str, TensorProto]
) -> Iterator[Site]:
    constants = outer.new_child({tensor.name: tensor for tensor in graph.initializer})
    for node in graph.node:
        yield Site(node, graph, around, constants)
        for subgraph in walk.subgraphs(node):
            yield from _sites(subgraph, (graph, *around), constants)
