"""Streams for progress and warnings. Losing a line there must never cost a run."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast

_STDERR = 2


class _Forgiving:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._dropping():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping():
            self._stream.flush()

    @contextmanager
    def _dropping(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError):
            with suppress(OSError, ValueError):
                _empty_buffer(self._stream)


def _empty_buffer(stream: TextIO) -> None:
    """What stays in the buffer would fail again on closing, and spoil the exit status."""
    number = stream.fileno()
    with os.fdopen(os.dup(number), "wb") as original, open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), number)
        try:
            stream.flush()
        finally:
            os.dup2(original.fileno(), number)


def forgiving(stream: TextIO) -> TextIO:
    """The stream, dropping what it cannot take: it may be closed, full or a broken pipe."""
    return cast(TextIO, _Forgiving(stream))


@contextmanager
def safe_standard_streams() -> Iterator[None]:
    # The next file to be opened would take a closed stream's number, and what libraries print.
    while (number := os.open(os.devnull, os.O_RDWR)) <= _STDERR:
        os.set_inheritable(number, True)
    os.close(number)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A Windows pipe is cp1252.
            stream.reconfigure(errors="backslashreplace")
    # Where Python found no stderr, `print` would send its lines to stdout.
    with redirect_stderr(stderr := forgiving(sys.stderr or io.StringIO())):
        try:
            yield
        finally:
            stderr.flush()
