"""Getting sessions out of a device: heats, retries, and alternating where interleaving fails."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from statistics import median

import psutil

from sweep.protocol import Protocol, lead_in
from sweep.timing.session import Arm, ArmFault, Session, interleave, seat
from sweep.worker.supervisor import WorkerFault

_MAX_HEAT = 12
_MEMORY_SHARE = 0.7
_NEIGHBOUR_TRIES = 4
_NEIGHBOUR_EFFECT = 0.05
_MAX_SLEEPS = 3


class BaselineLost(Exception):
    """The baseline failed twice while it was timed, so nothing can be compared."""

    def __init__(self, fault: WorkerFault) -> None:
        super().__init__(fault.reason)
        self.fault = fault


def heat_size(arms: Sequence[Arm], available_bytes: int) -> int:
    """How many trials fit in memory beside the baseline and the control. 0 means none."""
    largest = max(1, *(arm.memory_bytes for arm in arms))
    return max(0, min(_MAX_HEAT, int(available_bytes * _MEMORY_SHARE / largest) - 2))


@dataclass
class Timer:
    references: tuple[Arm, Arm]
    """The baseline and the control."""
    trials: dict[str, Arm]
    protocol: Protocol
    recovery_s: float = 0.0
    alternating: bool = False
    on_progress: Callable[[float], None] = lambda _arm_sessions: None
    faults: dict[str, WorkerFault] = field(default_factory=dict)
    """Trials that failed twice, the second time with the device to themselves."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._rng = random.Random()
        self._strikes: Counter[str] = Counter()
        self._pace_ms: float | None = None
        arms = [*self.references, *self.trials.values()]
        self._heat = heat_size(arms, psutil.virtual_memory().available)
        if not self._heat:
            self._alternate("Three sessions do not fit in memory")

    def session(self, names: Sequence[str], short: bool) -> list[Session]:
        """One fresh session for each named trial that still works, in one heat or more."""
        waiting = self._rng.sample(list(names), len(names))
        sessions: list[Session] = []
        sleeps = 0
        while True:
            waiting = [name for name in waiting if name not in self.faults]
            if not waiting and (sessions or (short and names)):
                return sessions
            heat = [self.trials[name] for name in waiting[: self._next_heat(len(waiting))]]
            try:
                session = self._time(heat, short)
            except ArmFault as error:
                self._recover(error, len(heat))
                continue
            if session.slept and (sleeps := sleeps + 1) <= _MAX_SLEEPS:
                self.notes.append("The machine slept during a session, which was repeated.")
                continue
            sessions.append(session)
            waiting = waiting[len(heat) :]

    def _next_heat(self, waiting: int) -> int:
        if self.alternating or not waiting:
            return waiting
        heats = -(-waiting // self._heat)
        return -(-waiting // heats)

    def _time(self, heat: Sequence[Arm], short: bool) -> Session:
        if self.alternating:
            return self._one_at_a_time([*self.references, *heat])

        def on_round(share: float) -> None:
            self.on_progress(share * (len(heat) + 2))

        return interleave(self.references, heat, self.protocol, self._rng, on_round, short=short)

    def _one_at_a_time(self, arms: list[Arm]) -> Session:
        """Whole sessions in a random order. Each counts as one block of one round."""
        order = self._rng.sample(arms, len(arms))
        if self._pace_ms is None:
            order.sort(key=lambda arm: arm not in self.references)
        alone = [self._alone(arm) for arm in order]
        timings = {
            name: replace(timing, blocks=[timing.samples_ms])
            for session in alone
            for name, timing in session.timings.items()
        }
        return Session(timings, max(s.outside_load for s in alone), any(s.slept for s in alone))

    def _alone(self, arm: Arm) -> Session:
        pace_ms = None if arm in self.references else self._pace_ms
        session = interleave([arm], [], self.protocol, self._rng, self.on_progress, pace_ms=pace_ms)
        if arm in self.references:
            self._pace_ms = median(session.timings[arm.name].samples_ms)
        return session

    def _recover(self, error: ArmFault, heat: int) -> None:
        """Pause, then tell an arm's own fault from one that a neighbour or chance caused."""
        arm, fault = error.arm, error.fault
        self._strikes[arm.name] += 1
        time.sleep(self.recovery_s)
        if not self.alternating:
            try:
                self._alone(arm)
            except ArmFault as again:
                self._drop(arm, again.fault)
                return
        elif self._strikes[arm.name] > 1:
            self._drop(arm, fault)
            return
        self.notes.append(f"{arm.name} was tried again after a fault: {fault.reason}")
        # Whichever arm comes last is hit on a crowded device, so all their faults count.
        if self._strikes.total() > 1 and not self.alternating:
            self._strikes.clear()
            self._make_room(fault, heat)

    def _make_room(self, fault: WorkerFault, heat: int) -> None:
        if fault.loading and heat > 1:
            self._heat = heat // 2
            self.notes.append(f"A session could not be created, so heats have {self._heat} trials.")
        else:
            self._alternate("A session works alone but not beside others")

    def _drop(self, arm: Arm, fault: WorkerFault) -> None:
        time.sleep(self.recovery_s)
        if arm in self.references:
            raise BaselineLost(fault)
        self.faults[arm.name] = fault

    def _alternate(self, cause: str) -> None:
        self.alternating = True
        self.notes.append(f"{cause}, so whole sessions alternate, which is noisier.")


def neighbour_effect(baseline: Arm, protocol: Protocol) -> str | None:
    """How a suspended session disturbs another on this device, if it does.

    The control cannot show this, since every arm would share the bias.
    """
    brief = protocol.replace(warmup=min(protocol.warmup, 10))
    try:
        with ExitStack() as stack:
            (timed,) = seat([baseline], brief, stack)
            timed.warm_up(None)
            count = min(protocol.iterations, 50, max(1, round(1000 / timed.run_ms)))
            ratios = []
            for _ in range(min(_NEIGHBOUR_TRIES, protocol.iterations)):
                alone = median(timed.run(lead_in(timed.run_ms), count)[0])
                with ExitStack() as beside:
                    seat([baseline], brief, beside)[0].warm_up(None)
                    ratios.append(median(timed.run(lead_in(timed.run_ms), count)[0]) / alone)
                if not _all_differ(ratios):
                    return None
    except ArmFault as error:
        return f"A session fails beside a suspended one ({error.fault.reason.rstrip('.')})"
    return f"A suspended session changes another's latency by {median(ratios) - 1:+.0%}"


def _all_differ(ratios: Sequence[float]) -> bool:
    return min(ratios) > 1 + _NEIGHBOUR_EFFECT or max(ratios) < 1 - _NEIGHBOUR_EFFECT
