"""Run folders and their `results.json`."""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from sweep.documents import STORED, parse, read_versioned, write_json
from sweep.errors import SweepError
from sweep.files import remove_files, safe_name
from sweep.results.records import FORMAT, Results
from sweep.results.upgrade import upgraded
from sweep.workspace import Workspace

RESULTS_FILE = "results.json"
SAMPLES_FOLDER = "samples"
LOGS_FOLDER = "logs"
SHORTLIST_FILE = "shortlist.toml"
_JOURNALS_FOLDER = "journals"
PENDING_FOLDER = "pending"
_PENDING_FILES = f"{PENDING_FOLDER}/{'[0-9]' * 6}.json"


def new_run_id() -> str:
    """Sorts by time, and differs between machines that start in the same millisecond."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}"


def run_folders(workspace: Workspace) -> list[Path]:
    """The workspace's runs, oldest first."""
    return sorted(file.parent for file in workspace.results.glob(f"*/{RESULTS_FILE}"))


def file_name(model: str, target: str) -> str:
    """Of a cell's journal, timings, logs, champions and standard."""
    return f"{safe_name(model)}.{target}"


def journal_of(folder: Path, model: str, target: str) -> Path:
    """In a run's folder, for as long as the cell can be resumed."""
    return folder / _JOURNALS_FOLDER / f"{file_name(model, target)}.jsonl"


def timings_of(folder: Path, model: str, target: str) -> Path:
    return folder / SAMPLES_FOLDER / f"{file_name(model, target)}.json"


def read_results(path: Path) -> Results:
    """Read a results file, or the one in a run's folder, with the cells that are pending there."""
    file = path / RESULTS_FILE if path.is_dir() else path
    pending = _pending(file.parent) if file.name == RESULTS_FILE else []
    results = _read(file)
    done = {cell.key for cell in results.cells}
    later = [p for p in pending if not done & {cell.key for cell in p.cells}]
    return joined(results, later) if later else results


def joined(results: Results, others: Sequence[Results]) -> Results:
    """With the rows of the others after its own."""
    parts, names = (results, *others), ("cells", "trials", "champions", "learned", "alarms")
    return results.replace(**{n: [row for p in parts for row in getattr(p, n)] for n in names})


def _read(file: Path) -> Results:
    return upgraded(parse(Results, read_versioned(file, FORMAT), file, STORED))


def _pending(folder: Path) -> list[Results]:
    found = []
    for file in sorted(folder.glob(_PENDING_FILES)):
        try:
            found.append(_read(file))
        except SweepError:
            if file.exists():  # Or else the run has just moved it into its results.
                raise
    return found


def write_results(folder: Path, results: Results) -> None:
    write_json(folder / RESULTS_FILE, results)
    remove_files(folder, list(folder.glob(_PENDING_FILES)))


def write_pending(folder: Path, number: int, cell: Results) -> None:
    """Keep a finished cell safe until `results.json`, which may be large, is next written."""
    write_json(folder / PENDING_FOLDER / f"{number:06}.json", cell)
