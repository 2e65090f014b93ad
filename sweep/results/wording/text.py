"""Ratios, times and commands as text."""

import os
import re
from collections.abc import Iterable

_FACTOR_FROM = 3


def change(ratio: float) -> str:
    """A latency ratio as people say it: +4.2%, -12.0% or 137x."""
    return _factor(ratio) if ratio >= _FACTOR_FROM else f"{ratio - 1:+.1%}"


def _factor(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def change_parts(ratio: float, interval: tuple[float, float] | None) -> tuple[str, str]:
    """A change and its interval, all in one unit."""
    if interval is None:
        return change(ratio), ""
    show = _factor if max(ratio, interval[1]) >= _FACTOR_FROM else change
    return show(ratio), f"[{show(interval[0])}, {show(interval[1])}]"


def change_text(ratio: float | None, interval: tuple[float, float] | None) -> str:
    return "" if ratio is None else " ".join(change_parts(ratio, interval)).strip()


def duration(ms: float) -> str:
    if ms < 1:
        return f"{ms * 1000:.4g} us" if ms >= 0.1 else f"{ms * 1000:.3g} us"
    return f"{ms:.4g} ms" if ms < 1000 else f"{ms / 1000:.4g} s"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """In single quotes, which PowerShell and a POSIX shell both take as they are."""
    if re.fullmatch(r"[\w./:=+@-]+", word.replace(os.sep, "/")):
        return word
    return "'" + word.replace("'", "''" if os.name == "nt" else "'\\''") + "'"
