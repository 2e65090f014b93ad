"""The cells of a request: which models, at which sizes, on which targets, and what they try."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweep.device.energy import require_meter
from sweep.documents import parse
from sweep.errors import SweepError, choose, spelling, unknown
from sweep.evaluate.protocol import AUTO, Protocol
from sweep.lab.entries import (
    at_each_size,
    existing,
    named_by,
    with_inputs,
    with_one_size,
    with_samples_kept,
)
from sweep.lab.hypotheses import baselines_of, hypotheses_of, require_runtimes
from sweep.lab.request import COMPARE, NIGHTLY, RUN, TUNE, Request, parse_budget, parse_pace
from sweep.objective import Objective
from sweep.study.catalog import (
    MAX_TRIALS,
    RESERVED,
    Catalog,
    ModelEntry,
    Rival,
    find_catalog,
    read_catalog,
)
from sweep.study.prepare import prepare_model
from sweep.study.task import Aim, CellTask, Options
from sweep.targets import CPU, get_target, installed_targets
from sweep.transform.flags.parse import combine, parse_flags
from sweep.workload.sources import ModelRef, unique_names

SEARCH_S = 600.0
"""What a search takes at most where nothing else is said."""
_DEFAULT_CATALOG = "demo"
_OVERHEAD_S = 2.5


@dataclass(frozen=True)
class Order:
    request: Request
    tasks: Sequence[CellTask]
    options: Options
    catalog: str | None = None
    any_target: bool = False
    """No target was named, so those that the machine lacks are left out."""
    budget_s: float = math.inf


def make_order(request: Request) -> Order:
    """The cells, model by model. With no target named anywhere, there is one for every target."""
    if (request := with_samples_kept(request)).kind == COMPARE:
        return _comparison(request)
    if request.kind == TUNE and request.catalog is None and not request.models:
        raise SweepError("No model is given. Name an ONNX file, hf:REPO or zoo:NAME, or a catalog.")
    catalog = _catalog(request)
    if catalog.contests:
        return _settling(request, catalog)
    named = _named_targets(request)
    targets = named or catalog.targets or tuple(installed_targets())
    hypotheses = hypotheses_of(request, catalog, targets)
    baselines = baselines_of(request, catalog, targets)
    trials = {target: len(table or ()) + 1 for target, table in hypotheses.items()}
    _require_few(len(catalog.models) * sum(trials.values()))  # Before any model is read.
    require_runtimes([baselines, *hypotheses.values()])
    searches = request.kind == TUNE or (request.kind == NIGHTLY and catalog.tune)
    protocol = _for_workloads(catalog.protocol, catalog.models)
    options = options_of(request, protocol.replace(iterations=AUTO) if searches else protocol)
    objective = options.protocol.objective
    if request.kind == NIGHTLY and objective is not Objective.LATENCY:
        raise SweepError("nightly watches latency. Take `objective` out of the catalog's protocol.")
    if objective is Objective.ENERGY and not (request.scheduler or options.dry_run):
        require_meter()
    cells = at_each_size(with_inputs(catalog.models, request), targets, request.dims)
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
        _in_shard(tasks, request.shard),
        options,
        catalog.name,
        any_target=not named and not catalog.targets,
        budget_s=_budget_s(request, len({entry.name for entry, _ in cells})),
    )


def _comparison(request: Request) -> Order:
    found = [entry for model in request.models for entry in named_by(request, [model])]
    if len(found) < 2:
        raise SweepError("compare needs two models or more. The first is the baseline.")
    if len({entry.pipeline is None for entry in found}) > 1:
        raise SweepError("A whole job cannot be compared with one model. Name a folder for each.")
    first, *others = with_one_size(_named_apart(found), request)
    for entry in (first, *others):
        prepare_model(entry, entry.source, CPU)  # A bad file is found before anything is written.
    common = parse_flags(request.flags)
    options = options_of(request, _for_workloads(Protocol(), found))
    rivals = tuple(Rival(m.name + ".onnx" * (m.name in RESERVED), m, common) for m in others)
    tasks = [
        CellTask(first, target, options, common, {}, Aim.COMPARE, required=True, rivals=rivals)
        for target in _named_targets(request) or [CPU.name]
    ]
    return Order(request, tasks, options)


def _settling(request: Request, catalog: Catalog) -> Order:
    """A shortlist is a comparison for each of its models."""
    if request.kind != RUN or request.hypotheses or request.flags:
        raise SweepError("A shortlist holds built models. Time them with a plain `sweep run`.")
    options, extra, tasks = options_of(request, catalog.protocol), parse_flags(request.baseline), []
    for entry in with_one_size(catalog.models, request):
        if (contest := catalog.contests.get(entry.name)) is None:
            raise SweepError(unknown("model", entry.name, catalog.contests))
        files = ((each, replace(entry, source=each.model.source)) for each in contest.rivals)
        rivals = tuple(Rival(r.name, m, combine(r.flags, extra), scored=True) for r, m in files)
        task = CellTask(entry, contest.target, options, combine(contest.flags, extra), {})
        tasks.append(replace(task, aim=Aim.COMPARE, required=True, rivals=rivals))
    named = set(_named_targets(request))
    if absent := named - {task.target for task in tasks}:
        raise SweepError(f"The shortlist has nothing built for {min(absent)}. Leave out --target.")
    tasks = _in_shard([t for t in tasks if t.target in named or not named], request.shard)
    comparing = replace(request, kind=COMPARE)
    return Order(comparing, tasks, options, catalog.name, budget_s=parse_budget(request.budget))


def _named_targets(request: Request) -> tuple[str, ...]:
    return tuple(dict.fromkeys(get_target(name).name for name in request.targets))


def _for_workloads(protocol: Protocol, entries: Sequence[ModelEntry]) -> Protocol:
    """A whole job can take seconds, and the usual 500 runs of it then hours."""
    is_said = "iterations" in protocol.model_fields_set
    is_slow = not is_said and any(entry.pipeline for entry in entries)
    return protocol.replace(iterations=AUTO) if is_slow else protocol


def _require_few(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise SweepError(f"{trials} trials are over the limit of {MAX_TRIALS}. Split the catalog.")


def options_of(request: Request, protocol: Protocol) -> Options:
    """With what the request says in place of the protocol's own."""
    said = {key: getattr(request, key, None) for key in Protocol.model_fields}
    said["objective"] = request.objective and choose("objective", request.objective, Objective)
    said["pace_ms"] = parse_pace(request.pace)
    given = {key: value for key, value in said.items() if value is not None}
    protocol = parse(Protocol, protocol.model_dump() | given, "The protocol")
    if request.scheduler and request.ep_library:
        raise SweepError("--ep-library names a file here. On Dask, add a runtime on each worker.")
    library = existing(request.ep_library, "provider library")
    switches = request.dry_run, request.require_device, request.time_emulated
    return Options(protocol, *switches, str(library) if library else None)


def _budget_s(request: Request, models: int) -> float:
    if request.kind != TUNE:
        return parse_budget(request.budget)
    whole_s = SEARCH_S * models if request.budget is None else parse_budget(request.budget)
    return whole_s - min(_OVERHEAD_S, whole_s / 3)  # Starting up and reporting come out of it too.


def _in_shard(tasks: Sequence[CellTask], shard: str | None) -> list[CellTask]:
    found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", shard or "1/1")
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise SweepError(f"--shard '{shard}' is not I/N. Count from 1, as in --shard 2/4.")
    # Target by target, or each of four shards would get one of four targets.
    order = sorted(range(len(tasks)), key=lambda index: tasks[index].target)
    return [tasks[index] for index in sorted(order[int(found[1]) - 1 :: int(found[2])])]


def _catalog(request: Request) -> Catalog:
    if request.pipeline and not request.models:
        raise SweepError("--pipeline needs its models named. In a catalog, give one `pipeline`.")
    if request.catalog is None and request.models:
        return Catalog(None, named_by(request, request.models))
    catalog = read_catalog(find_catalog(request.catalog or _DEFAULT_CATALOG, request.workspace))
    if not request.models or request.pipeline:
        return replace(catalog, models=named_by(request, request.models) or catalog.models)
    picked = (entry for name in request.models for entry in _choose(str(name), catalog, request))
    chosen = list({(entry.name, entry.source): entry for entry in picked}.values())
    return replace(catalog, models=_named_apart(chosen))


def _named_apart(entries: Sequence[ModelEntry]) -> tuple[ModelEntry, ...]:
    names = unique_names(ModelRef(entry.name, entry.source) for entry in entries)
    return tuple(replace(entry, name=ref.name) for entry, ref in zip(entries, names, strict=True))


def _choose(name: str, catalog: Catalog, request: Request) -> Sequence[ModelEntry]:
    """A model of the catalog, or else another to sweep with the catalog's hypotheses."""
    by_name = {entry.name: entry for entry in catalog.models}
    if any(spelling(name) == spelling(known) for known in by_name):
        return [by_name[choose("model", name, by_name)]]
    if not re.search(r"^\s*(hf|zoo):|[/\\*]|\.onnx$", name, re.I) and not Path(name).exists():
        raise SweepError(f"In the catalog {catalog.name}: {unknown('model', name, by_name)}")
    by_source = {entry.source: entry for entry in catalog.models}
    return [by_source.get(entry.source, entry) for entry in named_by(request, [name])]
