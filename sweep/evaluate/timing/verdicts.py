"""Which sessions to ask for, and what they add up to. The timing itself is passed in."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, median

from sweep import stats
from sweep.device.deadline import OutOfTime
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.status import BASELINE, CONTROL
from sweep.evaluate.timing.session import Session, Timing
from sweep.stats import DIFFERENT, Judgement, Verdict

# A trial is compared with the mean of the baseline and its twin, and the twin with the baseline
# alone. Between processes that vary alike, that makes the variances 1.5 and 2, and makes any
# two trials share a third of theirs.
_CONTROL_SCALE = math.sqrt(1.5 / 2)
_SHARED = 1 / 3
_CLOSE_CALL_SESSIONS = 5
"""The most extra sessions for a close call, unless iterations are `auto`."""
_AUTO_CAUTION = 3
"""With `auto` far more trials reach the later looks. In simulation, counting each look this many
times brings the rate of false verdicts down to that of a fixed number of iterations."""

TimeSession = Callable[[Sequence[str], bool], list[Session]]
"""Gives the named trials one fresh session. True allows it to be short."""


@dataclass
class Series:
    """All that was timed of one candidate, in order."""

    timings: list[Timing] = field(default_factory=list)
    log_ratios: list[float] = field(default_factory=list)
    planned: int = 0
    """How many of its sessions every trial got. The rest were run to confirm it."""

    @property
    def ratio(self) -> float:
        return math.exp(fmean(self.log_ratios or [0]))

    @property
    def extra_log_ratios(self) -> list[float]:
        return self.log_ratios[self.planned :]


@dataclass(frozen=True)
class Verdicts:
    series: dict[str, Series]
    judgements: dict[str, Judgement]
    """`faster` and `slower` here have been confirmed."""
    sessions: list[Session]
    void: str | None
    """Why no verdict stands."""


def measure(
    names: Sequence[str],
    time_session: TimeSession,
    protocol: Protocol,
    *,
    baseline: str = BASELINE,
    comparisons: int | None = None,
    wants_more: Callable[[Mapping[str, Judgement]], bool] = lambda _judged: True,
) -> Verdicts:
    """Time every trial, then give fresh sessions to those whose verdict is still open.

    The looks are fixed beforehand and share the error rate, so stopping at any of them is valid.
    """
    tally = Tally(protocol, (baseline, CONTROL), comparisons or max(1, len(names)))
    if not tally.take(time_session, names, protocol.sessions, short=False) and not tally.sessions:
        raise OutOfTime
    judged = tally.judge_all()
    waiting = [name for name, found in judged.items() if tally.is_open(name, found)]
    for size in protocol.batches():
        if not waiting or not wants_more(judged):
            break
        trials = [name for name in waiting if name != CONTROL]
        if not tally.take(time_session, trials, size, short=True):
            break
        # A trial that is settled keeps its verdict: looking again would be one more look.
        fresh = tally.judge_all()
        judged |= {name: fresh[name] for name in {*waiting, CONTROL}}
        waiting = [name for name in (*trials, CONTROL) if tally.is_open(name, judged[name])]
    # Those with no session of their own to wait for gain from the better known spread.
    fresh = tally.judge_all()
    judged |= {
        name: each for name, each in fresh.items() if not tally.series[name].extra_log_ratios
    }
    return _unless_void(Verdicts(dict(tally.series), judged, tally.sessions, None))


def _unless_void(outcome: Verdicts) -> Verdicts:
    control = outcome.judgements[CONTROL]
    if control.verdict not in DIFFERENT:
        return outcome
    why = (
        f"The control, which is the baseline again, read {control.ratio - 1:+.1%}, so no verdict "
        "of this cell stands. Close other programs, let the machine cool, and run it again."
    )
    unsure = {n: replace(j, verdict=Verdict.INCONCLUSIVE) for n, j in outcome.judgements.items()}
    return replace(outcome, judgements=unsure, void=why)


class Tally:
    """Each candidate against the references other than itself. The first is the baseline."""

    def __init__(self, protocol: Protocol, references: Sequence[str], comparisons: int = 1) -> None:
        self.protocol, self.references, self.comparisons = protocol, references, comparisons
        self.baseline = references[0]
        self.series: defaultdict[str, Series] = defaultdict(Series)
        self.sessions: list[Session] = []

    def take(self, time: TimeSession, names: Sequence[str], count: int, *, short: bool) -> bool:
        """Add so many sessions. False if the budget ended first; the finished ones are kept."""
        try:
            for _ in range(count):
                self.add(time(names, short), planned=not short)
        except OutOfTime:
            return False
        return True

    def add(self, sessions: Sequence[Session], *, planned: bool) -> None:
        self.sessions += sessions
        for session in sessions:
            blocks = {n: t.readings(self.protocol.objective) for n, t in session.timings.items()}
            for name, timing in session.timings.items():
                self.series[name].timings.append(timing)
                self.series[name].planned += planned
                if name != self.baseline:
                    against = [blocks[other] for other in self.references if other != name]
                    ratio = stats.session_log_ratio(blocks[name], against)
                    self.series[name].log_ratios.append(ratio)

    def is_open(self, name: str, found: Judgement) -> bool:
        """Whether more sessions are worth their time."""
        if found.verdict is not Verdict.INCONCLUSIVE:
            return False
        promising = stats.is_beyond(found.ratio, self.protocol.threshold)
        if name != CONTROL:
            return promising or self._could_settle(self.series[name], found)
        # A few short sessions often put the control beyond the threshold by chance.
        by_chance = self.protocol.auto and found.ci is not None and found.ci[0] <= 1 <= found.ci[1]
        return promising and not by_chance

    def _could_settle(self, series: Series, found: Judgement) -> bool:
        """Whether cheap sessions could narrow a close call's interval to the threshold."""
        protocol, run_ms = self.protocol, median(self.series[self.baseline].timings[0].samples_ms)
        if found.ci is None or not protocol.settles_close_calls(max(run_ms, 1e-4)):
            return protocol.auto
        extra = protocol.extra_sessions
        most = series.planned + (extra if protocol.auto else min(extra, _CLOSE_CALL_SESSIONS))
        taken, half_width = len(series.log_ratios), math.log(found.ci[1] / found.ratio)
        return taken < most and half_width * math.sqrt(taken / most) < protocol.threshold

    def judge_all(self) -> dict[str, Judgement]:
        groups = {n: list(s.log_ratios) for n, s in self.series.items() if n != self.baseline}
        groups[CONTROL] = [ratio * _CONTROL_SCALE for ratio in groups[CONTROL]]
        noisy = {
            name
            for name, group in groups.items()
            if name != CONTROL
            and stats.is_noisier(group, (g for other, g in groups.items() if other != name))
        }
        pooled = stats.pooled_spread((g for n, g in groups.items() if n not in noisy), _SHARED)
        own = {name: stats.pooled_spread([group]) for name, group in groups.items()}
        # Few sessions seldom prove a trial noisier, so the pool never narrows its own spread.
        spreads = {
            name: spread if name in noisy else replace(pooled, sd=max(pooled.sd, spread.sd))
            for name, spread in own.items()
        }
        spreads[CONTROL] = replace(pooled, sd=pooled.sd / _CONTROL_SCALE)
        return {name: self._judge(self.series[name], spreads[name]) for name in groups}

    def _judge(self, series: Series, spread: stats.Spread) -> Judgement:
        threshold, looks = self.protocol.threshold, len(list(self.protocol.batches()))
        found = stats.judge(
            series.log_ratios,
            spread,
            comparisons=self.comparisons,
            looks=looks * (_AUTO_CAUTION if self.protocol.auto else 1),
            threshold=threshold,
        )
        is_repeated = stats.agrees(series.extra_log_ratios, found.ratio < 1, threshold)
        if found.verdict in DIFFERENT and not is_repeated:
            return replace(found, verdict=Verdict.INCONCLUSIVE)
        return found
