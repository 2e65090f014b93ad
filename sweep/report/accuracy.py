"""An accuracy as one phrase, the same in every report."""

import math
from collections.abc import Callable

from sweep.check.accuracy import Accuracy
from sweep.check.limits import COSINE, ERROR, TOP1
from sweep.models.samples import Origin


def accuracy_text(accuracy: Accuracy | None) -> str:
    """Such as "cosine 0.9935 (0.9921 to 0.9948), error 0.11 on 80 held-out samples"."""
    if accuracy is None:
        return "not measured: no output could be compared"
    figures: list[tuple[str, str, float | None, Callable[[float], str]]] = [
        (COSINE, "cosine", accuracy.cosine, _cosine),
        (TOP1, "top-1 agreement", accuracy.top1, _percent),
        (ERROR, "error", accuracy.error, "{:.2g}".format),
        *((name, name, value, "{:.4g}".format) for name, value in accuracy.custom.items()),
    ]
    parts = [
        f"{label} {show(value)}{_interval(accuracy.intervals.get(metric), show)}"
        for metric, label, value, show in figures
        if value is not None
    ]
    seeded = ", with seeded weights" if accuracy.seeded_weights else ""
    return f"{'ruined: ' if accuracy.ruined else ''}{', '.join(parts)} {_basis(accuracy)}{seeded}"


def _basis(accuracy: Accuracy) -> str:
    count, plural = accuracy.samples, "s" * (accuracy.samples != 1)
    if accuracy.origin is Origin.GENERATED:
        return f"on generated inputs ({count} set{plural})"
    if accuracy.held_out:
        return f"on {count} held-out sample{plural}"
    return f"on {count} sample{plural}, not held out"


def _interval(bounds: tuple[float, float] | None, show: Callable[[float], str]) -> str:
    low, high = map(show, bounds) if bounds else ("", "")
    return f" ({low} to {high})" if low != high else ""


def _cosine(value: float) -> str:
    return f"{value:.4f}"


def _percent(share: float) -> str:
    """Never 100% for less."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"
