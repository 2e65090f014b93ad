"""A run, for every command that times: the lock, the cells, their records, the report."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from sweep import cache
from sweep.device.host import exclusive
from sweep.knowledge.store import read_findings
from sweep.lab.cluster import run_on_cluster
from sweep.lab.local import Bench, continued
from sweep.lab.order import Order
from sweep.lab.recorder import Recorder, new_results
from sweep.lab.request import TUNE
from sweep.lab.resume import find_resumable, fingerprint, is_done
from sweep.results.cells import CellResult
from sweep.results.records import Ending, Results
from sweep.results.wording.text import command_line
from sweep.study.task import CellTask, Progress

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
    request, by_key = order.request, {task.key: task for task in order.tasks}
    for target in dict.fromkeys(task.target for task in order.tasks):
        read_findings(request.workspace, target)  # A damaged file stops a run in its first second.
    with _recording(order, progress) as recorder:
        deadline = time.monotonic() + (order.budget_s if recorder.writes else math.inf)
        bench = Bench(order, recorder, progress, deadline)
        done = {
            (key, each.cell.metrics) for key, each in recorder.cells.items() if is_done(each.cell)
        }
        tasks = [task for task in order.tasks if (task.key, task.metrics) not in done]
        try:
            if request.scheduler and recorder.writes:
                results = run_on_cluster(request.scheduler, bench, tasks)
            else:
                results = bench.run(arrange(list(filter(bench.is_wanted, tasks))))
            for result in results:
                result = continued(recorder.cells.get(result.key), result)
                if result.cell.search is Ending.INTERRUPTED:
                    recorder.add(result)
                    raise KeyboardInterrupt
                recorder.add(review(by_key[result.key], result, recorder.run.id))
                progress.finish(result.cell)
        except KeyboardInterrupt:
            if request.kind != TUNE:
                raise
            return recorder.finish(complete=False)  # The best so far is an answer.
        return recorder.finish()


@contextmanager
def _recording(order: Order, progress: Progress) -> Iterator[Recorder]:
    """A workspace that takes writes, and the machine to ourselves. A dry run needs neither."""
    cache.limit_bytes()
    request, workspace = order.request, order.request.workspace
    if request.dry_run:
        with cache.in_use(), cache.scratch() as folder:
            yield Recorder(workspace, _begun(order), folder)
        return
    workspace.require_writable()
    with nullcontext() if request.scheduler else exclusive(progress.say):
        results = _begun(order)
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


def _begun(order: Order) -> Results:
    request = order.request
    words = ["sweep", *request.command, *["--resume"] * (not request.resume)]
    return new_results(
        request.kind,
        order.options.protocol,
        catalog=order.catalog,
        request=fingerprint(order.tasks),
        resume=command_line(words) if request.command else None,
        shard=request.shard,
    )


def _resuming(earlier: Results | None, cells: int) -> str:
    if earlier is None:
        return "There is no run to resume, so this one starts anew."
    done = sum(map(is_done, earlier.cells))
    return f"Resuming {earlier.run.id}: {done} of {cells} cells are done."
