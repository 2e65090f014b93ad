"""What was asked for, as the tasks of a run's cells."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeGuard

from sweep.catalog import (
    MAX_TRIALS,
    Catalog,
    Hypotheses,
    ModelEntry,
    entries_of,
    find_catalog,
    read_catalog,
)
from sweep.cell.task import SEARCH_S, CellTask, Options, Tuning
from sweep.check.accuracy.limits import parse_limits
from sweep.documents import parse
from sweep.errors import SweepError, choose, spelling, unknown
from sweep.flags.parse import combine, parse_flags, suits
from sweep.flags.settings import session_settings
from sweep.models.dims import Dims, one_size, split_dims
from sweep.models.samples import SamplesArgument
from sweep.models.samples.spool import Spool, spool
from sweep.models.sources import ModelRef, unique_names
from sweep.objective import Objective
from sweep.plan import NAMED_HYPOTHESES
from sweep.protocol import AUTO, Protocol
from sweep.runner.loop import TUNE, Order
from sweep.runner.sizes import at_each_size, axes_reader, require_known
from sweep.targets import TARGETS, get_target, installed_targets
from sweep.timing.names import BASELINE
from sweep.usercode import UserFunction
from sweep.worker.energy import require_meter
from sweep.worker.runtimes import get_runtime
from sweep.workspace import PathLike, Workspace

DEFAULT_CATALOG = "demo"
_OVERHEAD_S = 2.5
_UNITS_S = {"h": 3600, "m": 60, "min": 60, "s": 1}


@dataclass(frozen=True)
class Request:
    catalog: PathLike | None = None
    models: Sequence[PathLike] = ()
    targets: Sequence[str] = ()
    hypotheses: Sequence[str] = ()
    flags: Sequence[str] = ()
    """One more hypothesis, made of these."""
    baseline: Sequence[str] = ()
    protocol: Mapping[str, Any] = field(default_factory=dict)
    """What overrides the catalog's; None does not."""
    dims: Dims = field(default_factory=dict)
    inputs: PathLike | None = None
    op_libraries: Sequence[PathLike] = ()
    force: bool = False
    options: Options = field(default_factory=Options)
    budget: str | float | None = None
    resume: bool = False
    shard: str | None = None
    scheduler: str | None = None
    samples: SamplesArgument | None = None
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None
    preprocessor: PathLike | None = None


def make_order(kind: str, request: Request, workspace: Workspace) -> Order:
    """The cells, model by model. With no target named anywhere, there is one for every target."""
    catalog = _catalog(request, workspace)
    named = tuple(dict.fromkeys(get_target(name).name for name in request.targets))
    targets = named or catalog.targets or tuple(installed_targets())
    hypotheses = _hypotheses(request, catalog, targets)
    baselines = _baselines(request, catalog, targets)
    trials = {target: len(table or ()) + 1 for target, table in hypotheses.items()}
    _require_few(len(catalog.models) * sum(trials.values()))  # Before any model is read.
    _require_runtimes(
        [*baselines.values(), *(f for t in hypotheses.values() for f in (t or {}).values())]
    )
    tuning = _tuning(kind, request, catalog)
    protocol = catalog.protocol.replace(iterations=AUTO) if tuning else catalog.protocol
    options = replace(request.options, protocol=override(protocol, request.protocol))
    if kind == "nightly" and options.protocol.objective is not Objective.LATENCY:
        raise SweepError("nightly watches latency. Take `objective` out of the catalog's protocol.")
    if options.protocol.objective is Objective.ENERGY and not (
        request.scheduler or options.dry_run
    ):
        require_meter()
    cells = _cells(_with_inputs(catalog.models, request), targets, request.dims)
    _require_few(sum(trials[target] for _, target in cells))
    tasks = [
        CellTask(
            entry, t, options, baselines[t], hypotheses[t], request.force, t in named, tuning=tuning
        )
        for entry, t in cells
    ]
    return Order(
        kind,
        in_shard(tasks, request.shard) if request.shard else tasks,
        options,
        catalog.name,
        any_target=not named and not catalog.targets,
        budget_s=_search_budget_s(request, len({entry.name for entry, _ in cells}))
        if kind == TUNE
        else parse_budget(request.budget),
        resume=request.resume,
        shard=request.shard,
        scheduler=request.scheduler,
    )


def _require_few(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise SweepError(f"{trials} trials are over the limit of {MAX_TRIALS}. Split the catalog.")


def _cells(
    entries: Sequence[ModelEntry], targets: Sequence[str], dims: Dims
) -> list[tuple[ModelEntry, str]]:
    """Each model at each of its sizes, with a target. A target's own file may have other axes."""
    axes_of = axes_reader()
    files = [(e, target, e.sources.get(target, e.source)) for e in entries for target in targets]
    names = dict.fromkeys((*dims, *(name for entry in entries for name in entry.size_lists)))
    require_known(names, dict.fromkeys(source for _, _, source in files), axes_of)
    cells = [
        (sized, target)
        for entry, target, source in files
        for sized in at_each_size(entry, axes_of(source), TARGETS[target])
    ]
    for (name, _), count in Counter((e.name, target) for e, target in cells).most_common(1):
        if count > 1:
            raise SweepError(f"'{name}' names a model, and a size of another. Rename one.")
    return cells


def _tuning(kind: str, request: Request, catalog: Catalog) -> Tuning | None:
    confined = bool(request.hypotheses or request.flags)
    if kind == TUNE:
        return Tuning(confined)
    return Tuning(confined, SEARCH_S) if kind == "nightly" and catalog.tune else None


def _search_budget_s(request: Request, models: int) -> float:
    """Starting up, exporting and reporting come out of it too."""
    whole_s = SEARCH_S * models if request.budget is None else parse_budget(request.budget)
    return whole_s - min(_OVERHEAD_S, whole_s / 3)


def override(protocol: Protocol, changes: Mapping[str, Any]) -> Protocol:
    given = {key: value for key, value in changes.items() if value is not None}
    return parse(Protocol, protocol.model_dump() | given, "The protocol")


def with_inputs(entries: Iterable[ModelEntry], request: Request) -> list[ModelEntry]:
    """For a command that takes one size."""
    found = _with_inputs(entries, request)
    require_known(one_size(request.dims), (entry.source for entry in found), axes_reader())
    return found


def _with_inputs(entries: Iterable[ModelEntry], request: Request) -> list[ModelEntry]:
    """What the command line says of inputs and limits goes over what the catalog does."""
    inputs, preprocessor = _found(request.inputs, "inputs"), _found(request.preprocessor, "file")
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
    if given is not None and not isinstance(given, str | os.PathLike):
        return spool(given)
    return Path(given).absolute() if _is_function(given) else _found(given, "samples")


def _is_function(given: PathLike | None) -> TypeGuard[PathLike]:
    return given is not None and UserFunction.read(os.fspath(given), None) is not None


def _found(path: PathLike | None, what: str) -> Path | None:
    if path and not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise SweepError(f"Cannot find the {what} {path}. Check the path.")
    return Path(path).absolute() if path else None


def in_shard(tasks: Sequence[CellTask], shard: str) -> list[CellTask]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise SweepError(f"--shard '{shard}' is not I/N. Count from 1, as in --shard 2/4.")
    # Target by target, or each of four shards would get one of four targets.
    order = sorted(range(len(tasks)), key=lambda index: tasks[index].target)
    return [tasks[index] for index in sorted(order[int(found[1]) - 1 :: int(found[2])])]


def parse_budget(budget: str | float | None) -> float:
    """Seconds, from a number of them or from text such as 2h, 90m or 1h30m."""
    if budget is None:
        return float("inf")
    text = budget.lower().replace(" ", "") if isinstance(budget, str) else f"{budget:f}s"
    part = r"([0-9]+(?:\.[0-9]+)?)(h|min|m|s)"
    seconds = sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or not seconds:
        raise SweepError(f"--budget '{budget}' is no duration. Write it as 2h, 90m or 45s.")
    return seconds


def parse_pace(pace: str | float | None) -> float | None:
    """Milliseconds, from a number of them or from text such as 33ms or 30fps."""
    if not isinstance(pace, str):
        return pace
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|fps|hz)", pace.lower().replace(" ", ""))
    if not found or not (number := float(found[1])):
        raise SweepError(f"--pace '{pace}' is no time between runs. Write it as 33ms or 30fps.")
    return {"ms": number, "s": number * 1000}.get(found[2], 1000 / number)


def _catalog(request: Request, workspace: Workspace) -> Catalog:
    if request.catalog is None and request.models:
        return Catalog(None, entries_of(request.models))
    catalog = read_catalog(find_catalog(request.catalog or DEFAULT_CATALOG, workspace))
    if not request.models:
        return catalog
    picked = (entry for name in request.models for entry in _choose(str(name), catalog))
    chosen = list({(entry.name, entry.source): entry for entry in picked}.values())
    names = unique_names(ModelRef(entry.name, entry.source) for entry in chosen)
    models = (replace(entry, name=ref.name) for entry, ref in zip(chosen, names, strict=True))
    return replace(catalog, models=tuple(models))


def _choose(name: str, catalog: Catalog) -> Sequence[ModelEntry]:
    """A model of the catalog, or else another to sweep with the catalog's hypotheses."""
    by_name = {entry.name: entry for entry in catalog.models}
    if any(spelling(name) == spelling(known) for known in by_name):
        return [by_name[choose("model", name, by_name)]]
    if not re.search(r"^\s*(hf|zoo):|[/\\*]|\.onnx$", name, re.I) and not Path(name).exists():
        raise SweepError(f"In the catalog {catalog.name}: {unknown('model', name, by_name)}")
    by_source = {entry.source: entry for entry in catalog.models}
    return [by_source.get(entry.source, entry) for entry in entries_of([name])]


def _baselines(
    request: Request, catalog: Catalog, targets: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """A provider option goes to the targets that know it."""
    flags = parse_flags(request.baseline)
    own = {t: [flag for flag in flags if suits(flag, TARGETS[t])] for t in targets}
    if unused := set(flags).difference(*own.values()):
        raise SweepError(f"{min(unused)} is no option of {', '.join(targets)}. Leave it out.")
    return {target: combine(catalog.baseline.get(target, ()), own[target]) for target in targets}


def _hypotheses(
    request: Request, catalog: Catalog, targets: Sequence[str]
) -> dict[str, Hypotheses | None]:
    own = {"h_flags": parse_flags(request.flags)} if request.flags else {}
    if not request.hypotheses and not own:
        return {
            t: catalog.hypotheses[t] if catalog.hypotheses is not None else None for t in targets
        }
    # The baseline is always timed, so to name it alone asks for a plain benchmark.
    wanted = [name for name in request.hypotheses if spelling(name) != BASELINE]
    if catalog.hypotheses is not None:
        tables = _with_named(catalog.hypotheses, targets)
        known = dict.fromkeys(name for table in tables.values() for name in table)
        names = [choose("hypothesis", name, known) for name in wanted]
        return {t: {n: table[n] for n in names if n in table} | own for t, table in tables.items()}
    chosen = dict(map(_default_hypothesis, wanted))
    return dict.fromkeys(targets, chosen | own)


def _with_named(tables: Mapping[str, Hypotheses], targets: Sequence[str]) -> dict[str, Hypotheses]:
    """A catalog's hypotheses, and the well-known ones whose names it does not use."""
    taken = {spelling(name) for table in tables.values() for name in table}
    free = {name: flags for name, flags in NAMED_HYPOTHESES.items() if spelling(name) not in taken}
    return {
        target: tables[target]
        | {n: flags for n, flags in free.items() if all(suits(f, TARGETS[target]) for f in flags)}
        for target in targets
    }


def _default_hypothesis(name: str) -> tuple[str, tuple[str, ...]]:
    """Without a catalog's, a hypothesis is a well-known one, or any flag after `h_`."""
    try:
        (flag,) = parse_flags([re.sub(r"^\s*[hH][_-]", "", name)])
    except SweepError:
        name = choose("hypothesis", name, NAMED_HYPOTHESES)
        return name, NAMED_HYPOTHESES[name]
    return f"h_{flag}", (flag,)


def _require_runtimes(flag_lists: Sequence[Sequence[str]]) -> None:
    for name in {session_settings(flags).runtime for flags in flag_lists}:
        if name:
            get_runtime(name)
