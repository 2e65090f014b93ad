"""The report's plots of latency against size."""

from collections.abc import Sequence

from sweep.grouping import grouped
from sweep.report.families import size_of, tokens_text
from sweep.report.html_figures import Figure, label, line, titled
from sweep.results.cells import CellResult


def by_size(views: Sequence[CellResult]) -> list[tuple[CellResult, Figure]]:
    """For each model and target with real times at several sizes: its first cell, and the plot."""
    timed = (view for view in views if (t := view.baseline) and t.median_ms and not t.emulated)
    families = grouped(((v.cell.family, v.cell.target), v) for v in timed if v.cell.family)
    return [(sizes[0], _figure(sizes)) for sizes in families.values() if len(sizes) > 1]


def _figure(sizes: Sequence[CellResult]) -> Figure:
    """Over a scale where one axis varies, and else over the sizes' names, with no line."""
    parts = [size_of(view.cell).rpartition("=") for view in sizes]
    axis = parts[0][0]
    is_scale = "," not in axis and all(name == axis and n.isdecimal() for name, _, n in parts)
    if is_scale:
        sizes = sorted(sizes, key=_number)
    x = [_number(view) if is_scale else label(size_of(view.cell)) for view in sizes]
    baselines = [view.baseline.median_ms if view.baseline else None for view in sizes]
    champions = [next((c.median_ms for c in v.champions if c.recommended), None) for v in sizes]
    data = [
        line(x, times_ms, colour, dash)
        | {
            "name": name,
            "mode": "lines+markers" if is_scale else "markers",
            "marker": {"symbol": symbol, "size": 9},
            "text": [tokens_text(v.cell, ms) or "" for v, ms in zip(sizes, times_ms, strict=True)],
        }
        for name, times_ms, colour, dash, symbol in (
            ("baseline", baselines, "ink", "solid", "circle"),
            ("champion", champions, "good", "dash", "diamond"),
        )
    ]
    scale = {"type": "linear" if 0 in x else "log", "tickvals": x} | titled(label(axis))
    layout = {
        "height": 260,
        "legend": {"orientation": "h", "y": 1.2},
        "xaxis": scale if is_scale else {"type": "category"},
        "yaxis": {"type": "log", "minorloglabels": "complete", "nticks": 5} | titled("ms"),
    }
    return {"data": data, "layout": layout}


def _number(view: CellResult) -> int:
    return int(size_of(view.cell).rpartition("=")[2])
