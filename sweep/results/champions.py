"""Champions' folders: which of their files are still as sweep wrote them."""

import glob
import json
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath
from typing import TypeVar

from sweep.destinations import sha256
from sweep.documents import read_json
from sweep.errors import SweepError
from sweep.files import replace, write_atomic, writing
from sweep.results.records import Champion, Shortlisted

CHAMPIONS_FOLDER = "champions"
MODEL_FOLDER = "model"
SETTINGS_FILE = "settings.json"
_CHECKSUMS_FILE = "checksums.json"
P = TypeVar("P", bound=PurePath)


def folder_of(champion: Champion | Shortlisted, run_folder: P) -> P:
    return run_folder.joinpath(*PurePosixPath(champion.path or "").parts[:2])


def is_pruned(folder: Path) -> bool:
    with suppress(SweepError, LookupError, TypeError):
        return not (folder / str(read_json(folder / SETTINGS_FILE)["model"])).exists()
    return False


def write_checksums(folder: Path) -> None:
    write_atomic(folder / _CHECKSUMS_FILE, json.dumps(_checksums(folder), indent=2) + "\n")


def clear_folders(run_folder: Path, cell: str) -> None:
    """Of a cell that has gone on, and may have refuted them."""
    for folder in (run_folder / CHAMPIONS_FOLDER).glob(f"{glob.escape(cell)}*"):
        if re.fullmatch(r"(\.inexact|\.shortlist-\d+)?", folder.name.removeprefix(cell)):
            make_room(folder)


def make_room(folder: Path) -> None:
    """One that its user changed moves aside."""
    with writing(folder):
        if not folder.is_symlink() and _recorded(folder) == _checksums(folder):
            shutil.rmtree(folder)
        else:
            replace(folder, folder.with_name(f"{folder.name}.earlier-{uuid.uuid4().hex[:6]}"))


def is_unchanged(folder: Path, files: list[Path]) -> bool:
    if (recorded := _recorded(folder)) is None:  # Then only their age tells.
        written = (folder / SETTINGS_FILE).stat().st_mtime_ns
        return all(file.stat().st_mtime_ns <= written for file in files)
    return all(recorded.get(file.relative_to(folder).as_posix()) == sha256(file) for file in files)


def _checksums(folder: Path) -> dict[str, str]:
    files = sorted(set(folder.rglob("*")) - {folder / _CHECKSUMS_FILE})
    return {file.relative_to(folder).as_posix(): sha256(file) for file in files if file.is_file()}


def _recorded(folder: Path) -> dict[str, str] | None:
    with suppress(SweepError):
        if isinstance(found := read_json(folder / _CHECKSUMS_FILE), dict):
            return found
    return None
