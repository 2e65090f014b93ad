"""How close a trial's answers are to the original model's. Imports nothing heavy."""

import math
import sys
from typing import Annotated

from pydantic import AfterValidator, Field, PlainSerializer

from sweep.documents import Record
from sweep.evaluate.accuracy.limits import METRICS
from sweep.workload.samples import Provenance

_LARGEST = sys.float_info.max
Score = Annotated[
    float,
    Field(allow_inf_nan=True),
    # JSON has no infinity, so the largest number stands for it there.
    AfterValidator(lambda value: value * math.inf if abs(value) == _LARGEST else value),
    PlainSerializer(lambda value: max(-_LARGEST, min(value, _LARGEST)), float),
]


class Accuracy(Record):
    """Means over samples against the original model, each of the worst output."""

    cosine: float | None = None
    top1: float | None = None
    error: float | None = None
    rank: float | None = None
    wer: float | None = None
    """The words that differ from the original's, over its words, on all samples together."""
    custom: dict[str, Score] = Field(default_factory=dict)
    """The user's own metrics, by `FILE.py:FUNCTION`."""
    intervals: dict[str, tuple[Score, Score]] = Field(default_factory=dict)
    """95% intervals of the means, by metric. One sample gives none."""
    samples: int
    emulated_samples: int | None = None
    """Where the CPU simulated the target: the samples on which its emulator agreed with that."""
    held_out: bool
    """The samples neither calibrated the model nor chose anything."""
    meets: bool | None = None
    """Null without a limit, and where it is neither missed nor shown to be met."""
    origin: Provenance
    seeded_weights: bool = False
    ruined: bool = False
    """An output has lost most of what it said, whatever the limits are."""
    reason: str | None = None
    """Why it does not meet the limits, and what is ruined."""
    notes: tuple[str, ...] = ()
    outputs: dict[str, str] = Field(default_factory=dict)
    """What each output was taken for."""
    left_out: tuple[str, ...] = ()
    """The outputs that were not compared, since they differ from run to run."""

    def mean(self, metric: str) -> float | None:
        return getattr(self, metric) if metric in METRICS else self.custom.get(metric)
