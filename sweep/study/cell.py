"""One cell, from its task to its record."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import sweep
from sweep import cache
from sweep.device.deadline import OutOfTime, time_left_s, time_limit
from sweep.device.supervisor import tidy_logs
from sweep.errors import MachineError, SweepError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.setup import Setup, Workers
from sweep.evaluate.status import Status
from sweep.files import require_space
from sweep.results.cells import CellResult
from sweep.results.store import journal_of
from sweep.results.wording.gain import best_so_far
from sweep.study.causes import with_causes
from sweep.study.journal import Journal
from sweep.study.journal_file import JournalFile
from sweep.study.loop import Next, Strategy, study
from sweep.study.observations import Confirm, Observation, Request, describe
from sweep.study.observer import Observer
from sweep.study.planning import plan_cell
from sweep.study.prepare import connection_of, logs_of, set_up
from sweep.study.result import left_by_budget, not_run, only_planned, result_of, why_unavailable
from sweep.study.select import Ranking
from sweep.study.strategies.space import choices_of, strategy_for
from sweep.study.task import Aim, CellTask, Progress
from sweep.transform.variant import builder_key
from sweep.workload.usercode import user_workers

_COPIES_AT_ONCE = 3
_MOST_STARTS = 4
_CHAMPIONS, _EXPORTED_BYTES_A_SECOND = 2, 150e6


def run_cell(task: CellTask, folder: Path, progress: Progress) -> CellResult:
    """It goes on from its journal in the folder. Only the machine's fault raises an error."""
    start, device = time.monotonic(), connection_of(task).device
    missing = why_unavailable(task, device)
    try:
        if missing and not task.hypotheses:
            result = not_run(task, Status.UNAVAILABLE, missing[0], error=missing[1])
        else:
            with time_limit(task.budget.limit_s), user_workers(task.options.protocol.timeout_s):
                result = _outlasting_the_cache(partial(_run, task, folder, progress))
    except OutOfTime:
        result = left_by_budget(task)
    except MachineError:
        raise
    except SweepError as error:
        result = not_run(task, Status.FAILED, str(error), error=True)
    finally:
        tidy_logs(logs_of(task, folder))
    return result.with_cell(device=device, wall_s=round(time.monotonic() - start, 3))


def _run(task: CellTask, folder: Path, progress: Progress) -> CellResult:
    first = "recording its calls" if task.model.pipeline else "reading the model"
    progress.stage(f"{task.title}: {first}")
    start, setup = time.monotonic(), set_up(task, folder)
    with Workers(setup.logs, setup.protocol.timeout_s) as workers:
        plan = plan_cell(task, setup, workers)
        if listed := only_planned(task, setup, workers, plan):
            return listed
        require_space(cache.root(), _COPIES_AT_ONCE * setup.model.size_bytes)
        observer = Observer(task, setup := with_reference(setup, workers), workers)
        choices, file = choices_of(setup, plan), _journal_file(task, setup, folder)
        strategy, stop = strategy_for(task, setup, plan, choices), None
        journal = file.resume()
        try:
            ranking = Ranking(journal.passed, choices.rules)
            for entry in (*ranking.champions, *ranking.shortlist) if journal.passed else ():
                observer.restored(entry.shipped)  # Whenever it ends, they can be exported.
            for journal in observed(task, observer, strategy, journal, progress):  # noqa: B020
                file.append(journal.observations[-1])
        except (SweepError, KeyboardInterrupt) as error:
            if _must_go_up(error, task):
                raise
            stop = error  # What has been confirmed stands.
        workers.close()
        left = strategy(journal)
        conclude = partial(result_of, task, setup, plan, choices, journal, left, folder)
        try:
            result = conclude(stop)
        except KeyboardInterrupt as error:  # Copying a large model takes long enough for that.
            if _must_go_up(error, task):
                raise
            return conclude(error)
        if stop is None:
            progress.stage(f"{task.title}: looking for causes")
            result = with_causes(task, setup, workers, result, time.monotonic() - start)
        return result


def _must_go_up(error: BaseException, task: CellTask) -> bool:
    if isinstance(error, KeyboardInterrupt):
        return task.aim is not Aim.SEARCH  # A search has an answer at any moment.
    return isinstance(error, MachineError) or cache.was_lost(error)


def observed(
    task: CellTask, observer: Observer, strategy: Strategy, journal: Journal, progress: Progress
) -> Iterator[Journal]:
    """The loop, within the task's budget and with its progress told."""
    budget, protocol, start = task.budget, task.options.protocol, time.monotonic()
    export_s = _CHAMPIONS * observer.setup.model.size_bytes / _EXPORTED_BYTES_A_SECOND

    def spare_s(owed: Sequence[Request], journal: Journal) -> float:
        left_s = budget.share_left_s() if journal.passed[1:] else time_left_s()
        return left_s - export_s - observer.seconds(owed, journal)

    def observe(request: Request, journal: Journal, asked: Next) -> Observation:
        ahead = [*asked.owed, *[request] * len(asked.untried)]
        end = time.monotonic() + min(observer.seconds(ahead, journal), budget.share_left_s())
        whole_s = budget.share_s if task.aim is Aim.SEARCH else end - start

        def tick() -> None:
            progress.advance(min(0.95, (time.monotonic() - start) / max(whole_s, 10.0)))

        progress.stage(f"{task.title}: {describe(request)}")
        tick()
        began, outcome = time.monotonic(), observer.observe(request, journal, tick)
        observation = Observation(request, outcome, round(time.monotonic() - began, 3))
        if isinstance(request, Confirm) and task.aim is Aim.SEARCH:
            entry, objective = journal.then(observation).entries[request.name], protocol.objective
            if entry.confirmed:
                ratio = outcome.readings[entry.name].figures.ratio
                said = best_so_far(entry.flags, ratio, entry.accuracy, objective)
                progress.say(f"{task.title}: confirmed, {said}")
        return observation

    return study(strategy, journal, observe, spare_s)


def _journal_file(task: CellTask, setup: Setup, folder: Path) -> JournalFile:
    model, built_by = setup.model, (sweep.__version__, builder_key(), cache.root())
    data = [each.model.data_key for each in (setup, *setup.components.values())]
    code = model.workload and model.workload.layout.function.text  # Its own time counts too.
    setting = cache.key(model.content, data, code, setup.connection.device, built_by)
    return JournalFile(journal_of(folder, *task.key), setting, scoring=cache.key(task.metrics))


def _outlasting_the_cache(work: Callable[[], CellResult]) -> CellResult:
    """Where a file that the cell uses is deleted from the cache, start again, which rebuilds it."""
    for _ in range(_MOST_STARTS):
        try:
            with cache.in_use():
                return work()
        except (SweepError, OSError) as error:
            if not cache.was_lost(error):
                raise
    raise SweepError(f"Files keep vanishing from {cache.root()}. Stop what deletes them.")
