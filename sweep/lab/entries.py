"""A request's models with its inputs and limits, at each size and each phase of a decoder."""

import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

from sweep.errors import SweepError
from sweep.evaluate.accuracy.limits import parse_limits
from sweep.files import at_home
from sweep.graph.load import read_graph
from sweep.lab.request import Request
from sweep.study.catalog import ModelEntry, entries_of, read_pipeline
from sweep.targets import TARGETS, Target
from sweep.workload.dims import Dims, one_size, require_axes, split_dims
from sweep.workload.pipelines.layout import NEW_TOKENS
from sweep.workload.samples.feeds import Spool, spool
from sweep.workload.samples.load import SamplesArgument
from sweep.workload.samples.readers import medium_of
from sweep.workload.shapes import OpenAxes, open_axes
from sweep.workload.sources import expand, graph_only, is_zoo
from sweep.workload.usercode import UserFunction, packed
from sweep.workspace import PathLike

MAX_SIZES = 64


def with_samples_kept(request: Request) -> Request:
    """An iterable is used up by reading it, so it goes to disk first."""
    given = request.samples
    if given is None or isinstance(given, str | os.PathLike | Spool):
        return request
    return replace(request, samples=spool(map(packed, given) if request.pipeline else given))


def named_by(request: Request, models: Sequence[PathLike]) -> tuple[ModelEntry, ...]:
    """The models or the workloads that these sources are, with the request's samples."""
    return entries_of(models, _samples(request.samples), read_pipeline(request.pipeline))


def one_or_whole(request: Request, other: PathLike | None = None) -> list[ModelEntry]:
    """For a command that takes one model or one job: that, and then the `other` model."""
    sources = [os.fspath(each) for each in request.models]
    if not sources or (len(sources) > 1 and not request.pipeline):
        raise SweepError("Name one model, or several with the pipeline that calls them.")
    found = named_by(request, sources)[0] if request.pipeline or request.samples else None
    if found and found.pipeline:
        if other:
            raise SweepError("explain takes one job. To time two against each other, use compare.")
        return with_one_size([found], request)
    sources += [] if other is None else [os.fspath(other)]
    return with_one_size((ModelEntry(expand(each)[0].name, each) for each in sources), request)


def with_inputs(entries: Iterable[ModelEntry], request: Request) -> list[ModelEntry]:
    """What the command line says of inputs and limits goes over what the catalog does."""
    inputs = existing(request.inputs, "inputs")
    preprocessor = existing(request.preprocessor, "file")
    samples, limits = _samples(request.samples), parse_limits(request.accuracy or ())
    libraries = [str(Path(library).absolute()) for library in request.op_libraries]
    return [
        replace(
            _with_dims(entry, request.dims),
            inputs=inputs or entry.inputs,
            op_libraries=(*entry.op_libraries, *libraries),
            samples=samples or entry.samples,
            preprocessor=preprocessor or entry.preprocessor,
            limits=tuple({limit.metric: limit for limit in (*entry.limits, *limits)}.values()),
        )
        for entry in entries
    ]


def _with_dims(entry: ModelEntry, given: Dims) -> ModelEntry:
    dims, size_lists = split_dims({**entry.dims, **entry.size_lists, **given})
    return replace(entry, dims=dims, size_lists=size_lists)


def _samples(given: SamplesArgument | None) -> Path | Spool | None:
    if not isinstance(given, str | os.PathLike):
        return given if given is None or isinstance(given, Spool) else spool(given)
    is_function = UserFunction.read(os.fspath(given), None) is not None
    return at_home(given).absolute() if is_function else existing(given, "samples")


def existing(path: PathLike | None, what: str) -> Path | None:
    if path and not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise SweepError(f"Cannot find the {what} {path}. Check the path.")
    return Path(path).absolute() if path else None


def with_one_size(entries: Iterable[ModelEntry], request: Request) -> list[ModelEntry]:
    """As `with_inputs`, for a command that takes one size."""
    found = with_inputs(entries, request)
    _require_known(one_size(request.dims), (_axes_in(entry, entry.source) for entry in found))
    return found


def at_each_size(
    entries: Sequence[ModelEntry], targets: Sequence[str], dims: Dims
) -> list[tuple[ModelEntry, str]]:
    """Each model at each of its sizes, with a target. A target's own file may have other axes."""
    axes_of = cache(_axes_of)
    files = [(e, t, _axes_in(e, e.source_on(t), axes_of)) for e in entries for t in targets]
    names = dict.fromkeys((*dims, *(name for entry in entries for name in entry.size_lists)))
    _require_known(names, (axes for _, _, axes in files))
    cells = [(sized, t) for entry, t, axes in files for sized in _sized(entry, axes, TARGETS[t])]
    for (name, _), count in Counter((e.name, target) for e, target in cells).most_common(1):
        if count > 1:
            raise SweepError(f"'{name}' names a model, and a size of another. Rename one.")
    return cells


def _axes_of(source: str) -> OpenAxes | None:
    """None where it cannot be read, which its cells will report."""
    if is_zoo(source):  # All have static shapes, and would have to be unpacked to show it.
        return OpenAxes()
    try:
        return open_axes(read_graph(graph_only(source)))
    except SweepError:
        return None


def _axes_in(
    entry: ModelEntry, source: str, axes_of: Callable[[str], OpenAxes | None] = _axes_of
) -> OpenAxes | None:
    job = entry.pipeline
    if not (job and (entry.inputs or job.function or medium_of(entry.samples))):
        return axes_of(source)  # A stream's chunks have the sizes of its one model, too.
    if entry.inputs or {*entry.dims, *entry.size_lists} - {NEW_TOKENS}:
        raise SweepError(
            f"The samples of {entry.name} decide its inputs and their sizes. Leave out --inputs, "
            f"and every --dim but {NEW_TOKENS}."
        )
    return None


def _require_known(names: Collection[str], models: Iterable[OpenAxes | None]) -> None:
    """Each name has to suit one of the models. One that cannot be read may be that one."""
    if names and None not in (found := list(models)):
        require_axes(names, [axes for axes in found if axes])


def _sized(entry: ModelEntry, axes: OpenAxes | None, target: Target) -> list[ModelEntry]:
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
