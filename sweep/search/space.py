"""What a search may try on one model and one target."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from sweep.build.variant import Layer
from sweep.results.records import Trial
from sweep.search.leaderboard import Leaderboard
from sweep.targets import Target

Flags = tuple[str, ...]


@dataclass(frozen=True)
class Space:
    target: Target
    operators: frozenset[str] = frozenset()
    """Of the model as given."""
    baseline_flags: Flags = ()
    known: Sequence[Flags] = ()
    """What has won before, on this graph or on one of its architecture."""
    settled: Flags | None = None
    """What a whole search of this graph has found under the same limits."""
    recipes: Sequence[Flags] = ()
    """The big levers, best expected gain first."""
    levers: Callable[[Flags], Sequence[Flags]] = lambda _flags: ()
    """The small changes to try on top of these flags. Finding them takes time, so it is put off."""
    layers: Callable[[Flags], Sequence[Layer]] = lambda _flags: ()
    """Those that a recipe converts. Ranking them takes time too."""
    at_other_sizes: tuple[Flags, ...] = ()
    """What has won there in this run. The answer needs each one's figure at this size."""


@dataclass(frozen=True)
class Round:
    """Hypotheses to race together."""

    purpose: str
    hypotheses: tuple[Flags, ...]
    on_top_of: Trial | None = None
    """They are of interest only if they beat this one."""


Stage = Generator[Round, Leaderboard, Leaderboard]
"""Asks for rounds. It is told how the search stands after each, and returns that at its end."""
