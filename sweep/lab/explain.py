"""`sweep.explain`: from what was asked to an explanation."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from sweep import cache
from sweep.destinations import require_apart, require_own
from sweep.device.host import exclusive
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError, SweepError
from sweep.evaluate.candidate import Hypothesis, Rejection
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.setup import Setup, Workers, component_setup, connect
from sweep.evaluate.status import BASELINE
from sweep.evaluate.timing.race import race
from sweep.evaluate.whole.check import check_whole
from sweep.explanation.answers import Configuration
from sweep.explanation.error import companions
from sweep.explanation.main import explain_configurations
from sweep.explanation.records import ComponentTime, Explanation
from sweep.explanation.subject import aligned_copy
from sweep.explanation.trace import chrome_trace
from sweep.files import write_atomic
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.lab.entries import one_or_whole, with_samples_kept
from sweep.lab.outputs import files_read
from sweep.lab.request import EXPLAIN, Request, shows_options
from sweep.study.catalog import ModelEntry
from sweep.study.prepare import model_of, set_up
from sweep.study.task import CellTask, Progress
from sweep.targets import Target, get_target
from sweep.targets.device import State
from sweep.transform.flags.components import component_of, foreign_component
from sweep.transform.flags.parse import combine, flags_for, parse_flags, target_of
from sweep.transform.output import require_model_destination
from sweep.workload.sources import fetch
from sweep.workspace import PathLike


@shows_options
def explain(
    model: PathLike | Sequence[PathLike],
    other: PathLike | None = None,
    *,
    target: str = "cpu",
    output: PathLike | None = None,
    trace: PathLike | None = None,
    _progress: Progress | None = None,
    **options: Any,
) -> Explanation:
    """Where a model's time goes, why nodes leave the target, and where its answers part.

    With `flags` or an `other` model, also what changes from the model with its `baseline` flags.
    `output` gets the smallest model that shows a fault, if there is one, and `trace` the profile
    in Chrome's format. Raises SweepError on bad arguments, and where the model does not run.
    Of a whole job it gives each component's share, and explains the slowest, or the one that
    `flags` name.
    """
    request = with_samples_kept(Request.of(EXPLAIN, options, models=model))
    device, progress = get_target(target), _progress or Progress()
    base, own = (parse_flags(each, device) for each in (request.baseline, request.flags))
    entries = one_or_whole(request, other)
    job = model_of(CellTask(entries[0], device.name)).workload if entries[0].pipeline else None
    models = job.layout.models.values() if job else [fetch(entry.source) for entry in entries]
    piece, trace_file = (None if path is None else Path(path) for path in (output, trace))
    _require_destinations(piece, trace_file, files_read(entries, (each.path for each in models)))
    with (
        exclusive(progress.say),
        cache.within_cap(),
        cache.scratch() as folder,
        Workers(folder, Protocol().timeout_s) as workers,
    ):
        progress.stage("reading the model")
        setups = [_set_up(entries[0], device, base, workers, folder)]
        about: dict[str, Any] = {"flags": own}
        if job:
            about["components"] = times = _components(whole := setups[0], workers)
            about["component"] = chosen = _chosen(times, own)
            setups = [component_setup(whole, chosen)]
            own = flags_for(chosen, own, whole.baseline_flags)
        elif reason := foreign_component(own, ()):
            raise SweepError(reason)
        for entry in entries[1:]:
            copy = aligned_copy(setups[0].model.path, fetch(entry.source).path, folder)
            setups.append(_set_up(replace(entry, copies={"": copy}), device, base, workers, folder))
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
    return found.explanation.replace(other=rival, baseline_flags=built[0].flags, **about)


def _components(setup: Setup, workers: Workers) -> tuple[ComponentTime, ...]:
    """Timed with the baseline's flags. An emulator's times say nothing, so there as recorded."""
    assert setup.recording
    usage, whole_ms = setup.recording.usage, setup.recording.ms
    times = {name: each.ms for name, each in usage.items()}
    if not setup.emulated:
        if isinstance(whole := check_whole(setup, workers, Hypothesis(BASELINE)), Rejection):
            raise ModelError(
                f"{setup.model.source} does not run on {setup.target.name}. {whole.reason}"
            )
        workers.close()
        if found := race(setup.protocol, whole, ()).readings.get(BASELINE):
            times = dict(found.figures.components_ms or {})
            whole_ms = fmean(ms for session in found.samples_ms for ms in session)
    return tuple(
        ComponentTime(
            name=name, calls=round(usage[name].calls, 2), ms=ms, share=round(ms / whole_ms, 4)
        )
        for name, ms in sorted(times.items(), key=lambda item: -item[1])
        if name in usage
    )


def _chosen(components: Sequence[ComponentTime], flags: Sequence[str]) -> str:
    names, named = [each.name for each in components], set(map(component_of, flags)) - {""}
    if reason := foreign_component(flags, names):
        raise SweepError(reason)
    if len(named) > 1 or any(target_of(name, flags) for name in named):
        raise SweepError(
            "explain looks into one component on one target. Move the rest to --baseline."
        )
    return next(iter(named), names[0])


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
    if setup.model.traits.precompiled and not setup.components:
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
