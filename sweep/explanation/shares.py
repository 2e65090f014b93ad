"""A profile in the terms of the user's model: by node, by operator and by module. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

from onnx import NodeProto

from sweep.explanation.profile import Profile, ProfiledNode
from sweep.explanation.records import Share, Time
from sweep.explanation.subject import Lineage, label
from sweep.graph.lineage import Family
from sweep.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS
from sweep.grouping import grouped

UNMAPPED = "(not mapped)"
_NO_MODULE = "(no module)"
_MOST_MODULES, _MOST_PARTS = 8, 5
_NUMBER = re.compile(r"(?<![a-zA-Z\d])\d+(?![a-zA-Z\d])")
Path = tuple[str, ...]


@dataclass(frozen=True)
class Spent:
    """A kernel's time, or its part of it, under one node of the model as given."""

    node: int | None
    name: str
    path: Path
    operator: str
    kernel: ProfiledNode
    time_us: float


Naming = Callable[[Spent], str]


def spent(profile: Profile) -> Iterator[Spent]:
    lineage = profile.lineage
    for kernel in profile.kernels:
        index = lineage.find(kernel.name)
        if index is None or (family := lineage.family_of.get(index)) is None:
            yield Spent(None, kernel.name, (), UNMAPPED, kernel, kernel.time_us)
            continue
        nodes = lineage.principals(family)
        operator, each_us = _operator(lineage, family, nodes, index), kernel.time_us / len(nodes)
        for node in nodes:
            own = lineage.given.node[node]
            yield Spent(node, label(own), path_of(own), operator, kernel, each_us)


def _operator(lineage: Lineage, family: Family, principals: list[int], derived: int) -> str:
    """The user's own operator, unless several have become one of another kind."""
    own, ran = lineage.given.node[principals[0]].op_type, lineage.derived.graph.node[derived]
    is_layer = len(principals) == 1 and own in CONVOLUTIONS | MATRIX_PRODUCTS
    return own if is_layer or len(family.original) == 1 else ran.op_type


def by_node(profile: Profile) -> dict[int | None, float]:
    """Microseconds by the index of a node. None has what was not mapped."""
    return {node: _us(own) for node, own in grouped((s.node, s) for s in spent(profile)).items()}


def summary(profile: Profile, pair: tuple[Profile, Profile] | None = None) -> Time:
    """`pair` is a before and an after, whose difference the groups then state."""
    opened, total_us = opened_modules(spent(profile)), profile.total_us or 1

    def module(each: Spent) -> str:
        path = _shown(_folded(each.path), opened)
        return UNMAPPED if each.node is None else "/".join(path) or _NO_MODULE

    def shares(group: Naming, part: Naming) -> tuple[Share, ...]:
        own, before, after = (_by(spent(p), group) for p in (profile, *(pair or (profile,) * 2)))
        found = []
        for name in list({**before, **after}):
            parts = {key: _us(inner) for key, inner in _by(own[name], part).items()}
            largest = sorted(parts, key=parts.__getitem__, reverse=True)[:_MOST_PARTS]
            delta_us = _us(after[name]) - _us(before[name])
            share = Share(
                name=name,
                nodes=len({each.name for each in own[name]}),
                time_share=_us(own[name]) / total_us,
                delta_share=pair and delta_us / (pair[0].total_us or 1),
                parts={key: round(parts[key] / total_us, 4) for key in largest},
            )
            found.append(share)
        return tuple(sorted(found, key=lambda share: -share.time_share))

    modules = shares(module, attrgetter("operator"))
    has_modules = any(share.name not in (_NO_MODULE, UNMAPPED) for share in modules)
    return Time(
        profiled_ms=profile.total_us / 1000,
        runs=profile.runs,
        operators=shares(attrgetter("operator"), attrgetter("name")),
        modules=modules if has_modules else (),
    )


def _by(times: Iterable[Spent], naming: Naming) -> dict[str, list[Spent]]:
    return grouped((naming(each), each) for each in times)


def _us(times: Iterable[Spent]) -> float:
    return sum(each.time_us for each in times)


def path_of(node: NodeProto) -> Path:
    """The modules in its name: `/encoder/layer.0/attention/Add`, or `layer1.0.conv1`."""
    parts = tuple(filter(None, node.name.split("/" if "/" in node.name else ".")))
    names_itself = len(parts) < 2 or parts[-1].lower().startswith(node.op_type.lower())
    return parts[:-1] if names_itself or "/" in node.name else parts


def _folded(path: Path) -> Path:
    """Repeated blocks are one."""
    return tuple(_NUMBER.sub("*", part) for part in path)


def opened_modules(times: Iterable[Spent]) -> set[Path]:
    """Those that are shown by their parts: the costliest, for as long as the list stays short."""
    weights: Counter[Path] = Counter()
    for each in times:
        weights[_folded(each.path)] += round(each.time_us)
    small, most = weights.total() / 50, weights.total() / 2
    opened: set[Path] = {()}

    def sizes(parents: set[Path]) -> Counter[Path]:
        found: Counter[Path] = Counter()
        for path, weight in weights.items():
            found[_shown(path, parents)] += weight
        return found

    def has_room(path: Path) -> bool:
        rows = sum(size > small for size in sizes(opened | {path}).values())
        return rows <= _MOST_MODULES * (2 if sizes(opened)[path] > most else 1)

    while closed := [p for p, size in sizes(opened).most_common() if size > small]:
        if (best := next((p for p in closed if p not in opened and has_room(p)), None)) is None:
            break
        opened.add(best)
    return opened


def _shown(path: Path, opened: Iterable[Path]) -> Path:
    return next((path[:n] for n in range(len(path)) if path[:n] not in opened), path)
