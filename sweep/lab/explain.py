"""`sweep.explain`: from what was asked to an explanation."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sweep import cache
from sweep.destinations import require_apart, require_own
from sweep.device.host import exclusive
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError, SweepError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.explanation.answers import Configuration
from sweep.explanation.error import companions
from sweep.explanation.main import explain_configurations
from sweep.explanation.records import Explanation
from sweep.explanation.subject import aligned_copy
from sweep.explanation.trace import chrome_trace
from sweep.files import write_atomic
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.lab.entries import with_one_size
from sweep.lab.request import Request
from sweep.study.catalog import ModelEntry
from sweep.study.prepare import set_up
from sweep.study.task import CellTask, Progress
from sweep.targets import Target, get_target
from sweep.targets.device import State
from sweep.transform.flags.parse import combine, parse_flags
from sweep.transform.output import input_files, require_model_destination
from sweep.workload.samples.load import SamplesArgument
from sweep.workload.sources import expand, fetch
from sweep.workspace import PathLike


def explain(
    model: PathLike,
    other: PathLike | None = None,
    *,
    flags: str | Sequence[str] = (),
    baseline: str | Sequence[str] = (),
    target: str = "cpu",
    dims: Mapping[str, int] | None = None,
    inputs: PathLike | None = None,
    samples: SamplesArgument | None = None,
    preprocessor: PathLike | None = None,
    op_libraries: Sequence[PathLike] = (),
    output: PathLike | None = None,
    trace: PathLike | None = None,
    _progress: Progress | None = None,
) -> Explanation:
    """Where a model's time goes, why nodes leave the target, and where its answers part.

    With `flags` or an `other` model, also what changes from the model with its `baseline` flags.
    `output` gets the smallest model that shows a fault, if there is one, and `trace` the profile
    in Chrome's format. Raises SweepError on bad arguments, and where the model does not run.
    """
    request = Request.of("explain", locals())
    device, progress = get_target(target), _progress or Progress()
    base, own = (parse_flags(each, device) for each in (request.baseline, request.flags))
    sources = [os.fspath(each) for each in (model, other) if each is not None]
    entries = with_one_size((ModelEntry(expand(s)[0].name, s) for s in sources), request)
    piece, trace_file = (None if path is None else Path(path) for path in (output, trace))
    models = [fetch(source).path for source in sources]
    read = input_files(models, [*sources, inputs, samples, preprocessor, *request.op_libraries])
    _require_destinations(piece, trace_file, read)
    with (
        exclusive(progress.say),
        cache.within_cap(),
        cache.scratch() as folder,
        Workers(folder, Protocol().timeout_s) as workers,
    ):
        progress.stage("reading the model")
        setups = [_set_up(entries[0], device, base, workers, folder)]
        for entry in entries[1:]:
            copy = aligned_copy(setups[0].model.path, fetch(entry.source).path, folder)
            setups.append(_set_up(replace(entry, copy=copy), device, base, workers, folder))
        if trace_file and setups[0].emulated:
            raise SweepError(f"{device.name} is emulated here, so it has no times for --trace.")
        wanted = [(setups[0], ())] + [(setups[-1], own)] * bool(own or other)
        progress.stage("building")
        built = [_build(setup, added, workers, folder) for setup, added in wanted]
        name = entries[0].name
        found = explain_configurations(name, workers, built, folder, piece, progress.stage)
    rival = entries[1].name if other else None
    if trace_file and found.profiles:
        titles = name, " ".join(filter(None, ("after:", rival, *own)))
        document = chrome_trace(dict(zip(titles, found.profiles, strict=False)))
        write_atomic(trace_file, json.dumps(document))
    return found.explanation.replace(other=rival, flags=own, baseline_flags=built[0].flags)


def _require_destinations(piece: Path | None, trace: Path | None, read: Sequence[Path]) -> None:
    if piece:
        require_model_destination(piece, read, named=True)
        for file in companions(piece):
            require_apart(file, read)
            require_own(file)
    if trace:
        require_apart(trace, read)
        require_own(trace, rb'\{"traceEvents": ')


def _set_up(
    entry: ModelEntry, target: Target, baseline: tuple[str, ...], workers: Workers, folder: Path
) -> Setup:
    _require_present(target, baseline)
    setup = set_up(CellTask(entry, target.name, baseline=baseline), folder)
    if setup.model.traits.precompiled:
        raise ModelError(
            f"{entry.source} is precompiled, so its nodes are gone. "
            "Explain the model that it was compiled from."
        )
    return with_reference(setup, workers)


def _require_present(target: Target, flags: Sequence[str]) -> None:
    if (device := connect(target, flags, None).device).state is State.ABSENT:
        raise SweepError(f"{target.name} is absent here. {device.reason}")


def _build(setup: Setup, added: Sequence[str], workers: Workers, folder: Path) -> Configuration:
    flags = combine(setup.baseline_flags, added)
    _require_present(setup.target, flags)
    try:
        built = Configuration.build(setup, workers, flags, folder)
    except WorkerFault as fault:
        raise ModelError(f"Cannot build {setup.model.source}: {fault.reason}") from fault
    if hazard := setup.target.hazard(traits(read_graph(built.variant.path))):
        raise ModelError(hazard)
    return built
