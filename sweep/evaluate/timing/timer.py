"""Getting sessions out of a device: in groups that fit, or one by one where neighbours disturb."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median

import psutil

from sweep.evaluate import retry
from sweep.evaluate.candidate import Candidate, Rejection, faulted
from sweep.evaluate.protocol import Protocol, lead_in
from sweep.evaluate.status import Origin
from sweep.evaluate.timing.session import Session, SessionFault, interleave, start_workers
from sweep.targets.detect import device_works

_MAX_GROUP = 12
_MEMORY_SHARE = 0.7
_NEIGHBOUR_TRIES = 4
_NEIGHBOUR_EFFECT = 0.05
_MAX_SLEEPS = 3
_MAX_SETBACKS = 5


class ReferenceLost(Exception):
    """What the others are compared with stopped working while it was timed."""

    def __init__(self, failure: Rejection) -> None:
        super().__init__(failure.reason)
        self.failure = replace(failure, origin=Origin.DEVICE, disturbed=True)


def group_size(candidates: Sequence[Candidate], available_bytes: int) -> int:
    """How many trials fit in memory beside the baseline and the control. 0 means none."""
    largest = max(1, *(each.memory_bytes for each in candidates))
    return max(0, min(_MAX_GROUP, int(available_bytes * _MEMORY_SHARE / largest) - 2))


@dataclass
class Timer:
    references: tuple[Candidate, ...]
    """The baseline and the control, or a race's leader."""
    trials: dict[str, Candidate]
    protocol: Protocol
    alternating: bool = False
    on_progress: Callable[[], None] = lambda: None
    failures: dict[str, Rejection] = field(default_factory=dict)
    """Trials that kept failing with the device to themselves."""
    notes: list[str] = field(default_factory=list)
    disturbed: bool = False
    racing: bool = False
    """A trial leaves its session as soon as it cannot win."""

    def __post_init__(self) -> None:
        self._rng = random.Random()
        self._usual_ms: float | None = None
        everyone = [*self.references, *self.trials.values()]
        self._group = group_size(everyone, psutil.virtual_memory().available)
        if not self._group:
            self._alternate("Three sessions do not fit in memory")

    def session(self, names: Sequence[str], short: bool) -> list[Session]:
        """One fresh session for each named trial that still works, in one group or more."""
        waiting = self._rng.sample(list(names), len(names))
        sessions: list[Session] = []
        sleeps = setbacks = 0
        while True:
            waiting = [name for name in waiting if name not in self.failures]
            if not waiting and (sessions or (short and names)):
                return sessions
            group = [self.trials[name] for name in waiting[: self._next_group(len(waiting))]]
            try:
                session = self._time(group, short)
            except SessionFault as error:
                if self._works_alone(error):
                    setbacks = self._make_room(error, len(group), setbacks + 1)
                continue
            if session.slept and (sleeps := sleeps + 1) <= _MAX_SLEEPS:
                self.notes.append("The machine slept during a session, which was repeated.")
                continue
            sessions.append(session)
            waiting, setbacks = waiting[len(group) :], 0

    def _next_group(self, waiting: int) -> int:
        if self.alternating or not waiting:
            return waiting
        groups = math.ceil(waiting / self._group)
        return math.ceil(waiting / groups)

    def _time(self, group: Sequence[Candidate], short: bool) -> Session:
        if self.alternating:
            return self._one_at_a_time([*self.references, *group])
        return interleave(
            self.references,
            group,
            self.protocol,
            self._rng,
            self.on_progress,
            short=short,
            racing=self.racing,
        )

    def _one_at_a_time(self, candidates: list[Candidate]) -> Session:
        """Whole sessions in a random order. Each counts as one block of one round."""
        order = self._rng.sample(candidates, len(candidates))
        if self._usual_ms is None:
            order.sort(key=lambda each: not self._is_reference(each))
        alone = [self._alone(each) for each in order]
        timings = {
            name: replace(timing, blocks=[timing.samples_ms])
            for session in alone
            for name, timing in session.timings.items()
        }
        return Session(timings, max(s.outside_load for s in alone), any(s.slept for s in alone))

    def _is_reference(self, candidate: Candidate) -> bool:
        return any(candidate is each for each in self.references)

    def _alone(self, each: Candidate) -> Session:
        usual_ms = None if self._is_reference(each) else self._usual_ms
        session = interleave(
            [each], [], self.protocol, self._rng, self.on_progress, usual_ms=usual_ms
        )
        if self._is_reference(each):
            self._usual_ms = median(session.timings[each.name].samples_ms)
        return session

    def _try_alone(self, candidate: Candidate) -> Session | Rejection:
        try:
            return self._alone(candidate)
        except SessionFault as error:
            return faulted(error.fault, candidate.facts)

    def _works_alone(self, error: SessionFault) -> bool:
        """Tell a candidate's own fault from one that a neighbour, the device or chance caused."""
        struck, baseline = error.candidate, self.references[0]

        def witness() -> bool:
            if self._is_reference(struck):
                return device_works(baseline.connection)
            return isinstance(self._try_alone(baseline), Session)

        outcome, disturbed = retry.settle(
            faulted(error.fault, struck.facts),
            partial(self._try_alone, struck),
            witness,
            Origin.FLAG,
            retry.recovery_s(struck.connection),
        )
        self.disturbed |= disturbed
        if isinstance(outcome, Session):
            self.notes.append(f"{struck.name} was tried again after a fault: {error.fault.reason}")
        elif self._is_reference(struck) or outcome.origin is Origin.DEVICE:
            raise ReferenceLost(outcome)
        else:
            self.failures[struck.name] = outcome
        return isinstance(outcome, Session)

    def _make_room(self, error: SessionFault, group: int, setbacks: int) -> int:
        """After `setbacks` in a row that nobody repeats alone. Returns those that still count."""
        if setbacks < (_MAX_SETBACKS if self.alternating else 2):
            return setbacks
        if self.alternating:
            raise ReferenceLost(faulted(error.fault, error.candidate.facts))
        if error.fault.loading and group > 1:
            self._group = group // 2
            trials = "one trial is" if self._group == 1 else f"{self._group} trials are"
            self.notes.append(f"A session could not be created, so {trials} timed at once.")
        else:
            self._alternate("A session works alone but not beside others")
        return 0

    def _alternate(self, cause: str) -> None:
        self.alternating = True
        self.notes.append(f"{cause}, so whole sessions alternate, which is noisier.")


def neighbour_effect(baseline: Candidate, protocol: Protocol) -> str | None:
    """How a suspended session disturbs another on this device, if it does.

    The control cannot show this, since every candidate would share the bias. Raises
    ReferenceLost where faults that are no neighbour's leave it unknown.
    """
    brief = protocol if protocol.auto else protocol.replace(warmup=min(protocol.warmup, 10))
    attempt = partial(_beside_a_neighbour, baseline, brief)
    if isinstance(outcome := attempt(), Rejection):
        witness = partial(_starts, baseline, brief)
        recovery_s = retry.recovery_s(baseline.connection)
        outcome, _ = retry.settle(outcome, attempt, witness, Origin.FLAG, recovery_s)
    if not isinstance(outcome, Rejection):
        return outcome
    if not outcome.confirmed:
        raise ReferenceLost(outcome)
    return f"A session fails beside a suspended one ({outcome.reason.rstrip('.')})"


def _starts(baseline: Candidate, protocol: Protocol) -> bool:
    with suppress(SessionFault), ExitStack() as stack:
        start_workers([baseline], protocol, stack)[0].warm_up(None)
        return True
    return False


def _beside_a_neighbour(baseline: Candidate, protocol: Protocol) -> str | Rejection | None:
    try:
        with ExitStack() as stack:
            (timed,) = start_workers([baseline], protocol, stack)
            timed.warm_up(None)
            runs = sum(protocol.blocks(timed.run_ms))
            count = min(runs, 50, max(1, round(1000 / timed.run_ms)))
            ratios = []
            for _ in range(min(_NEIGHBOUR_TRIES, runs)):
                alone = median(timed.run(lead_in(timed.run_ms), count)[0])
                with ExitStack() as beside:
                    start_workers([baseline], protocol, beside)[0].warm_up(None)
                    ratios.append(median(timed.run(lead_in(timed.run_ms), count)[0]) / alone)
                if not _all_differ(ratios):
                    return None
    except SessionFault as error:
        return faulted(error.fault, baseline.facts)
    return f"A suspended session changes another's latency by {median(ratios) - 1:+.0%}"


def _all_differ(ratios: Sequence[float]) -> bool:
    return min(ratios) > 1 + _NEIGHBOUR_EFFECT or max(ratios) < 1 - _NEIGHBOUR_EFFECT
