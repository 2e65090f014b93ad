"""One session: a fresh worker for each candidate, taking turns while the others are suspended."""

import os
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import psutil

from sweep import stats
from sweep.device import system
from sweep.device.job import CPU_PROVIDER
from sweep.device.supervisor import FaultKind, Worker, WorkerFault
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.protocol import SLOW_MS, Protocol, lead_in
from sweep.evaluate.timing.energy import idle_watts, millijoules_a_run
from sweep.objective import Objective

_FAR_SLOWER = 1.5
_ROUNDS_TO_TELL = 5
_LOSING = ((3, 0.2), (6, 0.05), (12, 0.0))
"""After so many rounds of a race, the log ratio beyond which a trial has lost."""
_LEAST_CPU_MS = 1.0  # Windows counts processor time in steps of 16 ms, so it can read 0.
_BRIEF_MS = 50.0
_CRAWLING = 3.0
_RUN_TIMEOUT_S = 60.0
_UNLIMITED_S = 1e9


@dataclass
class Timing:
    """One candidate's share of one session."""

    create_ms: float = 0.0
    blocks: list[list[float]] = field(default_factory=list)
    cpu_ms: float = 0.0
    peak_bytes: int = 0
    size_mb: float | None = None
    energy_mj: float | None = None
    ended_early: bool = False
    notes: tuple[str, ...] = ()
    phases: list[dict[str, Any]] = field(default_factory=list)
    """Of a workload: where the time of each timed sample went."""

    @property
    def samples_ms(self) -> list[float]:
        return [sample for block in self.blocks for sample in block]

    @property
    def block_medians_ms(self) -> list[float]:
        return [median(block) for block in self.blocks]

    def readings(self, objective: Objective) -> list[float]:
        """What is compared, a figure a round. All but latency have one figure a session."""
        if objective is Objective.LATENCY:
            return self.block_medians_ms
        figure = {
            Objective.CPU: max(self.cpu_ms, _LEAST_CPU_MS) / len(self.samples_ms),
            Objective.MEMORY: self.peak_bytes,
            Objective.STARTUP: self.create_ms,
            Objective.SIZE: self.size_mb,
            Objective.ENERGY: self.energy_mj,
        }[objective]
        return [figure or 1.0] * len(self.blocks)


@dataclass(frozen=True)
class Session:
    timings: dict[str, Timing]
    outside_load: float = 0.0
    """The share of the processor that other programs used meanwhile."""
    slept: bool = False


class SessionFault(Exception):
    def __init__(self, candidate: Candidate, fault: WorkerFault) -> None:
        super().__init__(fault.reason)
        self.candidate, self.fault = candidate, fault


class TimedWorker:
    """A candidate's worker. It is suspended whenever it is not running."""

    def __init__(self, candidate: Candidate, protocol: Protocol, stack: ExitStack) -> None:
        self.candidate, self.protocol = candidate, protocol
        self.timing = Timing(size_mb=candidate.facts.size_mb)
        self.run_ms = protocol.slot_ms(candidate.run_ms)
        with self.blamed():
            self.worker = stack.enter_context(Worker(candidate.job.runtime, candidate.log))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except WorkerFault as fault:
            raise SessionFault(self.candidate, fault) from fault

    def warm_up(self, usual_ms: float | None) -> None:
        """Load and warm up, for no longer than a few times what the baseline's latency needs."""
        job = self.candidate.job
        with self.blamed():
            loaded = self.worker.ask("load", self.protocol.timeout_s, job=job.to_json())
            providers = {provider for provider, _ in loaded["parts"] or ()}
            if job.provider != CPU_PROVIDER and job.provider not in providers:
                reason = f"{job.provider} took no node in a timed session."
                raise WorkerFault(FaultKind.FAILED, reason, operation="load")
        self.timing.create_ms = loaded["create_ms"]
        count = max(1, self.protocol.warmup)
        limit_s = 0.5 + _CRAWLING * usual_ms * count / 1000 if usual_ms else _UNLIMITED_S
        limit_s = min(limit_s, self.protocol.warmup_limit_s)
        # The first run allocates and compiles, and could use up a short warm-up by itself.
        untimed = int(self.protocol.auto and self.run_ms < SLOW_MS)
        warm_ms = max(median(self.run(untimed, count, limit_s)[0]), 1e-4)
        self.run_ms = self.protocol.slot_ms(warm_ms)
        self.timing.phases.clear()

    def time_block(self, count: int, usual_ms: float) -> None:
        crawling = self.run_ms > _CRAWLING * usual_ms
        limit_s = _CRAWLING * usual_ms * count / 1000 if crawling else _UNLIMITED_S
        samples_ms, cpu_ms = self.run(lead_in(self.run_ms), count, limit_s)
        self.timing.blocks.append(samples_ms)
        self.timing.cpu_ms += cpu_ms

    def run(
        self, untimed: int, count: int, limit_s: float = _UNLIMITED_S
    ) -> tuple[list[float], float]:
        pace_s = (self.protocol.pace_ms or 0) / 1000
        expected_s = (untimed + count) * self.run_ms / 1000
        timeout_s = min(self.protocol.timeout_s, _RUN_TIMEOUT_S) + 10 * expected_s
        with self.blamed():
            self.worker.resume()
            reply = self.worker.ask(
                "time", timeout_s, lead_in=untimed, count=count, limit_s=limit_s, pace_s=pace_s
            )
            self.worker.suspend()
        self.timing.phases += reply.get("phases", ())
        return reply["samples_ms"], reply["cpu_ms"]

    def run_briefly(self) -> int:
        """Returns how often it ran."""
        return len(self.run(0, max(1, round(_BRIEF_MS / self.run_ms)))[0])

    def read_log(self) -> None:
        """A provider may only log a refusal, or hide a restart in one slow sample."""
        target, log = self.candidate.connection.target, self.worker.logged()
        self.timing.notes = tuple(note for line, note in target.log_notes.items() if line in log)
        if target.restart_sign and re.search(target.restart_sign, log):
            reason = f"The device of {target.name} restarted during a timed session."
            raise SessionFault(self.candidate, WorkerFault(FaultKind.FAILED, reason, log[-2000:]))

    def cpu_s(self) -> float:
        with suppress(psutil.Error):
            return float(sum(self.worker.ready().cpu_times()[:2]))
        return 0.0


def start_workers(
    candidates: Sequence[Candidate], protocol: Protocol, stack: ExitStack
) -> list[TimedWorker]:
    """Start the workers together, and wait until all have finished importing."""
    workers = [TimedWorker(candidate, protocol, stack) for candidate in candidates]
    for each in workers:
        with each.blamed():
            each.worker.ready()
    return workers


def interleave(
    references: Sequence[Candidate],
    trials: Sequence[Candidate],
    protocol: Protocol,
    rng: random.Random,
    on_round: Callable[[], None],
    *,
    short: bool = False,
    racing: bool = False,
    usual_ms: float | None = None,
) -> Session:
    """Time the candidates in rounds, each round in a new order. The first reference sizes blocks.

    A trial that is clearly far slower ends early; a `short` session ends with its last trial.
    With `auto`, so does every session, and a trial also ends once its ratio is precise.
    """
    with ExitStack() as stack:
        workers = start_workers([*references, *trials], protocol, stack)
        lead = workers[0]
        # Shuffled, so that nothing that goes with the order of loading sticks to one candidate.
        for each in rng.sample(workers, len(workers)):
            each.warm_up(usual_ms if each.candidate in references else usual_ms or lead.run_ms)
        usual_ms = usual_ms or lead.run_ms
        meter, blocks = _LoadMeter(workers), protocol.blocks(usual_ms)
        staying, running = workers[: len(references)], workers[len(references) :]
        against = [each.timing for each in staying]
        for count in blocks:
            for each in rng.sample(staying + running, len(staying + running)):
                each.time_block(count, usual_ms)
            for each in running if protocol.objective is Objective.LATENCY else ():
                each.timing.ended_early = all(_is_far_slower(each.timing, o) for o in against)
            running = [each for each in running if not has_enough(each.timing, against, protocol)]
            running = [each for each in running if not (racing and _has_lost(each, lead))]
            on_round()
            if (short or protocol.auto) and trials and not running:
                break
        if protocol.objective is Objective.ENERGY:
            idle_w = idle_watts()
            for each in rng.sample(workers, len(workers)):
                each.timing.energy_mj = millijoules_a_run(each.run_briefly, idle_w)
        for each in workers:
            each.read_log()
            with suppress(psutil.Error):
                each.timing.peak_bytes = system.peak_memory_bytes(each.worker.ready())
        slept = any(each.worker.slept for each in workers) or meter.clock_jumped()
        return Session(
            {each.candidate.name: each.timing for each in workers}, meter.outside(), slept
        )


def has_enough(trial: Timing, references: Sequence[Timing], protocol: Protocol) -> bool:
    """Whether a trial can leave its session before the last round."""
    if trial.ended_early or not protocol.auto:
        return trial.ended_early
    if protocol.objective is Objective.CPU:  # Its clock is coarse, so it takes a whole session.
        return False
    theirs = [each.readings(protocol.objective) for each in references]
    return stats.is_precise(trial.readings(protocol.objective), theirs, protocol.threshold)


def _has_lost(trial: TimedWorker, leader: TimedWorker) -> bool:
    """The more rounds there have been, the less it may lag."""
    ours, theirs = (each.timing.readings(each.protocol.objective) for each in (trial, leader))
    lag = stats.session_log_ratio(ours, [theirs])
    return any(len(ours) >= rounds and lag > most for rounds, most in _LOSING)


def _is_far_slower(trial: Timing, baseline: Timing) -> bool:
    """In each of the first rounds. Later, a run of bad luck would sooner or later pass for it."""
    pairs = zip(trial.blocks, baseline.blocks, strict=True)
    return len(trial.blocks) == _ROUNDS_TO_TELL and all(
        median(ours) > _FAR_SLOWER * median(theirs) for ours, theirs in pairs
    )


class _LoadMeter:
    """The processor time that was not ours."""

    def __init__(self, workers: Sequence[TimedWorker]) -> None:
        self._workers = workers
        self._clocks = time.time() - time.monotonic()
        self._start_s, self._others_s = time.monotonic(), self._others()

    def _others(self) -> float:
        times = psutil.cpu_times()
        busy = times.user + times.system + getattr(times, "nice", 0) + getattr(times, "steal", 0)
        return float(busy) - time.process_time() - sum(each.cpu_s() for each in self._workers)

    def outside(self) -> float:
        # The counters tick a hundred times a second, which says little about less than that.
        wall_s = max(time.monotonic() - self._start_s, 1.0)
        return max(0.0, self._others() - self._others_s) / (wall_s * (os.cpu_count() or 1))

    def clock_jumped(self) -> bool:
        """Linux's monotonic clock stands still while the machine sleeps."""
        return time.time() - time.monotonic() - self._clocks > 5
