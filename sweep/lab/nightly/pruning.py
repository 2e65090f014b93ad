"""Dropping the bulk of old nights, file by file, and only what a night's results name."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sweep.destinations import require_own
from sweep.errors import SweepError
from sweep.files import remove_files, write_atomic
from sweep.graph.load import model_files
from sweep.lab.nightly.history import Night
from sweep.lab.nightly.standards import read_standards
from sweep.lab.request import NIGHTLY
from sweep.report.html import REPORT_FILE, REPORT_OPENING
from sweep.report.markdown import summary
from sweep.results import store
from sweep.results.champions import CHAMPIONS_FOLDER, MODEL_FOLDER, folder_of, is_unchanged
from sweep.results.records import Champion, Results, Shortlisted
from sweep.results.store import LOGS_FOLDER, SAMPLES_FOLDER, read_results, run_folders
from sweep.workspace import Workspace

SUMMARY_FILE = "summary.md"
JUNIT_FILE = "junit.xml"
_RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")


def prune_old_nights(
    workspace: Workspace,
    keep_days: int,
    sources: Collection[str] = (),
    candidates: Collection[Night] = (),
) -> None:
    """Their results stay. So do the models that `sources` name, and the champions of standards
    and of the `candidates` for one."""
    oldest = f"{datetime.now(UTC) - timedelta(days=keep_days):%Y%m%d-%H%M%S}"
    nights = [*candidates, *(standard.night for standard in read_standards(workspace))]
    standards = {(n.run_id, n.champion.model, n.champion.target) for n in nights if n.champion}
    in_use = {Path(each).resolve() for each in (*sources, *(n.cell.source for n in nights))}
    for folder in run_folders(workspace):
        if not (_RUN_ID.fullmatch(folder.name) and folder.name < oldest and _has_bulk(folder)):
            continue
        with suppress(SweepError, OSError):  # Another tool's, or damaged.
            results = read_results(folder)
            if results.run.kind == NIGHTLY:
                models = _models(folder, results, standards, in_use)
                remove_files(folder, [*models, *_timings_and_logs(folder, results)])
                _retract_advice(folder, results)


def _has_bulk(folder: Path) -> bool:
    """A night that did not finish may be resumed. One that is pruned need not be read again."""
    bulk = SAMPLES_FOLDER, LOGS_FOLDER, REPORT_FILE, f"{CHAMPIONS_FOLDER}/*/{MODEL_FOLDER}"
    return (folder / JUNIT_FILE).is_file() and any(any(folder.glob(name)) for name in bulk)


def _models(
    folder: Path,
    results: Results,
    standards: Collection[tuple[str, str, str]],
    in_use: Collection[Path],
) -> Iterator[Path]:
    built: list[tuple[tuple[str, str], Champion | Shortlisted]]
    built = [(best.key, best) for best in results.champions]
    built += [(cell.key, each) for cell in results.cells for each in cell.shortlist]
    for key, best in {each.path: (key, each) for key, each in built}.values():
        if best.path and (results.run.id, *key) not in standards:
            with suppress(SweepError, OSError, ValueError):  # Gone already, or no longer ours.
                home, model = folder_of(best, folder), folder / best.path
                within = [file for file in model.rglob("*") if file.is_file()]  # Of a workload.
                files = within or model_files(model)
                is_used = not {each.resolve() for each in (model, *files)}.isdisjoint(in_use)
                if not is_used and is_unchanged(home, files):
                    yield from files


def _timings_and_logs(folder: Path, results: Results) -> Iterator[Path]:
    for key in ((cell.model, cell.target) for cell in results.cells):
        yield store.timings_of(folder, *key)
        yield store.journal_of(folder, *key)
        yield from (folder / LOGS_FOLDER / store.file_name(*key)).glob("*.log")


def _retract_advice(folder: Path, results: Results) -> None:
    """Both pages may name a folder to ship. `sweep report` writes the report again."""
    with suppress(SweepError):
        require_own(folder / REPORT_FILE, REPORT_OPENING)
        remove_files(folder, [folder / REPORT_FILE])
    require_own(folder / SUMMARY_FILE, rb"# Sweep ")
    write_atomic(folder / SUMMARY_FILE, summary(results, folder))
