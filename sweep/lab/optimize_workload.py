"""`sweep.optimize` for a whole job: its folder again, with the flags applied to its models."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sweep import cache
from sweep.analysis.optimization import LimitMissed, Optimized
from sweep.errors import ModelError, SweepError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.setup import Setup, Workers
from sweep.evaluate.status import BASELINE
from sweep.files import beside, replace, safe_name, writing
from sweep.graph.load import model_files, read_graph
from sweep.study.catalog import ModelEntry
from sweep.study.cell import observed
from sweep.study.export_workload import copy_workload
from sweep.study.journal import Entry, Journal
from sweep.study.observer import Observer
from sweep.study.plan import Flags
from sweep.study.prepare import connection_of, set_up
from sweep.study.result import why_unavailable
from sweep.study.strategies.listed import checked
from sweep.study.task import Aim, CellTask, Options, Progress
from sweep.targets import Target
from sweep.transform.flags.components import bare
from sweep.transform.flags.parse import changes_graph, combine, flags_for
from sweep.transform.flags.registry import OFF, PINNED
from sweep.transform.flags.settings import session_settings
from sweep.transform.output import input_files, require_model_destination, write_model
from sweep.workload.pipelines.layout import NEW_TOKENS
from sweep.workload.snapshot import model_bytes
from sweep.workload.sources import fetch
from sweep.workload.usercode import user_workers
from sweep.workspace import PathLike


def optimize_workload(
    entry: ModelEntry, flags: Flags, target: Target, output: PathLike | None, options: Options
) -> Optimized:
    """One model that was named by its file is written as a file."""
    flags = combine(
        flags or target.optimize_defaults, [PINNED] * bool({*entry.dims} - {NEW_TOKENS})
    )
    task = CellTask(entry, target.name, options, flags, {}, Aim.CHECK)
    is_file, destination = _destination(entry, output)
    if missing := why_unavailable(task, connection_of(task).device):
        raise ModelError(f"{target.name} cannot check the job here. {missing[0]}")
    with cache.within_cap(), user_workers(), cache.scratch() as folder:
        setup = set_up(task, folder)
        with Workers(setup.logs, setup.protocol.timeout_s) as workers:
            observer = Observer(task, setup := with_reference(setup, workers), workers)
            *_, journal = observed(task, observer, partial(checked, ()), Journal(), Progress())
        made = journal.baseline or journal.entries[BASELINE]
        if made.rejection:
            raise ModelError(f"{made.rejection.reason.rstrip('.')}. Nothing was written.")
        result, found = _result(setup, made, destination), made.accuracy
        if not (found and found.meets) and (entry.limits or (found and found.ruined)):
            raise LimitMissed(result.replace(written=False), has_limit=bool(entry.limits))
        if is_file:
            (own,), has_data = made.shipped.components.values(), model_files(setup.model.path)[1:]
            notes = write_model(own.portable.model, destination, external_data=bool(has_data))
            return result.replace(notes=(*result.notes, *notes))
        with beside(destination) as aside, writing(destination):
            copy_workload(task, setup, made.shipped, aside / "model")
            if destination.is_dir():
                destination.rmdir()
            replace(aside / "model", destination)
    return result


def _destination(entry: ModelEntry, output: PathLike | None) -> tuple[bool, Path]:
    source = Path(entry.source)
    if is_file := source.suffix.lower() == ".onnx":
        name = f"{source.stem}_opt.onnx"
        path = Path(output or (source.with_name(name) if source.is_absolute() else name))
        others = entry.samples, entry.preprocessor, *(each.file for each in entry.functions)
        read = input_files([fetch(entry.source).path], (*others, *entry.op_libraries))
        require_model_destination(path, read, named=bool(output))
    else:
        path = Path(output or f"{safe_name(entry.name.lower())}_opt")
        with writing(path):
            if path.is_symlink() or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
                raise SweepError(
                    f"{path} exists. A job is written as a new folder: name one with -o."
                )
    return is_file, path


def _result(setup: Setup, made: Entry, destination: Path) -> Optimized:
    candidate, flags = made.shipped, combine(setup.baseline_flags, made.flags)
    before = [own.model.path for own in setup.components.values()]
    after = [own.portable.model for own in candidate.components.values()]
    acted = {*candidate.matched, *map(bare, candidate.matched)}
    sessions = (
        f"{name}: {note}"
        for name in setup.components
        for note in session_notes(flags_for(name, flags))
    )
    return Optimized(
        model=setup.model.source,
        output=str(destination),
        target=setup.target.name,
        changed=before != after,
        flags=flags,
        matched=tuple(flag for flag in flags if flag in acted),
        unmatched=tuple(flag for flag in flags if changes_graph(flag) and flag not in acted),
        nodes_before=sum(len(read_graph(path).graph.node) for path in before),
        nodes_after=sum(len(read_graph(path).graph.node) for path in after),
        size_mb_before=sum(map(model_bytes, before)) / 1e6,
        size_mb=sum(map(model_bytes, after)) / 1e6,
        relative_error=made.accuracy.error if made.accuracy else None,
        accuracy=made.accuracy,
        measured_on=setup.target.name + " (emulated)" * setup.emulated,
        notes=(
            *setup.model.inputs.notes,
            *setup.model.samples.notes,
            *candidate.facts.notes,
            *sessions,
        ),
        warnings=candidate.warnings,
    )


def session_notes(flags: Sequence[str]) -> list[str]:
    """A file cannot hold what a flag asks of the session."""
    notes = []
    if disabled := session_settings(flags).disabled:
        notes.append(f"To hold them off, load it with disabled_optimizers={list(disabled)}.")
    options = (f for f in flags if not changes_graph(f) and not f.startswith((OFF, "disable=")))
    if listed := ", ".join(options):
        notes.append(f"Not in the file, so set these in the session that loads it: {listed}.")
    return notes
