"""Carrying out a strategy's requests, with the cell's workers and its device."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sweep import cache
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError, UncheckableLimit
from sweep.evaluate.candidate import Candidate, Facts, Hypothesis, Rejection, faulted
from sweep.evaluate.checks import check, settled
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.scoring import FEWEST_IN_A_CLOSE_CALL, Scored, score_candidate
from sweep.evaluate.setup import Setup, Workers, component_setup
from sweep.evaluate.status import Origin, Status
from sweep.evaluate.timing.meter import meter_for
from sweep.evaluate.whole.check import check_whole, restored
from sweep.study.journal import Journal
from sweep.study.observations import (
    Check,
    CheckOnDevice,
    Confirm,
    ListChanges,
    Race,
    RankLayers,
    Request,
    Score,
    Time,
)
from sweep.study.plan import Configuration, Flags
from sweep.study.prepare import set_up_rival
from sweep.study.strategies.space import small_changes
from sweep.study.task import CellTask
from sweep.transform.flags.parse import combine, flags_for
from sweep.transform.variant import Layer

_BRIEF_SCORING_S = 30.0


class Observer:
    def __init__(self, task: CellTask, setup: Setup, workers: Workers) -> None:
        self.setup, self.workers, self.meter = setup, workers, meter_for(setup)
        self._rivals = {rival.name: rival for rival in task.rivals}
        self._setups: dict[str, Setup] = {}

    def observe(self, request: Request, journal: Journal, tick: Callable[[], None]) -> Any:
        """`tick` hears that a long observation is getting on."""
        match request:
            case Check(configuration):
                return self._check(configuration, journal)
            case CheckOnDevice(name):
                assert journal.baseline
                hypothesis = Hypothesis(name, journal.entries[name].shipped.hypothesis.flags)
                return self._checked(self.setup, hypothesis, journal.baseline.candidate)
            case Score():
                return self._score(request, journal)
            case Time(names, brief, against):
                baseline, *others = self._to_time(names, journal)
                baseline = self._candidate(against, journal) if against else baseline
                return self.meter.compare(baseline, others, brief, tick)
            case Race(leader, names, ties):
                baseline, first, *others = self._to_time((leader, *names), journal)
                return self.meter.race(baseline, first, others, ties)
            case Confirm(name, rival):
                baseline, own, *others = self._to_time((name, *filter(None, [rival])), journal)
                return self.meter.confirm(baseline, own, next(iter(others), None), tick)
            case ListChanges(flags, component):
                return small_changes(self.workers, *self._of_component(component, flags))
            case RankLayers(flags, component):
                return self._layers(*self._of_component(component, flags))

    def _of_component(self, name: str, flags: Flags) -> tuple[Setup, Flags]:
        if not name:
            return self.setup, flags
        own = flags_for(name, flags, self.setup.baseline_flags)
        return component_setup(self.setup, name, flags), own

    def _checked(
        self,
        setup: Setup,
        hypothesis: Hypothesis,
        baseline: Candidate | None = None,
        earlier: Sequence[Candidate] = (),
    ) -> Candidate | Rejection:
        checking = check_whole if setup.components else check
        return checking(setup, self.workers, hypothesis, baseline, earlier)

    def seconds(self, requests: Sequence[Request], journal: Journal) -> float:
        """About how long they take, which is the time to keep back for them."""
        if not (journal.baseline and (baseline := journal.baseline.candidate)):
            return 0.0
        count, run_s = len(self.setup.model.samples.reported), baseline.run_ms / 1000
        check_s, sessions = baseline.check_s, self.setup.protocol.sessions
        # Each sample is run by the original too, with all optimization off.
        scoring_s, loading_s = min(3 * count * run_s, _BRIEF_SCORING_S), 0.0
        if baseline.components:  # Nothing is confirmed before, so a second choice has room.
            scoring_s = 2 * min(count, FEWEST_IN_A_CLOSE_CALL) * run_s
            check_s = min(check_s, _BRIEF_SCORING_S / 3)
            loading_s = check_s * sessions * self.meter.times

        def one(request: Request) -> float:
            match request:
                case Score():
                    return check_s + scoring_s
                case Time(names):
                    return self.meter.seconds(baseline, 2 + len(names))
                case Confirm(_, rival):
                    return self.meter.seconds(baseline, 3 + bool(rival)) + loading_s
                case Race():
                    return self.meter.seconds(baseline, 1) / sessions
            return check_s

        return sum(map(one, requests))

    def restored(self, candidate: Candidate) -> Candidate:
        """The cache may have lost its files since it was checked. They come back under one name."""
        if candidate.components:
            return restored(self._setup_of(candidate.name), self.workers, candidate)
        try:
            cache.require_whole(candidate.job.model, candidate.portable.model)
        except cache.CacheLost:
            check(self._setup_of(candidate.name), self.workers, candidate.hypothesis)
        return candidate

    def _candidate(self, name: str, journal: Journal) -> Candidate:
        candidate = journal.entries[name].candidate
        assert candidate
        return self.restored(candidate)

    def _to_time(self, names: Sequence[str], journal: Journal) -> list[Candidate]:
        """The baseline and these, with nothing else of ours left running."""
        assert journal.baseline
        found = [self._candidate(name, journal) for name in (journal.baseline.name, *names)]
        self.workers.close()
        return found

    def _setup_of(self, name: str) -> Setup:
        if name in self._rivals and name not in self._setups:
            own = set_up_rival(self.setup, self._rivals[name])
            self._setups[name] = with_reference(own, self.workers)
        return self._setups.get(name, self.setup)

    def _check(self, configuration: Configuration, journal: Journal) -> Candidate | Rejection:
        name, facts = configuration.name, Facts(self.setup.emulated)
        if configuration.skip:
            return Rejection(Status.SKIPPED, configuration.skip, facts)
        if name not in self._rivals:
            passed = [entry.candidate for entry in journal.passed if entry.candidate]
            flags = combine(journal.held_off, configuration.flags)
            hypothesis = Hypothesis(name, flags, first_look=configuration.proposed and bool(passed))
            return self._checked(self.setup, hypothesis, next(iter(passed), None), passed[1:])
        try:
            own = self._setup_of(name)
        except ModelError as error:
            return Rejection(Status.FAILED, str(error), facts, Origin.MODEL)
        # Against its own reference, and never as a no-op.
        outcome = self._checked(own, Hypothesis(name, configuration.flags))
        if own.model.inputs.shapes == self.setup.model.inputs.shapes:
            return outcome
        warning = f"{name} takes other inputs than the baseline."
        return replace(outcome, warnings=(*outcome.warnings, warning))

    def _score(self, request: Score, journal: Journal) -> Scored | Rejection:
        assert journal.baseline
        rival = self._rivals.get(request.name)
        if rival and rival.scored and not self.setup.model.own_inputs:
            return Scored()
        setup, candidate = self._setup_of(request.name), self._candidate(request.name, journal)
        is_baseline = request.name == journal.baseline.name
        asked = request.part, request.brief, request.refusals

        def attempt() -> Scored | Rejection:
            try:
                return score_candidate(setup, self.workers.inspector, candidate, *asked)
            except WorkerFault as fault:
                return faulted(fault, candidate.facts)

        if isinstance(outcome := attempt(), Rejection):
            witness = None if is_baseline else self._candidate(journal.baseline.name, journal)
            outcome, _ = settled(self.setup, self.workers, outcome, attempt, witness)
        if is_baseline and isinstance(outcome, Scored):
            _require_checkable(setup, outcome)
        return outcome

    def _layers(self, setup: Setup, flags: Flags) -> tuple[Layer, ...]:
        with suppress(WorkerFault):  # Without a ranking, the recipe is left as it is.
            whole = combine(setup.baseline_flags, flags)
            return tuple(self.workers.rank(setup.model, whole, setup.target))
        return ()


def _require_checkable(setup: Setup, scored: Scored) -> None:
    accuracy = scored.accuracy
    for limit in setup.limits:
        if accuracy is None or accuracy.mean(limit.metric) is None:
            cause = (
                f"{limit.metric} applies to none of the outputs. Choose another metric"
                if accuracy
                else "none of its outputs can be compared with the original's. Leave it out"
            )
            raise UncheckableLimit(f"{limit} cannot be checked on {setup.model.source}: {cause}.")
