"""A run, for every command that times: the lock, the cells, their records, the report."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from sweep import cache
from sweep.device.host import exclusive
from sweep.knowledge.store import read_findings
from sweep.lab.local import (
    Bench,
    continued,
    is_wanted,
    kept_for_sizes_s,
    kept_for_targets_s,
    state_of,
)
from sweep.lab.recorder import Recorder, new_results
from sweep.lab.request import COMPARE, NIGHTLY, TUNE, Order
from sweep.lab.resume import find_resumable, fingerprint, is_done
from sweep.results.cells import CellResult
from sweep.results.records import Ending, Results
from sweep.results.wording.text import command_line
from sweep.study.task import CellTask, Progress
from sweep.targets.device import State
from sweep.workload.usercode import user_workers
from sweep.workspace import Workspace

Arrange = Callable[[Sequence[CellTask]], Sequence[CellTask]]
"""Orders the cells, once the machine is ours."""
Review = Callable[[CellTask, CellResult, str], CellResult]
"""Adds to a cell's result before it is recorded in the run of this id."""


def execute(
    order: Order,
    progress: Progress,
    arrange: Arrange = lambda tasks: tasks,
    review: Review = lambda _task, result, _run_id: result,
) -> Results:
    workspace = Workspace.at(order.request.workspace)
    for target in dict.fromkeys(task.target for task in order.tasks):
        read_findings(workspace, target)  # A damaged file should stop a run in its first second.
    with _recording(order, workspace, progress) as recorder, user_workers():
        deadline = time.monotonic() + (order.budget_s if recorder.writes else math.inf)
        bench, by_key = (
            Bench(workspace, recorder, progress, deadline),
            {t.key: t for t in order.tasks},
        )

        def record(result: CellResult) -> None:
            result = continued(recorder.cells.get(result.key), result)
            stopped = result.cell.search is Ending.INTERRUPTED
            recorder.add(result if stopped else review(by_key[result.key], result, recorder.run.id))
            if stopped:
                raise KeyboardInterrupt
            progress.finish(result.cell)

        done = {key for key, result in recorder.cells.items() if is_done(result.cell)}
        tasks = [task for task in order.tasks if task.key not in done]
        try:
            if order.request.scheduler and recorder.writes:
                _on_cluster(order, tasks, bench, record)
            else:
                wanted = [t for t in tasks if not order.any_target or is_wanted(t, deadline)]
                _here(order, arrange(wanted), bench, record)
        except KeyboardInterrupt:
            if order.request.kind != TUNE:
                raise
            return recorder.finish(complete=False)  # The best so far is an answer.
        return recorder.finish()


def _here(
    order: Order, tasks: Sequence[CellTask], bench: Bench, record: Callable[[CellResult], None]
) -> None:
    kind, deadline = order.request.kind, bench.deadline
    bench.progress.start(sum(state_of(task, deadline) is not State.ABSENT for task in tasks))
    kept_s = kept_for_targets_s(tasks, deadline) if kind != COMPARE else 0
    if kind == NIGHTLY:
        results = bench.in_turn(tasks, kept_s)
    else:
        results = bench.shared(tasks, kept_s + kept_for_sizes_s(tasks, order.budget_s))
    for result in results:
        record(result)
    for result in bench.again(order.tasks, kept_s) if kind == TUNE else ():
        record(result)
    for result in bench.across_targets(order.tasks):
        bench.recorder.add(result)


def _on_cluster(
    order: Order, tasks: Sequence[CellTask], bench: Bench, record: Callable[[CellResult], None]
) -> None:
    from sweep.lab.cluster import run_on_cluster

    place = bench.workspace, bench.recorder.folder, bench.progress
    address = order.request.scheduler or ""
    for result in run_on_cluster(address, tasks, *place, order.budget_s, order.any_target):
        record(result)


@contextmanager
def _recording(order: Order, workspace: Workspace, progress: Progress) -> Iterator[Recorder]:
    """A workspace that takes writes, and the machine to ourselves. A dry run needs neither."""
    cache.limit_bytes()
    request = order.request
    words = ["sweep", *request.command, *["--resume"] * (not request.resume)]

    def begin() -> Results:
        return new_results(
            request.kind,
            order.options.protocol,
            catalog=order.catalog,
            request=fingerprint(order.tasks),
            resume=command_line(words) if request.command and request.kind != COMPARE else None,
            shard=request.shard,
        )

    if request.dry_run:
        with cache.in_use(), cache.scratch() as folder:
            yield Recorder(workspace, begin(), folder)
        return
    workspace.require_writable()
    with nullcontext() if request.scheduler else exclusive(progress.say):
        results = begin()
        if request.resume:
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
