"""Markdown: the summary of a night, and trials as a table."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from sweep.errors import printable
from sweep.report import answer
from sweep.report.conclusion import for_every_model
from sweep.report.shipping import Answer
from sweep.results.cells import CellResult, cell_results
from sweep.results.records import Results, Trial
from sweep.results.wording.text import change_text, duration

_MAX_ITEMS = 15
_MAX_LISTED, _MAX_ANSWERS = 3, 20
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
            answer.bound(row["verdict"], row["ratio_ci"], row["voided"]) or row["verdict"] or "",
            row["reason"] or "",
        )
        for row in rows
    )
    return "\n".join(table((*header, "reason"), cells)) + "\n"


def summary(results: Results, stored: Path | None = None) -> str:
    """Short enough for the morning; `report.html` has the rest."""
    views, run = cell_results(results), results.run
    urgent, harms = answer.concerns(views), answer.regressions(views)
    state = "needs attention" if any(concern.severe for concern in urgent) else "no alarms"
    learned = [f"{news.finding} ({news.status}): {news.summary}" for news in results.learned]
    cautions = [f"{text} ({'; '.join(at)})" for text, at in answer.warnings(views).items()]
    lines = [
        f"# Sweep {escape(run.id)}: {state}",
        *_section("Attention", [_concern(concern) for concern in urgent if concern.leads]),
        *_answers(for_every_model(results, PurePosixPath("results", run.id), stored)),
        "",
        escape(answer.headline(views)) + ("" if run.complete else " **The run did not finish.**"),
        *_section("Problems", [_concern(concern) for concern in urgent if not concern.leads]),
        *_section("Configurations that did harm", [_harm(*pair) for pair in harms]),
        *_section("Knowledge", list(map(escape, learned))),
        *_section("Warnings", list(map(escape, (*run.warnings, *cautions)))),
    ]
    return "\n".join(lines) + "\n"


def _concern(concern: answer.Concern) -> str:
    return f"**{concern.label}**, {escape(f'{concern.where}: {concern.text}')}"


def _answers(answers: Sequence[Answer]) -> list[str]:
    """A list for each of a few models, and else a line."""
    lines = ["", "## The answer"] * bool(answers) + [""] * (len(answers) > _MAX_LISTED)
    for each in answers[:_MAX_ANSWERS]:
        advice = f"**{escape(f'{each.model}: {each.advice}')}**"
        head = f"{advice}, {escape(each.folder)}" if each.folder else advice
        facts = [escape(f"{label}: {text}") for label, text in each.lines]
        if len(answers) <= _MAX_LISTED:
            lines += ["", head, "", *(f"- {fact}" for fact in facts)]
        else:
            lines.append(" ".join([f"- {head}.", *facts]))
    more = len(answers) - _MAX_ANSWERS
    return lines + ["", f"The report has {more} more."] * (more > 0)


def _section(title: str, items: Sequence[str]) -> list[str]:
    more = [f"and {len(items) - _MAX_ITEMS} more in the report"] if len(items) > _MAX_ITEMS else []
    bullets = [f"- {item}" for item in (*items[:_MAX_ITEMS], *more)]
    return ["", f"## {title}", "", *bullets] if items else []


def _harm(view: CellResult, trial: Trial) -> str:
    marks = f" ({', '.join(view.marks)})" if view.marks else ""
    detail = change_text(trial.ratio, trial.ratio_ci) or textwrap.shorten(trial.reason or "", 120)
    parts = answer.trial_name(trial), answer.ruin(trial) or answer.outcome(trial), detail
    return f"**{escape(view.title)}**{marks}: {escape(', '.join(filter(None, parts)))}"
