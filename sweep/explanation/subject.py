"""A configuration made ready to be looked into."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from onnx import GraphProto, ModelProto, NodeProto

from sweep.device.job import Job
from sweep.evaluate.compiled import before_compiling
from sweep.evaluate.inspector import Inspector
from sweep.graph import walk
from sweep.graph.align import rename, renamings
from sweep.graph.index import Index
from sweep.graph.lineage import Family, families, principals, stems
from sweep.graph.load import read_graph
from sweep.transform.draft import Draft


def label(node: NodeProto) -> str:
    """What a user calls the node: its name, or else its output's."""
    return node.name.strip() or next(filter(None, node.output), node.op_type).strip()


def working_copy(job: Job, folder: Path) -> Job:
    """The job on a copy of its model. Every node has a name, and pieces can be saved beside it."""
    draft = Draft.read(job.model)
    _name_every_node(draft.model)
    path = Path(mkdtemp(dir=folder)) / "model.onnx"
    draft.save(path, external_data=True)
    return replace(job, model=path)


def aligned_copy(first: Path, second: Path, folder: Path) -> Path:
    """The second model with the first one's tensor names. Its nodes keep their own."""
    draft = Draft.read(second)
    if not (names := renamings(read_graph(first).graph, draft.model.graph)):
        return second
    _name_every_node(draft.model)
    rename(draft.model.graph, names)
    draft.save(path := Path(mkdtemp(dir=folder)) / "model.onnx")
    return path


def _name_every_node(model: ModelProto) -> None:
    """In functions and subgraphs too, which a session may inline."""
    taken = {node.name for node in walk.all_nodes(model)}
    for node in (*model.graph.node, *walk.all_nodes(model)):
        if not node.name:
            names = (label(node) + "'" * marks for marks in count())
            node.name = next(name for name in names if name not in taken)
            taken.add(node.name)


@dataclass(frozen=True, eq=False)
class Lineage:
    """The model as given, and a graph that was made from it."""

    given: GraphProto
    derived: ModelProto

    @cached_property
    def families(self) -> list[Family]:
        return families(self.given, self.derived.graph)

    @cached_property
    def family_of(self) -> dict[int, Family]:
        """By the index of a derived node."""
        return {index: family for family in self.families for index in family.derived}

    @cached_property
    def order(self) -> list[int]:
        """The derived nodes, each after its sources."""
        index = Index(self.derived.graph)
        return index.numbers(index.nodes)

    @cached_property
    def _by_name(self) -> dict[str, int]:
        nodes = list(enumerate(self.derived.graph.node))
        outputs = {name: index for index, node in nodes for name in node.output}
        return outputs | {node.name: index for index, node in nodes}

    def find(self, name: str) -> int | None:
        """The derived node of this name, or the one after which a provider has named it."""
        return next((self._by_name[stem] for stem in stems(name) if stem in self._by_name), None)

    def operators(self, family: Family) -> tuple[str, ...]:
        return tuple(self.derived.graph.node[index].op_type for index in family.derived)

    def principals(self, family: Family) -> list[int]:
        return principals(self.given.node, family, self.operators(family))

    def name_of(self, index: int) -> str:
        """What the user's model calls a derived node."""
        if family := self.family_of.get(index):
            return label(self.given.node[self.principals(family)[0]])
        return label(self.derived.graph.node[index])

    def members(self) -> Iterator[tuple[int, Family]]:
        return ((index, family) for family in self.families for index in family.original)


def before_placing(inspector: Inspector, given: GraphProto, job: Job) -> Lineage:
    """The graph that a provider is offered. The job is a working copy's."""
    saved = Path(mkdtemp(dir=job.model.parent)) / "basic.onnx"
    inspector.inspect(replace(before_compiling(job), save_optimized=saved), ())
    return Lineage(given, read_graph(saved))
