"""Which nodes of a model became which nodes of a graph that was derived from it.

Optimizers keep the name of a tensor that they leave in place, and name a new node after one that
it replaces. Those names pair some nodes. Every other node joins the pair that it is wired to.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from sweep.graph.index import Index
from sweep.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS, RESHAPES, TRANSPARENT
from sweep.grouping import grouped

_HEAVY = CONVOLUTIONS | MATRIX_PRODUCTS
_CONVERSIONS = RESHAPES | TRANSPARENT | {"Transpose", "ReorderOutput", "MemcpyToHost"}
_IMPLIED_BY_A_RANGE = ("Relu", "Clip")
"""Quantizing the node before one makes it needless."""
_ADDED_TO_A_NAME = re.compile(
    r"(_token_\d+|_(bn_|mul_)?nchwc|_nhwc|_quant|/\w+Fusion\w*/?|/sweep_\w+)$"
)


@dataclass(frozen=True)
class Family:
    """Nodes of the original, and those of the derived graph that do their work. By index."""

    original: tuple[int, ...]
    derived: tuple[int, ...]


def stems(name: str) -> Iterator[str]:
    """A node's name, then with less and less of what an optimizer or a recipe adds to one."""
    while name:
        yield name
        name, shortened = _ADDED_TO_A_NAME.subn("", name)
        if not shortened or name == "Transpose":  # So a change of layout is named, after no node.
            return


def principals(nodes: Sequence[NodeProto], family: Family, operators: Iterable[str]) -> list[int]:
    """The original nodes that stand for a family, whose derived nodes have these operators."""
    kept = set(operators)
    heavy = [index for index in family.original if nodes[index].op_type in _HEAVY]
    working = [index for index in family.original if nodes[index].op_type not in _CONVERSIONS]
    same = [index for index in working or family.original if nodes[index].op_type in kept]
    return heavy or (same or working or list(family.original))[-1:]


def families(original: GraphProto, derived: GraphProto) -> list[Family]:
    """In the original's order. Nodes that were folded away, or that stand for none, are in none."""
    old, new = _Wiring(original), _Wiring(derived)
    heads = _paired(old, new)  # Each derived node's family, named by one of its original nodes.
    members = {head: head for head in heads.values()}
    _join_conversions(old, new, heads, members)
    _spread(new, heads)
    _absorb_followers(old, new, heads, members)
    _absorb_sources(old, new, members)
    before = grouped((members.get(index), index) for index in old.order)
    after = grouped((heads.get(index), index) for index in new.order)
    named = dict.fromkeys(members[index] for index in old.order if index in members)
    return [Family(tuple(before[head]), tuple(after[head])) for head in named]


class _Wiring:
    """A graph's index, with each node as its number."""

    def __init__(self, graph: GraphProto) -> None:
        self.index = index = Index(graph)
        self.nodes, self.order = index.listed, index.numbers(index.nodes)
        self.maker = dict(
            zip(index.producers, index.numbers(index.producers.values()), strict=True)
        )
        self.named = {node.name: i for i, node in enumerate(self.nodes) if node.name}
        self.sources = [index.numbers(index.sources(node)) for node in self.nodes]
        self.readers = [index.numbers(index.followers(node)) for node in self.nodes]


def _paired(old: _Wiring, new: _Wiring) -> dict[int, int]:
    def candidates(node: NodeProto) -> Iterator[int | None]:
        for twin in (*map(old.maker.get, node.output), old.named.get(node.name)):
            if twin is not None and old.nodes[twin].op_type == node.op_type:
                yield twin
        yield from map(old.maker.get, node.output)
        for stem in stems(node.name):
            yield old.named.get(stem)
            yield old.maker.get(stem) if stem != node.name else None

    found = ((i, (c for c in candidates(n) if c is not None)) for i, n in enumerate(new.nodes))
    return {index: head for index, heads in found if (head := next(heads, None)) is not None}


def _join_conversions(
    old: _Wiring, new: _Wiring, heads: dict[int, int], members: dict[int, int]
) -> None:
    """A node that only turns a new tensor back into a known one belongs with what computed it."""
    for index in new.order:
        head, node = heads.get(index), new.nodes[index]
        if head is None or node.op_type not in _CONVERSIONS:
            continue
        source: int | None = index
        while old.nodes[head].op_type != node.op_type and source is not None:
            data = "".join(new.nodes[source].input[:1])
            source = None if data in old.maker else new.maker.get(data)
            if source in heads:
                _rename(head, heads[source], heads, members)
                break
    # A node that kept its name may have taken over a later node's output.
    for index, head in heads.items():
        for name in new.nodes[index].output:
            if name in old.maker:
                members.setdefault(old.maker[name], head)


def _rename(head: int, other: int, *tables: dict[int, int]) -> None:
    for table in tables:
        table.update([(index, other) for index, found in table.items() if found == head])


def _spread(new: _Wiring, heads: dict[int, int]) -> None:
    """A new node works for the node that reads it, or else for the one that it reads."""
    for index in reversed(new.order):
        _inherit(heads, index, new.readers[index])
    for index in new.order:
        _inherit(heads, index, new.sources[index])


def _inherit(table: dict[int, int], index: int, neighbours: Iterable[int]) -> None:
    if index not in table and (known := [table[n] for n in neighbours if n in table]):
        table[index] = known[0]


def _absorb_followers(
    old: _Wiring, new: _Wiring, heads: Mapping[int, int], members: dict[int, int]
) -> None:
    """A convolution in another layout may have swallowed the Add and the activation after it."""
    for index in sorted(heads, key=lambda index: -len(new.nodes[index].input)):
        node, last = new.nodes[index], heads[index]
        if node.op_type not in CONVOLUTIONS or node.output[0] in old.maker:
            continue
        while len(readers := old.readers[last]) == 1:
            last = readers[0]
            if old.nodes[last].op_type in _HEAVY:
                break
            if members.setdefault(last, heads[index]) != heads[index]:
                break


def _absorb_sources(old: _Wiring, new: _Wiring, members: dict[int, int]) -> None:
    """A node that is gone was fused into its reader, unless it was folded into a constant."""
    for index in (i for i in old.order if old.nodes[i].op_type in _IMPLIED_BY_A_RANGE):
        _inherit(members, index, old.sources[index][:1])
    for index in reversed(old.order):
        node = old.nodes[index]
        if not old.index.is_constant(node) and new.index.weights.keys().isdisjoint(node.output):
            _inherit(members, index, old.readers[index])
