"""What was asked for, as the tasks of a run's cells."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeGuard

from sweep.device.energy import require_meter
from sweep.device.runtimes import get_runtime
from sweep.documents import parse
from sweep.errors import SweepError, choose, spelling, unknown
from sweep.evaluate.accuracy.limits import parse_limits
from sweep.evaluate.protocol import AUTO, Protocol
from sweep.evaluate.status import BASELINE
from sweep.lab.sizes import at_each_size, axes_reader, require_known
from sweep.objective import Objective
from sweep.study.catalog import (
    MAX_TRIALS,
    RESERVED,
    Catalog,
    Hypotheses,
    ModelEntry,
    entries_of,
    find_catalog,
    read_catalog,
)
from sweep.study.plan import NAMED_HYPOTHESES
from sweep.study.prepare import prepare_model
from sweep.study.task import Aim, CellTask, Options, Rival
from sweep.targets import CPU, TARGETS, get_target, installed_targets
from sweep.transform.flags.parse import combine, parse_flags, suits
from sweep.transform.flags.settings import session_settings
from sweep.workload.dims import Dims, one_size, split_dims
from sweep.workload.samples.feeds import Spool, spool
from sweep.workload.samples.load import SamplesArgument
from sweep.workload.sources import ModelRef, expand, unique_names
from sweep.workload.usercode import UserFunction
from sweep.workspace import PathLike, Workspace

TUNE, COMPARE, NIGHTLY = "tune", "compare", "nightly"
DEFAULT_CATALOG = "demo"
SEARCH_S = 600.0
"""What a search takes at most where nothing else is said."""
_OVERHEAD_S = 2.5
_UNITS_S = {"h": 3600, "m": 60, "min": 60, "s": 1}


@dataclass(frozen=True)
class Request:
    """The options of a command, under the names that the public functions give them."""

    kind: str = "run"
    catalog: PathLike | None = None
    models: Sequence[PathLike] = ()
    targets: Sequence[str] = ()
    hypotheses: Sequence[str] = ()
    flags: Sequence[str] = ()
    """One more hypothesis, made of these. In a comparison, they apply to every model."""
    baseline: Sequence[str] = ()
    sessions: int | None = None
    iterations: int | str | None = None
    warmup: int | None = None
    threshold: float | None = None
    timeout_s: float | None = None
    objective: str | None = None
    pace: str | float | None = None
    dims: Dims = field(default_factory=dict)
    inputs: PathLike | None = None
    samples: SamplesArgument | None = None
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None
    preprocessor: PathLike | None = None
    op_libraries: Sequence[PathLike] = ()
    force: bool = False
    dry_run: bool = False
    resume: bool = False
    budget: str | float | None = None
    require_device: bool = False
    time_emulated: bool = False
    ep_library: PathLike | None = None
    shard: str | None = None
    scheduler: str | None = None
    workspace: PathLike | None = None
    command: Sequence[str] = ()
    """The words after `sweep`, if a command asked."""

    @classmethod
    def of(cls, kind: str, given: Mapping[str, Any]) -> "Request":
        """Those of these keywords that are options. One name stands for a list of one."""
        known = {each.name: each.default for each in fields(cls)}
        options = {key: value for key, value in given.items() if key in known and value is not None}
        for key, value in options.items():
            options[key] = (
                [value] if known[key] == () and isinstance(value, str | os.PathLike) else value
            )
        return cls(kind, **options)

    def options(self, protocol: Protocol) -> Options:
        """With what the request says in place of the protocol's own."""
        said = {key: getattr(self, key) for key in Protocol.model_fields if hasattr(self, key)}
        said["objective"] = self.objective and choose("objective", self.objective, Objective)
        said["pace_ms"] = parse_pace(self.pace)
        given = {key: value for key, value in said.items() if value is not None}
        protocol = parse(Protocol, protocol.model_dump() | given, "The protocol")
        if self.scheduler and self.ep_library:
            raise SweepError(
                "--ep-library names a file here. On Dask, add a runtime on each worker."
            )
        library = _found(self.ep_library, "provider library")
        flags = self.dry_run, self.require_device, self.time_emulated
        return Options(protocol, *flags, str(library) if library else None)


@dataclass(frozen=True)
class Order:
    """The cells of a request."""

    request: Request
    tasks: Sequence[CellTask]
    options: Options
    catalog: str | None = None
    any_target: bool = False
    """No target was named, so those that the machine lacks are left out."""
    budget_s: float = math.inf


def make_order(request: Request) -> Order:
    """The cells, model by model. With no target named anywhere, there is one for every target."""
    if request.kind == COMPARE:
        return _comparison(request)
    if request.kind == TUNE and request.catalog is None and not request.models:
        raise SweepError("No model is given. Name an ONNX file, hf:REPO or zoo:NAME, or a catalog.")
    catalog = _catalog(request, Workspace.at(request.workspace))
    named = tuple(dict.fromkeys(get_target(name).name for name in request.targets))
    targets = named or catalog.targets or tuple(installed_targets())
    hypotheses = _hypotheses(request, catalog, targets)
    baselines = _baselines(request, catalog, targets)
    trials = {target: len(table or ()) + 1 for target, table in hypotheses.items()}
    _require_few(len(catalog.models) * sum(trials.values()))  # Before any model is read.
    _require_runtimes(
        [*baselines.values(), *(f for t in hypotheses.values() for f in (t or {}).values())]
    )
    searches = request.kind == TUNE or (request.kind == NIGHTLY and catalog.tune)
    options = request.options(catalog.protocol.replace(**{"iterations": AUTO} if searches else {}))
    objective = options.protocol.objective
    if request.kind == NIGHTLY and objective is not Objective.LATENCY:
        raise SweepError("nightly watches latency. Take `objective` out of the catalog's protocol.")
    if objective is Objective.ENERGY and not (request.scheduler or options.dry_run):
        require_meter()
    cells = _cells(_with_inputs(catalog.models, request), targets, request.dims)
    _require_few(sum(trials[target] for _, target in cells))
    aim, confined = Aim.SEARCH if searches else Aim.LIST, bool(request.hypotheses or request.flags)
    tasks = [
        CellTask(
            entry, t, options, baselines[t], hypotheses[t], aim, confined, request.force, t in named
        )
        for entry, t in cells
    ]
    return Order(
        request,
        in_shard(tasks, request.shard) if request.shard else tasks,
        options,
        catalog.name,
        any_target=not named and not catalog.targets,
        budget_s=_budget_s(request, len({entry.name for entry, _ in cells})),
    )


def _comparison(request: Request) -> Order:
    refs = unique_names(ref for model in request.models for ref in expand(str(model)))
    if len(refs) < 2:
        raise SweepError("compare needs two models or more. The first is the baseline.")
    first, *others = with_inputs((ModelEntry(ref.name, ref.source) for ref in refs), request)
    for entry in (first, *others):
        prepare_model(entry, entry.source, CPU)  # A bad file is found before anything is written.
    common, options = parse_flags(request.flags), request.options(Protocol())
    rivals = tuple(Rival(m.name + ".onnx" * (m.name in RESERVED), m, common) for m in others)
    tasks = [
        CellTask(first, target, options, common, {}, Aim.COMPARE, required=True, rivals=rivals)
        for target in dict.fromkeys(get_target(name).name for name in request.targets or [CPU.name])
    ]
    return Order(request, tasks, options)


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


def _budget_s(request: Request, models: int) -> float:
    if request.kind != TUNE:
        return parse_budget(request.budget)
    whole_s = SEARCH_S * models if request.budget is None else parse_budget(request.budget)
    return whole_s - min(_OVERHEAD_S, whole_s / 3)  # Starting up and reporting come out of it too.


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
