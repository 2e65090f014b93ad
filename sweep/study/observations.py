"""What can be found out about a cell's configurations: the requests, and their outcomes."""

from dataclasses import dataclass
from typing import Any

from sweep.evaluate.candidate import Candidate, Rejection
from sweep.evaluate.scoring import Part, Scored
from sweep.evaluate.timing.readings import Measurement
from sweep.study.plan import Configuration, Flags
from sweep.transform.variant import Layer


@dataclass(frozen=True)
class Check:
    """Build it, and see whether its outputs are right and where its nodes run."""

    configuration: Configuration


@dataclass(frozen=True)
class CheckOnDevice:
    """What its first look left out."""

    name: str


@dataclass(frozen=True)
class Score:
    name: str
    part: Part
    brief: bool = False
    """Stop once the limits are decided."""
    refusals: int = 0
    """The choices that the held-out samples refused before this one."""


@dataclass(frozen=True)
class Time:
    """Compare these with the baseline and a control, to a verdict on each."""

    names: tuple[str, ...] = ()
    brief: bool = False
    against: str | None = None
    """Takes the baseline's place."""


@dataclass(frozen=True)
class Race:
    """Rank these quickly against one whose cost is known."""

    leader: str
    names: tuple[str, ...] = ()
    ties: bool = False
    """The question is whether they are worse than the leader, not whether they are better."""


@dataclass(frozen=True)
class Confirm:
    """Compare it with the baseline, and with the champion so far, in fresh sessions."""

    name: str
    rival: str | None = None
    must_gain: bool = True
    """False where nothing faster meets the limits, so that meeting them is worth being slower."""


@dataclass(frozen=True)
class ListChanges:
    """The small changes that could act on top of these flags, the most promising first."""

    flags: Flags
    component: str = ""


@dataclass(frozen=True)
class RankLayers:
    """The layers that these flags quantize, with the error that each causes."""

    flags: Flags
    component: str = ""


Request = Check | CheckOnDevice | Score | Time | Race | Confirm | ListChanges | RankLayers

OUTCOMES: dict[type[Request], Any] = {
    Check: Candidate | Rejection,
    CheckOnDevice: Candidate | Rejection,
    Score: Rejection | Scored,
    Time: Measurement,
    Race: Measurement,
    Confirm: Measurement,
    ListChanges: tuple[Flags, ...],
    RankLayers: tuple[Layer, ...],
}


@dataclass(frozen=True)
class Observation:
    request: Request
    outcome: Any
    """Of the type that `OUTCOMES` has for the request."""
    seconds: float = 0.0


def describe(request: Request) -> str:
    match request:
        case Check(configuration):
            return f"checking {configuration.name}"
        case CheckOnDevice(name):
            return f"checking {name} on the emulator"
        case Score(name):
            return f"measuring the accuracy of {name}"
        case Time():
            return "timing"
        case Race(leader, names):
            return f"racing {', '.join(names or [leader])}"
        case Confirm(name):
            return f"confirming {name}"
        case ListChanges():
            return "looking for small changes"
        case RankLayers():
            return "ranking layers by their error"
