"""The one loop of every command that times: the lock, the cells, their records, the report."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from sweep import cache
from sweep.cell.task import CellResult, CellTask, Options
from sweep.knowledge.store import read_findings
from sweep.report.progress import Progress
from sweep.results.records import Ending, Results
from sweep.runner.local import is_wanted, run_here
from sweep.runner.recorder import Recorder, new_results
from sweep.runner.resume import find_resumable, fingerprint, is_done, still_to_do
from sweep.runner.second_pass import reserved_share, second_pass, with_winners
from sweep.worker.host import exclusive
from sweep.workspace import Workspace

TUNE = "tune"


@dataclass(frozen=True)
class Order:
    """The cells of a run, and how to go through them."""

    kind: str
    tasks: Sequence[CellTask]
    options: Options
    catalog: str | None = None
    any_target: bool = False
    """No target was named, so those that the machine lacks are left out."""
    budget_s: float = math.inf
    shares_budget: bool = True
    """Or else each cell takes what it needs of it."""
    resume: bool = False
    shard: str | None = None
    scheduler: str | None = None


Arrange = Callable[[Sequence[CellTask]], Sequence[CellTask]]
"""Orders the cells, once the machine is ours."""
Review = Callable[[CellTask, CellResult, str], CellResult]
"""Adds to a cell's result before it is recorded in the run of this id."""


def execute(
    order: Order,
    workspace: Workspace,
    progress: Progress,
    arrange: Arrange = lambda tasks: tasks,
    review: Review = lambda _task, result, _run_id: result,
) -> Results:
    for target in dict.fromkeys(task.target for task in order.tasks):
        read_findings(workspace, target)  # A damaged file should stop a run in its first second.
    with _recording(order, workspace, progress) as recorder:
        remote = order.scheduler if recorder.writes else None
        tasks = still_to_do(order.tasks, recorder.earlier)
        deadline = time.monotonic() + (order.budget_s if recorder.writes else math.inf)
        if order.any_target and not remote:
            tasks = [task for task in tasks if is_wanted(task, deadline)]
        if remote:
            from sweep.runner.cluster import run_on_cluster

            cells = run_on_cluster(
                remote,
                tasks,
                workspace,
                recorder.folder,
                progress,
                order.budget_s,
                order.any_target,
            )
        else:
            cells = _here(order, arrange(tasks), workspace, recorder, progress, deadline)
        by_key = {task.key: task for task in order.tasks}
        try:
            for result in cells:
                task = by_key[result.cell.model, result.cell.target]
                stopped = result.cell.search is Ending.INTERRUPTED
                recorder.add(result if stopped else review(task, result, recorder.run_id))
                if stopped:
                    raise KeyboardInterrupt
                progress.finish(result.cell)
        except KeyboardInterrupt:
            if order.kind != TUNE:
                raise
            return recorder.finish(complete=False)  # The best so far is an answer.
        return recorder.finish()


def _here(
    order: Order,
    tasks: Sequence[CellTask],
    workspace: Workspace,
    recorder: Recorder,
    progress: Progress,
    deadline: float,
) -> Iterator[CellResult]:
    place = workspace, recorder.folder, progress
    informed = partial(with_winners, so_far=recorder.so_far)
    kept_s = order.budget_s * reserved_share(tasks) if order.kind == TUNE else 0
    yield from run_here(tasks, *place, deadline - kept_s, order.shares_budget, informed)
    if order.kind == TUNE:
        yield from second_pass(order.tasks, recorder.so_far, *place, deadline)


@contextmanager
def _recording(order: Order, workspace: Workspace, progress: Progress) -> Iterator[Recorder]:
    """A workspace that takes writes, and the machine to ourselves. A dry run needs neither."""
    cache.limit_bytes()
    request = fingerprint(order.tasks)
    options = order.options
    fields = {"catalog": order.catalog, "request": request, "shard": order.shard}
    if options.dry_run:
        with cache.in_use(), cache.scratch() as folder:
            yield Recorder(workspace, new_results(order.kind, options.protocol, **fields), folder)
        return
    workspace.require_writable()
    with nullcontext() if order.scheduler else exclusive(progress.say):
        results = new_results(order.kind, options.protocol, **fields)
        if order.resume:
            earlier = find_resumable(workspace, results.run, order.tasks)
            progress.say(_resuming(earlier, len(order.tasks)))
            results = earlier or results
        recorder = Recorder(workspace, results)
        recorder.start()
        try:
            yield recorder
        finally:
            recorder.flush()


def _resuming(earlier: Results | None, cells: int) -> str:
    if earlier is None:
        return "There is no run to resume, so this one starts anew."
    return (
        f"Resuming {earlier.run.id}: {sum(map(is_done, earlier.cells))} of {cells} cells are done."
    )
