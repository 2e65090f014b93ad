"""Picking up an interrupted run where it stopped."""

from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from sweep import cache
from sweep.cell.prepare import model_of
from sweep.cell.task import CellTask
from sweep.errors import ModelError, SweepError
from sweep.objective import Objective
from sweep.results.records import BASELINE, Cell, Ending, Results, Run
from sweep.results.store import read_results, run_folders
from sweep.targets.device import State
from sweep.workspace import Workspace

# Left out while unused, so that a run of the first release can still be resumed.
_LATER_FIELDS = (
    "copy",
    "rivals",
    "tuning",
    "samples",
    "preprocessor",
    "limits",
    "size_lists",
    "family",
    "phase_dims",
)


def fingerprint(tasks: Sequence[CellTask]) -> str:
    """Equal for two requests whose cells can stand in one run."""

    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value for name, value in pairs if value or name not in _LATER_FIELDS}

    later = {(task.options.protocol.objective, task.options.protocol.pace_ms) for task in tasks}
    later -= {(Objective.LATENCY, None)}
    return cache.key([asdict(task, dict_factory=fields) for task in tasks], *later)


def find_resumable(workspace: Workspace, asked: Run, tasks: Sequence[CellTask]) -> Results | None:
    """The latest run of this request, with its finished cells. None if there is none."""
    changed, names = None, {task.model.name for task in tasks}
    for results in _newest_first(workspace, asked.kind):
        if results.run.request == asked.request:
            finished = _finished(results)
            _require_unchanged(finished, tasks)
            return finished
        related = results.run.catalog == asked.catalog and names & {c.model for c in results.cells}
        if related and not results.run.complete:
            changed = changed or results.run.id
    if changed:
        raise SweepError(
            f"Cannot resume the run {changed}: its catalog, models or options have changed. "
            "Restore them, or run without --resume."
        )
    return None


def _newest_first(workspace: Workspace, kind: str) -> Iterator[Results]:
    for folder in reversed(run_folders(workspace)):
        with suppress(SweepError):  # A damaged run cannot be resumed, and stands in no other's way.
            results = read_results(folder)
            if results.run.kind == kind:
                yield results.replace(run=results.run.replace(id=folder.name))


def _finished(results: Results) -> Results:
    """A cell that could not be swept, had no device, or was left by the budget is tried again."""
    failed = (
        cell for cell in results.cells if not cell.search and (cell.error or _untouched(cell))
    )
    return without(results, {(cell.model, cell.target) for cell in failed})


def without(results: Results, cells: Set[tuple[str, str]]) -> Results:
    """`cells` are pairs of a model and a target."""
    return results.replace(
        **{
            rows: tuple(r for r in getattr(results, rows) if (r.model, r.target) not in cells)
            for rows in ("cells", "trials", "champions")
        }
    )


def _untouched(cell: Cell) -> bool:
    absent = cell.device is not None and cell.device.state is State.ABSENT
    return absent or BASELINE in cell.left_by_budget


def _require_unchanged(results: Results, tasks: Sequence[CellTask]) -> None:
    cells = {(cell.model, cell.target): cell for cell in results.cells if cell.content}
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
    return cell.search in (None, Ending.FINISHED)


def still_to_do(tasks: Sequence[CellTask], earlier: Results) -> list[CellTask]:
    """The cells that a run has not finished. A search goes on from the trials that it has."""
    done = {(cell.model, cell.target) for cell in earlier.cells if is_done(cell)}
    loud = {(cell.model, cell.target) for cell in earlier.cells if cell.disturbed}

    def resumed(task: CellTask) -> CellTask:
        if task.tuning is None:
            return task
        own = tuple(trial for trial in earlier.trials if (trial.model, trial.target) == task.key)
        return replace(
            task, tuning=replace(task.tuning, earlier=own, was_disturbed=task.key in loud)
        )

    return [resumed(task) for task in tasks if task.key not in done]
