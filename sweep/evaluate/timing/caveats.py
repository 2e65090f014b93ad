"""Warnings about the conditions of a measurement, each with its figure and its remedy."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from sweep.evaluate.timing.session import Session

_DRIFT = 0.10
OUTSIDE_LOAD = 0.15
_MIN_SAMPLES = 60
_MODES_APART = 1.25
_MIN_MODE_SHARE = 0.2
_MODES_SEPARATED = 0.85


def caveats(sessions: Sequence[Session], baseline: str) -> list[str]:
    runs = [session.timings[baseline].samples_ms for session in sessions]
    found = (_drift(runs), _bimodal(runs), _outside_load(sessions))
    return [text for text in found if text]


def _drift(runs: Sequence[Sequence[float]]) -> str | None:
    changes = [
        median(run[-len(run) // 3 :]) / median(run[: len(run) // 3]) - 1
        for run in runs
        if len(run) >= _MIN_SAMPLES
    ]
    if not changes or abs(drift := median(changes)) < _DRIFT:
        return None
    remedy = "Let the machine cool, and plug it in" if drift > 0 else "It was still warming up"
    return (
        f"The baseline drifts by {drift:+.0%} within a session. Interleaving keeps the ratios "
        f"fair, but the medians depend on the moment. {remedy}."
    )


def two_modes(samples_ms: Sequence[float]) -> tuple[float, float, float] | None:
    """The two latencies that the samples gather around, and the slower one's share."""
    if len(samples_ms) < _MIN_SAMPLES:
        return None
    logs = np.log(np.sort(samples_ms))[: int(len(samples_ms) * 0.98)]  # Stalls are no mode.
    sizes = np.arange(1, len(logs))
    low = np.cumsum(logs)[:-1] / sizes
    high = (logs.sum() - low * sizes) / (len(logs) - sizes)
    share = 1 - sizes / len(logs)
    between = share * (1 - share) * (high - low) ** 2  # Otsu's criterion.
    cut = int(between.argmax())
    balanced = _MIN_MODE_SHARE <= share[cut] <= 1 - _MIN_MODE_SHARE
    apart = np.exp(high[cut] - low[cut]) >= _MODES_APART
    if not (balanced and apart and between[cut] >= _MODES_SEPARATED * logs.var()):
        return None
    return float(np.exp(low[cut])), float(np.exp(high[cut])), float(share[cut])


def _bimodal(runs: Sequence[Sequence[float]]) -> str | None:
    found = [modes for run in runs if (modes := two_modes(run))]
    if len(found) * 2 <= len(runs):
        return None
    fast, slow, share = found[0]
    return (
        f"The baseline runs at two speeds, {fast:.3g} ms and ({share:.0%} of runs) {slow:.3g} ms, "
        "so its median can jump. Fix the thread count, or choose a steady power mode."
    )


def is_loaded(sessions: Sequence[Session]) -> bool:
    return bool(sessions and _outside_load(sessions))


def _outside_load(sessions: Sequence[Session]) -> str | None:
    if (share := median(session.outside_load for session in sessions)) < OUTSIDE_LOAD:
        return None
    return (
        f"Other programs used {min(share, 1):.0%} of the processor during timing, which widens "
        "intervals and favours fewer threads. Close them, or sweep at night."
    )
