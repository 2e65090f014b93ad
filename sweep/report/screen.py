"""Paragraphs and tables for a terminal of 80 columns."""

import textwrap
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweep.errors import printable

_WIDEST = 100
_OF_WORDS = ("Verdict", "Status", "Flags", "Target")


def new_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), safe_box=True)
    table.add_column(first, overflow="fold")
    for title in map(printable, others):
        table.add_column(title, justify="left" if title in _OF_WORDS else "right", overflow="fold")
    return table


def say(out: Console, lines: Iterable[str], style: str = "", indent: int = 3) -> None:
    for line in lines:
        wrapped = textwrap.fill(
            printable(line),
            min(out.width, _WIDEST),
            initial_indent=" ",
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
        )
        out.print(Text(wrapped, style))


def write(text: str, label: str = "", style: str = "", log_width: int = 0) -> None:
    """Wrapped under its label. Names and paths stay whole, to be copied and searched for."""
    out = console()
    width = max((log_width if log_width and not out.is_terminal else out.width) - len(label), 20)
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    out.print(Text(label + f"\n{' ' * len(label)}".join(lines), style), soft_wrap=True)


def write_whole(*lines: str, style: str = "") -> None:
    """Unbroken, however long."""
    console().print(Text("\n".join(map(printable, lines)), style), soft_wrap=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        write(warning, "warning: ", "yellow")


def span(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def console() -> Console:
    """A console that reads no markup; style with `rich.text.Text`."""
    return Console(markup=False, emoji=False, highlight=False)
