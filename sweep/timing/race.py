"""A quick ranking of challengers against the leader of a search. It gives no verdict."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from sweep import stats
from sweep.check.candidate import Candidate, Hypothesis
from sweep.check.setup import Setup
from sweep.objective import Objective
from sweep.protocol import AUTO
from sweep.stats import Judgement, Verdict
from sweep.timing.caveats import is_loaded
from sweep.timing.measurement import Measurement, changes_device, neighbours_disturb
from sweep.timing.names import BASELINE
from sweep.timing.session import Session
from sweep.timing.timer import BaselineLost, Timer
from sweep.timing.verdicts import Series

_MOST_HEATS = 3
_PLAIN_GAIN = 0.2
"""On a quiet machine no difference between two processes passes for so much, but at start-up."""


def race(setup: Setup, leader: Candidate, challengers: Sequence[Candidate]) -> Measurement:
    """The leader goes by `baseline`.

    Within a heat the workers stay alive, and a challenger leaves as soon as it cannot win. One
    that seems to gain a little gets more heats in fresh workers, since processes differ that much.
    """
    protocol = setup.protocol.replace(iterations=AUTO)
    apart = any(changes_device(each, leader) for each in challengers)
    alternating = apart or neighbours_disturb(leader, protocol) is not None
    trials = {each.name: each for each in challengers}
    anchor = replace(leader, hypothesis=Hypothesis(BASELINE))
    timer = Timer((anchor,), trials, protocol, alternating, racing=True)
    sessions, running = list[Session](), list(trials)
    try:
        for _ in range(_MOST_HEATS):
            sessions += timer.session(running, short=True)
            steady = protocol.objective is not Objective.STARTUP and not is_loaded(sessions)
            plain, least = 1 - _PLAIN_GAIN if steady else 0, 1 - protocol.threshold / 2
            so_far = {name: _series(sessions, name, protocol.objective) for name in running}
            running = [name for name in running if plain < _ratio(so_far[name]) < least]
            if not running:
                break
    except BaselineLost as lost:
        return Measurement(failures={BASELINE: lost.failure}, disturbed=True)
    series = {name: _series(sessions, name, protocol.objective) for name in (BASELINE, *trials)}
    finished = [name for name in trials if name not in timer.failures]
    return Measurement(
        series,
        {
            name: Judgement(_ratio(series[name]), None, None, Verdict.INCONCLUSIVE)
            for name in finished
        },
        timer.failures,
        mode="alternating" if timer.alternating else "interleaved",
        disturbed=timer.disturbed or bool(sessions and is_loaded(sessions)),
        notes=tuple(timer.notes),
    )


def _series(sessions: Sequence[Session], name: str, objective: Objective) -> Series:
    pairs = [(s.timings[name], s.timings[BASELINE]) for s in sessions if name in s.timings]
    log_ratios = [
        stats.session_log_ratio(own.readings(objective), [leader.readings(objective)])
        for own, leader in pairs
    ]
    return Series([own for own, _ in pairs], log_ratios, len(pairs))


def _ratio(series: Series) -> float:
    return math.exp(fmean(series.log_ratios)) if series.log_ratios else math.inf
