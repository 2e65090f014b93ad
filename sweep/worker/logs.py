"""What workers write to their logs, as text that is safe to show."""

import re
from contextlib import suppress
from pathlib import Path

from sweep.errors import printable


def log_text(written: bytes) -> str:
    """DirectML's build logs in UTF-16 and Python in UTF-8, to the same file."""
    return re.sub(r"\x1b\[[0-9;]*m|\r", "", written.replace(b"\0", b"").decode("utf-8", "replace"))


def tidy_logs(folder: Path) -> None:
    """Drop the empty ones. In the others, providers have quoted a model's names as they are."""
    with suppress(OSError):
        for log in folder.glob("*.log"):
            if text := printable(log_text(log.read_bytes())):
                log.write_text(text, encoding="utf-8")
            else:
                log.unlink()
        folder.rmdir()
        folder.parent.rmdir()
