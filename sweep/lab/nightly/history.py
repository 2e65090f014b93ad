"""What earlier nights on this machine say about tonight's cells."""

import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sweep.evaluate.status import BASELINE, Status
from sweep.lab.request import NIGHTLY
from sweep.results.cells import CellResult, cell_results
from sweep.results.history import newest_first
from sweep.results.records import Alarm, Cell, Champion, Trial
from sweep.results.store import run_folders
from sweep.results.upgrade import current_name
from sweep.study.task import CellTask
from sweep.targets.device import State
from sweep.transform.flags.parse import combine
from sweep.workspace import Workspace

Key = tuple[str, str]
Sources = Mapping[str | None, Mapping[str, str]]
"""By catalog, the source of each model by its name."""
PENDING_FILE = "alarms-pending"
"""Lies in a night's folder from its first alarm until its summary is written."""
NIGHTS_KEPT = 14
RETEST_AFTER = 7
"""A hypothesis that so many sweeps of its cell have skipped in a row is due for a test."""
RETESTS_A_NIGHT = 3
_MAX_RUNS = 400


@dataclass(frozen=True)
class Night:
    """One cell on one night."""

    run_id: str
    cell: Cell
    trials: tuple[Trial, ...]
    champion: Champion | None
    """The one to ship."""
    alarms: tuple[Alarm, ...] = ()

    @property
    def baseline(self) -> Trial | None:
        """What was timed as the baseline on a real device, or estimated in a preflight."""
        status = Status.ESTIMATED if self.emulated else Status.TIMED
        return next((trial for trial in self.trials if trial.status is status), None)

    @property
    def emulated(self) -> bool:
        """Such a night is the same on any machine, as a CI's runners are new each time."""
        return self.cell.device is not None and self.cell.device.state is State.EMULATED

    @property
    def champion_trial(self) -> Trial | None:
        name = self.champion.hypothesis if self.champion and self.champion_flags else None
        return next((trial for trial in self.trials if trial.hypothesis == name), None)

    @property
    def baseline_flags(self) -> tuple[str, ...]:
        return combine(self.cell.baseline_flags, self.baseline.flags if self.baseline else ())

    @property
    def champion_flags(self) -> tuple[str, ...]:
        """Empty where the baseline was the best."""
        flags = self.champion.flags if self.champion else ()
        return () if self.baseline and flags == self.baseline.flags else flags

    @property
    def device_name(self) -> str | None:
        return self.cell.device.name if self.cell.device else None

    @property
    def versions(self) -> dict[str, str]:
        return self.cell.device.versions if self.cell.device else {}

    @property
    def setting(self) -> object:
        """Two nights of one setting differ by noise alone."""
        cell = self.cell
        return cell.content, cell.dims, cell.baseline_flags, self.device_name, self.versions


@dataclass(frozen=True)
class History:
    """Of one catalog, by cell."""

    nights: dict[Key, list[Night]] = field(default_factory=lambda: defaultdict(list))
    """The latest, the newest first."""
    turns: dict[Key, str] = field(default_factory=dict)
    """The latest night on which it had its turn, whether or not it fitted into that."""
    pending: dict[Key, list[tuple[str, Alarm]]] = field(default_factory=lambda: defaultdict(list))
    """Run ids and alarms of the nights that were stopped since a finished one had the cell."""


def night_of(run_id: str, result: CellResult) -> Night:
    return Night(run_id, result.cell, result.trials, result.best, result.alarms)


def renamed(night: Night, sources: Mapping[str, str]) -> Night:
    name = current_name(night.cell.model, night.cell.source, sources)
    alarms = tuple(alarm.replace(model=name) for alarm in night.alarms)
    return replace(night, cell=night.cell.replace(model=name), alarms=alarms)


def read_histories(
    workspace: Workspace, say: Callable[[str], None], tonight: Sources | None = None
) -> dict[str | None, History]:
    """This machine's and any preflight's, by catalog. A model goes by the name that it had last."""
    histories: dict[str | None, History] = defaultdict(History)
    latest = {catalog: dict(sources) for catalog, sources in (tonight or {}).items()}
    reported: set[tuple[str | None, Key]] = set()
    damaged: list[str] = []
    for folder, results in newest_first(run_folders(workspace)[-_MAX_RUNS:], NIGHTLY, damaged):
        run, history = results.run, histories[results.run.catalog]
        finished = run.complete and not (folder / PENDING_FILE).exists()
        sources = latest.setdefault(run.catalog, {})
        for night in [renamed(night_of(run.id, view), sources) for view in cell_results(results)]:
            if not night.emulated and run.host.get("name") != platform.node():
                continue
            key = night.cell.model, night.cell.target
            sources.setdefault(night.cell.model, night.cell.source)
            if not night.cell.waited:
                history.turns.setdefault(key, run.id)
            if finished:
                reported.add((run.catalog, key))
            elif (run.catalog, key) not in reported:
                history.pending[key] += [(run.id, a) for a in night.alarms if a.confirmed]
            if BASELINE not in night.cell.left_by_budget and len(history.nights[key]) < NIGHTS_KEPT:
                history.nights[key].append(night)
    for problem in damaged:
        say(f"Left out of the history: {problem}")
    return histories


def rotate(tasks: Sequence[CellTask], history: History) -> list[CellTask]:
    """The cells that have waited longest go first, and a few of their skips are tested."""
    ordered = sorted(tasks, key=lambda task: history.turns.get(task.key, ""))
    retests, tonight = RETESTS_A_NIGHT, []
    for task in ordered:
        due = _overdue([n for n in history.nights.get(task.key, ()) if not n.cell.waited])[:retests]
        retests -= len(due)
        tonight.append(replace(task, force=frozenset(due)) if due else task)
    return tonight


def _overdue(nights: Sequence[Night]) -> list[str]:
    if len(nights) < RETEST_AFTER or nights[0].baseline is None:
        return []
    skipped = [
        {t.hypothesis for t in night.trials if t.status is Status.SKIPPED and t.pruned_by}
        for night in nights[:RETEST_AFTER]
    ]
    return sorted(set.intersection(*skipped))
