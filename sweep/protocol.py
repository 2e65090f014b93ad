"""How much is measured, and how a session is cut into blocks."""

import math
from collections.abc import Iterator

from pydantic import Field, field_validator

from sweep.documents import Record

_BLOCK_RUNS = 20
_BLOCK_MS = 400.0
_MIN_ROUNDS = 10
_LEAD_IN_MS = 3.0
_MAX_LEAD_IN = 40
_NO_LEAD_IN_FROM_MS = 100.0


def not_a_bool(value: object) -> object:
    """pydantic would read true as 1."""
    if isinstance(value, bool):
        raise ValueError("Expected a number, not true or false.")
    return value


class Protocol(Record):
    sessions: int = Field(default=3, ge=1, le=1000)
    iterations: int = Field(default=500, ge=1, le=1_000_000)
    warmup: int = Field(default=50, ge=0, le=1_000_000)
    threshold: float = Field(default=0.03, gt=0, lt=1)
    """The smallest change worth a verdict: 0.03 is 3%."""
    extra_sessions: int = Field(default=9, ge=2, le=1000)
    """The most that a promising trial gets beyond `sessions`."""
    timeout_s: float = Field(default=600.0, gt=0, le=1e6)
    """How long creating a session may take."""

    _numbers = field_validator("*", mode="before")(not_a_bool)

    def batches(self) -> Iterator[int]:
        """The sizes of the batches of extra sessions. A trial is judged after each."""
        left, size = self.extra_sessions, 2
        while left:
            batch = left if left < size + 2 else size
            yield batch
            left, size = left - batch, size + 1

    def blocks(self, run_ms: float) -> list[int]:
        """The timed runs of each round. Short blocks keep a pair close in time."""
        size = max(1, min(_BLOCK_RUNS, round(_BLOCK_MS / run_ms), self.iterations // _MIN_ROUNDS))
        rounds = math.ceil(self.iterations / size)
        even, longer = divmod(self.iterations, rounds)
        return [even + (index < longer) for index in range(rounds)]

    def session_s(self, run_ms: float) -> float:
        """About how long one worker runs in one session."""
        lead_ins = len(self.blocks(run_ms)) * lead_in(run_ms)
        return (self.warmup + self.iterations + lead_ins) * run_ms / 1000


def lead_in(run_ms: float) -> int:
    """The untimed runs that wake a resumed worker's threads and refill its caches."""
    if run_ms >= _NO_LEAD_IN_FROM_MS:
        return 0
    return min(_MAX_LEAD_IN, math.ceil(_LEAD_IN_MS / run_ms) + (run_ms < 10))
