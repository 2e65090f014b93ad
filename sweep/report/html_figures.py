"""The report's plots, as plotly.js reads them. Plain data: plotly's classes take seconds.

Colours are the page's CSS variables, and each one is backed by a symbol, a dash or a word.
"""

import html
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise
from statistics import median
from typing import Any

from sweep.errors import printable
from sweep.evaluate.status import BASELINE, CONTROL, FAULTS, Status
from sweep.report.answer import REFERENCES, outcome, plain_word, trial_name
from sweep.results.cells import CellResult
from sweep.results.records import Trial
from sweep.results.trends import Point, Step
from sweep.results.wording.text import change, change_text
from sweep.stats import DIFFERENT, Verdict

Figure = dict[str, Any]

_TINTS = ("good-tint", "plain-tint", "idle-tint", "bad-tint", "fault-tint")
_MARKERS = {
    Verdict.FASTER: ("triangle-left", "good"),
    Verdict.SLOWER: ("triangle-right", "bad"),
    Verdict.SAME: ("circle", "muted"),
}
_REFERENCE_LINES = {BASELINE: ("ink", "solid"), CONTROL: ("muted", "dot")}
_LINE_COLOURS = {Verdict.FASTER: "good", Verdict.SLOWER: "bad"}
_DASHES = ("dash", "dashdot", "longdash", "dot", "longdashdot")
_POINTS_A_SESSION = 25
_COLUMNS = 10


def label(text: str) -> str:
    """Plotly reads tags and links in its labels."""
    return html.escape(printable(text), quote=False)


def hover(*paragraphs: str) -> str:
    rows = (row for text in paragraphs for row in textwrap.wrap(text, 48, max_lines=8))
    return "<br>".join(map(label, rows))


def _wrapped(text: str, width: int, most: int) -> str:
    """Up to `most` lines, broken after a separator where there is one."""
    lines = re.findall(rf".{{1,{width}}}$|.{{3,{width - 1}}}[-_/ ]|.{{1,{width}}}", text)
    kept = [*lines[: most - 1], _clipped("".join(lines[most - 1 :]), width)]
    return "<br>".join(label(row) for row in kept if row)


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _labelled(labels: Sequence[str]) -> dict[str, Any]:
    places = list(range(len(labels)))
    return {"tickvals": places, "ticktext": labels, "showgrid": False, "ticks": ""}


def heat_maps(views: Sequence[CellResult]) -> list[Figure]:
    """Models by hypotheses, on one target, in as many maps as it takes to fit the page."""
    names = list(dict.fromkeys(name for view in views for name in _tried(view)))
    starts = range(0, len(names), _COLUMNS)
    return [_heat_map(views, names[start : start + _COLUMNS]) for start in starts]


def _heat_map(views: Sequence[CellResult], names: Sequence[str]) -> Figure:
    shown = [(view, own) for view in views if (own := _tried(view)).keys() & names]
    tiles = [[_tile(own.get(name), view) for name in names] for view, own in shown]
    trace = {
        "type": "heatmap",
        **{key: [[t[key] for t in row] for row in tiles] for key in ("z", "text", "hovertext")},
        "zmin": 0,
        "zmax": len(_TINTS) - 1,
        "colorscale": [[i / (len(_TINTS) - 1), f"var(--{t})"] for i, t in enumerate(_TINTS)],
        "texttemplate": "%{text}",
        "textfont": {"size": 12, "color": "var(--ink)"},
        "hoverinfo": "text",
        "showscale": False,
        "xgap": 3,
        "ygap": 3,
    }
    models = [_wrapped(view.cell.model, 28, 2) + _footnote(view) for view, _ in shown]
    left = min(200, 10 + 7 * max(len(row) for text in models for row in re.split("<.*?>", text)))
    layout = {
        "height": 70 + 50 * len(shown),
        "width": left + 10 + len(names) * 96,
        "margin": {"l": left, "r": 10, "t": 60, "b": 10},
        "xaxis": _labelled([_wrapped(n, 13, 3) for n in names]) | {"side": "top", "tickangle": 0},
        "yaxis": _labelled(models) | {"autorange": "reversed"},
    }
    return {"data": [trace], "layout": layout}


def _tried(view: CellResult) -> dict[str, Trial]:
    """A search's numbered trials are not the same from one model to the next."""
    trials = (t for t in view.trials if t.status is not Status.UNAVAILABLE and not t.search)
    return {trial.hypothesis: trial for trial in trials if trial.hypothesis not in REFERENCES}


def _footnote(view: CellResult) -> str:
    return f"<br><i>{', '.join(view.marks)}</i>" if view.marks else ""


def _tile(trial: Trial | None, view: CellResult) -> dict[str, Any]:
    if trial is None:
        return {"z": None, "text": "", "hovertext": ""}
    tint, text = _tile_face(trial, view)
    detail = trial.reason or change_text(trial.ratio, trial.ratio_ci)
    said = hover(f"{trial.hypothesis}: {outcome(trial)}", detail)
    return {"z": _TINTS.index(tint), "text": text, "hovertext": said}


def _tile_face(trial: Trial, view: CellResult) -> tuple[str, str]:
    word, void = plain_word(trial), view.cell.void
    if view.falls_back(trial):
        return "bad-tint", "<i>▲ falls back<br>estimated</i>"
    if trial.status in FAULTS:
        return "fault-tint", f"<b>✕</b><br>{word}"
    if trial.status is Status.ESTIMATED:
        cycles = f"{change(trial.cycle_ratio)} cycles<br>" if trial.cycle_ratio else ""
        return "idle-tint", f"<i>{cycles}estimated</i>"
    if trial.ratio is None:
        return "idle-tint", word
    if void or trial.verdict not in DIFFERENT:
        return "plain-tint", f"{change(trial.ratio)}<br>{'void' if void else word}"
    tint, arrow = ("bad-tint", "▲") if trial.verdict is Verdict.SLOWER else ("good-tint", "▼")
    return tint, f"<b>{arrow} {change(trial.ratio)}</b><br>{word}{'' if trial.confirmed else '?'}"


def intervals(view: CellResult) -> Figure | None:
    """Each trial's ratio and interval, over a band that is the control's: the noise floor."""
    trials = [trial for trial in view.trials if trial.ratio_ci and trial.hypothesis != BASELINE]
    if not trials:
        return None
    trials.sort(key=lambda trial: (trial.hypothesis != CONTROL, trial.ratio))
    ends = [-0.6, len(trials) - 0.4]
    data = [line([1, 1], ends, "ink", "solid", width=1) | {"hoverinfo": "skip"}]
    if trials[0].hypothesis == CONTROL and trials[0].ratio_ci:
        data.insert(0, _band(*trials[0].ratio_ci, ends))
    data += [_interval(trial, row) for row, trial in enumerate(trials)]
    labels = [_wrapped(trial_name(trial), 26, 3) for trial in trials]
    row_height = 24 + 12 * max(text.count("<br>") for text in labels)
    layout = {
        "height": max(240, 70 + row_height * len(trials)),
        "showlegend": False,
        "xaxis": {"type": "log", "ticksuffix": "×", "tickvals": _ticks(trials)}
        | titled(f"{view.cell.objective.noun}; left is better"),
        "yaxis": _labelled(labels) | {"range": ends[::-1]},
    }
    return {"data": data, "layout": layout}


def _ticks(trials: Sequence[Trial]) -> list[float]:
    """Few enough for a phone, evenly spaced on a log axis, with 1 among them."""
    ends = [0.0, *(math.log(end) for trial in trials for end in trial.ratio_ci or () if end > 0)]
    step = max(max(ends) - min(ends), 0.004) / 3
    digits = 2 if step > 0.1 else 3 if step > 0.01 else 4
    return [float(f"{math.exp(step * n):.{digits}g}") for n in range(-3, 4)]


def _band(low: float, high: float, ends: Sequence[float]) -> Figure:
    return {
        "x": [low, high, high, low],
        "y": [ends[0], ends[0], ends[1], ends[1]],
        "mode": "none",
        "fill": "toself",
        "fillcolor": "var(--band)",
        "hoverinfo": "skip",
    }


def _interval(trial: Trial, row: int) -> Figure:
    ratio = trial.ratio or 1.0
    low, high = trial.ratio_ci or (ratio, ratio)
    symbol, colour = _MARKERS.get(trial.verdict or Verdict.INCONCLUSIVE, ("circle-open", "muted"))
    paint = {"color": f"var(--{colour})"}
    return {
        "x": [ratio],
        "y": [row],
        "mode": "markers",
        "marker": {"symbol": symbol, "size": 11} | paint,
        "error_x": {"array": [high - ratio], "arrayminus": [ratio - low], "width": 3} | paint,
        "hovertext": hover(trial_name(trial), outcome(trial), change_text(ratio, trial.ratio_ci)),
        "hoverinfo": "text",
    }


def line(x: Sequence[Any], y: Sequence[Any], colour: str, dash: str, width: float = 1.6) -> Figure:
    style = {"color": f"var(--{colour})", "dash": dash, "width": width}
    return {"x": x, "y": y, "mode": "lines", "line": style}


def titled(text: str) -> dict[str, Any]:
    return {"title": {"text": text}}


def latency(view: CellResult, samples: Mapping[str, Sequence[Sequence[float]]]) -> Figure | None:
    """Latency in run order. Trials with no clear verdict wait in the legend."""
    dashes, data = cycle(_DASHES), []
    for trial in view.trials:
        if not any(sessions := samples.get(trial.hypothesis, ())):
            continue
        colour = _LINE_COLOURS.get(trial.verdict or Verdict.SAME, "other")
        style = _REFERENCE_LINES.get(trial.hypothesis) or (colour, next(dashes))
        shown = trial.hypothesis in REFERENCES or trial.verdict in DIFFERENT
        name = _wrapped(trial_name(trial), 24, 3)
        trace = line(*_thinned(sessions), *style)
        data.append(trace | {"name": name, "visible": shown or "legendonly"})
    xaxis = {"dtick": 1} | titled("sessions, in run order")
    layout = {"height": max(240, 70 + 24 * (len(data) - 1)), "xaxis": xaxis, "yaxis": titled("ms")}
    return {"data": data, "layout": layout} if data else None


def _thinned(sessions: Sequence[Sequence[float]]) -> tuple[list[float], list[float | None]]:
    """The medians of equal stretches, with a gap between sessions."""
    x: list[float] = []
    y: list[float | None] = []
    for number, session in enumerate(sessions):
        step = -(-len(session) // _POINTS_A_SESSION) or 1
        for start in range(0, len(session), step):
            x.append(round(number + start / len(session), 3))
            y.append(float(f"{median(session[start : start + step]):.4g}"))
        x.append(number + 1)
        y.append(None)
    return x, y


def step_text(step: Step) -> str:
    changes = ", ".join(step.changes) or "the same model and versions"
    return f"{step.point.started[:10]}: {step.subject} {change(step.ratio)}, with {changes}."


def trend(points: Sequence[Point], steps: Sequence[Step]) -> Figure:
    """The baseline and the champion by date, with their steps, and a line at each new version."""
    dates = [label(point.started) for point in points]
    series: dict[str, tuple[list[float | None], str, str, str]] = {
        "baseline": ([point.baseline for point in points], "ink", "solid", "circle"),
        "champion": ([point.champion for point in points], "good", "dash", "diamond"),
    }
    mode = "lines+markers" if len(points) <= 40 else "lines"
    data = [
        line(dates, [ms and float(f"{ms:.4g}") for ms in values], colour, dash)
        | {"name": name, "mode": mode, "marker": {"symbol": symbol}}
        for name, (values, colour, dash, symbol) in series.items()
    ]
    ring = {"symbol": "circle-open", "size": 15, "color": "var(--bad)", "line": {"width": 2}}
    marks = {
        "name": "step",
        "x": [label(step.point.started) for step in steps],
        "y": [getattr(step.point, step.subject) for step in steps],
        "mode": "markers",
        "marker": ring,
        "hovertext": [hover(step_text(step)) for step in steps],
        "hoverinfo": "text",
    }
    data += [marks] if steps else []
    rule = {"type": "line", "yref": "paper", "y0": 0, "y1": 1}
    shapes = [
        rule | {"x0": b.started, "x1": b.started, "line": {"color": "var(--muted)", "dash": "dot"}}
        for a, b in pairwise(points)
        if a.versions != b.versions
    ]
    layout = {
        "height": 210,
        "shapes": shapes,
        "legend": {"orientation": "h", "y": 1.2},
        "xaxis": {"type": "date", "nticks": 5},
        "yaxis": {"rangemode": "tozero"}
        | titled("estimated cycles" if points[0].in_cycles else "ms"),
    }
    return {"data": data, "layout": layout}
