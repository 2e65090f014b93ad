"""A time limit that binds every wait for a worker, however deep the call."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The budget is spent. That says nothing about what was running."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """An inner limit can only be the earlier one."""
    token = _deadline.set(min(_deadline.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left_s() -> float:
    return _deadline.get() - time.monotonic()


def pause(seconds: float) -> None:
    if seconds > time_left_s():
        raise OutOfTime
    time.sleep(seconds)
