"""A cell's observations in order, and what they add up to for each configuration. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from typing import Any

from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.candidate import Candidate, Rejection
from sweep.evaluate.placement import Placement
from sweep.evaluate.scoring import Part, Scored
from sweep.evaluate.status import SAFE_BASELINE, Origin, Status
from sweep.evaluate.timing.readings import Cost, Measurement
from sweep.study.observations import (
    Check,
    CheckOnDevice,
    Confirm,
    Observation,
    Race,
    Request,
    Score,
    Time,
)
from sweep.study.plan import Configuration, Flags
from sweep.transform.flags.components import component_of
from sweep.transform.flags.parse import concerns_threads

DEVICE_FAULTS = (Status.CRASHED, Status.TIMEOUT)
_MOST_FAULTS_IN_A_ROW = 3


class Setback(Enum):
    """Why a configuration that runs cannot be a champion, whatever its accuracy."""

    NO_GAIN = auto()
    OUTSIDE_LOAD = auto()
    UNCONFIRMED = auto()


@dataclass(frozen=True)
class Entry:
    """All that the journal holds of one configuration."""

    configuration: Configuration
    candidate: Candidate | None = None
    rejection: Rejection | None = None
    """Of its check, or of a later observation if it has a candidate too."""
    shortest: tuple[Flags, Candidate] | None = None
    """A no-op that runs just as it does with fewer flags."""
    cost: Cost | None = None
    """Against the baseline's, chained through races. It ranks, and claims nothing."""
    timed: Measurement | None = None
    """The race or the comparison that gave its cost; for the baseline, the first with it."""
    confirmation: Measurement | None = None
    setback: Setback | None = None
    choosing: Scored | None = None
    held_out: Scored | None = None
    refusals: int = 0
    """The choices that the held-out samples had refused when it was put to them."""

    @property
    def name(self) -> str:
        return self.configuration.name

    @property
    def flags(self) -> Flags:
        return self.shortest[0] if self.shortest else self.configuration.flags

    @property
    def shipped(self) -> Candidate:
        """Of one that passed its check: the session and the file that go with `flags`."""
        assert self.candidate
        return self.shortest[1] if self.shortest else self.candidate

    @property
    def components(self) -> set[str]:
        return set(map(component_of, self.flags))

    @property
    def outcome(self) -> Candidate | Rejection | None:
        return self.rejection or self.candidate

    @property
    def placement(self) -> Placement | None:
        return self.candidate.facts.placement if self.candidate else None

    @property
    def ran(self) -> bool:
        return self.cost is not None and self.rejection is None

    @property
    def is_estimated(self) -> bool:
        reading = self.timed.readings.get(self.name) if self.timed else None
        return reading is not None and reading.figures.status is Status.ESTIMATED

    @property
    def confirmed(self) -> bool:
        return self.confirmation is not None and self.setback is None

    @property
    def accuracy(self) -> Accuracy | None:
        scored = self.held_out or self.choosing
        return scored.accuracy if scored else None

    @property
    def error(self) -> float | None:
        return self.accuracy.error if self.accuracy else None

    @property
    def meets(self) -> bool:
        """The held-out samples have shown that it meets the limits."""
        return bool(self.held_out and self.accuracy and self.accuracy.meets)

    @property
    def misses(self) -> bool:
        """The held-out samples have refused it."""
        return bool(self.held_out and self.held_out.misses)

    @property
    def precision_loss(self) -> float | None:
        """On the inputs that calibrated it, a loss would be understated."""
        checked = self.outcome.facts.precision_loss if self.outcome else None
        is_better = checked is not None and self.accuracy and self.accuracy.held_out
        return (self.error if is_better else None) or checked


@dataclass(frozen=True)
class Journal:
    observations: tuple[Observation, ...] = ()
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """By name, in the order of their checks."""

    @classmethod
    def of(cls, observations: Iterable[Observation]) -> "Journal":
        return reduce(cls.then, observations, cls())

    def then(self, observation: Observation) -> "Journal":
        changed = {entry.name: entry for entry in _changes(self, observation)}
        return Journal((*self.observations, observation), {**self.entries, **changed})

    def outcome(self, request: Request) -> Any:
        """None if it has not been observed."""
        return next((each.outcome for each in self.observations if each.request == request), None)

    def find(self, flags: Flags) -> Entry | None:
        """The entry of these flags; for a no-op, the one that it equals."""
        found = next((e for e in self.entries.values() if e.configuration.flags == flags), None)
        twin = found.rejection.same_as if found and found.rejection else None
        return self.entries[twin] if twin else found

    @property
    def passed(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.candidate]

    @property
    def baseline(self) -> Entry | None:
        """What the others are compared with: the first that passed its check."""
        return next(iter(self.passed), None)

    @property
    def held_off(self) -> Flags:
        """The flags that keep an optimizer from breaking the baseline. Every trial gets them."""
        safe = self.entries.get(SAFE_BASELINE)
        return safe.configuration.flags if safe and safe.candidate else ()

    @property
    def measurements(self) -> list[tuple[Request, Measurement]]:
        return [
            (o.request, o.outcome) for o in self.observations if isinstance(o.outcome, Measurement)
        ]

    @property
    def device_is_lost(self) -> bool:
        return any(fault.origin is Origin.DEVICE for o in self.observations for fault in faults(o))

    @property
    def keeps_failing(self) -> bool:
        """Nothing has run, and the device has crashed or hung on several in a row."""
        found = [fault for each in self.observations for fault in faults(each)][1:]
        latest = [fault.status in DEVICE_FAULTS for fault in found[-_MOST_FAULTS_IN_A_ROW:]]
        return self.baseline is None and sum(latest) == _MOST_FAULTS_IN_A_ROW


def faults(observation: Observation) -> list[Rejection]:
    outcome = observation.outcome
    if isinstance(outcome, Measurement):
        return list(outcome.failures.values())
    return [outcome] if isinstance(outcome, Rejection) and outcome.is_fault else []


def _changes(journal: Journal, observation: Observation) -> Iterator[Entry]:
    entries, outcome = journal.entries, observation.outcome
    match observation.request:
        case Check(configuration) if isinstance(outcome, Candidate):
            yield Entry(configuration, outcome, cost=None if journal.baseline else Cost())
        case Check(configuration):
            yield Entry(configuration, rejection=outcome)
            if outcome.origin is Origin.DEVICE and journal.baseline and not journal.baseline.timed:
                yield replace(journal.baseline, rejection=outcome)
            twin = entries.get(outcome.same_as)
            if twin and outcome.twin and set(configuration.flags) < set(twin.flags):
                yield replace(twin, shortest=(configuration.flags, outcome.twin))
        case CheckOnDevice(name) | Score(name) if isinstance(outcome, Rejection):
            yield replace(entries[name], rejection=outcome)
        case CheckOnDevice(name):
            shortest = (entry := entries[name]).shortest
            yield replace(entry, candidate=outcome, shortest=shortest and (shortest[0], outcome))
        case Score(name, Part.CHOOSING | Part.GLANCE):
            yield replace(entries[name], choosing=outcome)
        case Score(name, refusals=refusals):
            yield replace(entries[name], held_out=outcome, refusals=refusals)
        case Time() | Race() | Confirm() as request:
            yield from _measured(journal, request, outcome)


def _measured(
    journal: Journal, request: Time | Race | Confirm, found: Measurement
) -> Iterator[Entry]:
    entries, baseline = journal.entries, journal.baseline
    assert baseline
    match request:
        case Race(leader, names):
            against = entries[leader]
            if against.cost is None:  # Resuming forgot its own race, so nothing can be chained on.
                names = ()
        case Time(names):
            against = entries[request.against or baseline.name]
        case Confirm(name):
            names, against = (name,), baseline
    for name in (name for name in names if name in found.readings):
        yield _with_reading(entries[name], against, request, found)
    if baseline.name in found.readings and not baseline.timed:
        yield replace(baseline, timed=found)
    for name, failure in found.failures.items():
        # What was confirmed stands when the device is lost later.
        if not (name == baseline.name and baseline.timed):
            yield replace(entries[name], rejection=failure)


def _with_reading(entry: Entry, against: Entry, request: Request, found: Measurement) -> Entry:
    reading = found.readings[entry.name]
    must_gain = request.must_gain if isinstance(request, Confirm) else isinstance(request, Time)
    new_flags = set(entry.flags) - set(against.flags)
    setback = None
    if must_gain and not reading.gains:
        setback = Setback.UNCONFIRMED if isinstance(request, Confirm) else Setback.NO_GAIN
    elif found.disturbed and any(map(concerns_threads, new_flags)):
        setback = Setback.OUTSIDE_LOAD
    if isinstance(request, Confirm):
        return replace(entry, confirmation=found, setback=setback)
    setback = entry.setback if entry.confirmation else setback  # A race that was lost and repeated.
    cost = reading.cost.on_top_of(against.cost or Cost())
    return replace(entry, cost=cost, timed=found, setback=setback)
