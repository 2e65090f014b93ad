"""The one retry policy: whose fault a failure is, and when to stop asking.

A restarting NPU, a busy device and a killed process raise the same errors as a bad flag. So a
failure is the suspect's only if it repeats twice, with a witness that works just before and just
after each time. The witness of a flag is the baseline, and that of a baseline a tiny model.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from sweep.check.candidate import Rejection
from sweep.check.origin import Origin
from sweep.check.status import Status
from sweep.targets.detect import Connection
from sweep.targets.device import State
from sweep.worker.deadline import pause

T = TypeVar("T")

PATIENCE_S = 30.0
"""The least that a device gets to come back."""
_REPEATS = 2
_MOST_RETRIES = 4
_EMULATOR_RECOVERY_S = 0.2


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
        steady = witness()
        if not steady and not _comes_back(witness, recovery_s):
            return replace(failure, origin=Origin.DEVICE), True
        disturbed |= not steady
        counts = steady and failure.origin is None and failure.status is previous
        repeats = repeats + 1 if counts else 0
        if repeats == _REPEATS:
            return replace(failure, origin=suspect), disturbed
        if retries == _MOST_RETRIES:
            return replace(failure, origin=failure.origin or Origin.MACHINE), True
        outcome, previous, retries = retry(), failure.status, retries + 1
        if not (isinstance(outcome, Rejection) and outcome.is_fault):
            return outcome, disturbed
        failure = outcome
    return failure, disturbed


def _comes_back(witness: Callable[[], bool], recovery_s: float) -> bool:
    left_s, wait_s = max(PATIENCE_S, 2 * recovery_s), min(max(recovery_s, 0.2), 5.0)
    while left_s > 0:
        pause(min(wait_s, left_s))
        if witness():
            return True
        left_s, wait_s = left_s - wait_s, 2 * wait_s
    return False
