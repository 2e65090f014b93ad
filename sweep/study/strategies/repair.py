"""Winning back the accuracy of a fast recipe: by its options first, then layer by layer."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from sweep.study.journal import Entry
from sweep.study.losses import used_share
from sweep.study.observations import RankLayers
from sweep.study.plan import Flags
from sweep.study.select import Ranking
from sweep.study.strategies.steps import Rounds, Wish
from sweep.targets import TARGETS, Target
from sweep.transform.flags.advice import refinements
from sweep.transform.flags.components import scoped
from sweep.transform.flags.parse import combine, flags_for, target_of
from sweep.transform.flags.recipe import keeping
from sweep.transform.variant import Layer

_LEAST_IMPROVEMENT = 0.05
_MOST_SLOWDOWN = 0.1
_MOST_PROBES = 7
_AIM = 0.85
"""The first probe leaves this share of the harm that the limits seem to allow."""
_OVERHEAD = 0.003
"""What keeping any layer costs in conversions, as a share of the model's arithmetic."""


def repair(
    rounds: Rounds, entry: Entry, target: Target, baseline_flags: Flags, component: str = ""
) -> Iterator[Wish]:
    purpose, moved = f"repairing {entry.name}", target_of(component, entry.flags)
    target, baseline_flags = (TARGETS[moved], ()) if moved else (target, baseline_flags)
    recipe = combine(baseline_flags, flags_for(component, entry.flags))
    for change in refinements(recipe, target):
        refined = combine(entry.flags, scoped(component, change))
        found = yield from rounds.attempt(purpose, [refined])
        ranking = rounds.ranking
        entry = next((each for each in found if _is_better(ranking, each, entry)), entry)
        if ranking.is_accurate(entry) or not ranking.may_trade:
            return
    if option := keeping(recipe, target):
        if (layers := rounds.journal.outcome(asked := RankLayers(entry.flags, component))) is None:
            yield purpose, asked
        (option,) = scoped(component, [option])
        yield from _keep_layers(rounds, entry, option, by_worth(layers), purpose)


def _is_better(ranking: Ranking, refined: Entry, entry: Entry) -> bool:
    """By its error, which moves long before a count of right answers does."""
    if not refined.accuracy or ranking.beats(entry, refined, _MOST_SLOWDOWN):
        return False
    ours, theirs = refined.error, entry.error
    closer = ours is not None and theirs is not None and ours < theirs * (1 - _LEAST_IMPROVEMENT)
    return closer or ranking.is_accurate(refined)


def _keep_layers(
    rounds: Rounds, entry: Entry, option: str, layers: Sequence[Layer], purpose: str
) -> Iterator[Wish]:
    """Bisect for the fewest layers to keep in higher precision, most harm for their time first."""
    rules = rounds.choices.rules
    spent = list(accumulate((_time(layer) for layer in layers), initial=0.0))
    too_few, enough = 0, len(layers)
    count = _first_guess(layers, 1 / max(1, used_share(entry.accuracy, rules.limits)))
    for _ in range(_MOST_PROBES):
        if enough - too_few < 2 or spent[enough] - spent[too_few] < rules.threshold:
            return
        count = min(max(count, too_few + 1), enough - 1)
        flags = combine(entry.flags, [f"{option}={layer.name}" for layer in layers[:count]])
        before = rounds.ranking
        found = yield from rounds.attempt(purpose, [flags])
        if not (ranking := rounds.ranking).may_trade:
            return
        hopeful = (each for each in found if before.would_lead(each) and not _splits(each, entry))
        if any(not ranking.is_accurate(probe) for probe in hopeful):
            too_few = count
        elif any(probe.is_estimated and not ranking.beats(entry, probe) for probe in found):
            return  # Even with no layer kept, it would gain too little to count.
        else:
            enough = count  # Or else too slow already, which more layers cannot cure.
        count = bisect_left(spent, (spent[too_few] + spent[enough]) / 2)


def by_worth(layers: Sequence[Layer]) -> list[Layer]:
    return sorted(layers, key=lambda layer: -layer.harm / _time(layer))


def _time(layer: Layer) -> float:
    return layer.cost + _OVERHEAD


def _splits(probe: Entry, entry: Entry) -> bool:
    ours, theirs = probe.placement, entry.placement
    return bool(ours and theirs and ours.partitions > theirs.partitions)


def _first_guess(layers: Sequence[Layer], allowed_share: float) -> int:
    removed = list(accumulate((layer.harm for layer in layers), initial=0.0))
    return bisect_left(removed, 1 - _AIM * allowed_share)
