"""Running cells on this machine, one after another, within a budget."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sweep import cache
from sweep.device.deadline import OutOfTime, time_limit
from sweep.evaluate.protocol import AUTO
from sweep.evaluate.status import BASELINE, RAN, Origin, Status
from sweep.knowledge.store import read_findings
from sweep.lab.order import SEARCH_S, Order
from sweep.lab.recorder import Recorder
from sweep.lab.request import COMPARE, NIGHTLY, TUNE
from sweep.lab.resume import what_changed
from sweep.results.cells import CellResult
from sweep.results.records import Champion, Ending, InTurns
from sweep.study.across import ranked_targets, winners_at_other_sizes
from sweep.study.catalog import Rival
from sweep.study.cell import run_cell
from sweep.study.journal import DEVICE_FAULTS
from sweep.study.prepare import connection_of
from sweep.study.result import left_by_budget, not_run
from sweep.study.task import Aim, Budget, CellTask, Progress
from sweep.targets.device import State
from sweep.transform.flags.parse import combine

_CELLS_TO_GIVE_UP = 2
_SHARE_FOR_SIZES, _SHARE_FOR_TARGETS = 0.15, 0.1
_MOST_FOR_TARGETS_S = 30.0
"""For each model."""
_LEAST_TO_GO_ON_S = 5.0


def continued(earlier: CellResult | None, result: CellResult) -> CellResult:
    """Where a cell that goes on from its journal got nowhere this time, what it had stands."""
    if earlier is None:
        return result
    wall_s = round(earlier.cell.wall_s + result.cell.wall_s, 3)
    if earlier.champions and not result.champions and result.cell.content is None:
        return earlier.with_cell(error=result.cell.error, wall_s=wall_s)
    return result.replace(alarms=earlier.alarms).with_cell(wall_s=wall_s)


@dataclass(frozen=True)
class Bench:
    order: Order
    recorder: Recorder
    progress: Progress
    deadline: float

    @property
    def left_s(self) -> float:
        return self.deadline - time.monotonic()

    def is_wanted(self, task: CellTask) -> bool:
        """With no target named, a search does not halve its time for an emulator's sake."""
        if not self.order.any_target:
            return True
        state, takes_any = self._state_of(task), task.options.time_emulated or task.aim is Aim.LIST
        return state is State.REAL or (state is State.EMULATED and takes_any)

    def run(self, tasks: Sequence[CellTask]) -> Iterator[CellResult]:
        """Each result has to be recorded before the next is asked for."""
        kind = self.order.request.kind
        self.progress.start(sum(map(self._is_present, tasks)))
        kept_s = 0 if kind == COMPARE else self._kept_for_targets_s(tasks)
        if kind == NIGHTLY:
            yield from self._in_turn(tasks, kept_s)
        else:
            yield from self._shared(tasks, kept_s + _kept_for_sizes_s(tasks, self.order.budget_s))
        if kind == TUNE:
            yield from self._again(self.order.tasks, kept_s)
        for result in self._across_targets(self.order.tasks):
            self.recorder.add(result)

    def with_knowledge(self, task: CellTask) -> CellTask:
        """That of this moment. What the cell itself has taught would send it another way."""
        own = {(self.recorder.run.id, task.model.name)}
        known = read_findings(self.order.request.workspace, task.target)
        others = (each for each in known if {(e.run, e.model) for e in each.evidence} != own)
        return replace(task, findings=tuple(others))

    def _state_of(self, task: CellTask) -> State:
        """A stalled device can come back, and a probe can outlast the budget: both are real."""
        try:
            with time_limit(self.left_s):
                connection = connection_of(task)
        except OutOfTime:
            return State.REAL
        return State.REAL if connection.stalled else connection.device.state

    def _is_present(self, task: CellTask) -> bool:
        return self._state_of(task) is not State.ABSENT

    def _kept_for_targets_s(self, tasks: Sequence[CellTask]) -> float:
        real = Counter(task.model.name for task in tasks if self._state_of(task) is State.REAL)
        models = sum(count > 1 for count in real.values())
        return min(_MOST_FOR_TARGETS_S * models, _SHARE_FOR_TARGETS * self.left_s)

    def _shared(self, tasks: Sequence[CellTask], kept_s: float) -> Iterator[CellResult]:
        """Each cell gets its part of what is left."""
        waiting = sum(map(self._is_present, tasks))
        failures: Counter[str] = Counter()
        for task in tasks:
            share_s = (left_s := self.left_s - kept_s) / max(1, waiting)
            # A search that hangs must not take the time of all the others.
            limit_s = min(left_s, 2 * share_s) if task.aim is Aim.SEARCH else left_s
            limit_s = share_s if task.aim is Aim.BASELINE else limit_s
            waiting -= self._is_present(task)
            yield self._run(task, Budget(share_s, limit_s), failures)

    def _in_turn(self, tasks: Sequence[CellTask], kept_s: float) -> Iterator[CellResult]:
        """For a night: every baseline first, and then each cell takes what it needs of the rest."""
        first: dict[tuple[str, str], CellResult] = {}
        alone = [replace(t, aim=Aim.BASELINE, hypotheses=t.hypotheses or {}) for t in tasks]
        # Those that their part was too small for share half of what the others have left.
        for kept_share in (0.0, 0.5) if self.deadline < math.inf else ():
            first |= {each.key: each for each in self._shared(alone, kept_share * self.left_s)}
            alone = [task for task in alone if BASELINE in first[task.key].cell.left_by_budget]
        failures: Counter[str] = Counter()
        for task in tasks:
            most_s = min(self.left_s - kept_s, SEARCH_S if task.aim is Aim.SEARCH else math.inf)
            if most_s < _LEAST_TO_GO_ON_S and (brief := first.get(task.key)):
                untried = brief.cell.left_by_budget or ("its hypotheses",)
                yield brief.with_cell(waited=True, untried=untried)
            else:
                result = self._run(task, Budget(most_s, most_s), failures)
                yield continued(first.get(task.key), result)

    def _again(self, tasks: Sequence[CellTask], kept_s: float) -> Iterator[CellResult]:
        """The searches that the budget cut short, or that have not seen another size's winner."""
        results = self.recorder.cells

        def has_more(task: CellTask) -> bool:
            result, winners = results[task.key], self._winners(task)
            unseen = result.champions and not all(map(result.trial_of, winners))
            is_open = result.cell.search is Ending.OUT_OF_TIME or result.cell.left_by_budget
            can_go_on = result.cell.search in (None, Ending.FINISHED, Ending.OUT_OF_TIME)
            return bool(unseen or is_open) and can_go_on and not result.cell.error

        if self.left_s - kept_s > _LEAST_TO_GO_ON_S:
            waiting = [task for task in tasks if task.key in results and has_more(task)]
            same = [t for t in waiting if not what_changed(t, results[t.key].cell)]
            yield from self._shared(same, kept_s)

    def _across_targets(self, tasks: Sequence[CellTask]) -> Iterator[CellResult]:
        """Each model's champions in turns, since a machine drifts from one cell to the next."""
        by_key = {task.key: task for task in tasks}
        for ranked in ranked_targets(list(self.recorder.cells.values())):
            real = [(r, best) for r, best in ranked if best.recommended and best.ratio]
            real = [(r, best) for r, best in real if r.key in by_key and not best.emulated]
            if len(real) > 1 and not all(best.in_turns for _, best in real) and self.left_s > 0:
                found = self._timed_together([(by_key[result.key], best) for result, best in real])
                for (result, best), figures in zip(real, found, strict=False):
                    new = best.replace(in_turns=figures)
                    champions = (new if each is best else each for each in result.champions)
                    yield result.replace(champions=tuple(champions))

    def _timed_together(self, champions: Sequence[tuple[CellTask, Champion]]) -> list[InTurns]:
        """Empty where one of them could not be timed."""
        (first, *others) = (
            Rival(task.target, task.model, combine(task.baseline, best.flags), task.target)
            for task, best in champions
        )
        options = champions[0][0].options
        options = replace(options, protocol=options.protocol.replace(iterations=AUTO))
        task = CellTask(first.model, first.name, options, first.flags, {}, Aim.COMPARE)
        task = replace(task, rivals=tuple(others), budget=Budget(self.left_s, self.left_s))
        with cache.scratch() as folder:
            result = run_cell(task, folder, self.progress)
        timed = {t.hypothesis: t for t in result.trials if t.status is Status.TIMED and t.verdict}
        if result.cell.void or not all(rival.name in timed for rival in others):
            return []
        trials = (timed[rival.name] for rival in others)
        return [InTurns(target=first.name)] + [
            InTurns(target=first.name, ratio=t.ratio or 1, ratio_ci=t.ratio_ci, verdict=t.verdict)
            for t in trials
        ]

    def _winners(self, task: CellTask) -> tuple[tuple[str, ...], ...]:
        """From the run and not from the knowledge, which a disturbed cell does not add to."""
        if not (task.aim is Aim.SEARCH and task.model.family):
            return ()
        return winners_at_other_sizes(task.blank_cell(), list(self.recorder.cells.values()))

    def _run(self, task: CellTask, budget: Budget, failures: Counter[str]) -> CellResult:
        if budget.limit_s <= 0 and self._is_present(task):
            return left_by_budget(task)
        if failures[task.target] >= _CELLS_TO_GIVE_UP:
            reason = (
                f"Given up: {task.target} crashed or hung on {_CELLS_TO_GIVE_UP} models in a row. "
                "Restart the machine, check `sweep doctor`, and use --resume."
            )
            return not_run(task, Status.UNAVAILABLE, reason, error=True)
        task = self.with_knowledge(replace(task, budget=budget, winners=self._winners(task)))
        result = run_cell(task, self.recorder.folder, self.progress)
        failures[task.target] = failures[task.target] + 1 if _device_failed(result) else 0
        return result


def _kept_for_sizes_s(tasks: Sequence[CellTask], budget_s: float) -> float:
    """To try the winner of each size of a model at its other sizes."""
    sized = sum(bool(task.model.family) and task.aim is Aim.SEARCH for task in tasks)
    return _SHARE_FOR_SIZES * budget_s * sized / len(tasks) if sized and budget_s < math.inf else 0


def _device_failed(result: CellResult) -> bool:
    first, statuses = result.trials[0], {trial.status for trial in result.trials}
    lost = first.status in DEVICE_FAULTS or first.origin is Origin.DEVICE
    return lost and statuses.isdisjoint(RAN)
