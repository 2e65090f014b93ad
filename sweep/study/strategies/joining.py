"""Putting the winners of a workload's components together, and sharing the time among them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sweep.study.journal import Entry, Journal
from sweep.study.losses import squared_error, used_share
from sweep.study.observations import Check, CheckOnDevice, ListChanges, Race, RankLayers, Score
from sweep.study.select import Ranking
from sweep.study.strategies.steps import Rounds, Wish
from sweep.transform.flags.components import component_of
from sweep.transform.flags.parse import combine


def most_behind(journal: Journal, shares: Mapping[str, float]) -> str:
    """The component that has had the least time for its share of the job's."""
    spent = Counter[str]()
    for each in journal.observations:
        match each.request:
            case Check(configuration):
                named = set(map(component_of, configuration.flags))
            case Score(name) | CheckOnDevice(name) | Race(names=[name, *_]):
                named = set(map(component_of, journal.entries[name].configuration.flags))
            case ListChanges(_, component) | RankLayers(_, component):
                named = {component}
            case _:
                continue
        spent.update(dict.fromkeys(named, round(1000 * each.seconds)))
    return min(shares, key=lambda name: spent[name] / shares[name])


def joined(rounds: Rounds, views: Sequence[Rounds]) -> Iterator[Wish]:
    """The best of each together. While that misses a limit, one of them takes a step back.

    `views` hold what was tried on one component each.
    """
    rounds.seen |= {name for view in views for name in view.seen}
    joint = (e for e in rounds.journal.passed if e.ran and len(e.components) > 1)
    rounds.seen |= {e.name for e in joint if e.accuracy or not rounds.ranking.trades(e)}
    ladders = [_ladder(view.ranking) for view in views]
    while sum(len(ladder) > 1 for ladder in ladders) > 1:
        flags = combine(*(ladder[0].flags for ladder in ladders))
        expected = 1 - sum(1 - _ratio(ladder[0]) for ladder in ladders)
        ranking = rounds.ranking
        is_worth = expected < _ratio(ranking.leader) * (1 - ranking.rules.threshold)
        if not (is_worth or rounds.journal.find(flags) or not ranking.may_ship(ranking.leader)):
            return
        # Errors add up, so a trial can be spared where theirs are too much together.
        used = sum(used_share(ladder[0].accuracy, ranking.rules.limits) for ladder in ladders)
        found = yield from rounds.attempt("the components together", [flags] * (used <= 1))
        if any(rounds.ranking.is_accurate(each) for each in found):
            return
        max((ladder for ladder in ladders if len(ladder) > 1), key=_worth_giving_up).pop(0)


def _ladder(ranking: Ranking) -> list[Entry]:
    """From its leader down to the baseline, each slower and more accurate than the one before."""
    steps = [ranking.leader]
    for entry in sorted(filter(ranking.may_ship, ranking.ran[1:]), key=_ratio):
        last = steps[-1]
        if _ratio(last) < _ratio(entry) < 1 and squared_error(entry) < squared_error(last):
            steps.append(entry)
    return steps + [ranking.baseline] * (steps[-1] is not ranking.baseline)


def _worth_giving_up(ladder: Sequence[Entry]) -> float:
    """The accuracy that a step back wins, for the time that it costs."""
    first, second = ladder[:2]
    won = squared_error(first) - squared_error(second)
    return won / max(_ratio(second) - _ratio(first), 1e-3)


def _ratio(entry: Entry) -> float:
    return entry.cost.ratio if entry.cost else 1.0
