"""The one rule for a champion: what may ship, which is best, and what it still needs. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from sweep.evaluate.accuracy.limits import Limit
from sweep.evaluate.scoring import Part
from sweep.evaluate.timing.readings import Cost
from sweep.study.journal import Entry, Setback
from sweep.study.losses import clears, is_as_accurate, tips_refused_words, trades_accuracy
from sweep.study.observations import CheckOnDevice, Confirm, Request, Score
from sweep.transform.flags.parse import is_of_provider, is_precision, keeps_layer

_MOST_RUNNERS_UP = 2


@dataclass(frozen=True)
class Rules:
    limits: tuple[Limit, ...] = ()
    threshold: float = 0.03
    has_evidence: bool = True
    """The weights and the samples can show that a limit is met."""


@dataclass(frozen=True)
class Ranking:
    entries: Sequence[Entry]
    """Those that passed their check, the baseline first."""
    rules: Rules = Rules()
    others: Sequence[Entry] = ()
    """Those that are not ranked, and that the held-out samples may have refused."""

    @property
    def baseline(self) -> Entry:
        return self.entries[0]

    @cached_property
    def ran(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.ran]

    def trades(self, entry: Entry) -> bool:
        """Whether it may be less accurate than the baseline."""
        own, usual = entry.candidate, self.baseline.candidate
        assert own and usual
        if trades_accuracy(set(entry.flags) - set(self.baseline.flags)):
            return True
        # A fusion can make a quantized baseline lose more, which is a trade too.
        loss, usual_loss = (each.facts.precision_loss or 0.0 for each in (own, usual))
        return (usual.exact and not own.exact) or loss > 2 * usual_loss + 0.01

    @cached_property
    def may_trade(self) -> bool:
        """Whether there is a limit, and it has not turned out that the samples cannot show it."""
        shown = all(e.misses or e.meets for e in self.entries if e.held_out and self.trades(e))
        return bool(self.rules.limits) and self.rules.has_evidence and shown

    def is_accurate(self, entry: Entry) -> bool:
        """For all that is known."""
        if entry.held_out or entry is self.baseline:
            return not entry.misses
        if not self.trades(entry):
            return self.is_accurate(self.baseline)
        limits, tried = self.rules.limits, (*self.entries, *self.others)
        return clears(entry.accuracy, limits) and not tips_refused_words(entry, tried, limits)

    def may_ship(self, entry: Entry) -> bool:
        if not entry.ran or entry.setback or not self.is_accurate(entry):
            return False
        return self.may_trade or entry.meets or not self.trades(entry)

    def beats(self, entry: Entry, other: Entry, by: float | None = None) -> bool:
        by = self.rules.threshold if by is None else by
        return entry.ran and other.ran and _cost(entry).beats(_cost(other), by)

    @cached_property
    def leader(self) -> Entry:
        """The best that may ship, or else the best that keeps the baseline's accuracy."""
        return self._best([each for each in self.ran if self.may_ship(each)]) or self.exact_leader

    @cached_property
    def exact_leader(self) -> Entry:
        """The best that keeps the baseline's accuracy."""
        excused = not self.is_accurate(self.baseline)
        able = (e for e in self.ran if not e.setback and (excused or self.is_accurate(e)))
        return self._best([each for each in able if not self.trades(each)]) or self.baseline

    @cached_property
    def inexact_leader(self) -> Entry:
        """The best that is not known to miss a limit, though nothing shows that it meets one."""
        able = [each for each in self.ran if not each.setback and self.is_accurate(each)]
        best = self._best(able) or self.leader
        return best if self.beats(best, self.leader) else self.leader

    def would_lead(self, entry: Entry, by: float | None = None) -> bool:
        """Whether it is fast enough to take the lead, were it accurate enough."""
        return entry.ran and (self.beats(entry, self.leader, by) or not self.may_ship(self.leader))

    def has_surplus(self, entry: Entry, among: Iterable[Entry]) -> bool:
        """Whether it is no worse with some of its flags left out."""
        shorter = (other for other in among if set(other.flags) < set(entry.flags))
        return any(not self.beats(entry, other, self.rules.threshold / 2) for other in shorter)

    def _best(self, able: Sequence[Entry]) -> Entry | None:
        """Of those about as fast as any: one that is confirmed, or else has the fewest flags."""
        if not able:
            return None
        fastest = min(able, key=_cost)
        near = [each for each in able if not self.beats(fastest, each)]

        def preference(entry: Entry) -> tuple[bool, bool, bool, int, Cost]:
            is_new = entry is not self.baseline and not entry.confirmed
            count = sum(not keeps_layer(flag) for flag in entry.flags)
            longer = (other for other in near if set(entry.flags) < set(other.flags))
            lacks_a_gain = any(self.beats(e, entry, self.rules.threshold / 2) for e in longer)
            return self.has_surplus(entry, near), is_new, lacks_a_gain, count, _cost(entry)

        return min(near, key=preference)

    @cached_property
    def confirmed(self) -> "Ranking":
        """Of the baseline, and of what fresh sessions and the held-out samples have borne out."""
        sure = (each for each in self.entries[1:] if each.confirmed and each.held_out)
        return replace(self, entries=[self.baseline, *sure])

    @property
    def champions(self) -> list[Entry]:
        """The one that keeps the baseline's accuracy, then any that does better by trading it."""
        sure = self.confirmed
        first = sure.exact_leader
        second = sure.leader if sure.leader is not first else sure.inexact_leader
        return [first] if second is first else [first, second]

    @property
    def recommended(self) -> Entry | None:
        """With a limit, only a model that is exact needs no samples to show that it meets it."""
        best = self.confirmed.leader
        assert best.candidate
        # A recipe can stand in for a baseline that does not work.
        is_free = not self.rules.limits and not trades_accuracy(best.flags)
        is_shown = is_free or best.candidate.exact or best.meets
        return best if is_shown and self.is_accurate(best) else None

    def to_score(self, entry: Entry) -> tuple[Request, ...]:
        """What must still be observed before its accuracy can be claimed."""
        refusals = sum(bool(e.choosing and e.misses) for e in self.entries)
        scoring = () if entry.held_out else (Score(entry.name, Part.HELD_OUT, True, refusals),)
        return (*[CheckOnDevice(entry.name)] * entry.shipped.simulated, *scoring)

    def to_confirm(self, entry: Entry) -> tuple[Request, ...]:
        """What must still be observed before it can be a champion."""
        scoring = self.to_score(entry)
        if entry is self.baseline or entry.confirmation:
            return scoring
        sure, trades = self.confirmed, self.trades(entry)
        best = sure.leader if trades else sure.exact_leader
        is_shorter = set(entry.flags) < set(best.flags)  # A race has found it no worse.
        stands = sure.may_ship(best) or not trades
        rival = best.name if stands and best is not self.baseline and not is_shorter else None
        return (*scoring, Confirm(entry.name, rival, must_gain=stands))

    @property
    def runners_up(self) -> list[Entry]:
        """What an estimate cannot tell from the leader: the best of each other kind."""
        leader, kinds = self.leader, {_kind(self.leader): self.leader}
        for entry in sorted(self.ran, key=_cost):
            is_allowed = self.is_accurate(entry) and (self.may_trade or not self.trades(entry))
            if is_allowed and _may_be_as_fast(entry, leader):
                kinds.setdefault(_kind(entry), entry)
        others = (each for each in kinds.values() if each not in (leader, self.baseline))
        return list(others)[:_MOST_RUNNERS_UP]

    @property
    def shortlist(self) -> list[Entry]:
        """What the device has to choose among, where it has only been estimated."""
        if not self.baseline.is_estimated:
            return []
        found = self.baseline, self.confirmed.leader, *(e for e in self.runners_up if e.held_out)
        return list({each.name: each for each in found if self.is_accurate(each)}.values())

    @property
    def frontier(self) -> list[Entry]:
        """What a looser limit would buy: those that no other beats in both speed and accuracy.

        The slowest is first. The baseline and the champions are always among them.
        """
        kept = [self.baseline, *self.champions]
        scored = (e for e in self.ran if e.accuracy and not e.accuracy.ruined and self.trades(e))
        for entry in sorted((e for e in scored if e.setback is not Setback.UNCONFIRMED), key=_cost):
            if self.may_ship(entry) and _cost(entry) < _cost(self.leader):
                continue  # Its lead is too small to count.
            as_accurate = (e for e in kept if is_as_accurate(e, entry, self.rules.limits))
            if all(self.beats(entry, each) for each in as_accurate):
                kept.append(entry)
        return sorted({each.name: each for each in kept}.values(), key=_cost, reverse=True)


def _cost(entry: Entry) -> Cost:
    assert entry.cost
    return entry.cost


def _kind(entry: Entry) -> frozenset[str]:
    """An estimate is at its worst between precisions, and is blind to a provider's options."""
    return frozenset(flag for flag in entry.flags if is_precision(flag) or is_of_provider(flag))


def _may_be_as_fast(entry: Entry, leader: Entry) -> bool:
    ours, theirs = entry.shipped.estimate, leader.shipped.estimate
    if ours and theirs:
        return ours.low_ms <= theirs.high_ms
    return entry.is_estimated and _cost(entry).on_cpu <= _cost(leader).on_cpu
