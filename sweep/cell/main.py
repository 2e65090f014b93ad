"""One cell, from its task to its record."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sweep import cache
from sweep.cell.causes import with_causes
from sweep.cell.champion import Choice, choose_champions
from sweep.cell.checking import Checks, check_steps, reserve_s
from sweep.cell.export import export
from sweep.cell.planning import Plan, plan_cell
from sweep.cell.prepare import connection_of, logs_of, set_up
from sweep.cell.records import trial_records
from sweep.cell.result import (
    broken_rival,
    not_run,
    only_planned,
    save_samples,
    swept,
    why_unavailable,
)
from sweep.cell.task import LEFT_BY_BUDGET, CellResult, CellTask
from sweep.cell.tuning.main import tune_cell
from sweep.check.expectation import with_reference
from sweep.check.setup import Setup, Workers
from sweep.check.status import Status
from sweep.errors import MachineError, SweepError
from sweep.files import require_space
from sweep.models.snapshot import model_bytes
from sweep.report.progress import Progress
from sweep.timing.measurement import Measurement, time_candidates
from sweep.usercode import user_workers
from sweep.worker.deadline import OutOfTime, time_left_s, time_limit
from sweep.worker.supervisor import tidy_logs

Stages = Callable[[CellTask, Setup, Workers, Plan, Path, Progress], CellResult]
"""What is done with a planned cell. Its files go into the folder."""

_CHECKS_SHARE, _PLANNED_SHARE = 0.1, 0.6
_COPIES_AT_ONCE = 3
_MAX_STARTS = 4


def sweep_cell(
    task: CellTask, setup: Setup, workers: Workers, plan: Plan, folder: Path, progress: Progress
) -> CellResult:
    """Build and check each hypothesis, time those that pass, judge them, and export the best."""
    checks = check_steps(
        task, setup, workers, plan.steps, partial(_checking, task, setup, progress)
    )
    workers.close()
    progress.stage(f"{task.title}: timing")
    timed = _time(setup, checks, progress)
    trials = trial_records(plan.cell, setup, checks, timed)
    cell = swept(plan.cell, setup, checks, timed, trials)
    progress.stage(f"{task.title}: choosing the champion")
    comparing = task.rivals is not None
    choice = Choice() if comparing else choose_champions(setup, workers, checks, timed, task.budget)
    champions = tuple(export(task, setup, winner, folder) for winner in choice.winners)
    cell = cell.replace(
        error=cell.error or broken_rival(task, trials),
        notes=(*cell.notes, *choice.notes),
        timed_s=save_samples(task, folder, {"": timed, **choice.stages}),
    )
    return CellResult(cell=cell, trials=trials, champions=champions)


def run_cell(
    task: CellTask, folder: Path, progress: Progress, stages: Stages | None = None
) -> CellResult:
    """A model's fault is part of the result. Only the machine's own raises an error."""
    start, device = time.monotonic(), connection_of(task).device
    missing = why_unavailable(task, device)
    stages = stages or (tune_cell if task.tuning else sweep_cell)
    try:
        if missing and not task.hypotheses:
            result = not_run(task, Status.UNAVAILABLE, missing[0], error=missing[1])
        else:
            with time_limit(task.budget.limit_s), user_workers(task.options.protocol.timeout_s):
                result = _outlasting_the_cache(partial(_start, task, folder, progress, stages))
    except OutOfTime:
        result = not_run(task, Status.SKIPPED, LEFT_BY_BUDGET)
    except MachineError:
        raise
    except SweepError as error:
        result = not_run(task, Status.FAILED, str(error), error=True)
    finally:
        tidy_logs(logs_of(task, folder))
    return result.finished(device=device, wall_s=round(time.monotonic() - start, 3))


def _start(task: CellTask, folder: Path, progress: Progress, stages: Stages) -> CellResult:
    progress.stage(f"{task.title}: reading the model")
    start, setup = time.monotonic(), set_up(task, folder)
    with Workers(setup.logs, setup.protocol.timeout_s) as workers:
        plan = plan_cell(task, setup, workers)
        if listed := only_planned(task, setup, workers, plan):
            return listed
        require_space(cache.root(), _COPIES_AT_ONCE * model_bytes(setup.model.path))
        setup = with_reference(setup, workers)
        result = stages(task, setup, workers, plan, folder, progress)
        progress.stage(f"{task.title}: looking for causes")
        return with_causes(task, setup, workers, result, time.monotonic() - start)


def _outlasting_the_cache(work: Callable[[], CellResult]) -> CellResult:
    """Where a file that the cell uses is deleted from the cache, start again, which rebuilds it."""
    for _ in range(_MAX_STARTS):
        try:
            with cache.in_use():
                return work()
        except (SweepError, OSError) as error:
            if not cache.was_lost(error):
                raise
    raise SweepError(f"Files keep vanishing from {cache.root()}. Stop what deletes them.")


def _checking(task: CellTask, setup: Setup, progress: Progress, name: str, done: float) -> None:
    progress.stage(f"{task.title}: checking {name}")
    progress.advance(done * (1 if setup.preflight else _CHECKS_SHARE))


def _time(setup: Setup, checks: Checks, progress: Progress) -> Measurement:
    """Nothing is timed in a preflight, without a baseline, or once the budget is spent."""

    def advance(done: float) -> None:
        # How many extra sessions there will be is not known: approach the end, never reach it.
        rest = 0.95 - _CHECKS_SHARE - _PLANNED_SHARE
        progress.advance(
            _CHECKS_SHARE + _PLANNED_SHARE * min(done, 1) + rest * (1 - 1 / max(done, 1))
        )

    baseline = checks.baseline
    if baseline and not setup.preflight and reserve_s(setup, baseline, 2) < time_left_s():
        with suppress(OutOfTime):
            return time_candidates(setup, baseline, checks.passed[1:], advance)
    return Measurement()
