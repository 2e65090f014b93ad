"""A configuration's gain and its price in a few words."""

from collections import Counter
from collections.abc import Sequence

from sweep.flags.parse import keeps_layer
from sweep.objective import Objective
from sweep.report.accuracy import brief_accuracy
from sweep.report.text import duration
from sweep.results.records import Trial

_MOST_LAYERS_NAMED = 1
_DISAGREE = 1.3


def speed_up(ratio: float) -> str:
    return f"{1 / ratio:.2f}x" if ratio > 0.1 else f"{1 / ratio:.1f}x"


def gain_text(ratio: float, objective: Objective) -> str:
    words = {Objective.LATENCY: "as fast", Objective.SIZE: "smaller"}
    return f"{speed_up(ratio)} {words.get(objective, f'less {objective.noun}')}"


def amount(trial: Trial, objective: Objective) -> float | None:
    """How much of the objective it takes, in ms, MB or mJ."""
    return {
        Objective.LATENCY: trial.median_ms,
        Objective.CPU: trial.cpu_ms,
        Objective.MEMORY: trial.peak_memory_mb,
        Objective.STARTUP: trial.create_ms,
        Objective.SIZE: trial.size_mb,
        Objective.ENERGY: trial.energy_mj,
    }[objective]


def processor_price(trial: Trial, baseline: Trial) -> str | None:
    """Where processor time tells another story than latency, as it does when threads spin."""
    if not (trial.cpu_ms and trial.median_ms and baseline.cpu_ms and baseline.median_ms):
        return None
    busy, slow = trial.cpu_ms / baseline.cpu_ms, trial.median_ms / baseline.median_ms
    if 1 / _DISAGREE < busy / slow < _DISAGREE:
        return None
    return (
        f"Processor time is {duration(trial.cpu_ms)} a run, instead of {duration(baseline.cpu_ms)}."
    )


def size_text(size_mb: float) -> str:
    if size_mb < 0.1:
        return f"{size_mb * 1000:.3g} kB"
    return f"{size_mb:.0f} MB" if size_mb >= 100 else f"{size_mb:.3g} MB"


def short_flags(flags: Sequence[str]) -> str:
    return " ".join(folded(flags))


def folded(flags: Sequence[str]) -> list[str]:
    """With a count in place of a list of layers."""
    kept = Counter(flag.partition("=")[0] for flag in flags if keeps_layer(flag))
    many = {name: count for name, count in kept.items() if count > _MOST_LAYERS_NAMED}
    named = [flag for flag in flags if flag.partition("=")[0] not in many]
    return [*named, *(f"{name}=({count} layers)" for name, count in many.items())]


def best_so_far(trial: Trial, objective: Objective) -> str:
    if not trial.flags:
        return "the baseline"
    gain = gain_text(trial.ratio, objective) if trial.ratio else short_flags(trial.flags)
    return f"{gain} at {brief_accuracy(trial.accuracy)}" if trial.accuracy else gain
