"""The strategy of `bisect`: between which two releases of a package does the outcome change?

Each release is a configuration, named by its version. The two ends say what kind of change to
look for, and then each observation halves the releases that are left.
"""

import math
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace

from sweep.documents import Word
from sweep.evaluate.placement import Placement
from sweep.evaluate.status import Status
from sweep.evaluate.timing.readings import Figures
from sweep.stats import DIFFERENT, Verdict
from sweep.study.journal import Entry, Journal
from sweep.study.loop import Next
from sweep.study.observations import Check, Request, Time
from sweep.study.plan import Configuration, Flags

MORE_CYCLES = 1.05
"""The growth of a compiler's estimate that counts. It has no noise."""
_ERROR_MARGIN = 3.0


class Kind(Word):
    """In the order in which they are looked for."""

    FAILS = "fails"
    WRONG_OUTPUT = "wrong_output"
    FALLBACK = "fallback"
    CYCLES = "cycles"
    SLOWER = "slower"


def falls_back(one: Placement, other: Placement) -> bool:
    """Whether it has more nodes on the CPU than the other, or more partitions."""
    return one.fallback_nodes > other.fallback_nodes or one.partitions > other.partitions


@dataclass(frozen=True)
class Question:
    releases: Mapping[str, str]
    """The flag of each one's runtime, the oldest first."""
    flags: Flags = ()
    timed: bool = True
    tolerance: float = math.inf
    """Of an inexact device. Its checks go by the first release that runs, which may be bad."""


@dataclass(frozen=True)
class Answer:
    ends: tuple[str, ...]
    """The oldest and the newest release that could be tried. Empty if fewer than two could."""
    kind: Kind | None = None
    worse: bool = False
    """The newer end is the bad one."""
    pair: tuple[str, str] | None = None
    """The neighbours between which it changes, or has changed by half."""
    ratio: float | None = None
    """Of their cycles or times."""
    gradual: bool = False
    """The ends differ in speed, and the neighbours are not shown to."""
    of_flags: bool = False
    """The bad release is all right without the flags."""


Walk = Generator[Request, None, Answer]


def bisection(question: Question, journal: Journal) -> Next:
    asked = answer(question, journal)
    return Next() if isinstance(asked, Answer) else Next(owed=[asked])


def answer(question: Question, journal: Journal) -> Answer | Request:
    """The answer, or the first thing that the journal lacks for it."""
    try:
        return Answer(()) if journal.device_is_lost else next(_Search(question, journal).walk())
    except StopIteration as end:
        assert isinstance(end.value, Answer)
        return end.value


@dataclass(frozen=True)
class _Search:
    question: Question
    journal: Journal

    def walk(self) -> Walk:
        names, ends = list(self.question.releases), list[Entry]()
        for side in (0, -1):  # An end that cannot be tried gives way to its neighbour.
            while names and not _tells(end := (yield from self._check(names[side]))):
                names.pop(side)
            ends += [end] if names else []
        if len(names) < 2:
            return Answer(())
        old, new = ends
        for kind, is_worse in self._tests().items():
            if (worse := bool(is_worse(new, old))) or is_worse(old, new):
                return (yield from self._narrow(Answer((old.name, new.name), kind, worse), names))
        found = Answer((old.name, new.name))
        whole = (yield from self._time(old, new)) if self.question.timed else None
        if not (whole and whole.verdict in DIFFERENT):
            return found
        found = replace(found, kind=Kind.SLOWER, worse=whole.verdict is Verdict.SLOWER)
        return (yield from self._narrow(found, names))

    def _narrow(self, found: Answer, names: list[str]) -> Walk:
        assert found.kind
        entries, low, high = self.journal.entries, 0, len(names) - 1
        old, new = (entries[name] for name in found.ends)
        good = old if found.worse else new
        is_worse = self._tests().get(found.kind)
        while high - low > 1:
            middle = (low + high) // 2
            compiling_tells = found.kind in (Kind.FALLBACK, Kind.CYCLES)
            entry = yield from self._check(names[middle], compiling_tells)
            if found.kind in (Kind.CYCLES, Kind.SLOWER):
                part = yield from self._ratio(found.kind, old, entry)
                whole = yield from self._ratio(found.kind, old, new)
                changed = math.log(part) / math.log(whole) > 0.5 if part and whole else None
            else:
                is_bad = is_worse(entry, good) if is_worse and _tells(entry) else None
                changed = None if is_bad is None else is_bad == found.worse
            if changed is None:
                del names[middle]
                high -= 1
            else:
                low, high = (low, middle) if changed else (middle, high)
        before, after = entries[names[low]], entries[names[high]]
        found = replace(found, pair=(before.name, after.name))
        if found.kind is Kind.SLOWER:
            step = yield from self._time(before, after)
            gradual = not step or step.verdict is not (Verdict.FASTER, Verdict.SLOWER)[found.worse]
            return replace(found, ratio=step.ratio if step else None, gradual=gradual)
        if found.kind is Kind.CYCLES:
            return replace(found, ratio=(yield from self._ratio(found.kind, before, after)))
        if not (self.question.flags and is_worse):
            return found
        bad = after if found.worse else before
        plain = Configuration(f"{bad.name} without flags", (self.question.releases[bad.name],))
        if plain.name not in entries:
            yield Check(plain)
        own = entries[plain.name]
        return replace(found, of_flags=bool(own.candidate and is_worse(bad, own)))

    def _check(self, name: str, first_look: bool = False) -> Generator[Request, None, Entry]:
        if name not in self.journal.entries:
            flags = (*self.question.flags, self.question.releases[name])
            yield Check(Configuration(name, flags, proposed=first_look))
        return self.journal.entries[name]

    def _time(self, old: Entry, new: Entry) -> Generator[Request, None, Figures | None]:
        """None where either does not run, or the control reads as different."""
        if not (old.candidate and new.candidate):
            return None
        if (found := self.journal.outcome(request := Time((new.name,), against=old.name))) is None:
            yield request
        reading = None if found.void else found.readings.get(new.name)
        return reading.figures if reading else None

    def _ratio(self, kind: Kind, old: Entry, new: Entry) -> Generator[Request, None, float | None]:
        if kind is Kind.CYCLES:
            before, after = _cycles(old), _cycles(new)
            return after / before if before and after else None
        figures = yield from self._time(old, new)
        return figures.ratio if figures else None

    def _tests(self) -> dict[Kind, Callable[[Entry, Entry], bool | None]]:
        """Whether one release is worse than another. None where it cannot show that."""

        def is_wrong(one: Entry, other: Entry) -> bool | None:
            if not (one.candidate and other.candidate):
                return None if _fails(one) or _fails(other) else bool(other.candidate)
            ours, theirs = (c.facts.output_error or 0 for c in (one.candidate, other.candidate))
            return ours > max(self.question.tolerance, _ERROR_MARGIN * theirs)

        def is_cut(one: Entry, other: Entry) -> bool | None:
            ours, theirs = one.placement, other.placement
            return falls_back(ours, theirs) if ours and theirs else None

        def has_more_cycles(one: Entry, other: Entry) -> bool | None:
            ours, theirs = _cycles(one), _cycles(other)
            return ours > MORE_CYCLES * theirs if ours and theirs else None

        return {
            Kind.FAILS: lambda one, other: _fails(one) and not _fails(other),
            Kind.WRONG_OUTPUT: is_wrong,
            Kind.FALLBACK: is_cut,
            Kind.CYCLES: has_more_cycles,
        }


def _tells(entry: Entry) -> bool:
    """It runs, or has a fault that repeats. Any other release is passed over."""
    return bool(entry.candidate or (entry.rejection and entry.rejection.confirmed))


def _fails(entry: Entry) -> bool:
    fault = None if entry.candidate else entry.rejection
    return bool(fault and fault.status is not Status.WRONG_OUTPUT)


def _cycles(entry: Entry) -> int | None:
    return entry.candidate.estimate.cycles if entry.candidate and entry.candidate.estimate else None
