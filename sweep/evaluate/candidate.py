"""What checking a hypothesis gives: a candidate to time, or a rejection."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer

from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.compare import Difference
from sweep.evaluate.placement import Placement
from sweep.evaluate.status import FAULTS, Origin, Status
from sweep.targets.detect import Connection


@dataclass(frozen=True)
class Hypothesis:
    name: str
    flags: tuple[str, ...] = ()
    """On top of the cell's baseline flags."""
    first_look: bool = False
    """An emulator, which takes seconds a run, may wait until it is known to matter."""


@dataclass(frozen=True)
class Facts:
    """What a check saw, as far as it got. The fields are those of a trial's record."""

    emulated: bool = False
    versions: dict[str, str] | None = None
    placement: Placement | None = None
    output_error: float | None = None
    precision_loss: float | None = None
    size_mb: float | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Estimate:
    """What a compiler expects of it on a device that is not here."""

    cycles: int
    low_ms: float
    high_ms: float
    rank_ms: float
    """What a choice goes by."""


@dataclass(frozen=True)
class Candidate:
    """A variant with its settings, which has passed its checks."""

    hypothesis: Hypothesis
    job: Job
    """The session to time. It may load a context that is compiled for this device alone."""
    portable: Job
    """The session to ship."""
    connection: Connection
    log: Path
    facts: Facts = Facts()
    matched: tuple[str, ...] = ()
    """The flags that changed the graph, those of the baseline included."""
    exact: bool = True
    """It is known to compute what the model as given does, to rounding."""
    run_ms: float = 1.0
    memory_bytes: int = 0
    estimate: Estimate | None = None
    simulated: bool = False
    """It was compiled for an estimate, and has run on the CPU alone."""
    check_s: float = 0.0
    disturbed: bool = False
    """It passed only when it was tried again."""
    warnings: tuple[str, ...] = ()
    components: Mapping[str, "Candidate"] = field(default_factory=dict)
    """Of a workload. Those of one name, among its candidates, run alike."""

    @property
    def name(self) -> str:
        return self.hypothesis.name


@dataclass(frozen=True)
class Rejection:
    """Why a hypothesis is not timed."""

    status: Status
    reason: str
    facts: Facts = Facts()
    origin: Origin | None = None
    """Whose fault it is. A fault that has none yet is for `retry.settle` to decide."""
    log_tail: str | None = None
    same_as: str | None = None
    twin: Candidate | None = None
    """For a no-op: the candidate that it equals, with this one's flags and file."""
    session: Annotated[Any, PlainSerializer(lambda _: None)] = None
    """The failed Job and its Reference, if an optimizer may be to blame. It is never stored."""
    culprits: tuple[str, ...] = ()
    cure: tuple[str, ...] = ()
    """The flags that hold the culprits off."""
    disturbed: bool = False
    """The baseline failed too at some moment."""
    warnings: tuple[str, ...] = ()
    refused: bool = False
    """Creating its session raised an error."""

    @property
    def is_fault(self) -> bool:
        return self.status in FAULTS

    @property
    def confirmed(self) -> bool:
        return self.origin in (Origin.FLAG, Origin.MODEL)


def faulted(fault: WorkerFault, facts: Facts) -> Rejection:
    """A worker that dies before it is told what to load has not been killed by a flag."""
    origin = Origin.MACHINE if fault.starting else None
    status, tail = Status(fault.kind), fault.log_tail or None
    refused = status is Status.FAILED and fault.operation == "load"
    return Rejection(status, fault.reason, facts, origin, tail, refused=refused)


def wrong(found: Difference, facts: Facts) -> Rejection:
    error = found.error if found.error < float("inf") else None
    reason = f"Against the reference, {found.description}."
    return Rejection(Status.WRONG_OUTPUT, reason, replace(facts, output_error=error))
