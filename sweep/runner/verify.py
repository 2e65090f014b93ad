"""Running one job against its reference: retrying a fault, and naming the optimizer behind it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from sweep.check.bisect import culprits
from sweep.check.inspector import Inspection
from sweep.check.outputs import Difference, Reference
from sweep.flags.optimizers import OPTIMIZER_NAMES
from sweep.results.records import Status, Trial
from sweep.runner.bench import Bench
from sweep.worker.job import Job
from sweep.worker.supervisor import FaultKind, WorkerFault

T = TypeVar("T")


class Rejected(Exception):
    """A trial that will not be timed, with the fields of its record."""

    def __init__(self, status: Status, reason: str, **fields: Any) -> None:
        super().__init__(reason)
        self.status, self.reason, self.fields = status, reason, fields
        self.cure: tuple[str, ...] = ()

    def record(self, trial: Trial) -> Trial:
        return trial.replace(status=self.status, reason=self.reason, **self.fields)

    @classmethod
    def of(cls, fault: WorkerFault, *, confirmed: bool, context: str = "") -> "Rejected":
        tail = fault.log_tail or None
        return cls(Status(fault.kind), context + fault.reason, confirmed=confirmed, log_tail=tail)

    @classmethod
    def wrong(cls, found: Difference, *, confirmed: bool) -> "Rejected":
        error = found.error if found.error < float("inf") else None
        reason = f"Against the reference, {found.description}."
        return cls(Status.WRONG_OUTPUT, reason, confirmed=confirmed, output_error=error)


def twice(bench: Bench, attempt: Callable[[], T], context: str = "") -> T:
    """One retry in a fresh process, after a pause."""
    try:
        return attempt()
    except WorkerFault as fault:
        first = fault
    bench.quiet()
    let_recover(bench, first)
    try:
        return attempt()
    except WorkerFault as fault:
        let_recover(bench, fault)
        raise Rejected.of(fault, confirmed=fault.kind is first.kind, context=context) from fault


def let_recover(bench: Bench, fault: WorkerFault) -> None:
    if fault.kind is not FaultKind.FAILED:
        time.sleep(bench.recovery_s)


def _violation(seen: Inspection, reference: Reference) -> Difference | None:
    return next(filter(None, map(reference.violation, seen.outputs)), None)


def verify(
    bench: Bench, job: Job, reference: Reference | None, runs: int = 2
) -> tuple[Inspection, float | None]:
    """Run a job, and require the reference's outputs. Returns what was seen, and the error."""
    attempt = partial(bench.inspector.inspect, job, [0.0] * runs)
    seen = twice(bench, attempt)
    if reference is None:
        return seen, None
    if found := _violation(seen, reference):
        bench.quiet()
        again = _violation(twice(bench, attempt), reference)
        raise Rejected.wrong(found, confirmed=again is not None)
    return seen, max(reference.difference(outputs).error for outputs in seen.outputs)


def blame(bench: Bench, job: Job, reference: Reference, rejected: Rejected) -> Rejected:
    """Add the optimizers at fault, where the job is right with all optimization off."""

    def works(**changes: Any) -> bool:
        try:
            seen = bench.inspector.inspect(replace(job, **changes))
        except WorkerFault as fault:
            let_recover(bench, fault)
            return False
        return _violation(seen, reference) is None

    def cured(names: Sequence[str]) -> bool:
        return works(disabled=(*job.disabled, *names))

    # Each probe of a hang would cost a whole timeout.
    hopeless = rejected.status is Status.TIMEOUT or not rejected.fields.get("confirmed")
    if hopeless or job.opt_level == "disable" or not works(opt_level="disable"):
        return rejected
    bench.stage("bisecting the optimizers")
    known = list(dict.fromkeys(OPTIMIZER_NAMES))
    names = culprits(known, cured)
    # One optimizer can set the stage for another, and then either may be the one to report.
    others = culprits([name for name in known if name not in names], cured) if names else ()
    reason = f"{_cause(names, others)} {rejected.reason}"
    blamed = Rejected(rejected.status, reason, **rejected.fields, culprits=(*names, *others))
    blamed.cure = tuple(f"disable={name}" for name in names) or ("opt_level=disable",)
    return blamed


def _cause(names: Sequence[str], others: Sequence[str]) -> str:
    if not names:
        return "Right only with opt_level=disable."
    first, second = " and ".join(names), " and ".join(others)
    if others:
        return f"Caused by {first} together with {second}; holding off either cures it."
    return f"Caused by {first}."
