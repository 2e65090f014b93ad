"""A model for each listed size, and for each phase of a decoder."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import product

from sweep.errors import SweepError
from sweep.graph.load import read_graph
from sweep.study.catalog import ModelEntry
from sweep.targets import Target
from sweep.workload.dims import require_axes
from sweep.workload.shapes import OpenAxes, open_axes
from sweep.workload.sources import graph_only, is_zoo

MAX_SIZES = 64

AxesOf = Callable[[str], OpenAxes | None]
"""Of a source. None where it cannot be read, which its cells will report."""


def axes_reader() -> AxesOf:
    """It reads each model once."""

    @cache
    def axes_of(source: str) -> OpenAxes | None:
        if is_zoo(source):  # All have static shapes, and would have to be unpacked to show it.
            return OpenAxes()
        try:
            return open_axes(read_graph(graph_only(source)))
        except SweepError:
            return None

    return axes_of


def require_known(names: Iterable[str], sources: Iterable[str], axes_of: AxesOf) -> None:
    """Each name has to suit one of the models. One that cannot be read may be that one."""
    if wanted := list(names):
        found = [axes_of(source) for source in sources]
        if None not in found:
            require_axes(wanted, [axes for axes in found if axes])


def at_each_size(entry: ModelEntry, axes: OpenAxes | None, target: Target) -> list[ModelEntry]:
    """One entry keeps the model's name. Each of several is named for its size."""
    lists = {n: sizes for n, sizes in entry.size_lists.items() if not axes or axes.has(n)}
    if (count := math.prod(map(len, lists.values()))) > MAX_SIZES:
        raise SweepError(
            f"{entry.name} would be timed at {count} sizes, and the limit is {MAX_SIZES}. "
            "List fewer."
        )
    # A list for an axis that this model lacks is noted in its cell, as one size would be.
    common = {**entry.dims, **{name: sizes[0] for name, sizes in entry.size_lists.items()}}
    listed = [dict(zip(lists, sizes, strict=True)) for sizes in product(*lists.values())]
    if axes and len({tuple(axes.sizes(common | each).dims.values()) for each in listed}) < count:
        raise SweepError(
            f"Two of {', '.join(common)} name the same axis of {entry.name}, so the list of "
            "sizes would have no effect. Give the axis one name."
        )
    # Where shapes are static, the samples have to be of the size that is timed.
    static = target.needs_static_shapes
    phases = (
        axes.phases(common) if axes and not (entry.inputs or (static and entry.samples)) else {}
    )
    members = {
        _label(each, phase): replace(
            entry,
            dims=common | each | (dims if static else {}),
            phase_dims={} if static else dims,
            size_lists={},
        )
        for each in listed
        for phase, dims in (phases or {"": {}}).items()
    }
    if len(members) == 1:
        return list(members.values())
    return [
        replace(member, name=f"{entry.name}[{label}]", family=entry.name)
        for label, member in members.items()
    ]


def _label(dims: Mapping[str, int], phase: str) -> str:
    return ",".join(filter(None, (*(f"{name}={size}" for name, size in dims.items()), phase)))
