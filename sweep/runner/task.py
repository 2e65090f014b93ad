"""What a cell is asked to do, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sweep.catalog import ModelEntry
from sweep.documents import Record
from sweep.knowledge.records import Finding
from sweep.protocol import Protocol
from sweep.results.records import Cell, Champion, Trial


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
    share_s: float = float("inf")
    """What the cell should take."""
    limit_s: float = float("inf")
    """What it may take, if its share is too small for even one trial."""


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

    @property
    def key(self) -> tuple[str, str]:
        return self.model.name, self.target

    @property
    def source(self) -> str:
        return self.model.sources.get(self.target, self.model.source)

    def blank_cell(self) -> Cell:
        return Cell(model=self.model.name, target=self.target, source=self.source)


class CellResult(Record):
    cell: Cell
    trials: tuple[Trial, ...]
    champions: tuple[Champion, ...] = ()
