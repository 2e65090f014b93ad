"""The steps that strategies share: the baseline, rounds of configurations, and the champions."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sweep.evaluate.scoring import Part
from sweep.evaluate.status import BASELINE, SAFE_BASELINE
from sweep.study.journal import Entry, Journal
from sweep.study.loop import Next
from sweep.study.observations import Check, Race, Request, Score
from sweep.study.plan import Configuration, Flags
from sweep.study.select import Ranking, Rules
from sweep.transform.flags.parse import combine, keeps_layer

_MOST_LEFT_OUT = 8

Wish = tuple[str, Request]
"""A request, and what it is for."""


@dataclass(frozen=True)
class Choices:
    """What a strategy needs to know to put flags together."""

    rules: Rules
    configure: Callable[[Flags, Journal], Configuration]
    """Names them, and asks the skip sets and the findings."""
    acting: Callable[[Flags], Flags]
    """Without those that can do nothing among the others."""
    sure: Mapping[str, str] = field(default_factory=dict)
    """Leaving out one of the keys cannot gain where its value has changed the graph."""


def opening(
    journal: Journal, first: Configuration, stand_ins: Sequence[Configuration], brief: bool
) -> Next | None:
    """What it takes to have a baseline and its accuracy. None once the strategy can go on.

    Where an optimizer breaks it, that optimizer is held off. Where nothing cures it, the first of
    the `stand_ins` that works takes its place.
    """
    entries, baseline = journal.entries, journal.baseline
    if journal.device_is_lost or journal.keeps_failing or (baseline and baseline.rejection):
        return Next()
    if BASELINE not in entries:
        return Next(owed=[Check(first)])
    if baseline:
        scoring = Score(baseline.name, Part.HELD_OUT, brief)
        return None if baseline.held_out else Next(owed=[scoring])
    failure = entries[BASELINE].rejection
    if failure and failure.cure and SAFE_BASELINE not in entries:
        return Next(owed=[Check(replace(first, name=SAFE_BASELINE, flags=failure.cure))])
    waiting = [each for each in stand_ins if each.name not in entries and not each.skip]
    return Next(Check(waiting[0]), untried=[each.name for each in waiting]) if waiting else Next()


@dataclass
class Rounds:
    """A way through a strategy's rounds, played from its start for each request.

    A round yields the first thing that the journal lacks for it, and is then played no further.
    It sees only the entries of the rounds before it, so it takes the same way each time.
    """

    journal: Journal
    choices: Choices
    seen: set[str] = field(default_factory=set)

    @property
    def ranking(self) -> Ranking:
        baseline, *others = self.journal.passed
        seen = (entry for entry in others if entry.name in self.seen)
        return Ranking([baseline, *seen], self.choices.rules, others)

    def see_all(self) -> None:
        self.seen |= set(self.journal.entries)

    def attempt(
        self, purpose: str, tries: Sequence[Flags], base: Entry | None = None, ties: bool = False
    ) -> Generator[Wish, None, list[Entry]]:
        """Check them, race them, and score those that are fast. Returns those that ran.

        They are of interest only if they beat `base`, or else the baseline.
        """
        journal, before = self.journal, self.ranking
        wanted = list(dict.fromkeys(map(self.choices.acting, tries)))
        for flags in (flags for flags in wanted if not journal.find(flags)):
            yield purpose, Check(self.choices.configure(flags, journal))
        found = {e.name: e for e in map(journal.find, wanted) if e and e.candidate}.values()
        if new := tuple(e.name for e in found if e.cost is None and not e.rejection):
            yield purpose, Race((base or before.leader).name, new, ties)
        ran = [entry for entry in found if entry.ran]
        # What only ties may win at another size, and then serves both if it is accurate enough.
        lead_by = -before.rules.threshold if ties or base is None else 0
        for entry in (e for e in ran if before.trades(e) and not (e.choosing or e.setback)):
            is_fast = before.beats(entry, base or before.baseline, lead_by)
            if entry is not before.baseline and (is_fast or not before.may_ship(before.leader)):
                is_behind = before.may_ship(before.leader) and before.beats(before.leader, entry)
                yield purpose, Score(entry.name, Part.GLANCE if is_behind else Part.CHOOSING, True)
        self.seen |= {entry.name for entry in ran}
        return ran

    def together(self, base: Entry, gains: Sequence[Entry]) -> Iterator[Wish]:
        """One more at a time, so that a change which only seemed to gain is left out again."""
        best, *others = gains or [base]
        for gain in others:
            flags = combine(gain.flags, set(best.flags) - set(base.flags))
            found = yield from self.attempt("the gains together", [flags], best)
            best = next(iter(self.gains(best, found)), best)

    def gains(self, base: Entry, entries: Sequence[Entry]) -> list[Entry]:
        """The largest first. Half the threshold counts, since such gains add up."""
        ranking = self.ranking
        faster = (e for e in entries if ranking.beats(e, base, ranking.rules.threshold / 2))
        able = (e for e in faster if ranking.is_accurate(e) or not ranking.is_accurate(base))
        return sorted((e for e in able if not e.setback), key=lambda entry: entry.cost or ())

    def crown(self, pick: Callable[[Ranking], Entry]) -> Iterator[Wish]:
        """Take each flag out of a leader unless that is worse, and confirm what is left."""
        self.see_all()
        leader = pick(self.ranking)
        shorter = with_one_left_out(leader, self.journal, self.choices)
        yield from self.attempt("leaving out each flag", shorter, leader, ties=True)
        for request in self.ranking.to_confirm(leader):
            yield f"confirming {leader.name}", request

    def shortlist(self) -> Iterator[Wish]:
        for entry in self.ranking.runners_up:
            for request in self.ranking.to_score(entry):
                yield f"the accuracy of {entry.name}, for the shortlist", request

    def score_whole(self, entries: Sequence[Entry]) -> Iterator[Wish]:
        for entry in (e for e in entries if e.ran and not (e.held_out and e.held_out.whole)):
            request = Score(entry.name, Part.HELD_OUT, refusals=entry.refusals)
            yield f"the accuracy of {entry.name} on all held-out samples", request


def with_one_left_out(entry: Entry, journal: Journal, choices: Choices) -> list[Flags]:
    """Bisection has chosen the layers that it keeps, and confirming compares with the baseline."""
    assert journal.baseline
    usual = set(journal.baseline.flags)
    own = [flag for flag in entry.flags if flag not in usual and not keeps_layer(flag)]
    own = [flag for flag in own if choices.sure.get(flag) not in entry.shipped.matched]

    def without(out: str) -> Flags:
        """What was tried before an idle flag was dropped still holds."""
        longer, shorter = (
            choices.acting(tuple(flag for flag in flags if flag != out))
            for flags in (entry.configuration.flags, entry.flags)
        )
        tried = journal.find(longer)
        return longer if tried and tried.name != entry.name else shorter

    return [rest for rest in map(without, own[:_MOST_LEFT_OUT]) if not set(rest) <= usual]
