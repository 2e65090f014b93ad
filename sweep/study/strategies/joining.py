"""Putting the winners of a workload's components together, and sharing the time among them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sweep.study.journal import Entry, Journal
from sweep.study.observations import Check, CheckOnDevice, ListChanges, Race, RankLayers, Score
from sweep.study.select import Ranking
from sweep.study.strategies.repair import used_share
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
    rounds.seen |= {e.name for e in rounds.journal.passed if _is_joint(e) and _is_judged(rounds, e)}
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


def _is_joint(entry: Entry) -> bool:
    return len(set(map(component_of, entry.flags))) > 1


def _is_judged(rounds: Rounds, entry: Entry) -> bool:
    return entry.ran and bool(entry.accuracy or not rounds.ranking.trades(entry))


def _ladder(ranking: Ranking) -> list[Entry]:
    """From its leader down to the baseline, each slower and more accurate than the one before."""
    steps = [ranking.leader]
    for entry in sorted(filter(ranking.may_ship, ranking.ran[1:]), key=_ratio):
        if _ratio(steps[-1]) < _ratio(entry) < 1 and _loss(entry) < _loss(steps[-1]):
            steps.append(entry)
    return steps + [ranking.baseline] * (steps[-1] is not ranking.baseline)


def _worth_giving_up(ladder: Sequence[Entry]) -> float:
    """The accuracy that a step back wins, for the time that it costs."""
    first, second = ladder[:2]
    return (_loss(first) - _loss(second)) / max(_ratio(second) - _ratio(first), 1e-3)


def _ratio(entry: Entry) -> float:
    return entry.cost.ratio if entry.cost else 1.0


def _loss(entry: Entry) -> float:
    """Squared errors add up, and move long before a word or an answer changes."""
    if (accuracy := entry.accuracy) is None:
        return 0.0
    return accuracy.error**2 if accuracy.error is not None else accuracy.wer or 0.0
