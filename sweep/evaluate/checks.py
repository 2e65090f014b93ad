"""From a hypothesis to a candidate or a rejection: build, no-op, outputs, placement."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate import retry
from sweep.evaluate.blame import blame
from sweep.evaluate.candidate import Candidate, Facts, Hypothesis, Rejection, faulted
from sweep.evaluate.identity import same_as
from sweep.evaluate.session import SessionCheck
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.evaluate.status import BASELINE, SAFE_BASELINE, Origin, Status
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.targets.detect import Connection, device_works
from sweep.targets.device import State
from sweep.transform.flags.futile import flag_notes
from sweep.transform.flags.parse import changes_graph, combine, is_lossy, is_of_recipe
from sweep.transform.flags.registry import PINNED
from sweep.transform.flags.settings import with_settings
from sweep.transform.variant import Variant
from sweep.workload.snapshot import model_bytes

T = TypeVar("T")

_MANY_SIZES = f"The samples differ in size. With {PINNED} in the baseline, text gets one length."


def check(
    setup: Setup,
    workers: Workers,
    hypothesis: Hypothesis,
    baseline: Candidate | None = None,
    earlier: Sequence[Candidate] = (),
) -> Candidate | Rejection:
    """Without a `baseline`, the hypothesis is checked as one.

    It is a no-op if it would run just as the baseline or one of the `earlier` candidates does.
    """
    attempt = partial(_attempt, setup, workers, hypothesis, baseline, earlier)
    outcome = retried(setup, workers, attempt(), partial(attempt, afresh=True), baseline)
    if isinstance(outcome, Rejection):
        return blame(workers.inspector, outcome, retry.recovery_s(setup.connection))
    return outcome


def retried(
    setup: Setup,
    workers: Workers,
    first: Candidate | Rejection,
    attempt: Callable[[], Candidate | Rejection],
    baseline: Candidate | None,
) -> Candidate | Rejection:
    """A check's `first` outcome, with a fault settled. One that goes away was a disturbance."""
    if isinstance(first, Candidate) or not first.is_fault:
        return first
    outcome, disturbed = settled(setup, workers, first, attempt, baseline)
    has_passed = isinstance(outcome, Candidate) or not outcome.is_fault
    return replace(outcome, disturbed=disturbed or has_passed)


def settled(
    setup: Setup,
    workers: Workers,
    failure: Rejection,
    attempt: Callable[[], T | Rejection],
    baseline: Candidate | None,
) -> tuple[T | Rejection, bool]:
    """As `retry.settle`, in fresh workers. Without a `baseline`, the failure is a baseline's."""

    def again() -> T | Rejection:
        workers.close()
        return attempt()

    def witness() -> bool:
        workers.close()
        return _works(setup, workers, baseline) if baseline else device_works(setup.connection)

    suspect = Origin.FLAG if baseline else Origin.MODEL
    return retry.settle(failure, again, witness, suspect, retry.recovery_s(setup.connection))


def _works(setup: Setup, workers: Workers, baseline: Candidate) -> bool:
    try:
        if baseline.components:
            return bool(workers.inspector.inspect(baseline.job).outputs)
        # The whole check, since a shorter one would more easily slip between a device's faults.
        checked = _attempt(setup, workers, baseline.hypothesis, None, ())
        return isinstance(checked, Candidate) and _still_compiles(workers, checked)
    except WorkerFault:
        return False


def _still_compiles(workers: Workers, candidate: Candidate) -> bool:
    """A saved context can load on a device that compiles nothing, as when memory is short."""
    if candidate.job == candidate.portable:
        return True
    parts = workers.inspector.inspect(candidate.portable, ()).parts
    return any(part.on_target for part in parts or ())


def _attempt(
    setup: Setup,
    workers: Workers,
    hypothesis: Hypothesis,
    baseline: Candidate | None,
    earlier: Sequence[Candidate],
    afresh: bool = False,
) -> Candidate | Rejection:
    start, flags = time.monotonic(), combine(setup.baseline_flags, hypothesis.flags)
    connection = connect(setup.target, flags, setup.ep_library)
    device, passed = connection.device, [*filter(None, [baseline]), *earlier]
    versions = device.versions if connection.runtime != setup.connection.runtime else None
    said = flag_notes(hypothesis.flags if baseline else flags, flags, connection)
    facts = Facts(device.state is State.EMULATED, versions, notes=tuple(said))
    if PINNED in flags and not setup.model.samples.alike:
        return Rejection(Status.SKIPPED, _MANY_SIZES, facts)
    if device.state is not setup.connection.device.state:
        reason = device.reason or "Its device is real, and the baseline's is emulated."
        return Rejection(Status.UNAVAILABLE, reason, facts)
    try:
        variant = _build(setup, workers, flags, passed if afresh else None)
        lossless = _lossless(setup, workers, flags, variant)
    except WorkerFault as fault:
        cache.require_whole(setup.model.path, setup.model.inputs_file)
        failure = faulted(fault, facts)
        # Whatever stops the builder, the flag has not been tried on the device.
        origin = failure.origin or Origin.SWEEP
        return replace(failure, reason=f"Cannot build: {fault.reason}", origin=origin)
    if not setup.force and (hazard := setup.target.hazard(traits(read_graph(variant.path)))):
        return Rejection(Status.SKIPPED, hazard, facts)
    job = job_for(setup, connection, variant, flags)
    log = setup.log(hypothesis.name)
    unchecked = Candidate(hypothesis, job, job, connection, log, facts, variant.matched)
    if no_op := same_as(setup, workers.inspector, unchecked, passed):
        usual = baseline.facts.notes if baseline else ()
        news = tuple(note for note in variant.notes if note not in usual)
        return replace(no_op, facts=replace(facts, notes=(*said, *news)))
    size_mb = float(f"{model_bytes(variant.path) / 1e6:.4g}")
    facts = replace(facts, size_mb=size_mb, notes=(*said, *variant.notes, *variant.warnings))
    session = SessionCheck(setup, workers.inspector, baseline, afresh)
    outcome = session.check(replace(unchecked, facts=facts), flags, variant, lossless)
    if isinstance(outcome, Rejection):
        return outcome
    exact = _is_exact(setup, outcome, flags)
    return replace(outcome, exact=exact, check_s=time.monotonic() - start)


def _is_exact(setup: Setup, candidate: Candidate, flags: Sequence[str]) -> bool:
    """The check lets a lossy flag, and a device that computes in fewer bits, err by far more."""
    acted = [flag for flag in flags if flag in candidate.matched or not changes_graph(flag)]
    target, error = setup.target, candidate.facts.output_error or 0
    if any(map(is_lossy, acted)) or (target.inexact and error > target.tolerance):
        return False
    is_as_given = candidate.name in (BASELINE, SAFE_BASELINE)
    return is_as_given or setup.reference is None or setup.reference.complete


def _build(
    setup: Setup, workers: Workers, flags: Sequence[str], trusted: Sequence[Candidate] | None
) -> Variant:
    """With `trusted` candidates, a file is built afresh unless one of them vouches for it."""
    variant = workers.build(setup.model, flags, setup.target)
    if trusted is None:
        return variant
    sound = {setup.model.path, *(each.portable.model for each in trusted)}
    for path in {variant.path, variant.exact_path} - sound:
        cache.discard(path)
    return workers.build(setup.model, flags, setup.target)


def _lossless(setup: Setup, workers: Workers, flags: Sequence[str], variant: Variant) -> Path:
    """The file that the exact flags make by themselves."""
    exact = [flag for flag in flags if not (is_lossy(flag) or is_of_recipe(flag))]
    if all(flag in exact or is_of_recipe(flag) for flag in variant.matched):
        return variant.exact_path
    return workers.build(setup.model, exact, setup.target).path


def job_for(setup: Setup, connection: Connection, variant: Variant, flags: Sequence[str]) -> Job:
    job = with_settings(connection.job(variant.path, setup.model.inputs_file), flags, setup.target)
    return replace(job, op_libraries=setup.model.op_libraries)
