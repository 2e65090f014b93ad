"""Accuracy limits, as `--accuracy` and a catalog give them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sweep.errors import SweepError, spelling, unknown
from sweep.workload.usercode import UserFunction

COSINE, TOP1, ERROR, RANK, WER = METRICS = ("cosine", "top1", "error", "rank", "wer")
CEILINGS = (ERROR, WER)
_EXAMPLES = {COSINE: 0.99, TOP1: 0.95, ERROR: 0.02, RANK: 0.98, WER: 0.05}


@dataclass(frozen=True)
class Limit:
    metric: str
    """One of METRICS, or `FILE.py:FUNCTION` without the file's folder."""
    bound: float
    is_floor: bool
    function: UserFunction | None = None

    def __str__(self) -> str:
        return f"{self.metric}={self.bound:g}"

    def room(self, value: float) -> float:
        """How far a value lies on the right side of the bound; negative on the wrong one."""
        return value - self.bound if self.is_floor else self.bound - value


def parse_limits(
    given: str | Sequence[str] | Mapping[str, float], base: Path | None = None
) -> tuple[Limit, ...]:
    """The limits, one a metric. A relative FILE.py starts at `base`."""
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, Mapping):
        texts = [f"{metric}={bound}" for metric, bound in texts.items()]
    limits: dict[str, Limit] = {}
    for text in texts:
        limit = _parse(str(text), base)
        if (other := limits.setdefault(limit.metric, limit)) != limit:
            raise SweepError(f"The accuracy limits {other} and {limit} conflict. Keep one.")
    return tuple(limits.values())


def _parse(text: str, base: Path | None) -> Limit:
    name, equals, number = (part.strip() for part in text.rpartition("="))
    problem = f"Bad accuracy limit '{text[:200]}'."
    if not (name and equals) or name.endswith(("<", ">", "=")):
        raise SweepError(
            f"{problem} Write METRIC=LIMIT with a plain =, as in cosine=0.99 or top1=0.95, "
            "which are floors, or error=0.02, which is a ceiling."
        )
    if function := UserFunction.read(name, base):
        return Limit(str(function), _number(number, problem), True, function)
    if "=" in name:
        raise SweepError(f"{problem} Give each limit an --accuracy of its own.")
    metric = spelling(name).replace("_", "")
    if metric not in METRICS:
        own = "A metric of your own is FILE.py:FUNCTION=LIMIT."
        raise SweepError(f"{problem} {unknown('metric', name, METRICS)} {own}")
    bound = _number(number, problem)
    if not 0 <= bound <= 1:
        meant = bound / 100 if 1 < bound <= 100 else _EXAMPLES[metric]
        raise SweepError(f"{problem} The limit is from 0 to 1, as in {metric}={meant:g}.")
    return Limit(metric, bound, is_floor=metric not in CEILINGS)


def _number(text: str, problem: str) -> float:
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise SweepError(f"{problem} Write the limit as a number with a decimal point, such as 0.99.")
