"""A profile in the terms of the user's model: by node, by operator and by module. Pure."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from sweep.explanation.profile import Kernel, Profile
from sweep.explanation.records import Share, Time
from sweep.explanation.subject import Lineage
from sweep.graph.lineage import Family
from sweep.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS

UNMAPPED = "(not mapped)"
_NO_MODULE = "(no module)"
_MOST_MODULES = 8
_NUMBER = re.compile(r"(?<![a-zA-Z\d])\d+(?![a-zA-Z\d])")
Path = tuple[str, ...]


@dataclass(frozen=True)
class Spent:
    """A kernel's time, or its part of it, under one node of the model as given."""

    node: int | None
    operator: str
    kernel: Kernel
    time_us: float


def spent(profile: Profile) -> Iterator[Spent]:
    lineage = profile.lineage
    for kernel in profile.kernels:
        index = lineage.find(kernel.name)
        if index is None or (family := lineage.family_of.get(index)) is None:
            yield Spent(None, UNMAPPED, kernel, kernel.time_us)
            continue
        nodes = lineage.principals(family)
        for node in nodes:
            operator = _operator(lineage, family, nodes, index)
            yield Spent(node, operator, kernel, kernel.time_us / len(nodes))


def _operator(lineage: Lineage, family: Family, principals: list[int], derived: int) -> str:
    """The user's own operator, unless several have become one of another kind."""
    own, ran = lineage.given.node[principals[0]].op_type, lineage.derived.graph.node[derived]
    is_layer = len(principals) == 1 and own in CONVOLUTIONS | MATRIX_PRODUCTS
    return own if is_layer or len(family.original) == 1 else ran.op_type


def by_node(profile: Profile) -> dict[int | None, float]:
    """Microseconds by the index of a node. None has what was not mapped."""
    times_us: dict[int | None, float] = defaultdict(float)
    for each in spent(profile):
        times_us[each.node] += each.time_us
    return dict(times_us)


def summary(profile: Profile, pair: tuple[Profile, Profile] | None = None) -> Time:
    """`pair` is a before and an after, whose difference the groups then state."""
    given, total_us = profile.lineage.given, profile.total_us or 1
    paths = module_paths(given, by_node(profile))

    def shares(by_module: bool) -> tuple[Share, ...]:
        own = _groups(profile, paths if by_module else None)
        before, after = (_groups(p, paths if by_module else None) for p in pair or (profile,) * 2)
        found = (
            Share(
                name=name,
                nodes=len(own[name][0]),
                time_share=own[name][1] / total_us,
                delta_share=pair and (after[name][1] - before[name][1]) / (pair[0].total_us or 1),
            )
            for name in list({**before, **after})
        )
        return tuple(sorted(found, key=lambda share: -share.time_share))

    return Time(
        profiled_ms=profile.total_us / 1000,
        runs=profile.runs,
        operators=shares(by_module=False),
        modules=shares(by_module=True) if len(set(paths.values())) > 1 else (),
    )


def _groups(
    profile: Profile, modules: Mapping[int, str] | None
) -> dict[str, tuple[set[object], float]]:
    groups: dict[str, tuple[set[object], float]] = defaultdict(lambda: (set(), 0.0))
    for each in spent(profile):
        name = each.operator if modules is None or each.node is None else modules[each.node]
        nodes, time_us = groups[name]
        nodes.add(each.kernel.name if each.node is None else each.node)
        groups[name] = nodes, time_us + each.time_us
    return groups


def path_of(node: NodeProto) -> Path:
    """The modules in its name: `/encoder/layer.0/attention/Add`, or `layer1.0.conv1`."""
    parts = tuple(filter(None, node.name.split("/" if "/" in node.name else ".")))
    names_itself = len(parts) < 2 or parts[-1].lower().startswith(node.op_type.lower())
    return parts[:-1] if names_itself or "/" in node.name else parts


def module_paths(given: GraphProto, times_us: Mapping[int | None, float]) -> dict[int, str]:
    """Each node's module. Repeated blocks are one, and the costliest are opened while they fit."""
    paths = [tuple(_NUMBER.sub("*", part) for part in path_of(node)) for node in given.node]
    weights: Counter[Path] = Counter()
    for index, path in enumerate(paths):
        weights[path] += round(times_us.get(index, 0))
    small = weights.total() / 100
    opened: set[Path] = {()}

    def sizes(parents: set[Path]) -> Counter[Path]:
        found: Counter[Path] = Counter()
        for path, weight in weights.items():
            found[_shown(path, parents)] += weight
        return found

    def fits(path: Path) -> bool:
        return sum(size > small for size in sizes(opened | {path}).values()) <= _MOST_MODULES

    while closed := [p for p, size in sizes(opened).most_common() if size > small]:
        if (best := next((p for p in closed if p not in opened and fits(p)), None)) is None:
            break
        opened.add(best)
    return {index: "/".join(_shown(path, opened)) or _NO_MODULE for index, path in enumerate(paths)}


def _shown(path: Path, opened: Iterable[Path]) -> Path:
    return next((path[:n] for n in range(len(path)) if path[:n] not in opened), path)
