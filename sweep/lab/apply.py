"""Applying flags to a model or a whole job: build it, check it, and write it if it passes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweep import files
from sweep.analysis.optimization import LimitMissed, Optimized
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.evaluate.status import BASELINE, Status
from sweep.graph.load import model_files, read_graph
from sweep.study.catalog import ModelEntry
from sweep.study.cell import observed
from sweep.study.export_workload import copy_workload
from sweep.study.journal import Journal
from sweep.study.observer import Observer
from sweep.study.plan import Flags
from sweep.study.prepare import connection_of, set_up
from sweep.study.result import why_unavailable
from sweep.study.strategies.listed import checked
from sweep.study.task import Aim, CellTask, Options, Progress
from sweep.targets import CPU, Target
from sweep.targets.device import State
from sweep.transform.flags.components import bare
from sweep.transform.flags.parse import changes_graph, combine, flags_for, is_lossy, suits
from sweep.transform.flags.recipe import spelled_out
from sweep.transform.flags.registry import OFF, PINNED
from sweep.transform.flags.settings import session_settings
from sweep.transform.output import write_model
from sweep.transform.variant import Variant
from sweep.workload.pipelines.layout import NEW_TOKENS
from sweep.workload.snapshot import model_bytes
from sweep.workload.sources import fetch

_OPTIONS = Options(Protocol(timeout_s=24 * 3600), time_emulated=True)
"""The one build may take long, and no estimate of its cycles is wanted."""

_Made = tuple[Setup, Variant, Journal]
"""The journal is empty where there was nothing to check."""


def is_one_file(entry: ModelEntry) -> bool:
    """A job of one model that was named by its file is written as a file, too."""
    return not entry.pipeline or Path(entry.source).suffix.lower() == ".onnx"


def apply_to_model(
    entry: ModelEntry,
    flags: Flags,
    device: Target | None,
    output: Path,
    folder: Path,
    risks: Sequence[str],
) -> Optimized:
    setup, variant, journal = _make(entry, flags, device, folder)
    result = _result(setup, journal, flags, variant.matched, [variant.path], output)
    made, accuracy = journal.baseline, result.accuracy
    if not (accuracy and (accuracy.held_out or any(map(is_lossy, flags)))):
        result = result.replace(relative_error=made.shipped.facts.output_error if made else 0.0)
    ruin = [accuracy.reason or ""] if accuracy and accuracy.ruined and not setup.limits else []
    broken = journal.entries[BASELINE].rejection if journal.held_off else None
    wrong = [f"A default session computes it wrongly. {broken.reason}"] if broken else []
    result = result.replace(
        model=str(fetch(entry.source).path),
        target=device.name if device else None,
        notes=(
            *result.notes,
            *variant.notes,
            *_check_notes(setup, device),
            *(accuracy.notes if accuracy else ()),
            *_session_notes(combine(flags, journal.held_off)),
        ),
        warnings=(*risks, *variant.warnings, *ruin, *wrong),
    )
    _require_accurate(result, setup)
    return _as_file(result, setup, variant.path)


def apply_to_job(
    entry: ModelEntry, flags: Flags, target: Target, output: Path, folder: Path
) -> Optimized:
    flags = combine(flags, [PINNED] * bool({*entry.dims} - {NEW_TOKENS}))
    task = CellTask(entry, target.name, _OPTIONS, flags, {}, Aim.CHECK)
    if missing := why_unavailable(task, connection_of(task).device):
        raise ModelError(f"{target.name} cannot check the job here. {missing[0]}")
    setup = set_up(task, folder)
    with Workers(setup.logs, setup.protocol.timeout_s) as workers:
        setup, journal = _checked(task, setup, workers)
    made = journal.baseline or journal.entries[BASELINE]
    if made.rejection:
        raise _refusal(setup, made.rejection.reason)
    job, flags = made.shipped, combine(setup.baseline_flags, made.flags)
    built = [own.portable.model for own in job.components.values()]
    result = _result(setup, journal, flags, {*job.matched, *map(bare, job.matched)}, built, output)
    sessions = (f"{c}: {n}" for c in setup.components for n in _session_notes(flags_for(c, flags)))
    notes = (*result.notes, *job.facts.notes, *sessions)
    _require_accurate(result := result.replace(notes=notes, warnings=job.warnings), setup)
    if is_one_file(entry):
        return _as_file(result, setup, *built)
    with files.beside(output) as aside, files.writing(output):
        copy_workload(task, setup, job, aside / "model")
        if output.is_dir():
            output.rmdir()
        files.replace(aside / "model", output)
    return result


def _make(entry: ModelEntry, chosen: Flags, device: Target | None, folder: Path) -> _Made:
    """On the target, where accuracy is in question and it is there to run the model."""
    is_static = bool(entry.dims) or (device or CPU).needs_static_shapes
    flags = combine(spelled_out(chosen, device), [PINNED] * is_static)
    in_question = bool(entry.limits or entry.samples) or any(map(is_lossy, chosen))
    if device and in_question and connect(device, flags, None).device.state is not State.ABSENT:
        setup, variant, journal = _make_on(device, entry, flags, None, in_question, folder)
        rejection = journal.entries[BASELINE].rejection
        if not (rejection and rejection.status is Status.SKIPPED):  # As a hazard to the device.
            return setup, variant, journal
    portable = tuple(flag for flag in flags if suits(flag, CPU))
    absent = device.name if device and device is not CPU else None
    return _make_on(CPU, entry, portable, absent, in_question, folder)


def _make_on(
    on: Target, entry: ModelEntry, flags: Flags, absent: str | None, in_question: bool, folder: Path
) -> _Made:
    task = CellTask(entry, on.name, _OPTIONS, flags, {}, Aim.CHECK)
    setup = replace(set_up(task, folder), baseline_flags=flags, stands_in_for=absent)
    with Workers(setup.logs, setup.protocol.timeout_s) as workers:
        try:
            variant = workers.build(setup.model, flags, on)
        except WorkerFault as fault:
            raise _refusal(setup, fault.reason) from fault
        if variant.path == setup.model.path and not in_question:
            return setup, variant, Journal()
        setup, journal = _checked(task, setup, workers)
    rejection = (journal.baseline or journal.entries[BASELINE]).rejection
    if rejection and rejection.status is Status.WRONG_OUTPUT:
        raise _refusal(setup, f"The changed model computes something else. {rejection.reason}")
    if rejection and rejection.status is not Status.SKIPPED:
        raise _refusal(setup, f"The changed model does not run on {on.name}: {rejection.reason}")
    return setup, variant, journal


def _checked(task: CellTask, setup: Setup, workers: Workers) -> tuple[Setup, Journal]:
    observer = Observer(task, with_reference(setup, workers), workers)
    *_, journal = observed(task, observer, partial(checked, ()), Journal(), Progress())
    return observer.setup, journal


def _refusal(setup: Setup, reason: str) -> ModelError:
    """Guessed inputs may be why a model fails, so it says how to give real ones."""
    advice = setup.model.inputs.advice() or ""
    return ModelError(f"{reason.rstrip('.')}. Nothing was written. {advice}".strip())


def _result(
    setup: Setup,
    journal: Journal,
    flags: Flags,
    acted: Collection[str],
    after: list[Path],
    output: Path,
) -> Optimized:
    """What is said of a model and of a job alike."""
    before = [each.model.path for each in setup.components.values() or [setup]]
    accuracy = journal.baseline.accuracy if journal.baseline else None
    return Optimized(
        model=setup.model.source,
        output=str(output),
        target=setup.target.name,
        changed=before != after,
        flags=flags,
        matched=tuple(flag for flag in flags if flag in acted),
        unmatched=tuple(flag for flag in flags if changes_graph(flag) and flag not in acted),
        nodes_before=sum(len(read_graph(path).graph.node) for path in before),
        nodes_after=sum(len(read_graph(path).graph.node) for path in after),
        size_mb_before=sum(map(model_bytes, before)) / 1e6,
        size_mb=sum(map(model_bytes, after)) / 1e6,
        relative_error=accuracy.error if accuracy else None,
        accuracy=accuracy,
        measured_on=setup.target.name + " (emulated)" * setup.emulated if accuracy else None,
        notes=(*setup.model.inputs.notes, *setup.model.samples.notes),
    )


def _check_notes(setup: Setup, device: Target | None) -> Iterator[str]:
    yield from setup.reference.notes if setup.reference else ()
    if setup.stands_in_for and any(map(is_lossy, setup.baseline_flags)):
        yield f"It was not run on {setup.stands_in_for}, so the accuracy is the CPU's."
    if device and device.needs_static_shapes and (dims := setup.model.inputs.dims):
        sizes = ", ".join(f"{name}={size}" for name, size in dims.items())
        yield f"{device.name} needs static shapes, so the file is pinned to {sizes}."


def _session_notes(flags: Flags) -> Iterator[str]:
    """A file cannot hold what a flag asks of the session."""
    if disabled := session_settings(flags).disabled:
        yield f"To hold them off, load it with disabled_optimizers={list(disabled)}."
    options = (f for f in flags if not changes_graph(f) and not f.startswith((OFF, "disable=")))
    if listed := ", ".join(options):
        yield f"Not in the file, so set these in the session that loads it: {listed}."


def _require_accurate(result: Optimized, setup: Setup) -> None:
    """Only real inputs can show that a model is ruined."""
    found = result.accuracy
    is_ruined = found and found.ruined and setup.model.own_inputs
    if not (found and found.meets) and (setup.limits or is_ruined):
        raise LimitMissed(result.replace(written=False), has_limit=bool(setup.limits))


def _as_file(result: Optimized, setup: Setup, built: Path) -> Optimized:
    has_data = len(model_files(setup.model.path)) > 1
    notes = write_model(built, Path(result.output), external_data=has_data)
    return result.replace(notes=(*result.notes, *notes))
