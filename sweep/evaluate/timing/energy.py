"""The energy of a run, from counters that may change only once a second."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sweep.device.deadline import pause
from sweep.device.energy import joules_between, require_meter
from sweep.errors import MachineError

_CHANGES, _SHORTEST_S, _LONGEST_S = 5, 1.0, 15.0
_POLL_S = 0.05
_LEAST_W = 0.01  # Less than this over idle is within the counters' noise, and has no ratio.


@dataclass(frozen=True)
class Reading:
    """Totals since the first."""

    seconds: float
    joules: float
    runs: int


def idle_watts() -> float:
    def rest() -> int:
        pause(_POLL_S)
        return 0

    return rates(_watch(rest))[0]


def millijoules_a_run(work: Callable[[], int], idle_w: float) -> float:
    """`work` runs the model for a moment, and returns how often."""
    watts, runs_a_second = rates(_watch(work))
    return 1000 * max(watts - idle_w, _LEAST_W) / runs_a_second


def rates(readings: Sequence[Reading]) -> tuple[float, float]:
    """Watts, and runs a second.

    From the counter's first change to its last: until the first, it holds earlier work too.
    """
    if len(changes := _changes(readings)) < 2:
        raise MachineError("The energy counter stands still. Choose another --objective.")
    first, last = changes[0], changes[-1]
    seconds = last.seconds - first.seconds
    return (last.joules - first.joules) / seconds, (last.runs - first.runs) / seconds


def _changes(readings: Sequence[Reading]) -> list[Reading]:
    return [new for old, new in pairwise(readings) if new.joules != old.joules]


def _watch(work: Callable[[], int]) -> list[Reading]:
    start, counters, readings = time.perf_counter(), require_meter(), [Reading(0, 0, 0)]
    while (last := readings[-1]).seconds < _SHORTEST_S or len(_changes(readings)) < _CHANGES:
        if last.seconds > _LONGEST_S and len(readings) > _CHANGES:
            break
        runs, before, counters = work(), counters, require_meter()
        joules = last.joules + joules_between(before, counters)
        readings.append(Reading(time.perf_counter() - start, joules, last.runs + runs))
    return readings
