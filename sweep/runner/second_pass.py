"""Trying the winner of each size of a model at its other sizes."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sweep.cell.main import run_cell
from sweep.cell.task import Budget, CellResult, CellTask, Tuning
from sweep.report.answer import CellView, cell_views
from sweep.report.progress import Progress
from sweep.results.records import Ending, Results
from sweep.runner.local import briefed
from sweep.runner.resume import what_changed
from sweep.search.space import Flags
from sweep.workspace import Workspace

_SHARE = 0.15


def reserved_share(tasks: Sequence[CellTask]) -> float:
    """Of the budget, to keep for the second pass."""
    return _SHARE * sum(bool(task.model.family) for task in tasks) / max(1, len(tasks))


def with_winners(task: CellTask, so_far: Callable[[], Results]) -> CellTask:
    """From the run itself and not from the knowledge, which a disturbed cell does not add to."""
    if not (task.tuning and task.model.family):
        return task
    winners = _winners(task, cell_views(so_far()))
    return replace(task, tuning=replace(task.tuning, winners=winners))


def second_pass(
    tasks: Sequence[CellTask],
    so_far: Callable[[], Results],
    workspace: Workspace,
    folder: Path,
    progress: Progress,
    deadline: float,
) -> Iterator[CellResult]:
    """Each search again, confined to the winners that it has not seen."""
    views = cell_views(so_far())
    timed = {
        (view.cell.model, view.cell.target): view
        for view in views
        if view.cell.search is not Ending.DEVICE_FAILED and any(c.ratio for c in view.champions)
    }
    waiting = [
        (task, view, unseen)
        for task in tasks
        if task.model.family and (view := timed.get(task.key))
        if (unseen := tuple(f for f in _winners(task, views) if not view.trial_of(f)))
    ]
    for done, (task, view, unseen) in enumerate(waiting):
        if (left_s := deadline - time.monotonic()) <= 0:
            return
        if what_changed(task, view.cell):
            continue
        tuning = Tuning(
            confined=True, earlier=view.trials, was_disturbed=view.cell.disturbed, winners=unseen
        )
        budget = Budget(left_s / (len(waiting) - done), left_s)
        again = briefed(replace(task, hypotheses={}, tuning=tuning), workspace, budget)
        result = run_cell(again, folder, progress)
        if result.champions:
            yield _continued(view, result)
        elif result.cell.search is Ending.INTERRUPTED:
            raise KeyboardInterrupt


def _winners(task: CellTask, views: Sequence[CellView]) -> tuple[Flags, ...]:
    found = (
        view.flags_of(best)
        for view in views
        if (view.cell.family, view.cell.target) == (task.model.family, task.target)
        if view.cell.model != task.model.name
        for best in view.champions
        if best.recommended
    )
    return tuple(dict.fromkeys(filter(None, found)))


def _continued(first: CellView, second: CellResult) -> CellResult:
    """One record of both passes. A search that was cut short is no more finished than it was."""
    before, now = first.cell, second.cell
    names = {trial.hypothesis for trial in second.trials}
    skipped = (trial for trial in first.trials if trial.hypothesis not in names)
    result = second.replace(
        cell=now.replace(
            search=before.search if now.search is Ending.FINISHED else now.search,
            notes=(*before.notes, *now.notes),
            warnings=(*before.warnings, *now.warnings),
        ),
        trials=(*second.trials, *skipped),
    )
    return result.finished(
        wall_s=round(before.wall_s + now.wall_s, 3), timed_s=round(before.timed_s + now.timed_s, 3)
    )
