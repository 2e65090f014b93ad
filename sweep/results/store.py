"""Run folders and their `results.json`."""

import secrets
from datetime import UTC, datetime
from pathlib import Path

from sweep.documents import STORED, parse, read_versioned, write_json
from sweep.results.records import FORMAT, Results
from sweep.workspace import Workspace

RESULTS_FILE = "results.json"
SAMPLES_FOLDER = "samples"
LOGS_FOLDER = "logs"


def new_run_id() -> str:
    """Sorts by time, and differs between machines that start in the same millisecond."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 1000:03}{secrets.token_hex(2)}"


def run_folders(workspace: Workspace) -> list[Path]:
    """The workspace's runs, oldest first."""
    return sorted(file.parent for file in workspace.results.glob(f"*/{RESULTS_FILE}"))


def read_results(path: Path) -> Results:
    """Read a results file, or the one in a run's folder."""
    file = path / RESULTS_FILE if path.is_dir() else path
    return parse(Results, read_versioned(file, FORMAT), file, STORED)


def write_results(folder: Path, results: Results) -> None:
    write_json(folder / RESULTS_FILE, results)
