"""What a cell is asked to do, and who hears how that is going."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from sweep import cache
from sweep.device.deadline import time_left_s
from sweep.evaluate.protocol import Protocol
from sweep.knowledge.records import Finding
from sweep.results.records import Cell
from sweep.results.store import file_name
from sweep.study.catalog import ModelEntry, Rival
from sweep.study.plan import Flags


class Aim(Enum):
    """Which strategy a cell follows."""

    LIST = auto()
    """Time the hypotheses, and crown the best."""
    SEARCH = auto()
    """Search for the best. The hypotheses only add to the space."""
    BASELINE = auto()
    """Get a figure for the baseline, quickly."""
    COMPARE = auto()
    """Time the rivals, and crown none."""
    CHECK = auto()
    """Check and score the hypotheses, and time nothing."""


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
    """What it may take for its first trial, and for what is owed to a leader."""

    def share_left_s(self) -> float:
        """While the cell runs."""
        return time_left_s() - (self.limit_s - self.share_s if self.limit_s < math.inf else 0)


@dataclass(frozen=True)
class CellTask:
    model: ModelEntry
    target: str
    options: Options = field(default_factory=Options)
    baseline: Flags = ()
    hypotheses: Mapping[str, Flags] | None = None
    """None stands for the flags that apply to the model."""
    aim: Aim = Aim.LIST
    confined: bool = False
    """The hypotheses were asked for by name, so a search has only those and their combinations."""
    force: bool | frozenset[str] = False
    required: bool = False
    """The target was asked for by name, so its absence is an error."""
    rivals: tuple[Rival, ...] = ()
    findings: tuple[Finding, ...] = ()
    winners: tuple[Flags, ...] = ()
    """What has won in this run at the model's other sizes."""
    budget: Budget = Budget()

    @property
    def key(self) -> tuple[str, str]:
        return self.model.name, self.target

    @property
    def source(self) -> str:
        return self.model.source_on(self.target)

    @property
    def title(self) -> str:
        return f"{self.model.name} on {self.target}"

    @property
    def file_name(self) -> str:
        return file_name(*self.key)

    @property
    def metrics(self) -> str | None:
        """A hash of the user's own, which tells whether one, or the pipeline, was corrected."""
        texts = [function.text for function in self.model.functions]
        return cache.key(texts) if texts else None

    def blank_cell(self) -> Cell:
        model, source = self.model, self.source
        own = Cell(model=model.name, family=model.family, target=self.target, source=source)
        return own.replace(metrics=self.metrics)


class Progress:
    """Hears how a run is going, and ignores it. Those of `report` show it."""

    def start(self, cells: int) -> None:
        """The number of cells that will take time."""

    def stage(self, label: str) -> None:
        """What is being done now."""

    def advance(self, share: float) -> None:
        """How much of the current cell is done, from 0 to 1."""

    def finish(self, cell: Cell) -> None:
        """A cell is recorded."""

    def say(self, message: str) -> None:
        """Something that should not wait for the end."""
