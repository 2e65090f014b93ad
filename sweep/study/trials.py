"""What the journal says of each configuration, as the records of `results.json`. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sweep.evaluate.candidate import Facts, Rejection
from sweep.evaluate.status import BASELINE, CONTROL, SAFE_BASELINE, Origin, Status
from sweep.evaluate.timing.readings import Measurement, rounded
from sweep.results.records import VOID, Cell, Searched, Trial
from sweep.results.wording.text import plural
from sweep.stats import Verdict, is_beyond
from sweep.study.journal import Entry, Journal, Setback
from sweep.study.observations import Confirm, Time
from sweep.study.plan import Configuration, opset_alone
from sweep.study.select import Ranking
from sweep.study.strategies.steps import Choices, with_one_left_out

Fields = dict[str, Any]
LEFT_BY_BUDGET = "Left by the time budget."
_STANDS_IN = "Stands in for the baseline: the other trials are compared with it."
_SETBACKS = {
    Setback.UNCONFIRMED: "It led the search, but fresh sessions did not confirm its gain.",
    Setback.OUTSIDE_LOAD: (
        "It was timed under outside load, which favours fewer threads, so it cannot win."
    ),
}


def record(cell: Cell, configuration: Configuration, **fields: Any) -> Trial:
    return Trial(
        model=cell.model,
        target=cell.target,
        dims=cell.dims,
        hypothesis=configuration.name,
        flags=configuration.flags,
        forced=configuration.forced,
        pruned_by=configuration.pruned_by,
        **fields,
    )


@dataclass(frozen=True)
class Account:
    """A cell's journal, with all that it takes to read it."""

    cell: Cell
    journal: Journal
    choices: Choices
    listed: Sequence[Configuration]
    """Those that get a trial even if they were never observed, in their order."""
    emulated: bool = False
    stopped_by: str | None = None
    """Why what was not observed was not, if it was not for lack of time."""
    best_within: tuple[str, ...] | None = None
    """The limits, if a whole search has run to its end."""

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.journal.passed, self.choices.rules)

    @cached_property
    def timed(self) -> Measurement:
        """The one that the baseline's figures come from, which the reported ratios go with."""
        found = self.journal.measurements[::-1]  # The latest first.
        compared = [m for request, m in found if isinstance(request, Time) and not request.brief]
        confirmed = [m for request, m in found if isinstance(request, Confirm)]
        best = self.ranking.confirmed.leader.confirmation if self.journal.baseline else None
        preferred = *compared, best, *confirmed, *(first for _, first in found[-1:])
        return next((each for each in preferred if each and each.readings), Measurement())

    @cached_property
    def entries(self) -> list[Entry]:
        """A baseline that is broken, then what the others are compared with, then the rest."""
        observed, baseline = self.journal.entries, self.journal.baseline
        names = [BASELINE, *([baseline.name] if baseline else []), *(c.name for c in self.listed)]
        blank = {each.name: Entry(each) for each in (Configuration(BASELINE), *self.listed)}
        return [observed.get(name) or blank[name] for name in dict.fromkeys([*names, *observed])]

    @property
    def left_by_budget(self) -> tuple[str, ...]:
        left = (e for e in self.entries if not (e.timed or e.rejection or e.configuration.skip))
        return () if self.stopped_by else tuple(entry.name for entry in left)

    def trials(self) -> Iterator[Trial]:
        for entry in self.entries:
            yield (trial := self._trial(entry))
            if entry is self.journal.baseline and CONTROL in self.timed.readings:
                own = {"emulated": trial.emulated, "placement": trial.placement}
                figures = self._figures(CONTROL, self.timed)
                yield record(self.cell, Configuration(CONTROL), **own, **figures)

    def _trial(self, entry: Entry) -> Trial:
        facts = entry.outcome.facts if entry.outcome else Facts(self.emulated)
        if entry.rejection:
            fields = self._rejected(entry, entry.rejection)
        elif entry.timed:
            fields = self._ran(entry, entry.timed)
        else:
            reason = entry.configuration.skip or self.stopped_by or LEFT_BY_BUDGET
            fields = {"status": Status.SKIPPED, "reason": reason}
        is_stand_in = entry is self.journal.baseline and entry.name not in (BASELINE, SAFE_BASELINE)
        notes = (*facts.notes, *[_STANDS_IN] * is_stand_in, *fields.pop("notes", ()))
        more = {
            "notes": notes,
            "accuracy": None if entry.rejection else entry.accuracy,
            "precision_loss": entry.precision_loss,
            "search": self._searched(entry),
        }
        return record(self.cell, entry.configuration, **vars(facts) | more | fields)

    def _rejected(self, entry: Entry, rejection: Rejection) -> Fields:
        names = "status", "reason", "origin", "confirmed", "log_tail", "same_as", "culprits"
        fields = {name: getattr(rejection, name) for name in names}
        is_first = entry.name == BASELINE or entry is self.journal.baseline
        if rejection.origin is Origin.DEVICE and not is_first:
            reason = f"{self.cell.target} stopped working, for the baseline too. {rejection.reason}"
            return fields | {"status": Status.UNAVAILABLE, "reason": reason}
        return fields

    def _ran(self, entry: Entry, timed: Measurement) -> Fields:
        if entry is self.journal.baseline:
            return self._figures(entry.name, self.timed)
        assert entry.cost
        proposed = entry.configuration.proposed
        fields = self._figures(entry.name, (proposed and entry.confirmation) or timed)
        if proposed and fields["ratio"] and not fields["ratio_ci"]:  # A race has its own leader.
            fields["ratio"] = rounded(entry.cost.ratio)
        setback = _SETBACKS.get(entry.setback) if proposed and entry.setback else None
        if setback and fields["verdict"] is Verdict.FASTER:
            fields |= {"verdict": Verdict.INCONCLUSIVE, "confirmed": False}
        said = self._new_fallback(entry, fields["verdict"]), setback or fields["reason"]
        opset = self._opset_ratio(entry) if fields["verdict"] else None
        return fields | {
            "reason": " ".join(filter(None, said)) or None,
            "ratio_to_opset": opset and round(fields["ratio"] / opset, 4),
            "surplus_flags": self._has_surplus(entry),
        }

    def _figures(self, name: str, timed: Measurement) -> Fields:
        figures, reason = (reading := timed.readings[name]).figures, None
        if voided := bool(figures.verdict and timed.void):
            reason = VOID
        elif figures.verdict is Verdict.INCONCLUSIVE and figures.ratio:
            is_large = is_beyond(figures.ratio, self.choices.rules.threshold)
            reason = "Its sessions differ too much to confirm that." if is_large else None
        return vars(figures) | {"notes": reading.notes, "reason": reason, "voided": voided}

    def _searched(self, entry: Entry) -> Searched | None:
        if not entry.configuration.proposed:
            return None
        is_put = entry is not self.journal.baseline and (entry.confirmation or entry.held_out)
        stands = bool(is_put and entry.confirmed and self.ranking.is_accurate(entry))
        is_best = stands and entry is self.ranking.recommended
        reading = entry.timed.readings.get(entry.name) if entry.timed else None
        is_timed = entry.cost and reading and reading.figures.ratio
        return Searched(
            ratio=rounded(entry.cost.ratio) if entry.cost and is_timed else None,
            upheld=stands if is_put or entry.setback else None,
            best_within=self.best_within if is_best else None,
        )

    def _has_surplus(self, entry: Entry) -> bool:
        """A listed hypothesis counts as one change, until a part of it turns out to be as good."""
        ranking = self.ranking
        if ranking.has_surplus(entry, filter(ranking.is_accurate, ranking.ran[1:])):
            return True
        shorter = map(self.journal.find, with_one_left_out(entry, self.journal, self.choices))
        are_tried = (each and (each.ran or each.rejection) for each in shorter)
        return entry.configuration.proposed and not all(are_tried)

    def _opset_ratio(self, entry: Entry) -> float | None:
        """That of the hypothesis which has this one's opset and nothing else."""
        flags = opset_alone(entry.configuration.flags)
        alone = self.journal.find(flags) if flags else None
        return alone.cost.ratio if alone and alone.cost and not alone.rejection else None

    def _new_fallback(self, entry: Entry, verdict: Verdict | None) -> str | None:
        ours, theirs = entry.placement, self.ranking.baseline.placement
        if not (ours and theirs and ours.falls_back_more(theirs)):
            return None
        lead = "The slowdown coincides with new" if verdict is Verdict.SLOWER else "New"
        parts = plural(ours.partitions, "partition")
        return f"{lead} fallback to the CPU: {ours.describe_fallback()}, in {parts}."
