"""Tonight's cell, and the means to run more of it before it is recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweep import cache
from sweep.catalog import ModelEntry
from sweep.cell.main import Stages, run_cell, sweep_cell
from sweep.cell.task import CellTask, Rival
from sweep.knowledge.matching import version_changes
from sweep.nightly.history import Night
from sweep.nightly.old_models import find_model
from sweep.report.progress import Progress
from sweep.results.records import Trial
from sweep.workspace import Workspace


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
            only_driver = all(change.startswith("driver") for change in changes)
            return WhatChanged("driver" if only_driver else "runtime", said[0])
        return None

    def model_of(self, night: Night) -> ModelEntry | None:
        """The model as that night swept it, with tonight's sizes and samples."""
        path = find_model(self.workspace, night.cell)
        model = replace(self.task.model, source=self.task.source, sources={}, copy=path)
        return model if path else None

    def run(
        self,
        model: ModelEntry,
        baseline: tuple[str, ...],
        rivals: Sequence[Rival] = (),
        stages: Stages = sweep_cell,
    ) -> Sequence[Trial]:
        """Outside the budget, or a night that spends all of it would never raise an alarm."""
        options = self.task.options
        task = CellTask(model, self.task.target, options, baseline, {}, rivals=tuple(rivals))
        with cache.scratch() as folder:
            return run_cell(task, folder, self.progress, stages).trials
