"""What a command may replace with its output: only what sweep can tell that it wrote."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import platformdirs

from sweep.errors import SweepError
from sweep.files import writing

_OPENING_BYTES = 1024


def data_folder() -> Path:
    """For what must outlive the cache."""
    chosen = os.environ.get("SWEEP_DATA_DIR")
    return Path(chosen) if chosen else platformdirs.user_data_path("sweep", False)


def require_plain(path: Path) -> None:
    """Nothing is there, or an ordinary file."""
    with writing(path):
        if path.is_dir() or not path.name:
            raise SweepError(f"{path} is a folder. Name a file.")
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise SweepError(f"{path} is a link, a device or a pipe. Name an ordinary file.")


def require_own(path: Path, opening: bytes | None = None) -> None:
    """Refuse to replace a file that sweep did not write.

    Its own match the pattern `opening` at their start. A model or an array shows no author, so
    those have been `remember`ed.
    """
    require_plain(path)
    with writing(path):
        if not path.exists() or not path.stat().st_size:
            return
        with path.open("rb") as file:
            start = file.read(_OPENING_BYTES)
        if not (re.match(opening, start, re.DOTALL) if opening else is_remembered(path)):
            raise SweepError(
                f"{path} exists, and sweep cannot tell that it is an earlier output of this "
                "command. Move or delete it, or choose another name."
            )


def require_apart(output: Path, inputs: Iterable[Path]) -> None:
    """By identity, not by name: links and letter case give a file many names."""
    with writing(output):
        if not output.is_file():
            return
        for source in filter(Path.exists, inputs):
            is_inside = any(map(source.samefile, output.resolve().parents))
            if output.samefile(source) or (is_inside and not is_remembered(output)):
                raise SweepError(f"Writing {output} would overwrite the input. Choose another -o.")


def remember(path: Path) -> None:
    """Note that sweep wrote these bytes. Where that fails, they are only never replaced."""
    with suppress(OSError):
        receipt = _receipt(path)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.touch()


def is_remembered(path: Path) -> bool:
    return _receipt(path).exists()


def _receipt(path: Path) -> Path:
    return data_folder() / "written" / sha256(path)[:32]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
