"""How close a trial's answers are to the original model's. Imports nothing heavy."""

from pydantic import Field

from sweep.check.accuracy.limits import COSINE, ERROR, TOP1
from sweep.documents import Record
from sweep.models.provenance import Provenance


class Accuracy(Record):
    """Means over samples against the original model, each of the worst output."""

    cosine: float | None = None
    top1: float | None = None
    error: float | None = None
    custom: dict[str, float] = Field(default_factory=dict)
    """The user's own metrics, by `FILE.py:FUNCTION`."""
    intervals: dict[str, tuple[float, float]] = Field(default_factory=dict)
    """95% intervals of the means, by metric. One sample gives none."""
    samples: int
    held_out: bool
    """The samples neither calibrated the model nor chose anything."""
    meets: bool | None = None
    """Null without a limit."""
    origin: Provenance
    seeded_weights: bool = False
    ruined: bool = False
    """An output has lost most of what it said, whatever the limits are."""
    reason: str | None = None
    """Why it does not meet the limits, and what is ruined."""
    notes: tuple[str, ...] = ()

    def mean(self, metric: str) -> float | None:
        return {COSINE: self.cosine, TOP1: self.top1, ERROR: self.error, **self.custom}.get(metric)
