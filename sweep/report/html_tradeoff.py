"""The report's plot of speed against accuracy."""

import math
from collections.abc import Sequence

from sweep.evaluate.accuracy.limits import CEILINGS, COSINE, ERROR, RANK, TOP1, WER
from sweep.objective import Objective
from sweep.report.choices import CellChoices, Choice
from sweep.report.html_figures import Figure, hover, label, line, titled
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
Point = tuple[float, float, Choice]


def speed_against_accuracy(trade: CellChoices) -> list[Figure]:
    """One for each limit, or else one by the most telling metric."""
    limits = (text.rpartition("=") for text in trade.view.cell.limits)
    bounds: dict[str, float | None] = {metric: float(bound) for metric, _, bound in limits}
    measured = (metric for metric in (COSINE, WER, ERROR, TOP1) if _points(trade.listed, metric))
    figures = (
        _figure(trade, metric, bound)
        for metric, bound in (bounds or {next(measured, COSINE): None}).items()
    )
    return [figure for figure in figures if figure]


def _points(choices: Sequence[Choice], metric: str) -> list[Point]:
    """A ruined model would squeeze all the others into one spot."""
    return [
        (value, height, choice)
        for choice in choices
        if (height := _height(choice)) and choice.accuracy and not choice.accuracy.ruined
        if (value := choice.accuracy.mean(metric)) is not None and math.isfinite(value)
    ]


def _height(choice: Choice) -> float | None:
    """Its speed-up, or in a preflight the middle of its estimate, whose ends differ by a factor."""
    if choice.estimated_ms:
        return math.sqrt(math.prod(choice.estimated_ms))
    return choice.ratio and 1 / choice.ratio


def _figure(trade: CellChoices, metric: str, bound: float | None) -> Figure | None:
    listed, others = _points(trade.listed, metric), _points(trade.others, metric)
    values = [value for value, _, _ in (*listed, *others)]
    if len(values) < 2 or (bound is None and max(values) - min(values) < _NO_SPREAD):
        return None
    cell, is_estimate = trade.view.cell, any(c.estimated_ms for _, _, c in (*listed, *others))
    top = 1.2 * max(max(c.estimated_ms or [height]) for _, height, c in (*listed, *others))
    plain = "estimated" if is_estimate else "timed"
    data = [_dots(others, trade, "other trials", "x-thin-open", "muted", 8)]
    if cell.frontier:
        steps = sorted(point[:2] for point in listed)
        x, y = [accuracy for accuracy, _ in steps], [speed for _, speed in steps]
        data.append(line(x, y, "good", "solid", 1.2) | {"name": "frontier", "hoverinfo": "skip"})
    for name, symbol, size, points in (
        (plain, "circle", 9, [p for p in listed if not (p[2].raced or p[2].recommended)]),
        ("only raced", "circle-open", 9, [p for p in listed if p[2].raced]),
        ("recommended", "star", 17, [p for p in listed if p[2].recommended]),
    ):
        dots = _dots(points, trade, name, symbol, "good", size)
        data.append(_numbered(dots, points, listed, trade))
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
    points: Sequence[Point], trade: CellChoices, name: str, symbol: str, colour: str, size: int
) -> Figure:
    objective, paint = trade.view.cell.objective, {"color": f"var(--{colour})"}
    spans = [(y, *choice.estimated_ms) for _, y, choice in points if choice.estimated_ms]
    above, below = [high - y for y, _, high in spans], [y - low for y, low, _ in spans]
    return {
        "x": [accuracy for accuracy, _, _ in points],
        "y": [speed for _, speed, _ in points],
        "name": name,
        "mode": "markers",
        "marker": {"symbol": symbol, "size": size} | paint,
        "error_y": {"visible": bool(spans), "array": above, "arrayminus": below} | paint,
        "hoverinfo": "text",
        "hovertext": [
            hover(
                short_flags(choice.flags) or choice.name,
                f"an estimated {estimate_text(choice.estimated_ms)}"
                if choice.estimated_ms
                else gain_text(1 / speed, objective),
                accuracy_text(choice.accuracy),
            )
            for _, speed, choice in points
        ],
    }


def _numbered(
    dots: Figure, points: Sequence[Point], listed: Sequence[Point], trade: CellChoices
) -> Figure:
    """By their rows in the table, and on the side that is away from the nearest neighbour."""
    return dots | {
        "mode": "markers+text",
        "text": [str(trade.listed.index(choice) + 1) for _, _, choice in points],
        "textposition": [_free_side(point, listed) for point in points],
    }


def _free_side(point: Point, listed: Sequence[Point]) -> str:
    others = (other for other in listed if other is not point)
    nearest = min(others, key=lambda other: abs(other[0] - point[0]), default=point)
    return "bottom right" if nearest[1] > point[1] else "top right"
