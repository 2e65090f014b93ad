"""The report's plot of speed against accuracy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.evaluate.accuracy.limits import CEILINGS, COSINE, ERROR, RANK, TOP1, WER
from sweep.objective import Objective
from sweep.report.answer import is_raced
from sweep.report.choices import CellChoices, Choice
from sweep.report.html_figures import Figure, hover, label, line, titled
from sweep.results.records import Trial
from sweep.results.wording.accuracy import accuracy_text
from sweep.results.wording.gain import estimate_text, gain_text, short_flags

_AXES = {
    COSINE: "cosine similarity",
    TOP1: "top-1 agreement",
    ERROR: "relative error",
    WER: "word error rate",
    RANK: "rank agreement",
}
_NO_SPREAD = 1e-5


@dataclass(frozen=True)
class Point:
    accuracy: float
    height: float
    """The speed-up, or in a preflight the middle of the estimate, whose ends differ by a factor."""
    trial: Trial
    recommended: bool
    row: int
    """Its number in the table."""


def speed_against_accuracy(trade: CellChoices) -> list[Figure]:
    """One for each limit, or else one by the most telling metric."""
    measured = (metric for metric in (COSINE, WER, ERROR, TOP1) if _points(trade.listed, metric))
    metrics = trade.view.bounds or [next(measured, COSINE)]
    return [figure for metric in metrics if (figure := _figure(trade, metric))]


def _points(choices: Sequence[Choice], metric: str) -> list[Point]:
    """A ruined model would squeeze all the others into one spot."""
    points = []
    for row, choice in enumerate(choices, 1):
        trial = choice.trial
        accuracy, estimate = trial.accuracy, trial.estimated_ms
        height = math.sqrt(math.prod(estimate)) if estimate else trial.ratio and 1 / trial.ratio
        value = accuracy.mean(metric) if accuracy and not accuracy.ruined else None
        if height and value is not None and math.isfinite(value):
            points.append(Point(value, height, trial, choice.recommended, row))
    return points


def _figure(trade: CellChoices, metric: str) -> Figure | None:
    listed, others = _points(trade.listed, metric), _points(trade.others, metric)
    every, bound = listed + others, trade.view.bounds.get(metric)
    values = [point.accuracy for point in every]
    if len(values) < 2 or (bound is None and max(values) - min(values) < _NO_SPREAD):
        return None
    cell, is_estimate = trade.view.cell, any(point.trial.estimated_ms for point in every)
    top = 1.2 * max(max(point.trial.estimated_ms or [point.height]) for point in every)
    plain = "estimated" if is_estimate else "timed"
    data = [_dots(others, cell.objective, "other trials", "x-thin-open", "muted", 8)]
    if cell.frontier:
        steps = sorted((point.accuracy, point.height) for point in listed)
        x, y = [accuracy for accuracy, _ in steps], [speed for _, speed in steps]
        data.append(line(x, y, "good", "solid", 1.2) | {"name": "frontier", "hoverinfo": "skip"})
    for name, symbol, size, points in (
        (plain, "circle", 9, [p for p in listed if not (is_raced(p.trial) or p.recommended)]),
        ("only raced", "circle-open", 9, [p for p in listed if is_raced(p.trial)]),
        ("recommended", "star", 17, [p for p in listed if p.recommended]),
    ):
        numbers = {
            "mode": "markers+text",
            "text": [str(point.row) for point in points],
            "textposition": [_free_side(point, listed) for point in points],
        }
        data.append(_dots(points, cell.objective, name, symbol, "good", size) | numbers)
    if bound is not None:
        rule = line([bound, bound], [0, top], "bad", "dash")
        data.append(rule | {"name": f"limit: {bound:g}", "hoverinfo": "skip"})
    gain = "speed" if cell.objective is Objective.LATENCY else f"gain in {cell.objective.noun}"
    unit, title = "×", f"{gain} over the baseline"
    if is_estimate:
        unit, title = " ms", "estimated time; lower is better"
    layout = {
        "height": 340,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "xaxis": {"autorange": "reversed" if metric in CEILINGS else True, "nticks": 7}
        | titled(f"{label(_AXES.get(metric, metric))}; right is better"),
        "yaxis": {"range": [0, top], "ticksuffix": unit} | titled(title),
    }
    return {"data": [trace for trace in data if trace["x"]], "layout": layout}


def _dots(
    points: Sequence[Point], objective: Objective, name: str, symbol: str, colour: str, size: int
) -> Figure:
    paint = {"color": f"var(--{colour})"}
    spans = [(point.height, *ends) for point in points if (ends := point.trial.estimated_ms)]
    above, below = [high - y for y, _, high in spans], [y - low for y, low, _ in spans]
    return {
        "x": [point.accuracy for point in points],
        "y": [point.height for point in points],
        "name": name,
        "mode": "markers",
        "marker": {"symbol": symbol, "size": size} | paint,
        "error_y": {"visible": bool(spans), "array": above, "arrayminus": below} | paint,
        "hoverinfo": "text",
        "hovertext": [_about(point.trial, objective) for point in points],
    }


def _about(trial: Trial, objective: Objective) -> str:
    estimate = trial.estimated_ms and f"an estimated {estimate_text(trial.estimated_ms)}"
    gain = estimate or gain_text(trial.ratio or 1, objective)
    return hover(short_flags(trial.flags) or trial.hypothesis, gain, accuracy_text(trial.accuracy))


def _free_side(point: Point, listed: Sequence[Point]) -> str:
    """For its number: the side that is away from the nearest neighbour."""
    others = (other for other in listed if other is not point)
    nearest = min(others, key=lambda other: abs(other.accuracy - point.accuracy), default=point)
    return "bottom right" if nearest.height > point.height else "top right"
