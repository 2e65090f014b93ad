"""Running a list of cells on this machine, one after another, within a budget."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sweep.cell.checking import DEVICE_FAULTS
from sweep.cell.main import run_cell
from sweep.cell.prepare import connection_of
from sweep.cell.result import not_run
from sweep.cell.task import LEFT_BY_BUDGET, Budget, CellResult, CellTask
from sweep.check.origin import Origin
from sweep.knowledge.store import read_findings
from sweep.report.progress import Progress
from sweep.results.records import Status
from sweep.targets.device import State
from sweep.worker.deadline import OutOfTime, time_limit
from sweep.workspace import Workspace

_CELLS_TO_GIVE_UP = 2


def is_present(task: CellTask, deadline: float) -> bool:
    """Or may be: a stalled device can come back, and a probe can outlast the budget."""
    try:
        with time_limit(deadline - time.monotonic()):
            connection = connection_of(task)
    except OutOfTime:
        return True
    return connection.stalled or connection.device.state is not State.ABSENT


def is_wanted(task: CellTask, deadline: float) -> bool:
    """Where no target was named. A search does not halve its time for an emulator's sake."""
    if not is_present(task, deadline):
        return False
    if task.tuning is None or task.options.time_emulated or time.monotonic() >= deadline:
        return True
    return connection_of(task).device.state is not State.EMULATED


def briefed(task: CellTask, workspace: Workspace, budget: Budget) -> CellTask:
    """The task with the knowledge of this moment: an earlier cell may have added to it."""
    most_s = task.tuning.most_s if task.tuning else math.inf
    budget = Budget(min(budget.share_s, most_s), min(budget.limit_s, most_s))
    return replace(task, findings=read_findings(workspace, task.target), budget=budget)


def run_here(
    tasks: Sequence[CellTask],
    workspace: Workspace,
    folder: Path,
    progress: Progress,
    deadline: float,
    shared: bool,
    informed: Callable[[CellTask], CellTask] = lambda task: task,
) -> Iterator[CellResult]:
    """A `shared` budget is split among the cells; otherwise each takes what it needs of it."""
    waiting = sum(is_present(task, deadline) for task in tasks)
    progress.start(waiting)
    failures: Counter[str] = Counter()
    for task in tasks:
        present, left_s = is_present(task, deadline), deadline - time.monotonic()
        if present and left_s <= 0:
            yield not_run(task, Status.SKIPPED, LEFT_BY_BUDGET)
        elif failures[task.target] >= _CELLS_TO_GIVE_UP:
            reason = (
                f"Given up: {task.target} crashed or hung on {_CELLS_TO_GIVE_UP} models in a row. "
                "Restart the machine, check `sweep doctor`, and use --resume."
            )
            yield not_run(task, Status.UNAVAILABLE, reason, error=True)
        else:
            budget = Budget(left_s / max(1, waiting) if shared else left_s, left_s)
            result = run_cell(briefed(informed(task), workspace, budget), folder, progress)
            failures[task.target] = failures[task.target] + 1 if _device_failed(result) else 0
            yield result
        waiting -= present


def _device_failed(result: CellResult) -> bool:
    first, statuses = result.trials[0], {trial.status for trial in result.trials}
    lost = first.status in DEVICE_FAULTS or first.origin is Origin.DEVICE
    return lost and not statuses & {Status.TIMED, Status.ESTIMATED}
