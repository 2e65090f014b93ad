"""A quick ranking of challengers against a leader. It gives no verdict."""

from collections.abc import Sequence

from sweep.evaluate.candidate import Candidate
from sweep.evaluate.protocol import AUTO, SLOW_MS, Protocol
from sweep.evaluate.timing.caveats import is_loaded
from sweep.evaluate.timing.measurement import changes_device, measurement_of, neighbours_disturb
from sweep.evaluate.timing.readings import Measurement
from sweep.evaluate.timing.timer import ReferenceLost, Timer
from sweep.evaluate.timing.verdicts import Tally, Verdicts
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
    tally, running, is_slow = Tally(protocol, [leader.name]), list(trials), leader.run_ms >= SLOW_MS
    try:
        for _ in range(_MOST_SESSIONS - is_slow):
            tally.add(timer.session(running, short=True), planned=True)
            running = [name for name in running if name not in timer.failures]
            quiet = not is_loaded(tally.sessions)
            gain = _PLAIN_IF_SLOW if is_slow else _PLAIN_GAIN if quiet else _PLAIN_UNDER_LOAD
            plain = 0 if protocol.objective is Objective.STARTUP else 1 - gain
            least = 1 - protocol.threshold / 2
            sign = -1 if ties else 1
            running = [name for name in running if plain < tally.series[name].ratio ** sign < least]
            if not running:
                break
    except ReferenceLost as lost:
        return Measurement(failures={leader.name: lost.failure}, disturbed=True)
    return measurement_of(timer, Verdicts(tally.series, {}, tally.sessions, None))
