"""The loop of a cell: ask the strategy, observe, write it down."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sweep.device.deadline import OutOfTime, time_limit
from sweep.study.journal import Journal
from sweep.study.observations import Observation, Request


@dataclass(frozen=True)
class Next:
    """A strategy's answer. It has finished when it has no wish and nothing is owed."""

    wish: Request | None = None
    """What it would find out next, if there is time."""
    owed: Sequence[Request] = ()
    """What must still be observed for that which has been found to count."""
    entailed: Sequence[Request] = ()
    """What its wish would add to that."""
    untried: Sequence[str] = ()
    """All that it knows to be left, in words."""


Strategy = Callable[[Journal], Next]
Observe = Callable[[Request, Journal, Next], Observation]
SpareTime = Callable[[Sequence[Request], Journal], float]
"""The seconds of the budget that these requests leave over."""


def study(
    strategy: Strategy, journal: Journal, observe: Observe, spare_s: SpareTime
) -> Iterator[Journal]:
    """The journal after each observation, until the strategy has finished or the time is up."""
    while True:
        asked, observation = strategy(journal), None
        if asked.wish and (seconds := spare_s([*asked.owed, *asked.entailed], journal)) > 0:
            with suppress(OutOfTime), time_limit(seconds):
                observation = observe(asked.wish, journal, asked)
        if observation is None and asked.owed:
            with suppress(OutOfTime):
                observation = observe(asked.owed[0], journal, asked)
        if observation is None:
            return
        yield (journal := journal.then(observation))
