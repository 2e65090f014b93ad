"""Which nodes became which, between two configurations of one model. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from sweep.explanation.records import Change
from sweep.explanation.subject import Lineage, label
from sweep.graph.diff import Diff


@dataclass(frozen=True)
class Form:
    """One configuration: its file, what its session runs, and that one's time by node."""

    file: Lineage
    session: Lineage
    times_us: Mapping[int | None, float] | None = None


def touched(diff: Diff, nodes: Iterable[NodeProto]) -> set[str]:
    """The outputs of the nodes that are new, or have other attributes or weights."""
    weights = {name for name, _ in diff.constants.modified}
    reweighted = (node for node in nodes if not weights.isdisjoint(node.input))
    return {name for node in (*diff.produced, *reweighted) for name in node.output}


def find_changes(before: Form, after: Form, edited: Collection[str]) -> list[Change]:
    """In the model's order. `edited` is what `touched` gives for the two files."""
    lineages = before.file, after.file, before.session, after.session
    given, changes = before.file.given.node, []
    sides = [_derived_by_node(lineage) for lineage in lineages]
    for group in _groups(len(given), lineages):
        old, new, ran_old, ran_new = (
            _computing(lineage, {index for node in group for index in side[node]})
            for lineage, side in zip(lineages, sides, strict=True)
        )
        is_edited = _census(old) != _census(new) or any(n.output[0] in edited for n in new)
        same_kernels = _census(ran_old) == _census(ran_new)
        if not is_edited and same_kernels:
            continue
        old, new = (old, new) if is_edited else (ran_old, ran_new)
        change = Change(
            before=tuple(label(given[index]) for index in group),
            after=tuple(map(label, new)),
            before_ops=tuple(node.op_type for node in old),
            after_ops=tuple(node.op_type for node in new),
            same_kernels=same_kernels and _census(old) != _census(new),
            delta_share=_delta_share(before, after, group),
        )
        changes.append(change)
    return changes + _strangers(before, after)


def _computing(lineage: Lineage, indices: Iterable[int]) -> list[NodeProto]:
    nodes = (lineage.derived.graph.node[index] for index in sorted(indices))
    return [node for node in nodes if node.op_type != "Constant"]


def _strangers(before: Form, after: Form) -> list[Change]:
    """The nodes of the second file that stand for none of the first."""
    everything = range(len(after.file.derived.graph.node))
    new = _computing(after.file, everything - after.file.family_of.keys())
    change = Change(
        before=(),
        after=tuple(map(label, new)),
        after_ops=tuple(node.op_type for node in new),
        delta_share=_delta_share(before, after, [None]),
    )
    return [change] if new else []


def _delta_share(before: Form, after: Form, nodes: Iterable[int | None]) -> float | None:
    old, new = before.times_us, after.times_us
    if not (old and new and (total_us := sum(old.values()))):
        return None
    return sum(new.get(node, 0) - old.get(node, 0) for node in nodes) / total_us


def _census(nodes: Iterable[NodeProto]) -> Counter[tuple[str, str]]:
    return Counter((node.domain, node.op_type) for node in nodes)


def _derived_by_node(lineage: Lineage) -> dict[int, tuple[int, ...]]:
    return defaultdict(tuple, {index: family.derived for index, family in lineage.members()})


def _groups(count: int, lineages: Sequence[Lineage]) -> list[list[int]]:
    """The model's nodes, such that no family of any lineage is split."""
    groups = [frozenset([index]) for index in range(count)]
    for family in (family for lineage in lineages for family in lineage.families):
        joined = frozenset[int]().union(*{groups[index] for index in family.original})
        for index in joined:
            groups[index] = joined
    return [sorted(group) for group in dict.fromkeys(groups)]
