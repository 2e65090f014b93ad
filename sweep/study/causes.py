"""Looking into a finished cell: why its trials went wrong, and where its baseline's time goes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from onnx import GraphProto

from sweep import cache
from sweep.device.deadline import OutOfTime, time_limit
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.setup import Setup, Workers
from sweep.evaluate.status import BASELINE, CONTROL, SAFE_BASELINE, Origin, Status
from sweep.explanation import brief
from sweep.explanation.answers import Configuration, compare, first_divergence
from sweep.explanation.fixing import placing
from sweep.explanation.placement import Placed, place
from sweep.explanation.profile import Profile, profile
from sweep.explanation.shares import summary
from sweep.graph.load import read_graph
from sweep.objective import Objective
from sweep.results.cells import CellResult
from sweep.results.records import Cell, Ending, Trial
from sweep.results.wording.text import command_line
from sweep.stats import Verdict
from sweep.study.prepare import set_up_rival
from sweep.study.task import Aim, CellTask
from sweep.transform.flags.parse import combine

_SHARE_OF_THE_CELL, _AT_LEAST_S = 0.15, 45.0
_PROFILE_S = 0.3
_FEWEST_NODES, _SHORTEST_MS = 8, 0.5
"""Below both, a map of the baseline's time is not worth its session."""


def with_causes(
    task: CellTask, setup: Setup, workers: Workers, result: CellResult, spent_s: float
) -> CellResult:
    """The worst trials first, for a small share of the cell's time. The rest get the command."""
    spans_targets, baseline = any(rival.target for rival in task.rivals), result.baseline
    if setup.model.traits.precompiled or setup.components or spans_targets:
        return result
    troubled = sorted(
        (trial for trial in result.trials if _is_troubled(trial, baseline, result.cell)),
        key=lambda t: (t.status is not Status.WRONG_OUTPUT, t is not baseline, -(t.ratio or 1)),
    )
    troubled = [t.replace(explain=_command(task, setup, t, baseline)) for t in troubled]
    result = _with(result, *troubled)
    if any(trial.origin is Origin.DEVICE for trial in result.trials):
        return result
    allowed_s = min(max(_AT_LEAST_S, _SHARE_OF_THE_CELL * spent_s), task.budget.share_left_s())
    try:
        with suppress(OutOfTime), time_limit(allowed_s):
            for found in _Causes(task, setup, workers, baseline).answers(result.cell, troubled):
                result = _with(result, found)
    except KeyboardInterrupt:
        if result.cell.search is None:
            raise
        result = _with(result, result.cell.replace(search=Ending.INTERRUPTED))
    return result


def _with(result: CellResult, *records: Cell | Trial) -> CellResult:
    cell = next((record for record in records if isinstance(record, Cell)), result.cell)
    new = {record.hypothesis: record for record in records if isinstance(record, Trial)}
    return result.replace(cell=cell, trials=tuple(new.get(t.hypothesis, t) for t in result.trials))


def _is_troubled(trial: Trial, baseline: Trial | None, cell: Cell) -> bool:
    judges_time = cell.objective is Objective.LATENCY and not cell.void
    is_slower = trial.verdict is Verdict.SLOWER and judges_time
    in_trouble = is_slower or trial.status is Status.WRONG_OUTPUT or _falls_back(trial, baseline)
    return in_trouble and trial.hypothesis != CONTROL


def _falls_back(trial: Trial, baseline: Trial | None) -> bool:
    if not (trial.placement and trial.placement.fallback_ops):
        return False
    usual = baseline.placement if baseline and trial.hypothesis != baseline.hypothesis else None
    return usual is None or trial.placement.falls_back_more(usual)


def _held_off(trial: Trial, baseline: Trial | None) -> tuple[str, ...]:
    is_safe = baseline and baseline.hypothesis == SAFE_BASELINE and trial.hypothesis != BASELINE
    return baseline.flags if baseline and is_safe else ()


@dataclass(frozen=True)
class _Causes:
    task: CellTask
    setup: Setup
    workers: Workers
    baseline: Trial | None

    def answers(self, cell: Cell, troubled: Sequence[Trial]) -> Iterator[Cell | Trial]:
        """Each as soon as it is known. A session that fails costs a cause, and never the result."""
        if self.baseline and self.task.aim not in (Aim.COMPARE, Aim.CHECK):
            with cache.scratch() as folder, suppress(WorkerFault):
                yield (cell := self._with_views(cell, self.baseline, folder))
        for trial in troubled:
            with cache.scratch() as folder, suppress(WorkerFault, ModelError):
                yield from self._steps(trial, cell, folder)

    def _with_views(self, cell: Cell, trial: Trial, folder: Path) -> Cell:
        setup = self.setup
        if setup.target.accelerator and trial.placement and trial.placement.fallback_ops:
            cell = cell.replace(placement=placing(self._placed(self._built(trial, folder))))
        is_large = len(_given(setup).node) >= _FEWEST_NODES or (trial.median_ms or 0) > _SHORTEST_MS
        if is_large and not setup.emulated:
            cell = cell.replace(time=summary(self._profiles([self._built(trial, folder)])[0]))
        return cell

    def _steps(self, trial: Trial, cell: Cell, folder: Path) -> Iterator[Trial]:
        """The trial with more and more of what is found."""
        own, lead = self._built(trial, folder), self.baseline
        if trial.status is Status.WRONG_OUTPUT:
            if self.setup.target.accelerator and trial.placement is None:
                with suppress(WorkerFault):
                    yield (trial := trial.replace(placement=self._placed(own).placement))
            if first := first_divergence(own, self.workers, _given(own.setup), folder):
                yield trial.replace(cause=brief.of_a_divergence(first))
        elif _falls_back(trial, lead):
            is_lead = lead is not None and lead.hypothesis == trial.hypothesis
            found = (is_lead and cell.placement) or placing(self._placed(own))
            usual = lead.placement.fallback_ops if lead and lead.placement else {}
            yield trial.replace(cause=brief.of_a_fallback(found.causes, usual))
        elif lead and not self.setup.emulated:
            pair = self._built(lead, folder), own
            profiles = self._profiles(pair)
            is_rival = own.setup is not self.setup
            changes = [] if is_rival else compare(_given(self.setup), pair, (), profiles)[0]
            before, after = map(summary, profiles)
            yield trial.replace(cause=brief.of_a_slowdown(before, after, changes, trial.ratio or 1))

    def _built(self, trial: Trial, folder: Path) -> Configuration:
        setup, held_off = self.setup, _held_off(trial, self.baseline)
        for rival in (r for r in self.task.rivals if r.name == trial.hypothesis):
            own = replace(set_up_rival(setup, rival), original=None)
            setup, held_off = with_reference(own, self.workers), rival.flags
        flags = combine(setup.baseline_flags, held_off, trial.flags)
        return Configuration.build(setup, self.workers, flags, folder)

    def _placed(self, built: Configuration) -> Placed:
        return place(self.workers.inspector, _given(built.setup), self.setup.target, built.copy)

    def _profiles(self, built: Sequence[Configuration]) -> list[Profile]:
        self.workers.inspector.close()
        subjects = [(_given(each.setup), each.copy) for each in built]
        return profile(self.workers.inspector, self.setup.target, subjects, _PROFILE_S)


def _given(setup: Setup) -> GraphProto:
    return read_graph(setup.model.path).graph


def _command(task: CellTask, setup: Setup, trial: Trial, baseline: Trial | None) -> str:
    base = combine(setup.baseline_flags, _held_off(trial, baseline))
    rivals = [rival.model.source for rival in task.rivals if rival.name == trial.hypothesis]
    return command_for(task, ("explain", task.source, *rivals), base, trial.flags)


def command_for(
    task: CellTask, head: Sequence[str], baseline: Sequence[str], flags: Sequence[str]
) -> str:
    """With the cell's options. Samples that a program handed over have no name to give."""
    entry = task.model
    samples = None if entry.phase_dims else entry.samples  # A phase is timed without them.
    options: dict[str, Sequence[object]] = {
        "--target": [task.target],
        "--baseline": baseline,
        "--flag": [flag for flag in flags if flag not in baseline],
        "--dim": [f"{name}={size}" for name, size in {**entry.dims, **entry.phase_dims}.items()],
        "--inputs": [entry.inputs] if entry.inputs else [],
        "--samples": [samples] if isinstance(samples, Path) else [],
        "--preprocessor": [entry.preprocessor] if entry.preprocessor else [],
        "--op-library": entry.op_libraries,
    }
    words = (w for option, values in options.items() for v in values for w in (option, str(v)))
    return command_line(("sweep", *head, *words))
