"""How much is measured, and how a session is cut into blocks."""

import math
from collections.abc import Iterator
from typing import Annotated, Final, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator

from sweep.device.supervisor import TIMEOUT_S
from sweep.documents import Record
from sweep.errors import spelling
from sweep.objective import Objective

AUTO: Final = "auto"

SLOW_MS = 300.0
"""A run this long warms a session up by itself, and a further session is dear."""
_MAX_RUNS = 1_000_000
_BLOCK_RUNS = 20
_BLOCK_MS = 400.0
_MIN_ROUNDS = 10
_LEAD_IN_MS = 3.0
_MAX_LEAD_IN = 40
_NO_LEAD_IN_FROM_MS = 100.0
_CHEAP_SESSION_S = 2.0

# More runs cannot average away the difference between two processes, so `auto` keeps sessions
# short and spends on more of them where a verdict needs it.
_AUTO_BLOCK_MS = 40.0
_AUTO_SESSION_MS, _AUTO_SESSION_RUNS = 900.0, 30
"""A session may last for the longer of the two."""
_AUTO_LONGEST_MS, _AUTO_FEWEST_RUNS = 4000.0, 6
"""A run that takes long evens out much noise by itself, so fewer of them will do."""
_AUTO_MAX_ROUNDS = 25
_AUTO_WARMUP_S_A_RUN = 0.002


def not_a_bool(value: object) -> object:
    """pydantic would read true as 1."""
    if isinstance(value, bool):
        raise ValueError("Expected a number, not true or false.")
    return value


class Protocol(Record):
    sessions: int = Field(default=3, ge=1, le=1000)
    iterations: Annotated[int, Field(ge=1, le=_MAX_RUNS)] | Literal["auto"] = 500
    """The timed runs of a session. With `auto`, each trial is timed until its verdict is sure."""
    warmup: int = Field(default=50, ge=0, le=_MAX_RUNS)
    threshold: float = Field(default=0.03, gt=0, lt=1)
    """The smallest change worth a verdict: 0.03 is 3%."""
    extra_sessions: int = Field(default=9, ge=2, le=1000)
    """The most that a trial with an open verdict gets beyond `sessions`."""
    timeout_s: float = Field(default=TIMEOUT_S, gt=0, le=1e6)
    """How long creating a session may take."""
    objective: Objective = Objective.LATENCY
    pace_ms: float | None = Field(default=None, ge=1, le=10_000)
    """One run starts this often, as with a camera. Null stands for back to back."""

    _numbers = field_validator("*", mode="before")(not_a_bool)

    @field_validator("iterations", mode="wrap")
    @classmethod
    def _count_or_auto(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        try:
            return AUTO if spelling(str(value)) == AUTO else validate(value)
        except ValidationError:
            raise ValueError(f"Expected a whole number from 1 to {_MAX_RUNS}, or auto.") from None

    @property
    def auto(self) -> bool:
        return self.iterations == AUTO

    @property
    def warmup_limit_s(self) -> float:
        """The warm-up ends after `warmup` runs or after this long."""
        return self.warmup * _AUTO_WARMUP_S_A_RUN if self.auto else math.inf

    def slot_ms(self, run_ms: float) -> float:
        """From the start of one run to that of the next."""
        return max(run_ms, self.pace_ms or 0)

    def batches(self) -> Iterator[int]:
        """The sizes of the batches of extra sessions. A trial is judged after each."""
        left, size = self.extra_sessions, 1 if self.auto else 2
        while left:
            batch = left if left < size + 2 else size
            yield batch
            left, size = left - batch, size + 1

    def blocks(self, run_ms: float) -> list[int]:
        """The timed runs of each round, at most. Short blocks keep a pair close in time."""
        if self.iterations == AUTO:
            size = min(_BLOCK_RUNS, math.ceil(_AUTO_BLOCK_MS / run_ms))
            slow_runs = max(_AUTO_FEWEST_RUNS, _AUTO_LONGEST_MS / run_ms)
            runs = max(min(_AUTO_SESSION_RUNS, slow_runs), _AUTO_SESSION_MS / run_ms)
            return [size] * min(_AUTO_MAX_ROUNDS, round(runs / (size + lead_in(run_ms))))
        size = max(1, min(_BLOCK_RUNS, round(_BLOCK_MS / run_ms), self.iterations // _MIN_ROUNDS))
        rounds = math.ceil(self.iterations / size)
        even, longer = divmod(self.iterations, rounds)
        return [even + (index < longer) for index in range(rounds)]

    def session_s(self, run_ms: float) -> float:
        """About how long one worker runs in one session, at most."""
        run_ms = self.slot_ms(run_ms)
        blocks, run_s = self.blocks(run_ms), run_ms / 1000
        warmup_s = min(self.warmup * run_s, self.warmup_limit_s + 2 * run_s)
        return warmup_s + (sum(blocks) + len(blocks) * lead_in(run_ms)) * run_s

    def settles_close_calls(self, run_ms: float) -> bool:
        """Whether sessions are cheap enough to spend some on telling `same` from `inconclusive`."""
        return self.auto or self.session_s(run_ms) <= _CHEAP_SESSION_S


def lead_in(run_ms: float) -> int:
    """The untimed runs that wake a resumed worker's threads and refill its caches."""
    if run_ms >= _NO_LEAD_IN_FROM_MS:
        return 0
    return min(_MAX_LEAD_IN, math.ceil(_LEAD_IN_MS / run_ms) + (run_ms < 10))
