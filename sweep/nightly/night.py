"""The unattended run."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

from sweep.cell.export import CHAMPIONS_FOLDER, MODEL_FOLDER
from sweep.cell.task import CellResult, CellTask
from sweep.files import write_atomic
from sweep.nightly.alarms import find_alarms
from sweep.nightly.history import Key, Night, read_history, rotate
from sweep.report.html import REPORT_FILE
from sweep.report.junit import junit
from sweep.report.markdown import summary
from sweep.report.progress import Progress
from sweep.results.records import Results
from sweep.results.store import LOGS_FOLDER, SAMPLES_FOLDER, run_folders
from sweep.runner.loop import execute
from sweep.runner.request import Request, make_order
from sweep.workspace import Workspace

SUMMARY_FILE = "summary.md"
JUNIT_FILE = "junit.xml"


def nightly(request: Request, workspace: Workspace, progress: Progress, keep_days: int) -> Results:
    order = replace(make_order("nightly", request, workspace), shares_budget=False)

    @cache
    def history() -> dict[Key, list[Night]]:
        """Read once the machine is ours: the sweep that we waited for may have been a night."""
        return read_history(workspace, order.catalog, progress.say)

    def arrange(tasks: Sequence[CellTask]) -> list[CellTask]:
        prune_old_nights(workspace, keep_days)
        return rotate(tasks, history())

    def review(task: CellTask, result: CellResult, run_id: str) -> CellResult:
        champion = next((each for each in result.champions if each.exact), None)
        tonight = Night(run_id, result.cell, result.trials, champion)
        alarms = find_alarms(task, tonight, history()[task.key], progress)
        return result.replace(alarms=tuple(alarms))

    results = execute(order, workspace, progress, arrange, review)
    folder = workspace.results / results.run.id
    write_atomic(folder / SUMMARY_FILE, summary(results))
    write_atomic(folder / JUNIT_FILE, junit(results))
    return results


def prune_old_nights(workspace: Workspace, keep_days: int) -> None:
    """Drop the bulk of old nights. Their results stay, and runs made by hand stay whole."""
    oldest = f"{datetime.now(UTC) - timedelta(days=keep_days):%Y%m%d-%H%M%S}"
    for folder in run_folders(workspace):
        if folder.name < oldest and (folder / JUNIT_FILE).is_file():
            models = folder.glob(f"{CHAMPIONS_FOLDER}/*/{MODEL_FOLDER}")
            for bulk in (folder / SAMPLES_FOLDER, folder / LOGS_FOLDER, *models):
                shutil.rmtree(bulk, ignore_errors=True)
            with suppress(OSError):  # `sweep report` writes it again.
                (folder / REPORT_FILE).unlink()
