"""Runs in the terminal: their list, and two of them side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.table import Table

from sweep.errors import printable
from sweep.evaluate.status import BASELINE
from sweep.grouping import grouped
from sweep.report.screen import console, write_whole
from sweep.results.digest import Overview
from sweep.results.wording.text import change, duration


def print_runs(runs: Sequence[Overview]) -> None:
    if not runs:
        write_whole("There are no runs yet. Start with `sweep run`.")
        return
    counts = ("models", "trials", "faster", "slower", "faults", "alarms")
    width = max(len(printable(run.run)) for run in runs)
    lines = [f"{'run':<{width}}  {'kind':<8} {' '.join(counts)}"]
    for run in runs:
        figures = " ".join(f"{getattr(run, name):>6}" for name in counts)
        kind = run.kind + ("" if run.complete else "*")
        lines.append(f"{printable(run.run):<{width}}  {printable(kind):<8} {figures}")
    if not all(run.complete for run in runs):
        lines.append("* unfinished")
    write_whole(*lines)


def print_diff(before: str, after: str, rows: Sequence[Mapping[str, Any]], verbose: bool) -> None:
    out = console()
    out.print(printable(f"{before} -> {after}"), style="bold")
    shown = [row for row in rows if verbose or row["changed"] or row["hypothesis"] == BASELINE]
    for title, own in grouped((f"{row['model']} on {row['target']}", row) for row in shown).items():
        out.print(printable(f"\n{title}"), _table(own))
    changed = sum(row["changed"] for row in rows)
    out.print(f"\n{changed} of {len(rows)} trials changed flags, status or verdict.")
    out.print("Two runs are not interleaved, so a shift in their medians is no verdict.")


def _table(rows: Iterable[Mapping[str, Any]]) -> Table:
    table = Table(box=None, header_style="dim")
    for name in ("hypothesis", "before", "after", "median"):
        table.add_column(name, overflow="fold")
    for row in rows:
        outcomes = (_outcome(row, side) for side in ("before", "after"))
        table.add_row(printable(row["hypothesis"]), *outcomes, _medians(row))
    return table


def _outcome(row: Mapping[str, Any], side: str) -> str:
    verdict, ratio = row[f"verdict_{side}"], row[f"ratio_{side}"]
    return f"{verdict} {change(ratio)}" if verdict and ratio else row[f"status_{side}"] or "-"


def _medians(row: Mapping[str, Any]) -> str:
    medians = (row["median_ms_before"], row["median_ms_after"])
    return " -> ".join(duration(ms) if ms else "-" for ms in medians) if any(medians) else ""
