"""What earlier nights on this machine say about tonight's cells."""

import platform
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sweep.cell.task import CellTask
from sweep.errors import SweepError
from sweep.results.records import BASELINE, Cell, Champion, Results, Status, Trial
from sweep.results.store import read_results, run_folders
from sweep.workspace import Workspace

Key = tuple[str, str]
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

    @property
    def baseline(self) -> Trial | None:
        """What was timed as the baseline, on a real device."""
        timed = (t for t in self.trials if t.status is Status.TIMED and not t.emulated)
        return next(timed, None)


def _nights_of(results: Results) -> dict[Key, Night]:
    trials: dict[Key, list[Trial]] = defaultdict(list)
    for trial in results.trials:
        trials[trial.model, trial.target].append(trial)
    champions = {(c.model, c.target): c for c in results.champions if c.exact}
    return {
        key: Night(results.run.id, cell, tuple(trials[key]), champions.get(key))
        for cell in results.cells
        if BASELINE not in cell.left_by_budget
        for key in [(cell.model, cell.target)]
    }


def read_history(
    workspace: Workspace, catalog: str | None, say: Callable[[str], None]
) -> dict[Key, list[Night]]:
    """For each cell, its latest nights of this catalog, the newest first."""
    history: dict[Key, list[Night]] = defaultdict(list)
    for folder in reversed(run_folders(workspace)[-_MAX_RUNS:]):
        try:
            results = read_results(folder)
        except SweepError as error:
            say(f"Left out of the history: {error}")
            continue
        run = results.run
        if (run.kind, run.catalog, run.host.get("name")) == ("nightly", catalog, platform.node()):
            for key, night in _nights_of(results).items():
                if len(history[key]) < NIGHTS_KEPT:
                    history[key].append(night)
    return history


def rotate(tasks: Sequence[CellTask], history: Mapping[Key, Sequence[Night]]) -> list[CellTask]:
    """The cells that have waited longest go first, and a few of their skips are tested."""
    ordered = sorted(tasks, key=lambda t: history[t.key][0].run_id if history.get(t.key) else "")
    retests, tonight = RETESTS_A_NIGHT, []
    for task in ordered:
        due = _overdue(history.get(task.key, ()))[:retests]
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
