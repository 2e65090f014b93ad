"""A run's `results.json` and the workspace's knowledge, kept up to date after every cell."""

import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sweep
from sweep.knowledge.learn import learn, mark_stale
from sweep.protocol import Protocol
from sweep.results.records import Alarm, Cell, KnowledgeChange, Results, Run
from sweep.results.store import new_run_id, write_results
from sweep.runner.task import CellResult
from sweep.targets.device import State
from sweep.worker.host import describe_host, power_warnings
from sweep.workspace import Workspace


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


class Ledger:
    def __init__(self, workspace: Workspace, results: Results, *, writes: bool = True) -> None:
        self.workspace, self.results, self._writes = workspace, results, writes
        self._started = time.monotonic() - results.run.wall_s

    @property
    def folder(self) -> Path:
        return self.workspace.results / self.results.run.id

    def add(self, result: CellResult, alarms: Iterable[Alarm] = ()) -> None:
        """Results first: a kill between the two leaves a cell that `--resume` learns from."""
        before = self.results
        self.save(
            cells=(*before.cells, result.cell),
            trials=(*before.trials, *result.trials),
            champions=(*before.champions, *result.champions),
            alarms=(*before.alarms, *alarms),
        )
        self.learn_from([result.cell])

    def learn_from(self, cells: Iterable[Cell]) -> None:
        if not self._writes or self.results.run.kind == "compare":
            return
        changes: list[KnowledgeChange] = []
        for cell in cells:
            key = cell.model, cell.target
            trials = [trial for trial in self.results.trials if (trial.model, trial.target) == key]
            if cell.device and cell.device.state is not State.ABSENT:
                changes += mark_stale(self.workspace, cell.target, cell.device)
            changes += learn(self.workspace, self.results.run.id, cell, trials)
        if changes:
            self.save(learned=(*self.results.learned, *changes))

    def save(self, *, complete: bool = False, **changes: Any) -> None:
        results = self.results.replace(**changes)
        run = results.run.replace(
            complete=complete,
            wall_s=round(time.monotonic() - self._started, 3),
            timed_s=round(sum(cell.timed_s for cell in results.cells), 3),
        )
        self.results = results.replace(run=run)
        if self._writes:
            write_results(self.folder, self.results)
