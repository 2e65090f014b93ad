"""The records of `sweep optimize` and of `--check-optim`."""

from pydantic import Field

from sweep.documents import Record, Word
from sweep.errors import MISSED_LIMIT, SweepError
from sweep.evaluate.accuracy.record import Accuracy


class Support(Word):
    SUPPORTED = "supported"
    PARTIAL = "partial"
    UNSUPPORTED = "unsupported"
    UNKNOWN = "unknown"


class Counts(Record):
    added: int = 0
    removed: int = 0
    modified: int = 0


class Names(Record):
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    modified: tuple[str, ...] = ()


class Optimization(Record):
    """What one flag does to one model."""

    flag: str
    nodes: Counts
    constants: Counts
    operators: dict[str, Names] = Field(default_factory=dict)
    """The nodes by operator, each named by its first output."""
    constant_names: Names = Names()
    support: dict[str, dict[str, Support]] = Field(default_factory=dict)
    """For each target asked, where the operators that the flag produces would run."""
    notes: tuple[str, ...] = ()


class Preview(Record):
    """`sweep optimize --check-optim --json`."""

    format: int = 1
    optimizations: tuple[Optimization, ...]
    warnings: tuple[str, ...] = ()


class Optimized(Record):
    """`sweep optimize --json`."""

    format: int = 1
    model: str
    output: str
    target: str | None = None
    changed: bool
    flags: tuple[str, ...]
    matched: tuple[str, ...]
    """The flags that changed the graph."""
    unmatched: tuple[str, ...]
    """Those that found nothing to change."""
    nodes_before: int
    nodes_after: int
    size_mb_before: float
    size_mb: float
    relative_error: float | None
    """Of the worst output against the original's. Null where nothing could be compared."""
    accuracy: Accuracy | None = None
    measured_on: str | None = None
    """The target whose session gave `accuracy`, with "(emulated)" where it was."""
    written: bool = True
    """False where an accuracy limit was missed."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class LimitMissed(SweepError):
    """The model that the flags give is not as accurate as was asked."""

    exit_status = MISSED_LIMIT

    def __init__(self, result: Optimized, *, has_limit: bool) -> None:
        reason = result.accuracy.reason if result.accuracy else "No output could be compared."
        super().__init__(
            f"The accuracy limit is not shown to be met, so nothing was written. {reason}"
            if has_limit
            else f"Nothing was written. {reason} To have it anyway, give a limit that it meets."
        )
        self.result = result
