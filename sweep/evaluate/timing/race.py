"""A quick ranking of challengers against a leader. It gives no verdict."""

import math
from collections.abc import Sequence
from statistics import fmean

from sweep import stats
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.protocol import AUTO, SLOW_MS, Protocol
from sweep.evaluate.timing.caveats import is_loaded
from sweep.evaluate.timing.measurement import changes_device, neighbours_disturb
from sweep.evaluate.timing.readings import Measurement, reading_of
from sweep.evaluate.timing.session import Session
from sweep.evaluate.timing.timer import ReferenceLost, Timer
from sweep.evaluate.timing.verdicts import Series
from sweep.objective import Objective

_MOST_SESSIONS = 3
_PLAIN_GAIN = 0.2
"""On a quiet machine no difference between two processes passes for so much, but at start-up."""
_PLAIN_UNDER_LOAD, _PLAIN_IF_SLOW = 0.45, 0.06


def race(
    protocol: Protocol, leader: Candidate, challengers: Sequence[Candidate], ties: bool = False
) -> Measurement:
    """Within a session the workers stay alive, and a challenger leaves as soon as it cannot win.

    One that seems to gain a little gets more sessions, since processes differ that much. Where
    `ties` go to the challengers, it is one that seems to lose a little.
    """
    protocol = protocol.replace(iterations=AUTO)
    apart = any(changes_device(each, leader) for each in challengers)
    alternating = apart or neighbours_disturb(leader, protocol) is not None
    trials = {each.name: each for each in challengers}
    timer = Timer((leader,), trials, protocol, alternating, racing=not ties)
    sessions, running, is_slow = list[Session](), list(trials), leader.run_ms >= SLOW_MS

    def series(name: str) -> Series:
        pairs = [(s.timings[name], s.timings[leader.name]) for s in sessions if name in s.timings]
        log_ratios = [
            stats.session_log_ratio(own.readings(protocol.objective), [theirs])
            for own, other in pairs
            if (theirs := other.readings(protocol.objective))
        ]
        return Series([own for own, _ in pairs], log_ratios, len(pairs))

    try:
        for _ in range(_MOST_SESSIONS - is_slow):
            sessions += timer.session(running, short=True)
            running = [name for name in running if name not in timer.failures]
            quiet = bool(running) and not is_loaded(sessions)
            gain = _PLAIN_IF_SLOW if is_slow else _PLAIN_GAIN if quiet else _PLAIN_UNDER_LOAD
            plain = 0 if protocol.objective is Objective.STARTUP else 1 - gain
            least = 1 - protocol.threshold / 2
            sign = -1 if ties else 1
            running = [name for name in running if plain < _ratio(series(name)) ** sign < least]
            if not running:
                break
    except ReferenceLost as lost:
        return Measurement(failures={leader.name: lost.failure}, disturbed=True)
    found = {n: series(n) for n in (leader.name, *trials) if sessions and n not in timer.failures}
    return Measurement(
        {name: reading_of(each, protocol.pace_ms, _ratio(each)) for name, each in found.items()},
        timer.failures,
        mode="alternating" if timer.alternating else "interleaved",
        disturbed=timer.disturbed or bool(sessions and is_loaded(sessions)),
        notes=tuple(timer.notes),
    )


def _ratio(series: Series) -> float:
    return math.exp(fmean(series.log_ratios))
