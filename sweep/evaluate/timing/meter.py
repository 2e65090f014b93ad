"""Finding out what candidates cost: a device times them, and a preflight estimates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from sweep.device.deadline import OutOfTime, time_left_s
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.protocol import AUTO, Protocol
from sweep.evaluate.setup import Setup
from sweep.evaluate.status import Origin, Status
from sweep.evaluate.timing.measurement import time_candidates
from sweep.evaluate.timing.race import race
from sweep.evaluate.timing.readings import Cost, Figures, Measurement, Reading
from sweep.stats import Judgement, Verdict, agrees
from sweep.transform.flags.components import bare
from sweep.transform.flags.parse import is_of_provider, keeps_layer

PROCESS_S = 0.4
_LEAST_SESSIONS = 3
_EXTRA_SESSIONS = 1.4
"""What the sessions that settle open verdicts add to the planned ones."""
_CLOSE_CALL_SESSIONS = 3
"""The extra sessions that a trial which changes nothing takes on average, where it gets any."""
_CHECK_RUNS = 30
"""Building, loading and hashing a variant take about as long as this many of its runs."""
_EMULATED_RUNS = 500
"""The same for compiling it twice and running it once on the HTP emulator."""
_UNESTIMATED = 1e30
"""More than any estimate, so that a guess never beats one."""
_ACTIVATION_BITS = {"precision=w8a8": 8, "precision=w4a16": 15, "precision=w8a16": 16}

Tick = Callable[[], None]


@dataclass(frozen=True)
class Stopwatch:
    setup: Setup
    times: ClassVar[bool] = True

    def compare(
        self, baseline: Candidate, candidates: Sequence[Candidate], brief: bool, tick: Tick
    ) -> Measurement:
        """To a verdict on each. `brief` takes automatic iterations, whatever the protocol has."""
        protocol = self.setup.protocol.replace(iterations=AUTO) if brief else self.setup.protocol
        if not protocol.auto and self.seconds(baseline, 2) > time_left_s():
            raise OutOfTime  # At once, which leaves the time to other cells.
        return time_candidates(replace(self.setup, protocol=protocol), baseline, candidates, tick)

    def race(
        self, baseline: Candidate, leader: Candidate, challengers: Sequence[Candidate], ties: bool
    ) -> Measurement:
        protocol = self.setup.protocol
        found = race(protocol, leader, challengers, ties)
        lost = found.failures.get(leader.name)
        if lost and leader.name != baseline.name and not race(protocol, baseline, ()).failures:
            return replace(found, failures={leader.name: replace(lost, origin=Origin.MACHINE)})
        return found

    def confirm(
        self, baseline: Candidate, candidate: Candidate, rival: Candidate | None, tick: Tick
    ) -> Measurement:
        """In sessions that had no part in choosing the candidate."""

        def unsure(judged: Mapping[str, Judgement]) -> bool:
            interval = judged[candidate.name].ci_corrected if candidate.name in judged else None
            return not interval or interval[1] >= 1

        protocol = self.setup.protocol
        protocol = protocol.replace(sessions=max(_LEAST_SESSIONS, protocol.sessions))
        setup, pair = replace(self.setup, protocol=protocol), [candidate, *filter(None, [rival])]
        found = time_candidates(setup, baseline, pair, tick, unsure)
        if found.void:  # That says nothing of the candidate.
            found = time_candidates(setup, baseline, pair, tick, unsure)
        found = with_confirmation(
            found, candidate.name, rival.name if rival else None, protocol.threshold
        )
        reading = found.readings.get(candidate.name)
        if reading and not reading.gains and time_left_s() <= 0:
            raise OutOfTime
        return found

    def seconds(self, baseline: Candidate, candidates: int) -> float:
        """About how long so many take to a verdict, the baseline and the control included."""
        protocol = self.setup.protocol
        planned_s = candidates * protocol.sessions * _session_s(protocol, baseline.run_ms)
        return planned_s * (1 if protocol.auto else _EXTRA_SESSIONS)

    def cell_s(self, cpu_run_ms: float, trials: int) -> float:
        """With the CPU's latency for every target's, no trial a no-op and none to confirm."""
        protocol = self.setup.protocol
        settling = trials and protocol.settles_close_calls(max(cpu_run_ms, 1e-3))
        sessions = protocol.sessions + (_CLOSE_CALL_SESSIONS if settling else 0)
        checks_s = (trials + 1) * (PROCESS_S + _CHECK_RUNS * cpu_run_ms / 1000)
        return checks_s + (trials + 2) * sessions * _session_s(protocol, cpu_run_ms)

    def is_blind_to(self, flag: str) -> bool:
        return False


def _session_s(protocol: Protocol, run_ms: float) -> float:
    return PROCESS_S + protocol.session_s(max(run_ms, 1e-3))


def with_confirmation(
    found: Measurement, name: str, rival: str | None, threshold: float
) -> Measurement:
    """It must gain on the rival too, or a useless flag could ride on a good recipe."""
    if (own := found.readings.get(name)) is None:
        return found
    theirs = found.readings[rival].cost.ratio if rival and rival in found.readings else 1
    gain, interval = math.log(own.cost.ratio / min(1, theirs)), own.figures.ratio_ci
    gains = bool(interval and interval[1] < 1 and not found.void)
    gains = gains and agrees([gain], faster=True, threshold=threshold)
    verdict = Verdict.FASTER if gains else own.figures.verdict
    verdict = Verdict.INCONCLUSIVE if verdict is Verdict.FASTER and not gains else verdict
    figures = replace(own.figures, verdict=verdict, confirmed=gains or verdict is Verdict.SLOWER)
    own = replace(own, figures=figures, gains=gains)
    return replace(found, readings={**found.readings, name: own})


@dataclass(frozen=True)
class Estimator:
    """By the compiler's estimate, which the check has read."""

    setup: Setup
    times: ClassVar[bool] = False

    def compare(
        self, baseline: Candidate, candidates: Sequence[Candidate], brief: bool, tick: Tick
    ) -> Measurement:
        return self.race(baseline, baseline, candidates, ties=False)

    def race(
        self, baseline: Candidate, leader: Candidate, challengers: Sequence[Candidate], ties: bool
    ) -> Measurement:
        everyone = leader, *challengers
        return Measurement({each.name: self._read(each, leader, baseline) for each in everyone})

    def confirm(
        self, baseline: Candidate, candidate: Candidate, rival: Candidate | None, tick: Tick
    ) -> Measurement:
        """A compiler repeats itself."""
        own = replace(self._read(candidate, baseline, baseline), gains=True)
        usual = self._read(baseline, baseline, baseline)
        return Measurement({baseline.name: usual, candidate.name: own})

    def seconds(self, baseline: Candidate, candidates: int) -> float:
        return 0.0

    def cell_s(self, cpu_run_ms: float, trials: int) -> float:
        return (trials + 1) * (PROCESS_S + _EMULATED_RUNS * cpu_run_ms / 1000)

    def is_blind_to(self, flag: str) -> bool:
        """The estimate is for another chip, and may not follow a provider's options on this."""
        return is_of_provider(flag)

    def _read(self, candidate: Candidate, leader: Candidate, baseline: Candidate) -> Reading:
        ours, usual, figures = candidate.estimate, baseline.estimate, Figures(Status.ESTIMATED)
        if ours:
            span = float(f"{ours.low_ms:.3g}"), float(f"{ours.high_ms:.3g}")
            figures = replace(figures, cycles=ours.cycles, estimated_ms=span)
        if ours and usual and _fallback(candidate) == _fallback(baseline):
            figures = replace(figures, cycle_ratio=round(ours.cycles / usual.cycles, 4))
        own, other = _cost(candidate), _cost(leader)
        cost = Cost(own.on_cpu - other.on_cpu, own.ratio / other.ratio)
        is_blind = any(map(self.is_blind_to, candidate.hypothesis.flags))
        gains = cost.beats(Cost(), self.setup.protocol.threshold) and not is_blind
        return Reading(figures, cost, gains)


def _fallback(candidate: Candidate) -> dict[str, int]:
    return candidate.facts.placement.fallback_ops if candidate.facts.placement else {}


def _cost(candidate: Candidate) -> Cost:
    """Where the compiler estimates nothing, as QNN's for Windows x64, fewer bits win."""
    if candidate.estimate:
        return Cost(0, candidate.estimate.rank_ms)
    bits = min((_ACTIVATION_BITS.get(bare(flag), 32) for flag in candidate.matched), default=32)
    kept, placement = sum(map(keeps_layer, candidate.matched)), candidate.facts.placement
    return Cost(placement.burden if placement else 0, _UNESTIMATED * (bits + 4 * kept / (kept + 1)))


Meter = Stopwatch | Estimator


def meter_for(setup: Setup) -> Meter:
    return Estimator(setup) if setup.preflight else Stopwatch(setup)
