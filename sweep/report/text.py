"""Text for terminals. Names from models and catalogs stay text: no markup, no escape codes."""

import re

from rich.console import Console

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode("ascii"), text)


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup; style with `rich.text.Text`."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def change(ratio: float) -> str:
    """A latency ratio as people say it: +4.2%, -12.0% or 137x."""
    if ratio >= 100:
        return f"{ratio:.0f}x"
    return f"{ratio:.3g}x" if ratio >= 3 else f"{ratio - 1:+.1%}"


def duration(ms: float) -> str:
    if ms < 1:
        return f"{ms * 1000:.4g} us" if ms >= 0.1 else f"{ms * 1000:.3g} us"
    return f"{ms:.4g} ms" if ms < 1000 else f"{ms / 1000:.4g} s"
