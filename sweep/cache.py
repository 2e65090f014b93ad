"""A size-capped cache of folders, keyed by content, flags and versions.

It holds users' samples, so only its owner can read it. Its folder may be one that holds other
files too: an entry is known by its manifest, and a scratch folder by its name.
"""

import functools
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
from sweep.files import replace, stamp, writing

DEFAULT_LIMIT_GB = 20.0
_MANIFEST = ".manifest.json"
_IN_USE = "in-use.lock"
_SCRATCHES = "scratch/sweep-" + "[0-9a-f]" * 12
_ABANDONED_AFTER_S = 24 * 3600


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
        return _manifest(folder) == _checksums(folder)
    except OSError:
        return False


def _manifest(folder: Path) -> dict[str, int] | None:
    with suppress(OSError, ValueError):
        found = json.loads((folder / _MANIFEST).read_text(encoding="utf-8"))
        if isinstance(found, dict) and all(type(crc) is int for crc in found.values()):
            return found
    return None


def _is_entry(folder: Path) -> bool:
    """Whole or damaged, it holds no file but those that sweep put there."""
    listed = None if folder.is_symlink() else _manifest(folder)
    return listed is not None and {folder / name for name in listed} >= set(_files(folder))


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
            draft.mkdir(_private_mode())
        make(draft)
        with writing(root()):
            (draft / _MANIFEST).write_text(json.dumps(_checksums(draft)), encoding="utf-8")
            for file in _files(draft):
                file.chmod(0o600)
        with _exclusively():
            folder.parent.mkdir(exist_ok=True)
            if not lookup(kind, name):  # Another process may have been faster.
                shutil.rmtree(folder, ignore_errors=True)
                replace(draft, folder)
    return folder


def _entry_of(path: Path) -> Path | None:
    entries = root() / "entries"
    return next((folder for folder in (path, *path.parents) if folder.parent == entries), None)


def holds(path: Path) -> bool:
    return (folder := _entry_of(path)) is not None and _is_entry(folder)


def discard(path: Path) -> None:
    """Drop the entry that holds this file, if one does, so that it is made afresh."""
    if (folder := _entry_of(path)) and _is_entry(folder):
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
    folder = _new_scratch()
    with writing(folder.parent):
        folder.mkdir(_private_mode(), parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _new_scratch() -> Path:
    return root() / "scratch" / f"sweep-{uuid.uuid4().hex[:12]}"


def _private_mode() -> int:
    """A Windows profile is private as it is, and the mode would shut out a user's own plain
    sessions from what an elevated one has made."""
    return 0o777 if os.name == "nt" and root().is_relative_to(Path.home()) else 0o700


@contextmanager
def within_cap() -> Iterator[None]:
    """As `in_use`, for a whole command: however that ends, the cap is applied."""
    limit_bytes()
    try:
        with in_use():
            yield
    finally:
        with suppress(MachineError):
            prune()


@contextmanager
def in_use() -> Iterator[None]:
    """Until this ends, no process prunes an entry that is made or looked up from now on."""
    with scratch() as folder:
        lock = FileLock(folder / _IN_USE)
        with _exclusively():
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def prune() -> int:
    """Drop the least recently used entries beyond the cap. Returns the bytes freed."""
    room, freed = limit_bytes(), 0
    with _exclusively():
        scratches = list(root().glob(_SCRATCHES))
        needed_since = min(map(_in_use_since, scratches), default=math.inf)
        for folder in scratches:
            if _used_at(folder) < min(needed_since, time.time() - _ABANDONED_AFTER_S):
                shutil.rmtree(folder, ignore_errors=True)
        entries = filter(_is_entry, root().glob("entries/*"))
        for folder in sorted(entries, key=_used_at, reverse=True):
            with suppress(OSError):  # Another process may discard it meanwhile.
                folder.chmod(0o700)
                size = sum(file.stat().st_size for file in _files(folder))
                room -= size
                if room < 0 and _used_at(folder) < needed_since:
                    # Moved first, since half an entry might have no manifest to show whose it is.
                    (trash := _new_scratch()).parent.mkdir(exist_ok=True)
                    shutil.rmtree(folder.rename(trash))
                    freed += size
    return freed


@contextmanager
def _exclusively() -> Iterator[None]:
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
    return {f.relative_to(folder).as_posix(): _checksum(f, stamp(f)) for f in _files(folder)}


@functools.cache
def _checksum(file: Path, _version: object) -> int:
    """CRC-32, read once a process for a file that has not changed."""
    crc = 0
    with file.open("rb") as stream:
        while chunk := stream.read(2**20):
            crc = zlib.crc32(chunk, crc)
    return crc
