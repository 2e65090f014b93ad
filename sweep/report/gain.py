"""A configuration's gain and its price in a few words."""

from collections import Counter
from collections.abc import Sequence

from sweep.flags.parse import keeps_layer
from sweep.report.accuracy import brief_accuracy
from sweep.results.records import Trial

_MOST_LAYERS_NAMED = 1


def speed_up(ratio: float) -> str:
    return f"{1 / ratio:.2f}x" if ratio > 0.1 else f"{1 / ratio:.1f}x"


def size_text(size_mb: float) -> str:
    return f"{size_mb:.0f} MB" if size_mb >= 100 else f"{size_mb:.3g} MB"


def short_flags(flags: Sequence[str]) -> str:
    """With a count in place of a list of layers."""
    kept = Counter(flag.partition("=")[0] for flag in flags if keeps_layer(flag))
    many = {name: count for name, count in kept.items() if count > _MOST_LAYERS_NAMED}
    named = [flag for flag in flags if flag.partition("=")[0] not in many]
    return " ".join([*named, *(f"{name}=({count} layers)" for name, count in many.items())])


def best_so_far(trial: Trial) -> str:
    if not trial.flags:
        return "the baseline"
    gain = f"{speed_up(trial.ratio)} as fast" if trial.ratio else short_flags(trial.flags)
    return f"{gain} at {brief_accuracy(trial.accuracy)}" if trial.accuracy else gain
