"""Reading the text that users write, and writing files that survive a kill."""

import errno
import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sweep.errors import MachineError, SweepError

MAX_TEXT_BYTES = 256 * 2**20
_REPLACE_TRIES = 50
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def read_text(path: Path, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read UTF-8, or the UTF-16 that PowerShell writes, with any line ending."""
    with reading(path):
        if path.stat().st_size > limit_bytes:
            raise SweepError(f"{path} is over the limit of {limit_bytes >> 20} MiB. Split it.")
        raw = path.read_bytes()
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        raise SweepError(
            f"{path} is not UTF-8 or UTF-16 text (byte {error.start}). Save it as UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def at_home(path: str | os.PathLike[str]) -> Path:
    """With `~` spelled out. Unlike pathlib's way, a user who does not exist raises nothing."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def encodable(text: str) -> str:
    """Spell out what UTF-8 cannot hold, such as the bytes of a file name that is not UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read at `path`, or below it, into one line that names the file."""
    try:
        yield
    except OSError as error:
        place = error.filename or path
        raise SweepError(f"Cannot read {place}: {error.strerror}. Check the path.") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write at `path` into advice that blames the machine."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        fix = "Free some disk space" if full else "Choose a folder that you can write to"
        raise MachineError(f"Cannot write {path}: {error.strerror or error}. {fix}.") from error


def write_atomic(path: Path, content: str | bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process dies."""
    raw = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.tmp")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(raw)
                file.flush()
                os.fsync(file.fileno())
            replace(draft, path)
        finally:
            with suppress(OSError):
                draft.unlink()


def replace(source: Path, destination: Path) -> None:
    """Rename, waiting out a reader or a virus scanner: Windows cannot replace an open file."""
    for tries_left in reversed(range(_REPLACE_TRIES)):
        try:
            source.replace(destination)
            return
        except PermissionError:
            if os.name != "nt" or not tries_left:
                raise
            time.sleep(0.1)


@contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A temporary folder from which files can be renamed to `path`."""
    # Not mkdtemp: its owner-only permissions would follow what moves out of it.
    folder = path.with_name(f".sweep-{uuid.uuid4().hex[:12]}")
    with writing(path):
        folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_files(root: Path, files: Iterable[Path]) -> None:
    """Delete these files below `root`, and the folders that this empties. Follows no link."""
    for file in files:
        with suppress(OSError):  # It is gone or in use, or its folder holds more.
            inside = file.relative_to(root)
            if file.resolve() == root.resolve() / inside:
                file.unlink()
                for folder in inside.parents[:-1]:
                    (root / folder).rmdir()


def require_space(folder: Path, needed_bytes: int) -> None:
    """Refuse work that would fill the disk, before it starts."""
    free = shutil.disk_usage(folder).free
    if free < needed_bytes:
        raise MachineError(
            f"The disk of {folder} has {free >> 20} MiB free, and {needed_bytes >> 20} MiB "
            "are needed. Free some disk space."
        )


def safe_name(name: str) -> str:
    """One path component for any name; names that differ, if only in case, stay apart."""
    plain = re.sub(r"[^a-z0-9._-]+", "_", name.lower()).strip(".")[:48]
    if plain and plain == name and not _WINDOWS_DEVICES.fullmatch(plain):
        return plain
    digest = hashlib.sha256(name.encode("utf-8", "backslashreplace")).hexdigest()[:8]
    return f"{plain.replace('.', '_')}-{digest}"


def stamp(file: Path) -> tuple[object, ...]:
    """What changes when the file does. That it is missing is for its reader to report."""
    with suppress(OSError):
        status = file.stat()
        return str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return (str(file),)


def stamps(files: Iterable[str | Path]) -> tuple[object, ...]:
    return tuple(stamp(Path(file)) for file in files)
