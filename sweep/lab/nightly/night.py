"""The unattended run."""

from collections.abc import Sequence
from functools import cache

from sweep.evaluate.status import BASELINE
from sweep.files import write_atomic, writing
from sweep.lab.loop import execute
from sweep.lab.nightly.alarms import find_alarms, with_pending
from sweep.lab.nightly.history import PENDING_FILE, History, night_of, read_histories, rotate
from sweep.lab.nightly.inquiry import Inquiry
from sweep.lab.nightly.pruning import JUNIT_FILE, SUMMARY_FILE, prune_old_nights
from sweep.lab.nightly.standards import Standards, read_standards
from sweep.lab.order import make_order
from sweep.lab.request import Request
from sweep.report.junit import junit
from sweep.report.markdown import summary
from sweep.results.cells import CellResult
from sweep.results.records import Results
from sweep.study.task import CellTask, Progress


def nightly(request: Request, progress: Progress, keep_days: int) -> Results:
    order, workspace = make_order(request), request.workspace
    read_standards(workspace)  # A damaged file should stop a night in its first second.
    standards = Standards(workspace, order.catalog, progress.say)
    sources = {task.model.name: task.source for task in order.tasks}

    @cache
    def histories() -> dict[str | None, History]:
        """Read once the machine is ours: the sweep that we waited for may have been a night."""
        return read_histories(workspace, progress.say, {order.catalog: sources})

    def arrange(tasks: Sequence[CellTask]) -> list[CellTask]:
        standards.rename(sources)
        swept = [n[0].cell.source for h in histories().values() for n in h.nights.values() if n]
        nights = histories()[order.catalog].nights
        timed = (night for task in order.tasks for night in nights[task.key] if night.baseline)
        candidates = [night for night in timed if not standards.exists_for(night)]
        prune_old_nights(
            workspace, keep_days, [*swept, *(t.source for t in order.tasks)], candidates
        )
        return rotate(tasks, histories()[order.catalog])

    def review(task: CellTask, result: CellResult, run_id: str) -> CellResult:
        tonight = night_of(run_id, result)
        history = histories()[order.catalog]
        earlier = [night for night in history.nights[task.key] if night.run_id != run_id]
        standard = standards.for_night(tonight, earlier)
        inquiry = Inquiry(task, tonight, workspace, progress)
        found = find_alarms(inquiry, standard, earlier)
        alarms = with_pending(found, history.pending[task.key], run_id)
        if alarms:
            write_atomic(workspace.results / run_id / PENDING_FILE, "")
        result = result.replace(alarms=(*dict.fromkeys((*result.alarms, *alarms)),))
        if BASELINE in result.cell.left_by_budget:
            error = f"{task.title} is not watched: the budget was too short to time its baseline."
            return result.with_cell(error=f"{error} Raise --budget.")
        return result

    results = execute(order, progress, arrange, review)
    folder = workspace.results / results.run.id
    write_atomic(folder / SUMMARY_FILE, summary(results))
    write_atomic(folder / JUNIT_FILE, junit(results))
    with writing(folder):
        (folder / PENDING_FILE).unlink(missing_ok=True)
    for alarm in results.alarms:
        progress.say(alarm.summary)
    progress.say(f"The night is recorded as {results.run.id}")
    return results
