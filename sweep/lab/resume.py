"""Picking up an interrupted run where it stopped."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from sweep import cache
from sweep.errors import ModelError, SweepError
from sweep.results.history import newest_first
from sweep.results.records import Cell, Ending, Results, Run
from sweep.results.store import run_folders
from sweep.study.prepare import model_of
from sweep.study.task import CellTask
from sweep.targets.device import State
from sweep.workspace import Workspace


def fingerprint(tasks: Sequence[CellTask]) -> str:
    """Equal for two requests whose cells can stand in one run. Its code may have been corrected."""
    models = (replace(task.model, limits=(), pipeline=None) for task in tasks)
    pipelines = [(str(p.function), p.sources) for task in tasks if (p := task.model.pipeline)]
    return cache.key(
        [asdict(replace(task, model=model)) for task, model in zip(tasks, models, strict=True)],
        [list(map(str, task.model.limits)) for task in tasks],
        pipelines,
    )


def find_resumable(workspace: Workspace, asked: Run, tasks: Sequence[CellTask]) -> Results | None:
    """The latest run of this request. None if there is none."""
    changed, names = None, {task.model.name for task in tasks}
    # A damaged run cannot be resumed, and stands in no other's way.
    for folder, results in newest_first(run_folders(workspace), asked.kind, damaged=[]):
        if results.run.request == asked.request:
            _require_unchanged(results, tasks)
            return results.replace(run=results.run.replace(id=folder.name))
        related = results.run.catalog == asked.catalog and names & {c.model for c in results.cells}
        if related and not results.run.complete:
            changed = changed or folder.name
    if changed:
        raise SweepError(
            f"Cannot resume the run {changed}: its catalog, models or options have changed. "
            "Restore them, or run without --resume."
        )
    return None


def _require_unchanged(results: Results, tasks: Sequence[CellTask]) -> None:
    cells = {(cell.model, cell.target): cell for cell in results.cells if cell.content}
    cells = {key: cell for key, cell in cells.items() if cell.search or not cell.error}
    for task in (task for task in tasks if task.key in cells):
        if what := what_changed(task, cells[task.key]):
            raise SweepError(
                f"Cannot resume the run {results.run.id}: {what} changed. "
                "Restore it, or run without --resume."
            )


def what_changed(task: CellTask, cell: Cell) -> str | None:
    try:
        model = model_of(task)
    except ModelError:
        return f"the model {task.source} has"
    if model.content != cell.content:
        return f"the model {task.source} has"
    if cell.inputs not in (None, model.data_key):
        return f"the inputs {task.model.samples or task.model.inputs} have"
    return None


def is_done(cell: Cell) -> bool:
    """One that could not be swept, had no device, or was cut short goes on from its journal."""
    absent = cell.device is not None and cell.device.state is State.ABSENT
    return cell.search in (None, Ending.FINISHED) and not (cell.error or cell.untried or absent)
