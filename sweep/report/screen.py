"""Paragraphs and tables for a terminal of 80 columns."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweep.errors import printable

Row = Mapping[str, str | Text]
_WIDEST = 100
_OF_WORDS = ("Verdict", "Status", "Flags", "Target")


def table_of(rows: Sequence[Row]) -> Table:
    """The rows' keys are its titles. The first column and those of words keep to the left."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), safe_box=True)
    titles = list(dict.fromkeys(title for row in rows for title in row))
    for title in titles:
        is_left = title in (titles[0], *_OF_WORDS)
        table.add_column(printable(title), justify="left" if is_left else "right", overflow="fold")
    for row in rows:
        cells = (row.get(title, "") for title in titles)
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in cells))
    return table


def say(lines: Iterable[str], style: str = "", indent: int = 3) -> None:
    """Paragraphs that hang below a table."""
    out = console()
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
