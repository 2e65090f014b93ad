"""Copies of a model. A snapshot never changes: what is hashed is built, checked and timed."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sweep import cache
from sweep.errors import ModelError
from sweep.files import (
    beside,
    encodable,
    replace,
    require_space,
    safe_name,
    stamp,
    write_atomic,
    writing,
)
from sweep.graph.hashing import content_hash
from sweep.graph.load import model_files

_KIND, _FOLDER, NAME_FILE = "snapshot", "model", "name"
_TRIES = 3


@dataclass(frozen=True)
class Snapshot:
    path: Path
    content: str
    """The hash of its files."""


class _Replaced(Exception):
    """The model changed between being hashed and being copied."""


def snapshot(path: Path) -> Snapshot:
    for _ in range(_TRIES):
        content = content_hash(path)
        if cache.holds(path):
            return Snapshot(path, content)
        with suppress(_Replaced):
            key = f"{content}-{cache.key(path.name)[:8]}"
            folder = cache.entry(_KIND, key, partial(_fill, path, content))
            return Snapshot(folder / _FOLDER / path.name, content)
    raise ModelError(f"{path} keeps changing while it is read. Wait until it is written.")


def find_snapshot(content: str) -> Path | None:
    """The model with this hash, if the cache still has it."""
    for found in cache.root().glob(f"entries/{_KIND}-{content}-*"):
        if folder := cache.lookup(_KIND, found.name.removeprefix(f"{_KIND}-")):
            return model_in(folder)
    return None


def _fill(path: Path, content: str, folder: Path) -> None:
    try:
        if content_hash(keep_in(folder, path)) != content:
            raise _Replaced
    except ModelError as error:  # It was whole a moment ago.
        raise _Replaced from error


def keep_in(folder: Path, model: Path) -> Path:
    """Copy a model so that `model_in` finds it."""
    write_atomic(folder / NAME_FILE, model.name.encode("utf-8", "surrogateescape"))
    require_space(folder, model_bytes(model))
    return copy_model(model, folder / _FOLDER)


def model_in(folder: Path | None) -> Path | None:
    with suppress(OSError):
        if folder:
            return folder / _FOLDER / (folder / NAME_FILE).read_text("utf-8", "surrogateescape")
    return None


def model_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in model_files(path))


def copy_model(model: Path, folder: Path) -> Path:
    """Copy a model with its external data. Never a link: an edit to one would change both."""
    for file in model_files(model):
        copy = folder / file.relative_to(model.parent)
        with beside(copy) as aside, writing(copy):
            replace(shutil.copyfile(file, aside / copy.name), copy)
    return folder / model.name


def without_links(model: Path) -> Path:
    """The model itself, or a copy where runtimes would refuse it.

    They refuse data behind a link, as in the hub's cache, and a path that is not UTF-8.
    """
    odd_path = encodable(str(model)) != str(model)
    files = model_files(model) if odd_path or model.is_symlink() else [model]
    if not odd_path and not any(file.is_symlink() for file in files[1:]):
        return model
    name = f"{safe_name(model.stem)}.onnx" if odd_path else model.name

    def copy(folder: Path) -> None:
        require_space(folder, model_bytes(model))
        replace(copy_model(model, folder), folder / name)

    key = cache.key([(stamp(file), file.resolve()) for file in files])
    return cache.entry("linked", key, copy) / name
