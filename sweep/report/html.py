"""A run as one HTML file that works offline."""

import functools
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

import jinja2
from pydantic import BaseModel

from sweep.destinations import require_own
from sweep.documents import parse, read_json
from sweep.errors import SweepError, printable
from sweep.files import write_atomic
from sweep.knowledge.promotion import Proposal, proposals
from sweep.report import answer, choices, html_figures
from sweep.report.conclusion import for_every_model
from sweep.report.html_sizes import by_size
from sweep.report.html_tradeoff import speed_against_accuracy
from sweep.results.cells import CellResult, cell_results
from sweep.results.digest import digest_of, read_digest
from sweep.results.history import read_each
from sweep.results.records import Results
from sweep.results.store import SAMPLES_FOLDER, read_results, run_folders, timings_of
from sweep.results.trends import steps, trends
from sweep.results.wording import accuracy, gain
from sweep.results.wording.text import change, change_parts, duration
from sweep.workspace import Workspace

REPORT_FILE = "report.html"
REPORT_OPENING = rb"\s*<!doctype html>.*<title>sweep \S+</title>"
TREND_RUNS = 400


class _Samples(BaseModel):
    hypotheses: dict[str, list[list[float]]]


def write_report(folder: Path, workspace: Workspace | None = None, out: Path | None = None) -> Path:
    """Report the run in `folder`, or in a results file. The workspace gives its history."""
    results = read_results(folder)
    home = folder if folder.is_dir() else folder.parent
    out = out or (home / REPORT_FILE if folder.is_dir() else folder.with_suffix(".html"))
    require_own(out, REPORT_OPENING)
    if workspace is None and home.resolve().parent.name == "results":
        workspace = Workspace(home.resolve().parents[1])
    write_atomic(out, _template().render(_content(results, home, workspace)))
    return out


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sweep.report"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "change": change,
        "change_parts": change_parts,
        "duration": duration,
        "size": gain.size_text,
        "speed_up": gain.speed_up,
        "estimate_text": gain.estimate_text,
        "gain": gain.gain_text,
        "by_component": gain.by_component,
        "accuracy_text": accuracy.accuracy_text,
        "accuracy_figures": accuracy.main_figures,
        "basis": accuracy.basis,
    }
    environment.globals["answer"] = answer
    environment.tests["raced"] = answer.is_raced
    return environment.get_template("report.html.j2")


def _printable(value: object) -> object:
    """Markup is the page's own, and the text in it has passed here already."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


def _content(results: Results, folder: Path, workspace: Workspace | None) -> dict[str, Any]:
    views = cell_results(results)
    unread: list[str] = []
    comparing = results.run.kind == "compare"
    trades = filter(None, (choices.trade_off(view, comparing) for view in views))
    targets = dict.fromkeys(view.cell.target for view in views if not comparing)
    maps = {t: html_figures.heat_maps([v for v in views if v.cell.target == t]) for t in targets}
    latencies = (html_figures.latency(view, _samples(folder, view, unread)) for view in views)
    plots = list(zip(views, map(html_figures.intervals, views), latencies, strict=True))
    shown_folder = PurePosixPath(*folder.resolve().parts[1:][-2:])
    return {
        "results": results,
        "views": views,
        "answers": for_every_model(results, shown_folder, folder),
        "comparing": comparing,
        "trade_offs": [(trade, speed_against_accuracy(trade)) for trade in trades],
        "across_targets": {} if comparing else choices.across_targets(views),
        "heat_maps": {target: figures for target, figures in maps.items() if figures},
        "jobs": [(view, bars) for view in views if (bars := choices.job_bars(view, comparing))],
        "by_size": by_size(views),
        "plots": plots,
        "trends": _trends(results, views, workspace, unread) if workspace else [],
        "proposals": _proposals(workspace, unread) if workspace else [],
        "unread": unread,
        "plotly": (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8"),
    }


def _samples(folder: Path, view: CellResult, unread: list[str]) -> dict[str, list[list[float]]]:
    file = timings_of(folder, *view.key)
    if file.parent != folder / SAMPLES_FOLDER or not file.is_file():
        return {}
    try:
        return parse(_Samples, read_json(file), file).hypotheses
    except SweepError as error:
        unread.append(str(error))
        return {}


def _trends(
    results: Results, views: Sequence[CellResult], workspace: Workspace, unread: list[str]
) -> list[tuple[CellResult, html_figures.Figure, list[str]]]:
    earlier = [folder for folder in run_folders(workspace) if folder.name < results.run.id]
    latest = digest_of(results)
    found = trends(read_each(earlier[-TREND_RUNS:], read_digest, unread), latest)
    shown = ((view, found[view.key], steps(found[view.key])) for view in views if view.key in found)
    return [
        (view, html_figures.trend(points, marks), list(map(html_figures.step_text, marks)))
        for view, points, marks in shown
    ]


def _proposals(workspace: Workspace, unread: list[str]) -> list[Proposal]:
    try:
        return proposals(workspace)
    except SweepError as error:
        unread.append(str(error))
        return []
