"""Markdown: the summary of a night, and trials as a table."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sweep.report.accuracy import accuracy_text
from sweep.report.answer import (
    CellView,
    bound,
    cell_views,
    champions,
    change_text,
    concerns,
    flags_text,
    headline,
    outcome,
    regressions,
)
from sweep.report.text import duration, printable
from sweep.results.records import Champion, Results

_MAX_ITEMS = 15
# An underscore inside a word starts no emphasis, and flags are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$!#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def escape(text: object) -> str:
    line = printable(" ".join(str(text).split()))
    return _MARKUP.sub(lambda found: f"\\{found[0]}", line).translate(_ENTITIES)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [header, ["---"] * len(header), *([escape(cell) for cell in row] for row in rows)]
    return [f"| {' | '.join(line)} |" for line in lines]


def trial_rows(rows: Iterable[Mapping[str, Any]]) -> str:
    header = ("run", "model", "target", "hypothesis", "status", "median", "change", "verdict")
    cells = (
        (
            *(row[name] for name in header[:4]),
            row["status"] + (" (emulated)" if row["emulated"] else ""),
            duration(row["median_ms"]) if row["median_ms"] else "",
            change_text(row["ratio"], row["ratio_ci"]),
            bound(row["verdict"], row["ratio_ci"], row["reason"]) or row["verdict"] or "",
            row["reason"] or "",
        )
        for row in rows
    )
    return "\n".join(table((*header, "reason"), cells)) + "\n"


def summary(results: Results) -> str:
    """Short enough for the morning; `report.html` has the rest."""
    views, run = cell_views(results), results.run
    urgent = concerns(views)
    state = "needs attention" if any(concern.severe for concern in urgent) else "no alarms"
    lines = [
        f"# Sweep {escape(run.id)}: {state}",
        "",
        headline(views) + ("" if run.complete else " **The run did not finish.**"),
        *_section(
            "Attention", [f"**{c.label}**, {escape(f'{c.where}: {c.text}')}" for c in urgent]
        ),
        *_section("Faster than the baseline", _gains(views, exact=True)),
        *_section("Faster, at a loss of precision", _gains(views, exact=False)),
        *_section("Hypotheses that did harm", _harms(views)),
        *_section(
            "Knowledge",
            [escape(f"{news.finding} ({news.status}): {news.summary}") for news in results.learned],
        ),
        *_section("Warnings", [escape(warning) for warning in run.warnings]),
    ]
    return "\n".join(lines) + "\n"


def _section(title: str, items: Sequence[str]) -> list[str]:
    more = [f"and {len(items) - _MAX_ITEMS} more in the report"] if len(items) > _MAX_ITEMS else []
    bullets = [f"- {item}" for item in (*items[:_MAX_ITEMS], *more)]
    return ["", f"## {title}", "", *bullets] if items else []


def _item(view: CellView, *parts: str) -> str:
    marks = f" ({', '.join(view.marks)})" if view.marks else ""
    return f"**{escape(view.title)}**{marks}: {escape(', '.join(filter(None, parts)))}"


def _gains(views: list[CellView], exact: bool) -> list[str]:
    return [
        _item(
            view,
            flags_text(best.flags),
            change_text(best.ratio, best.ratio_ci),
            "" if exact else _loss(best),
            "recommended" if best.recommended and not exact else "",
        )
        for view, best in champions(views, exact)
        if (best.ratio or 1) < 1
    ]


def _loss(champion: Champion) -> str:
    if champion.accuracy:
        return accuracy_text(champion.accuracy)
    return f"loss {champion.precision_loss:.2g}" if champion.precision_loss is not None else ""


def _harms(views: list[CellView]) -> list[str]:
    return [
        _item(
            view,
            trial.hypothesis,
            outcome(trial),
            change_text(trial.ratio, trial.ratio_ci) or textwrap.shorten(trial.reason or "", 120),
        )
        for view, trial in regressions(views)
    ]
