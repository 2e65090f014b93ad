"""An accuracy as one phrase, the same in every report."""

import math
from collections.abc import Callable, Iterable, Iterator

from sweep.errors import listed
from sweep.evaluate.accuracy.limits import COSINE, ERROR, RANK, TOP1, WER
from sweep.evaluate.accuracy.record import Accuracy
from sweep.grouping import grouped
from sweep.results.wording.text import plural
from sweep.workload.samples import Provenance

_MOST_NAMED = 3


def accuracy_text(accuracy: Accuracy | None) -> str:
    """Such as "cosine 0.9935 (0.9921 to 0.9948), error 0.11 on 80 held-out samples"."""
    if accuracy is None:
        return "not measured: no output could be compared"
    parts = [
        f"{label} {show(value)}{_interval(accuracy.intervals.get(metric), show)}"
        for metric, label, value, show in _figures(accuracy)
    ]
    seeded = ", with seeded weights" if accuracy.seeded_weights else ""
    return f"{'ruined: ' if accuracy.ruined else ''}{', '.join(parts)} {basis(accuracy)}{seeded}"


def brief_accuracy(accuracy: Accuracy) -> str:
    """For a table or a line of progress: no interval, and the error only if it is all there is."""
    text = main_figures(accuracy)
    doubts = ["generated inputs"] * (accuracy.origin is Provenance.GENERATED)
    doubts += ["seeded weights"] * accuracy.seeded_weights
    return f"{text} ({', '.join(doubts)})" if doubts else text


def main_figures(accuracy: Accuracy) -> str:
    """Only for use beside its `basis`."""
    figures = _figures(accuracy)
    shown = [figure for figure in figures if figure[0] != ERROR] or figures
    return ", ".join(f"{label} {show(value)}" for _, label, value, show in shown)


def accuracy_columns(accuracy: Accuracy | None) -> dict[str, str]:
    """Each figure under its metric's name."""
    figures = _figures(accuracy) if accuracy else []
    return {metric: show(value) for metric, _, value, show in figures}


def taken_for(accuracies: Iterable[Accuracy | None]) -> Iterator[str]:
    """A line for each kind of output, so that a decoder's many caches share one."""
    fullest = max(filter(None, accuracies), key=lambda each: each.samples, default=None)
    outputs = fullest.outputs if fullest else {}
    for text, names in grouped((text, f"'{name}'") for name, text in outputs.items()).items():
        yield f"Output {listed(names, _MOST_NAMED)}: {text}."


def _figures(accuracy: Accuracy) -> list[tuple[str, str, float, Callable[[float], str]]]:
    figures: list[tuple[str, str, float | None, Callable[[float], str]]] = [
        (COSINE, "cosine", accuracy.cosine, "{:.4f}".format),
        (TOP1, "top-1 agreement", accuracy.top1, _percent),
        (RANK, "rank agreement", accuracy.rank, _percent),
        (WER, "word error rate", accuracy.wer, "{:.3f}".format),
        (ERROR, "error", accuracy.error, "{:.2g}".format),
        *((name, name, value, "{:.4g}".format) for name, value in accuracy.custom.items()),
    ]
    return [(m, label, value, show) for m, label, value, show in figures if value is not None]


def basis(accuracy: Accuracy) -> str:
    if accuracy.origin is Provenance.GENERATED:
        return f"on generated inputs ({plural(accuracy.samples, 'set')})"
    if accuracy.held_out:
        agreed = accuracy.emulated_samples
        simulated = f", simulated on the CPU and borne out by the emulator on {agreed}"
        return f"on {plural(accuracy.samples, 'held-out sample')}{simulated if agreed else ''}"
    return f"on {plural(accuracy.samples, 'sample')}, not held out"


def _interval(bounds: tuple[float, float] | None, show: Callable[[float], str]) -> str:
    low, high = map(show, bounds) if bounds else ("", "")
    return f" ({low} to {high})" if low != high else ""


def _percent(share: float) -> str:
    """Never 100% for less."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"
