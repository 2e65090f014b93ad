"""Finding the optimizers that break a model."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sweep.device.deadline import pause
from sweep.device.supervisor import FaultKind, WorkerFault
from sweep.evaluate.candidate import Rejection
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.outputs import first_violation
from sweep.evaluate.status import Status
from sweep.transform.flags.optimizers import OPTIMIZER_NAMES


def blame(inspector: Inspector, failure: Rejection, recovery_s: float) -> Rejection:
    """Add the optimizers at fault, where the session is right with all optimization off."""
    # Each probe of a hang would cost a whole timeout.
    if failure.session is None or not failure.confirmed or failure.status is Status.TIMEOUT:
        return failure
    job, reference = failure.session

    def works(**changes: Any) -> bool:
        changed = replace(job, **changes)
        try:
            seen = inspector.inspect(changed).outputs
            return first_violation(inspector, changed, reference, seen) is None
        except WorkerFault as fault:
            pause(0 if fault.kind is FaultKind.FAILED else recovery_s)
            return False

    def cured(names: Sequence[str]) -> bool:
        return works(disabled=(*job.disabled, *names))

    if job.opt_level == "disable" or not works(opt_level="disable"):
        return failure
    known = list(dict.fromkeys(OPTIMIZER_NAMES))
    names = culprits(known, cured)
    # One optimizer can set the stage for another, and then either may be the one to report.
    others = culprits([name for name in known if name not in names], cured) if names else ()
    return replace(
        failure,
        reason=f"{_cause(names, others)} {failure.reason}",
        culprits=(*names, *others),
        cure=tuple(f"disable={name}" for name in names) or ("opt_level=disable",),
    )


def _cause(names: Sequence[str], others: Sequence[str]) -> str:
    if not names:
        return "Right only with opt_level=disable."
    first, second = " and ".join(names), " and ".join(others)
    if others:
        return f"Caused by {first} together with {second}; holding off either cures it."
    return f"Caused by {first}."


def culprits(names: Sequence[str], cured: Callable[[Sequence[str]], bool]) -> tuple[str, ...]:
    """A smallest set of `names` whose holding off cures a fault; empty if all of them do not.

    Each bisection finds one name that is needed, so a fault of two optimizers takes two.
    """
    if not cured(names):
        return ()
    needed: list[str] = []
    rest = list(names)
    while rest and not (needed and cured(needed)):
        # The last name of the shortest beginning that cures it.
        last = bisect_left(range(1, len(rest)), True, key=lambda n: cured([*needed, *rest[:n]]))
        needed.append(rest[last])
        del rest[last:]
    return tuple(sorted(needed))
