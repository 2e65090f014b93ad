"""The search of `tune`: a first look at each recipe, their repair, then small changes."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from sweep.evaluate.status import BASELINE
from sweep.graph.operators import DQ, Q
from sweep.study.journal import Entry, Journal
from sweep.study.loop import Next
from sweep.study.losses import trades_accuracy
from sweep.study.observations import Confirm, ListChanges, Race, RankLayers, Request, Score
from sweep.study.plan import Configuration, Flags
from sweep.study.select import Ranking
from sweep.study.strategies.joining import joined, most_behind
from sweep.study.strategies.repair import repair
from sweep.study.strategies.steps import Choices, Rounds, Wish, opening
from sweep.targets import Target
from sweep.transform.flags.components import scoped
from sweep.transform.flags.fixes import fixes_for
from sweep.transform.flags.parse import combine, is_precision, keeps_layer
from sweep.transform.flags.registry import CLAMP, OPSET

_CHANGES_A_ROUND, _CHANGES_OF_A_COMPONENT = 4, 2
"""They race together, and each worker of a workload holds all of its models."""
_WORTH_CONFIRMING_AT_ONCE = 0.15
"""A gain over the confirmed best that should not wait for the end of the search."""
_ESTIMATED_LEAD = 0.12
"""Less is not worth a model at the very limit, since a device may not bear it out."""
_SMALL_CHANGES = "small changes"
_SPELLINGS = (CLAMP.name, f"{OPSET.name}=")


@dataclass(frozen=True)
class Space:
    """What a search may try on one model and one target."""

    target: Target
    choices: Choices
    operators: frozenset[str] = frozenset()
    """Of the model as given."""
    baseline_flags: Flags = ()
    at_other_sizes: Sequence[Flags] = ()
    """What has won there in this run. The answer needs each one's figure at this size."""
    settled: Flags | None = None
    """What a whole search of this graph has found under the same limits."""
    won_here: Sequence[Flags] = ()
    won_on_others: Sequence[Flags] = ()
    recipes: Sequence[Flags] = ()
    """The best expected gain first."""
    changes: Sequence[Flags] = ()
    """The small changes that the plan has."""
    confined: bool = False
    """No other small changes are looked for."""
    components: Sequence["Space"] = ()
    """Of a workload, the largest share first. Their recipes and changes name them."""
    component: str = ""
    share: float = 1.0
    confirms_early: bool = True
    """False where confirming takes so long that it is done once, at the end."""


def search(space: Space, journal: Journal) -> Next:
    recipes = [flags for flags in space.recipes if not _was_tried(flags, space, journal)]
    stand_ins = [space.choices.configure(flags, journal) for flags in recipes]
    first = Configuration(BASELINE, proposed=True)
    if asked := opening(journal, first, stand_ins, brief=True):
        return asked
    ranking = Ranking(journal.passed, space.choices.rules)
    leader, baseline = ranking.leader, ranking.baseline
    owed = ranking.to_confirm(leader)
    wish = next(_stages(space, Rounds(journal, space.choices)), None)
    untried = [
        *([f"confirming {leader.name}"] if owed else []),
        *(" + ".join(flags) for flags in recipes if wish),
        *([wish[0]] if wish else []),
        *([_SMALL_CHANGES] if wish and recipes and not space.confined else []),
    ]
    # An emulator is slow, so there a leader waits until no other recipe can overtake it.
    is_far_ahead = ranking.beats(leader, ranking.confirmed.leader, _WORTH_CONFIRMING_AT_ONCE)
    is_looking = bool(recipes or (wish and isinstance(wish[1], Race | Score)))
    # So does one of a workload, where the next component's gain would overtake it.
    waits = is_looking and (leader.is_estimated or len(space.components) > 1)
    if owed and is_far_ahead and space.confirms_early and not waits:
        wish = None
    if not space.confirms_early and _is_due_for_scoring(ranking, owed, wish):
        wish = None
    owed = owed or (() if baseline.timed else (Race(baseline.name),))
    return Next(wish and wish[1], owed, untried=list(dict.fromkeys(untried)))


def _is_due_for_scoring(ranking: Ranking, owed: Sequence[Request], wish: Wish | None) -> bool:
    """The held-out samples may refuse a leader, and there must then be time to find another."""
    is_settled = wish is not None and isinstance(wish[1], RankLayers | ListChanges)
    scored = (e for e in ranking.ran if e.held_out and ranking.is_accurate(e))
    is_new = all(ranking.beats(ranking.leader, each, _WORTH_CONFIRMING_AT_ONCE) for each in scored)
    return is_settled and is_new and bool(owed) and not isinstance(owed[0], Confirm)


def _was_tried(recipe: Flags, space: Space, journal: Journal) -> bool:
    wanted = set(space.choices.acting(recipe))
    return any(wanted <= set(each.configuration.flags) for each in journal.entries.values())


def _stages(space: Space, rounds: Rounds) -> Iterator[Wish]:
    yield from rounds.attempt("what won at another size", space.at_other_sizes)
    if not (yield from _settled(space, rounds)):
        for flags in space.won_here:
            yield from rounds.attempt("what won here before", [flags])
        yield from (_of_workload if space.components else _of_model)(space, rounds)
    yield from rounds.crown(lambda ranking: ranking.leader)
    yield from rounds.score_whole([rounds.ranking.leader])
    yield from rounds.crown(lambda ranking: ranking.exact_leader)
    if space.choices.rules.limits and not space.choices.rules.has_evidence:
        yield from rounds.crown(lambda ranking: ranking.inexact_leader)  # Its speed is real.
    yield from rounds.shortlist()


def _of_model(space: Space, rounds: Rounds) -> Iterator[Wish]:
    placed = yield from _fixes(space, rounds)
    yield from _recipes(space, rounds, placed)
    yield from _small_changes(space, rounds)


def _of_workload(space: Space, rounds: Rounds) -> Iterator[Wish]:
    """Each component is searched with the others as they were given, and the gains are joined."""
    yield from rounds.attempt("the listed hypotheses", space.changes)
    worthwhile = [each for each in space.components if each.share > space.choices.rules.threshold]
    views = {each.component: Rounds(rounds.journal, rounds.choices) for each in worthwhile}
    wishes = {s.component: next(_of_model(s, views[s.component]), None) for s in worthwhile}
    waiting = {each.component: each.share for each in worthwhile if wishes[each.component]}
    yield from joined(rounds, list(views.values()))
    unseen = {name: share for name, share in waiting.items() if not views[name].seen}
    if waiting and (wish := wishes[most_behind(rounds.journal, unseen or waiting)]):
        yield wish


def _settled(space: Space, rounds: Rounds) -> Generator[Wish, None, bool]:
    """Whether what an earlier search has settled still leads."""
    if space.settled is None:
        return False
    # The weights may be other ones now, and need no layer kept.
    plain = tuple(flag for flag in space.settled if not keeps_layer(flag))
    found = yield from rounds.attempt("what won here before", [space.settled])
    found += yield from rounds.attempt("what won here before", [plain])
    return any(entry is rounds.ranking.leader for entry in found)


def _fixes(space: Space, rounds: Rounds) -> Generator[Wish, None, Entry]:
    """Nodes that fall back cost more than any precision gains. Returns the best placed entry."""
    best = rounds.ranking.baseline
    assert best.candidate
    placement = best.candidate.components.get(space.component, best.candidate).facts.placement
    for fix in fixes_for(placement.fallback_ops if placement else {}, space.operators):
        flags = combine(best.flags, scoped(space.component, fix))
        found = yield from rounds.attempt("keeping nodes on the device", [flags], best)
        best = next((each for each in found if rounds.ranking.beats(each, best, by=0)), best)
    return best


def _recipes(space: Space, rounds: Rounds, placed: Entry) -> Iterator[Wish]:
    """Each gets a look before any is repaired. Of each precision, the fastest is repaired."""
    looked_at: list[Entry] = []
    for recipe in space.recipes:
        flags = combine(placed.flags, recipe)
        # Leaving out the target's own rewrites can wait until the recipe leads.
        rewrites = scoped(space.component, space.target.own_rewrites)
        plain = (set(each.flags) - set(rewrites) for each in looked_at)
        if set(flags) not in plain:
            looked_at += yield from rounds.attempt(" + ".join(recipe), [flags])
    for flags in space.won_on_others:
        yield from rounds.attempt("what won on similar models", [flags])
    repaired: set[Flags] = set()
    # An NPU's baseline is quantized already.
    for entry in sorted([*looked_at, placed], key=lambda each: each.cost or ()):
        precision = tuple(filter(is_precision, entry.flags))
        if precision not in repaired and _needs_repair(rounds.ranking, entry):
            repaired.add(precision)
            yield from repair(rounds, entry, space.target, space.baseline_flags, space.component)


def _needs_repair(ranking: Ranking, entry: Entry) -> bool:
    inaccurate = ranking.may_trade and entry.accuracy and not ranking.is_accurate(entry)
    # A repair gives some of the lead back, and what is left must still count.
    lead = _ESTIMATED_LEAD if entry.is_estimated else 2 * ranking.rules.threshold
    return bool(inaccurate) and ranking.would_lead(entry, by=lead)


def _small_changes(space: Space, rounds: Rounds) -> Iterator[Wish]:
    """Each on top of the leader, since they interact with it; then those that gained, together."""
    base, may_trade = rounds.ranking.leader, rounds.ranking.may_trade
    flags = base.configuration.flags  # Its own may yet get shorter, which changes nothing.
    listing = ListChanges(flags, space.component)
    if (listed := () if space.confined else rounds.journal.outcome(listing)) is None:
        yield _SMALL_CHANGES, listing
    listed = [scoped(space.component, change) for change in listed]
    changes = (each for each in (*listed, *space.changes) if may_trade or not trades_accuracy(each))
    tries = list(dict.fromkeys(combine(flags, change) for change in changes))
    if not space.confined and _is_lowered_whole(base):
        # They change constants and spellings, and the compiler would get the same operators.
        tries = [t for t in tries if not any(f.startswith(_SPELLINGS) for f in {*t} - {*flags})]
    found = []
    count = _CHANGES_OF_A_COMPONENT if space.component else _CHANGES_A_ROUND
    for start in range(0, len(tries), count):
        some = tries[start : start + count]
        found += yield from rounds.attempt(_SMALL_CHANGES, some, base)
    yield from rounds.together(base, rounds.gains(base, found))


def _is_lowered_whole(entry: Entry) -> bool:
    """Whether it is quantized and only estimated, with no more than conversions on the CPU."""
    is_whole = entry.placement is not None and entry.placement.fallback_ops.keys() <= {Q, DQ}
    return is_whole and entry.is_estimated and any(map(is_precision, entry.flags))
