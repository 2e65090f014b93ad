"""Recording a run: each finished cell goes to disk at once, and the knowledge learns from it."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import sweep
from sweep import cache
from sweep.device.host import describe_host, power_warnings
from sweep.errors import MachineError, SweepError
from sweep.evaluate.protocol import Protocol
from sweep.files import remove_files
from sweep.knowledge.learn import learn_all, mark_stale
from sweep.lab.request import COMPARE, RUN, TUNE
from sweep.lab.resume import is_done
from sweep.lab.shortlist import write_shortlist
from sweep.results.cells import CellResult, cell_results
from sweep.results.records import Results, Run
from sweep.results.store import journal_of, new_run_id, write_pending, write_results
from sweep.study.package import packaged
from sweep.targets.device import Device, State
from sweep.workspace import Workspace

_CHORES_SHARE = 0.05
_LEARNED_AT_ONCE = 20
"""So many cells are learned from one by one, however quickly they follow each other."""


def new_results(kind: str, protocol: Protocol, **fields: Any) -> Results:
    run = Run(
        id=new_run_id(),
        kind=kind,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        sweep_version=sweep.__version__,
        host=describe_host(),
        protocol=protocol.model_dump(),
        warnings=tuple(power_warnings()),
        **fields,
    )
    return Results(run=run)


class _Chore:
    """Work whose cost grows with the run. Doing it after every cell would be quadratic."""

    def __init__(self, work: Callable[[], object], always_due: int = 0) -> None:
        """It is `always_due` for so many times at first."""
        self._work, self._due, self._free = work, 0.0, always_due

    def do_if_due(self) -> bool:
        if (start := time.monotonic()) < self._due:
            return False
        self._work()
        self._free -= 1
        if self._free < 0:
            self._due = start + (time.monotonic() - start) / _CHORES_SHARE
        return True


class Recorder:
    def __init__(self, workspace: Workspace, results: Results, scratch: Path | None = None) -> None:
        """With a `scratch` folder for the cells' files, nothing is written to the workspace."""
        self._workspace, self.run, self.writes = workspace, results.run, scratch is None
        self.folder = scratch or workspace.results / self.run.id
        self.cells = {result.key: result for result in cell_results(results)}
        self._learned = list(results.learned)
        self._started, self._unsaved = time.monotonic() - results.run.wall_s, False
        self._saving, self._pruning = _Chore(self._save), _Chore(cache.prune)
        self._unlearned: dict[str, list[tuple[Device, CellResult]]] = defaultdict(list)
        self._learning = _Chore(self._catch_up, _LEARNED_AT_ONCE)

    def start(self) -> None:
        """A resumed run may have been killed between storing a cell and learning from it."""
        for result in self.cells.values():
            self._learn(result)
        self._save()

    def add(self, result: CellResult) -> None:
        """It takes the place of what the run had of its cell."""
        is_new = result.key not in self.cells
        self.cells[result.key] = result
        if not self.writes:
            return
        self._unsaved = True
        if not is_new:
            self._save()
        elif not self._saving.do_if_due():
            write_pending(self.folder, len(self.cells), _joined(self.run, [result]))
        self._learn(result)
        if self._unsaved:
            self._saving.do_if_due()
        self._pruning.do_if_due()

    def flush(self) -> None:
        """Bring `results.json` up to date as a run is cut short, if the disk allows."""
        with suppress(SweepError):
            self._catch_up()
        with suppress(MachineError):
            if self._unsaved:
                self._save()

    def finish(self, *, complete: bool = True) -> Results:
        from sweep.report.html import write_report

        if not self.writes:
            return self._results(complete=True)
        if self.run.kind in (RUN, TUNE):
            self.cells |= {each.key: each for each in packaged(self.cells.values(), self.folder)}
        results = self._save(complete=complete)
        done = (key for key, result in self.cells.items() if is_done(result.cell))
        remove_files(self.folder, [journal_of(self.folder, *key) for key in done])
        write_shortlist(results.cells, self.folder)
        write_report(self.folder, self._workspace)
        cache.prune()
        return results

    def _learn(self, result: CellResult) -> None:
        device = result.cell.device
        if self.run.kind != COMPARE and device and device.state is not State.ABSENT:
            self._unlearned[result.cell.target].append((device, result))
            self._learning.do_if_due()

    def _catch_up(self) -> None:
        """Learn from the cells that wait, which are on disk already."""
        waiting, self._unlearned, before = self._unlearned, defaultdict(list), len(self._learned)
        for target, results in waiting.items():
            for device, group in groupby(results, key=lambda each: each[0]):
                cells = ((result.cell, result.trials) for _, result in group)
                self._learned += mark_stale(self._workspace, target, device)
                self._learned += learn_all(self._workspace, self.run.id, cells)
        self._unsaved |= len(self._learned) > before

    def _save(self, *, complete: bool = False) -> Results:
        if complete:
            self._catch_up()
        write_results(self.folder, results := self._results(complete))
        self._unsaved = False
        return results

    def _results(self, complete: bool) -> Results:
        results = _joined(self.run, list(self.cells.values()))
        run = results.run.replace(
            complete=complete,
            wall_s=round(time.monotonic() - self._started, 3),
            timed_s=round(sum(cell.timed_s for cell in results.cells), 3),
        )
        return results.replace(run=run, learned=tuple(self._learned))


def _joined(run: Run, cells: Sequence[CellResult]) -> Results:
    return Results(
        run=run,
        cells=tuple(each.cell for each in cells),
        trials=tuple(trial for each in cells for trial in each.trials),
        champions=tuple(best for each in cells for best in each.champions),
        alarms=tuple(alarm for each in cells for alarm in each.alarms),
    )
