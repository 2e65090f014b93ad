"""The one retry policy: whose fault a failure is, and when to stop asking.

A restarting NPU, a busy device and a killed process raise the same errors as a bad flag. So a
failure is the suspect's only if it repeats, with a witness that works just before and just after
each time. The witness of a flag is the baseline, and that of a baseline a tiny model.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from sweep.device.deadline import pause
from sweep.evaluate.candidate import Rejection
from sweep.evaluate.status import Origin, Status
from sweep.targets import Target
from sweep.targets.detect import Connection, detect
from sweep.targets.device import State

T = TypeVar("T")

PATIENCE_S = 30.0
"""The least that a device gets to come back."""
_REPEATS = {Status.FAILED: 3, Status.CRASHED: 3, Status.TIMEOUT: 2, Status.WRONG_OUTPUT: 2}
"""A hang is too dear to repeat often, and a flaky device seldom fakes wrong outputs."""
_MOST_RETRIES = 5
_EMULATOR_RECOVERY_S = 0.2
_PROBE_AGAIN_AFTER_S = 60.0
_stalled: dict[object, tuple[Connection, float]] = {}
"""The devices that were waited for in vain, and when each was last probed."""


def reach(
    target: Target, runtime: str | None, options: Mapping[str, str], ep_library: str | None
) -> Connection:
    """As `detect`, with patience for a stalled device: once, and then a probe now and then."""
    key = target.name, runtime, tuple(options.items()), ep_library
    find = partial(detect, target, runtime, options, ep_library)
    known = _stalled.get(key)
    if known and time.monotonic() - known[1] < _PROBE_AGAIN_AFTER_S:
        return known[0]
    found = find()
    if found.stalled and not known and _comes_back(lambda: not find().stalled, 0):
        found = find()
    if found.stalled:
        _stalled[key] = found, time.monotonic()
    else:
        _stalled.pop(key, None)
    return found


def recovery_s(connection: Connection) -> float:
    """How long the device may be unusable after a crash."""
    emulated = connection.device.state is State.EMULATED
    return _EMULATOR_RECOVERY_S if emulated else connection.target.recovery_s


def settle(
    failure: Rejection,
    retry: Callable[[], T | Rejection],
    witness: Callable[[], bool],
    suspect: Origin,
    recovery_s: float,
) -> tuple[T | Rejection, bool]:
    """What `retry` gives once it works, or the failure with its origin.

    Also whether the witness failed at some moment.
    """
    repeats, retries, disturbed, previous = 0, 0, False, None
    while not (failure.origin and failure.origin is not Origin.MACHINE and retries):
        if failure.status in (Status.CRASHED, Status.TIMEOUT):
            pause(recovery_s)
        # Once and twice in turn, so that no device that fails every Nth session keeps in step.
        steady = all(witness() for _ in range(1 + retries % 2))
        if not steady and not _comes_back(witness, recovery_s):
            return replace(failure, origin=Origin.DEVICE), True
        disturbed |= not steady
        counts = steady and failure.origin is None and failure.status is previous
        repeats = repeats + 1 if counts else 0
        if repeats == _REPEATS[failure.status]:
            return replace(failure, origin=suspect), disturbed
        if retries == _MOST_RETRIES:
            return replace(failure, origin=failure.origin or Origin.MACHINE), True
        outcome, previous, retries = retry(), failure.status, retries + 1
        if not (isinstance(outcome, Rejection) and outcome.is_fault):
            return outcome, disturbed
        failure = outcome
    return failure, disturbed


def _comes_back(witness: Callable[[], bool], recovery_s: float) -> bool:
    """By the clock, since a witness that hangs takes a whole timeout each time."""
    end, wait_s = time.monotonic() + max(PATIENCE_S, 2 * recovery_s), min(max(recovery_s, 0.2), 5.0)
    while (left_s := end - time.monotonic()) > 0:
        pause(min(wait_s, left_s))
        if witness():
            return True
        wait_s *= 2
    return False
