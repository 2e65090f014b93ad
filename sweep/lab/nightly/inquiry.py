"""Tonight's cell, and the means to run more of it before it is recorded."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.device.runtimes import is_release, names_runtime
from sweep.lab.nightly.history import Night
from sweep.lab.nightly.old_models import find_model
from sweep.results.records import Alarm, Trial
from sweep.study.catalog import ModelEntry, Rival
from sweep.study.causes import command_for
from sweep.study.cell import run_cell
from sweep.study.plan import Flags
from sweep.study.task import Aim, CellTask, Progress
from sweep.targets import TARGETS
from sweep.targets.device import version_changes
from sweep.workspace import Workspace

Trials = Sequence[Trial]


@dataclass(frozen=True)
class WhatChanged:
    """What differs between an earlier night and tonight."""

    cause: str
    text: str


@dataclass(frozen=True)
class Inquiry:
    task: CellTask
    tonight: Night
    workspace: Workspace
    progress: Progress

    def change_since(self, then: Night) -> WhatChanged | None:
        now = self.tonight
        changes = version_changes(then.versions, now.versions)
        said = [f"Versions changed: {', '.join(changes)}."] if changes else []
        if then.cell.content != now.cell.content:
            return WhatChanged("model", " ".join(["The model changed.", *said]))
        if then.cell.baseline_flags != now.cell.baseline_flags:
            return WhatChanged("model", " ".join(["The baseline's flags changed.", *said]))
        if changes:
            software = {key: old for key, old in then.versions.items() if key != "driver"}
            cause = "runtime" if version_changes(software, now.versions) else "driver"
            return WhatChanged(cause, said[0])
        return None

    def alarm(self, subject: str, change: WhatChanged | None, summary: str, **fields: Any) -> Alarm:
        model, target = self.task.key
        cause = change.cause if change else "unknown"
        fields = {"confirmed": True, "cause": cause, **fields}
        return Alarm(model=model, target=target, subject=subject, summary=summary, **fields)

    def how_to_bisect(self, then: Night, flags: Flags) -> str:
        """A sentence to add to an alarm, for each package that has another release tonight."""
        if (task := self.task).model.pipeline:  # bisect takes one model.
            return ""
        baseline = [flag for flag in self.tonight.cell.baseline_flags if not names_runtime(flag)]
        source = task.source.removeprefix(f"{Path.cwd()}{os.sep}")  # A runner's folder is no one's.
        said = ""
        for package, key in TARGETS[task.target].packages.items():
            old, new = then.versions.get(key, ""), self.tonight.versions.get(key, "")
            if old != new and is_release(old) and is_release(new):
                words = "bisect", source, "--package", package, "--from", old, "--to", new
                said += f" To find the release, run `{command_for(task, words, baseline, flags)}`."
        return said

    @property
    def model(self) -> ModelEntry:
        return self.model_of(self.tonight) or self.task.model

    def model_of(self, night: Night) -> ModelEntry | None:
        """The model as that night swept it, with tonight's sizes and samples."""
        paths = find_model(self.workspace, night.cell) or {}
        if paths.keys() != ({each.name for each in self.tonight.cell.components} or {""}):
            return None
        return replace(self.task.model, source=self.task.source, sources={}, copies=paths)

    def time(self, model: ModelEntry, baseline: Flags, rivals: Sequence[Rival] = ()) -> Trials:
        return self._run(model, baseline, hypotheses={}, aim=Aim.COMPARE, rivals=tuple(rivals))

    def check(self, name: str, flags: Flags) -> Trial | None:
        """On tonight's model, even where a finding would skip the flags."""
        asked = {"hypotheses": {name: flags}, "force": frozenset([name])}
        trials = self._run(self.model, self.task.baseline, aim=Aim.CHECK, **asked)
        return next((trial for trial in trials if trial.hypothesis == name), None)

    def _run(self, model: ModelEntry, baseline: Flags, **asked: Any) -> Trials:
        """Outside the budget, or a night that spends all of it would never raise an alarm."""
        task = CellTask(model, self.task.target, self.task.options, baseline, **asked)
        with cache.scratch() as folder:
            return run_cell(task, folder, self.progress).trials
