"""The strategies that are given their configurations: `run`, `compare` and `optimize`."""

from collections.abc import Iterator, Sequence

from sweep.evaluate.scoring import Part
from sweep.evaluate.status import BASELINE
from sweep.study.journal import Journal
from sweep.study.loop import Next
from sweep.study.observations import Check, Request, Score, Time
from sweep.study.plan import Configuration
from sweep.study.strategies.steps import Choices, Rounds, Wish, opening

_AS_GIVEN = Configuration(BASELINE)


def planned(plan: Sequence[Configuration], choices: Choices, journal: Journal) -> Next:
    """The planned list, then the winners together."""
    if asked := opening(journal, _AS_GIVEN, plan, brief=False) or _timing(plan, journal):
        return asked
    rounds = Rounds(journal, choices)
    rounds.see_all()
    ranking = rounds.ranking
    winners = [entry for entry in ranking.ran[1:] if not entry.setback]
    unscored = (e for e in winners if ranking.trades(e) and not (e.choosing or e.held_out))
    owed: list[Request] = [Score(entry.name, Part.CHOOSING, brief=True) for entry in unscored]
    owed += ranking.to_confirm(ranking.leader)
    waiting = _waiting(plan, journal)
    untried = [each.name for each in waiting]
    if wish := next(_champions(plan, rounds), None):
        is_first = bool(owed) and isinstance(owed[0], Score) and owed[0].part is Part.CHOOSING
        return Next(None if is_first else wish[1], owed, untried=[wish[0], *untried])
    if waiting:  # The budget had left them, and there may be time now.
        return Next(Check(waiting[0]), entailed=[Time((waiting[0].name,))], untried=untried)
    return Next()


def _champions(plan: Sequence[Configuration], rounds: Rounds) -> Iterator[Wish]:
    ranking, names = rounds.ranking, {each.name for each in plan}
    winners = rounds.gains(ranking.baseline, [e for e in ranking.ran if e.name in names])
    exact = [entry for entry in winners if not ranking.trades(entry)]
    yield from rounds.together(ranking.baseline, exact)
    yield from rounds.together(ranking.baseline, winners if len(exact) < len(winners) else [])
    yield from rounds.crown(lambda ranking: ranking.leader)
    yield from rounds.crown(lambda ranking: ranking.exact_leader)
    yield from rounds.crown(lambda ranking: ranking.inexact_leader)
    yield from rounds.score_whole(rounds.ranking.champions)
    yield from rounds.shortlist()
    yield from rounds.score_whole([e for e in ranking.ran if e.name in names])


def compared(plan: Sequence[Configuration], journal: Journal) -> Next:
    """Each configuration beside the first, with no champion."""
    if asked := opening(journal, _AS_GIVEN, (), brief=False) or _timing(plan, journal):
        return asked
    return Next(owed=_unscored(journal))


def baseline_alone(journal: Journal) -> Next:
    """Its accuracy and a first figure for its time, as quickly as they can be had."""
    if asked := opening(journal, _AS_GIVEN, (), brief=True):
        return asked
    return Next(owed=[] if journal.measurements else [Time(brief=True)])


def checked(plan: Sequence[Configuration], journal: Journal) -> Next:
    """Checked and scored, and not timed."""
    if asked := opening(journal, _AS_GIVEN, (), brief=False):
        return asked
    return Next(owed=[*map(Check, _waiting(plan, journal)), *_unscored(journal)])


def _waiting(plan: Sequence[Configuration], journal: Journal) -> list[Configuration]:
    return [each for each in plan if each.name not in journal.entries and not each.skip]


def _unscored(journal: Journal) -> list[Request]:
    unscored = (e for e in journal.passed if not (e.held_out or e.rejection))
    return [Score(entry.name, Part.HELD_OUT) for entry in unscored]


def _timing(plan: Sequence[Configuration], journal: Journal) -> Next | None:
    """Check as many as can then be timed, and time them together."""
    names = {each.name for each in plan}
    listed = (entry for entry in journal.passed if entry.name in names)
    untimed = tuple(entry.name for entry in listed if not (entry.cost or entry.rejection))
    requests = (request for request, _ in journal.measurements)
    if not untimed and any(isinstance(each, Time) and not each.brief for each in requests):
        return None
    waiting = _waiting(plan, journal)
    untried = [*untimed, *(each.name for each in waiting)]
    return Next(Check(waiting[0]) if waiting else None, [Time(untimed)], untried=untried)
