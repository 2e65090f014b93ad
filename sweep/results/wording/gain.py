"""A configuration's gain and its price in a few words."""

from collections.abc import Sequence

from sweep.evaluate.accuracy.record import Accuracy
from sweep.objective import Objective
from sweep.results.records import Interval, Trial
from sweep.results.wording.accuracy import brief_accuracy
from sweep.results.wording.text import duration
from sweep.transform.flags.components import bare, component_of
from sweep.transform.flags.parse import folded

_DISAGREE = 1.3


def speed_up(ratio: float) -> str:
    return f"{1 / ratio:.2f}x" if ratio > 0.1 else f"{1 / ratio:.1f}x"


def gain_text(ratio: float, objective: Objective) -> str:
    words = {Objective.LATENCY: "as fast", Objective.SIZE: "smaller"}
    return f"{speed_up(ratio)} {words.get(objective, f'less {objective.noun}')}"


def interval_text(ratio_ci: Interval) -> str:
    return f"(95% interval {speed_up(ratio_ci[1])} to {speed_up(ratio_ci[0])})"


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


def estimate_text(span_ms: Interval | None) -> str:
    """Two digits are more than an estimate knows. Say beside it that it is one."""
    low, high = (f"{float(f'{ms:.2g}'):g}" for ms in span_ms) if span_ms else ("", "")
    return f"{low}-{high} ms" if span_ms else ""


def size_text(size_mb: float) -> str:
    if size_mb < 0.1:
        return f"{size_mb * 1000:.3g} kB"
    return f"{size_mb:.0f} MB" if size_mb >= 100 else f"{size_mb:.3g} MB"


def by_component(flags: Sequence[str]) -> dict[str, list[str]]:
    """To be read, not pasted. Those that name no component come first, under no name."""
    names = sorted(dict.fromkeys(map(component_of, flags)), key=bool)
    return {name: folded([bare(f) for f in flags if component_of(f) == name]) for name in names}


def short_flags(flags: Sequence[str]) -> str:
    """Such as "threads=1, decoder: precision=w8 quant.smooth=0.5"."""
    groups = by_component(flags).items()
    return ", ".join(f"{name}: " * bool(name) + " ".join(own) for name, own in groups)


def rate_text(tokens_per_s: float) -> str:
    return f"{tokens_per_s:,.0f}" if tokens_per_s >= 100 else f"{tokens_per_s:.3g}"


def best_so_far(
    flags: Sequence[str], ratio: float | None, accuracy: Accuracy | None, objective: Objective
) -> str:
    gain = gain_text(ratio, objective) if ratio else short_flags(flags)
    return f"{gain} at {brief_accuracy(accuracy)}" if accuracy else gain


def generation_text(first_token_ms: float | None, tokens_per_s: float | None) -> str | None:
    rate = f", then {rate_text(tokens_per_s)} tokens a second" if tokens_per_s else ""
    return f"the first token after {duration(first_token_ms)}{rate}" if first_token_ms else None
