"""A size-capped cache of folders, keyed by content, flags and versions."""

import hashlib
import json
import math
import os
import shutil
import time
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from sweep.errors import MachineError, SweepError
from sweep.files import replace, writing

DEFAULT_LIMIT_GB = 20.0
_MANIFEST = ".manifest.json"
_IN_USE = "in-use.lock"
_ABANDONED_AFTER_S = 24 * 3600
_verified: dict[Path, tuple[int, int, int]] = {}


class CacheLost(MachineError):
    """Something that was in use has gone from the cache. Starting again makes it anew."""


def root() -> Path:
    chosen = os.environ.get("SWEEP_CACHE_DIR")
    return Path(chosen).resolve() if chosen else platformdirs.user_cache_path("sweep", False)


def key(*parts: object) -> str:
    """A short digest of JSON-like values."""
    text = json.dumps(parts, sort_keys=True, default=str)
    return hashlib.sha256(text.encode("utf-8")).hexdigest()[:24]


def lookup(kind: str, name: str) -> Path | None:
    """The entry's folder, unless it is missing or damaged."""
    folder = root() / "entries" / f"{kind}-{name}"
    with suppress(OSError):
        os.utime(folder)
    return folder if _is_whole(folder) else None


def _is_whole(folder: Path) -> bool:
    try:
        manifest = json.loads((folder / _MANIFEST).read_text(encoding="utf-8"))
        return bool(manifest == _checksums(folder))
    except (OSError, ValueError):
        return False


def entry(kind: str, name: str, make: Callable[[Path], object]) -> Path:
    """The entry's folder. Where there is none, `make` fills an empty one, which then moves.

    An entry appears whole or not at all, and must not be changed afterwards.
    """
    if found := lookup(kind, name):
        return found
    folder = root() / "entries" / f"{kind}-{name}"
    with scratch() as parent:
        draft = parent / "entry"
        with writing(root()):
            draft.mkdir()
        make(draft)
        with writing(root()):
            (draft / _MANIFEST).write_text(json.dumps(_checksums(draft)), encoding="utf-8")
            folder.parent.mkdir(exist_ok=True)
            if not lookup(kind, name):  # Another process may have been faster.
                shutil.rmtree(folder, ignore_errors=True)
                replace(draft, folder)
    return folder


def _entry_of(path: Path) -> Path | None:
    entries = root() / "entries"
    return next((folder for folder in (path, *path.parents) if folder.parent == entries), None)


def holds(path: Path) -> bool:
    return _entry_of(path) is not None


def discard(path: Path) -> None:
    """Drop the entry that holds this file, if one does, so that it is made afresh."""
    if folder := _entry_of(path):
        shutil.rmtree(folder, ignore_errors=True)


def require_whole(*paths: Path) -> None:
    """Raise CacheLost if the entry of one of these files has been deleted or damaged."""
    for folder in filter(None, map(_entry_of, paths)):
        if not _is_whole(folder):
            raise CacheLost(f"{folder} was deleted or changed while it was in use.")


def was_lost(error: BaseException) -> bool:
    """Whether an error goes back to a file that vanished from the cache."""
    if isinstance(error, FileNotFoundError):
        return Path(os.fsdecode(error.filename or "")).is_relative_to(root())
    return isinstance(error, CacheLost) or bool(error.__cause__ and was_lost(error.__cause__))


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder on the cache's disk."""
    # Not mkdtemp: on Windows its owner-only permissions would follow what moves out of it.
    folder = root() / "scratch" / uuid.uuid4().hex[:12]
    with writing(folder.parent):
        folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def in_use() -> Iterator[None]:
    """Until this ends, no process prunes an entry that is made or looked up from now on."""
    with scratch() as folder:
        lock = FileLock(folder / _IN_USE)
        with _pruning():
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def prune() -> int:
    """Drop the least recently used entries beyond the cap. Returns the bytes freed."""
    room, freed = limit_bytes(), 0
    with _pruning():
        needed_since = min(map(_in_use_since, root().glob("scratch/*")), default=math.inf)
        for folder in root().glob("scratch/*"):
            if _used_at(folder) < min(needed_since, time.time() - _ABANDONED_AFTER_S):
                shutil.rmtree(folder, ignore_errors=True)
        for folder in sorted(root().glob("entries/*"), key=_used_at, reverse=True):
            with suppress(OSError):  # Another process may discard it meanwhile.
                size = sum(file.stat().st_size for file in _files(folder))
                room -= size
                if room < 0 and _used_at(folder) < needed_since:
                    shutil.rmtree(folder)
                    freed += size
    return freed


@contextmanager
def _pruning() -> Iterator[None]:
    with writing(root()):
        root().mkdir(parents=True, exist_ok=True)
        with FileLock(root() / "prune.lock"):
            yield


def _in_use_since(folder: Path) -> float:
    try:
        if (folder / _IN_USE).exists():
            with FileLock(folder / _IN_USE, blocking=False):
                pass  # The process that held it has ended.
    except OSError:  # filelock's Timeout is one.
        return _used_at(folder)
    return math.inf


def _used_at(folder: Path) -> float:
    try:
        return folder.stat().st_mtime
    except OSError:
        return math.inf


def limit_bytes() -> int:
    text = os.environ.get("SWEEP_CACHE_GB", DEFAULT_LIMIT_GB)
    try:
        return int(float(text) * 2**30)
    except (ValueError, OverflowError) as error:
        raise SweepError(f"SWEEP_CACHE_GB is '{text}'. Set it to a number, such as 20.") from error


def _files(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file() and file.name != _MANIFEST]


def _checksums(folder: Path) -> dict[str, int]:
    return {file.relative_to(folder).as_posix(): _checksum(file) for file in _files(folder)}


def _checksum(file: Path) -> int:
    """CRC-32, read once a process for a file that has not changed."""
    status = file.stat()
    stamp = (status.st_size, status.st_mtime_ns)
    if (known := _verified.get(file)) and known[:2] == stamp:
        return known[2]
    crc = 0
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            crc = zlib.crc32(chunk, crc)
    _verified[file] = (*stamp, crc)
    return crc
