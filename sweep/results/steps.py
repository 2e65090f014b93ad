"""Where a series of nightly figures steps. Numbers in, numbers out.

The model of the noise: on a log scale each night is its level plus independent noise of one size,
and one or two nights in a row may be far off. A level that lasts three nights is a step.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_LEAST_NIGHTS = 3
_LEAST_STEP, _LEAST_EXACT_STEP = 1.05, 1.01
_PENALTY = 4.0
"""Times log(nights), in variances. `dev.py bench steps` shows what it lets through."""
_SD_BY_MEDIAN_DIFFERENCE = 1 / (0.6745 * math.sqrt(2))
_DOUBT = 12
"""A short series may look quieter than it is, so its noise counts 1 + this / nights times."""


def find_steps(values: Sequence[float], exact: bool = False) -> list[tuple[int, float]]:
    """The index at which each new level begins, and its ratio to the level before.

    `exact` values, such as a compiler's, have no noise. A slow drift shows as steps too.
    """
    logs = np.log(values)
    starts = range(len(logs)) if exact else _levels(logs)
    levels = [np.median(logs[a:b]) for a, b in pairwise([*starts, len(logs)])]
    least = math.log(_LEAST_EXACT_STEP if exact else _LEAST_STEP)
    steps = zip(starts[1:], np.diff(levels), strict=True)
    return [(start, math.exp(size)) for start, size in steps if abs(size) > least]


def _levels(logs: np.ndarray) -> list[int]:
    """Where each begins, in the partition with the least squared error and penalty."""
    if (count := len(logs)) < 2 * _LEAST_NIGHTS:
        return [0]
    sd = _SD_BY_MEDIAN_DIFFERENCE * np.median(np.abs(np.diff(logs))) * (1 + _DOUBT / count)
    penalty = _PENALTY * math.log(count) * max(sd, 0.005) ** 2
    # The median of five takes out odd nights and keeps an edge where it is.
    padded = np.concatenate([[np.median(logs[:5])] * 2, logs, [np.median(logs[-5:])] * 2])
    calm = np.median(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=1)
    sums, best, last = np.cumsum([0, *calm]), np.full(count + 1, math.inf), [0] * (count + 1)
    best[0] = 0
    for end in range(_LEAST_NIGHTS, count + 1):
        begins = np.arange(end - _LEAST_NIGHTS + 1)
        costs = best[begins] - (sums[end] - sums[begins]) ** 2 / (end - begins) + penalty
        best[end], last[end] = costs.min(), int(costs.argmin())
    starts = [last[count]]
    while starts[0]:
        starts.insert(0, last[starts[0]])
    return starts
