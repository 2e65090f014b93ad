"""What a cell is asked to do, and what it gives back."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from sweep.catalog import ModelEntry
from sweep.documents import Record
from sweep.files import safe_name
from sweep.knowledge.records import Finding
from sweep.protocol import Protocol
from sweep.results.records import Alarm, Cell, Champion, Trial
from sweep.worker.deadline import time_left_s

LEFT_BY_BUDGET = "Left by the time budget."
SEARCH_S = 600.0
"""What a search takes at most where nothing else is said."""


@dataclass(frozen=True)
class Options:
    """How cells are run, whatever their models."""

    protocol: Protocol = field(default_factory=Protocol)
    dry_run: bool = False
    require_device: bool = False
    time_emulated: bool = False
    ep_library: str | None = None


@dataclass(frozen=True)
class Budget:
    share_s: float = math.inf
    """What the cell should take."""
    limit_s: float = math.inf
    """What it may take, if its share is too small for even one trial."""

    def share_left_s(self) -> float:
        """While the cell runs."""
        return time_left_s() - (self.limit_s - self.share_s if self.limit_s < math.inf else 0)


@dataclass(frozen=True)
class Rival:
    """Another model to time against the cell's own."""

    name: str
    model: ModelEntry
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tuning:
    """A search takes the place of the list of hypotheses, which only adds to its space."""

    confined: bool = False
    """The hypotheses were asked for by name, so the space is those and their combinations."""
    most_s: float = math.inf
    """However large the run's budget is."""
    earlier: tuple[Trial, ...] = ()
    """Those of the search that this one resumes."""
    was_disturbed: bool = False
    winners: tuple[tuple[str, ...], ...] = ()
    """What has won in this run at the model's other sizes."""


@dataclass(frozen=True)
class CellTask:
    model: ModelEntry
    target: str
    options: Options = field(default_factory=Options)
    baseline: tuple[str, ...] = ()
    hypotheses: Mapping[str, tuple[str, ...]] | None = None
    """None stands for the flags that apply to the model."""
    force: bool | frozenset[str] = False
    required: bool = False
    """The target was asked for by name, so its absence is an error."""
    findings: tuple[Finding, ...] = ()
    budget: Budget = Budget()
    rivals: tuple[Rival, ...] | None = None
    """In a comparison, what takes the place of hypotheses. It has no champion."""
    tuning: Tuning | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.model.name, self.target

    @property
    def source(self) -> str:
        return self.model.sources.get(self.target, self.model.source)

    @property
    def title(self) -> str:
        return f"{self.model.name} on {self.target}"

    @property
    def file_name(self) -> str:
        """Of its samples, logs and champions in the run's folder."""
        return f"{safe_name(self.model.name)}.{self.target}"

    def blank_cell(self) -> Cell:
        model = self.model
        return Cell(model=model.name, family=model.family, target=self.target, source=self.source)


class CellResult(Record):
    cell: Cell
    trials: tuple[Trial, ...]
    champions: tuple[Champion, ...] = ()
    alarms: tuple[Alarm, ...] = ()

    def finished(self, **changes: object) -> "CellResult":
        """With these changes to its cell, nothing said twice, and what the budget left listed."""
        cell = self.cell.replace(
            notes=tuple(dict.fromkeys(self.cell.notes)),
            warnings=tuple(dict.fromkeys(self.cell.warnings)),
            left_by_budget=tuple(t.hypothesis for t in self.trials if t.reason == LEFT_BY_BUDGET),
            **changes,
        )
        return self.replace(cell=cell)
