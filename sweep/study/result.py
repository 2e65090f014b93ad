"""A cell's record, whether it was studied or not."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from sweep.errors import ModelError, SweepError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.setup import Setup, Workers
from sweep.evaluate.status import BASELINE, CONTROL, Origin, Status
from sweep.evaluate.timing.meter import meter_for
from sweep.files import write_atomic
from sweep.results.cells import CellResult
from sweep.results.champions import clear_folders
from sweep.results.records import Cell, Ending, Shortlisted, Trial
from sweep.results.store import timings_of
from sweep.study.export import export
from sweep.study.journal import Entry, Journal, Setback
from sweep.study.loop import Next
from sweep.study.observations import Confirm, Time
from sweep.study.plan import Configuration, Plan
from sweep.study.select import Ranking
from sweep.study.strategies.steps import Choices
from sweep.study.task import Aim, CellTask
from sweep.study.trials import LEFT_BY_BUDGET, Account, record
from sweep.targets.device import Device, State
from sweep.transform.flags.parse import changes_graph, combine

_NOTABLE_ERROR = 0.1


def result_of(
    task: CellTask,
    setup: Setup,
    plan: Plan,
    choices: Choices,
    journal: Journal,
    left: Next,
    folder: Path,
    stop: BaseException | None,
) -> CellResult:
    """`left` is what the strategy still asks for, and `stop` what ended the loop, if not time."""
    ending, is_search = _ending(journal, left, stop), task.aim is Aim.SEARCH
    listed = [each for each in plan.configurations if each.skip or not is_search]
    is_whole = ending is Ending.FINISHED and _was_whole(task, journal, choices)
    account = Account(
        plan.cell,
        journal,
        choices,
        listed,
        setup.emulated,
        _stopped_by(task, journal, ending),
        plan.cell.limits if is_whole else None,
    )
    trials, baseline = tuple(account.trials()), journal.baseline
    ranking = account.ranking if baseline and baseline.timed and not baseline.rejection else None
    crowned = ranking.champions if ranking and task.aim not in (Aim.COMPARE, Aim.CHECK) else []
    measurements = [found for _, found in journal.measurements]
    told = [m for request, m in journal.measurements if isinstance(request, Time)] + [account.timed]
    outcomes = [entry.outcome for entry in journal.entries.values() if entry.outcome]
    cell = plan.cell.replace(
        search=ending if is_search else None,
        timing=account.timed.mode,
        void=any(found.void for found in told),
        disturbed=any(each.disturbed for each in (*measurements, *outcomes)),
        error=str(stop) if isinstance(stop, SweepError) else _error(task, setup, trials),
        left_by_budget=account.left_by_budget,
        untried=() if ending is Ending.FINISHED else (*left.untried, *account.left_by_budget),
        frontier=tuple(entry.name for entry in ranking.frontier) if ranking and is_search else (),
        notes=(*plan.cell.notes, *_notes(setup, account), *(n for m in told for n in m.notes)),
        warnings=(*_warnings(setup, account), *(w for m in told for w in m.warnings)),
        timed_s=_save_timings(task, journal, folder),
    )
    clear_folders(folder, task.file_name)
    write = partial(export, task, setup, account)
    champions = tuple(write(e, folder, ".inexact" * account.ranking.trades(e)) for e in crowned)
    paths = {best.hypothesis: best.path for best in champions}
    has_shortlist = crowned and not setup.components  # It holds no sample for a pipeline to run.
    shortlist = tuple(
        Shortlisted(
            hypothesis=entry.name,
            path=paths.get(entry.name) or write(entry, folder, f".shortlist-{number}").path or "",
            session_flags=_session_flags(setup, entry),
        )
        for number, entry in enumerate(account.ranking.shortlist if has_shortlist else (), 1)
    )
    return CellResult(cell=cell, trials=trials, champions=champions).with_cell(shortlist=shortlist)


def _session_flags(setup: Setup, entry: Entry) -> tuple[str, ...]:
    flags = combine(setup.baseline_flags, entry.shipped.hypothesis.flags)
    return tuple(flag for flag in flags if not changes_graph(flag))


def _ending(journal: Journal, left: Next, stop: BaseException | None) -> Ending:
    if stop:
        return Ending.INTERRUPTED if isinstance(stop, KeyboardInterrupt) else Ending.ERROR
    if left.wish or left.owed:
        return Ending.OUT_OF_TIME
    works = journal.baseline and not journal.baseline.rejection and not journal.device_is_lost
    return Ending.FINISHED if works else Ending.DEVICE_FAILED


def _stopped_by(task: CellTask, journal: Journal, ending: Ending) -> str | None:
    if journal.device_is_lost:
        return f"{task.target} stopped working, for the baseline too."
    if journal.keeps_failing:
        return f"Given up: {task.target} keeps failing on this model."
    return {
        Ending.DEVICE_FAILED: "The baseline does not run, so there is nothing to compare with.",
        Ending.ERROR: "An error ended the cell first.",
        Ending.INTERRUPTED: "The search was interrupted first.",
        Ending.FINISHED: None if task.aim is Aim.BASELINE else "It passed, and was not timed.",
    }.get(ending)


def _was_whole(task: CellTask, journal: Journal, choices: Choices) -> bool:
    """Whether nothing but the limits kept any part of the space from winning."""
    loaded = any(entry.setback is Setback.OUTSIDE_LOAD for entry in journal.passed)
    could_trade = not choices.rules.limits or Ranking(journal.passed, choices.rules).may_trade
    return task.aim is Aim.SEARCH and could_trade and not (task.confined or loaded)


def _error(task: CellTask, setup: Setup, trials: Sequence[Trial]) -> str | None:
    """In a preflight, that nothing works is what the user came to learn, and no error."""
    statuses, first = {trial.status for trial in trials}, trials[0]
    if meter_for(setup).times and Status.TIMED not in statuses and first.status != Status.SKIPPED:
        return f"{first.model} does not run on {first.target}: {first.reason}"
    rivals = {rival.name for rival in task.rivals}
    broken = (t for t in trials if t.origin is Origin.MODEL and t.status is Status.FAILED)
    return next((trial.reason for trial in broken if trial.hypothesis in rivals), None)


def _notes(setup: Setup, account: Account) -> Iterator[str]:
    precompiled = ("Precompiled: outputs are checked against the baseline's alone.",)
    for name, own in (setup.components or {"": setup}).items():
        notes = own.reference.notes if own.reference else precompiled
        if not (name and own.reference and own.reference.complete):  # The whole is judged too.
            yield from (f"{name}: {note}" if name else note for note in notes)
    for entry in account.journal.passed:
        if entry.setback is Setback.UNCONFIRMED and not entry.configuration.proposed:
            yield f"Fresh sessions did not confirm {entry.name} as the champion."


def _warnings(setup: Setup, account: Account) -> Iterator[str]:
    journal = account.journal
    first, baseline = journal.entries.get(BASELINE), journal.baseline
    if first and (fault := first.rejection) and fault.is_fault and not first.candidate:
        does = "computes wrong outputs" if fault.status is Status.WRONG_OUTPUT else "fails"
        yield f"The baseline {does}. {fault.reason}"
    if setup.reference and setup.reference.checks_nothing:
        yield (
            "No output's values can be checked, so no winner counts as exact. If they are blank "
            "on generated inputs, give real ones with --inputs."
        )
    for outcome in filter(None, (entry.outcome for entry in journal.entries.values())):
        yield from outcome.warnings
    if not (baseline and baseline.candidate):
        return
    if (error := baseline.candidate.facts.output_error or 0) > _NOTABLE_ERROR:
        yield (
            f"On {setup.target.name} the baseline's outputs are off by {error:.2g} "
            "(relative error), so only large faults of a trial show. Check it on real data."
        )
    if baseline.misses and baseline.accuracy:
        yield f"The baseline's own accuracy: {baseline.accuracy.reason}"
    if setup.limits and not account.ranking.may_trade:
        unshown = (e.accuracy for e in journal.passed if e.held_out and not e.misses)
        reasons = (accuracy.reason for accuracy in unshown if accuracy)
        yield f"Only exact settings can be recommended. {next(filter(None, reasons), '')}"


def _save_timings(task: CellTask, journal: Journal, folder: Path) -> float:
    """Write every run that a verdict rests on. Returns the seconds of all timed runs."""
    timings, seconds = dict[str, object](), 0.0
    for request, found in journal.measurements:
        label = f"confirming {request.name}: " if isinstance(request, Confirm) else ""
        runs = {label + name: r.samples_ms for name, r in found.readings.items() if r.samples_ms}
        timings |= runs if isinstance(request, Time | Confirm) or not timings else {}
        seconds += sum(sum(map(sum, sessions)) for sessions in runs.values()) / 1000
    if timings:
        text = json.dumps({"format": 1, "hypotheses": timings}, separators=(",", ":"))
        write_atomic(timings_of(folder, *task.key), text)
    return round(seconds, 3)


def why_unavailable(task: CellTask, device: Device) -> tuple[str, bool] | None:
    """Why the target cannot be used, and whether that is an error."""
    if device.state is State.ABSENT:
        return device.reason or "", task.required or task.options.require_device
    if device.state is State.EMULATED and task.options.require_device:
        return f"--require-device refuses an emulated {task.target}. {device.reason}", True
    return None


def not_run(task: CellTask, status: Status, reason: str, *, error: bool = False) -> CellResult:
    """A cell that did not get as far as a plan."""
    asked = {} if status is Status.FAILED else task.hypotheses or {}
    cell = task.blank_cell().replace(error=reason if error else None)
    return _listed(cell, [Configuration(*each) for each in asked.items()], status, reason)


def left_by_budget(task: CellTask) -> CellResult:
    result = not_run(task, Status.SKIPPED, LEFT_BY_BUDGET)
    names = tuple(trial.hypothesis for trial in result.trials)
    return result.with_cell(left_by_budget=names, untried=names)


def only_planned(task: CellTask, setup: Setup, workers: Workers, plan: Plan) -> CellResult | None:
    """The plan as the result, where the target cannot run it or this is a dry run."""
    missing, meter = why_unavailable(task, setup.connection.device), meter_for(setup)
    if setup.model.traits.precompiled and not setup.target.caches_context:
        missing = f"The model is precompiled, which {task.target} cannot load.", task.required
    if missing:
        reason, is_error = missing
        cell = plan.cell.replace(error=reason if is_error else None)
        return _listed(cell, plan.configurations, Status.UNAVAILABLE, reason, setup.emulated)
    if not task.options.dry_run:
        return None
    try:
        reference = with_reference(setup, workers).reference
        count = sum(each.skip is None for each in plan.configurations)
        seconds = reference and round(meter.cell_s(reference.run_ms, count), 1)
        cell = plan.cell.replace(estimate_s=seconds)
    except ModelError as error:
        cell = plan.cell.replace(error=str(error))
    listed = [Configuration(CONTROL)] * meter.times + [*plan.configurations]
    return _listed(cell, listed, Status.PLANNED, None, setup.emulated)


def _listed(
    cell: Cell,
    configurations: Sequence[Configuration],
    status: Status,
    reason: str | None,
    emulated: bool = False,
) -> CellResult:
    trials = tuple(
        record(
            cell,
            each,
            status=Status.SKIPPED if each.skip else status,
            reason=each.skip or reason or each.note,
            emulated=emulated,
        )
        for each in (Configuration(BASELINE), *configurations)
    )
    return CellResult(cell=cell, trials=trials)
