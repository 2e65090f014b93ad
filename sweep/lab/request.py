"""What was asked for: the options of a command as one record. It imports nothing heavy."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from sweep.errors import SweepError
from sweep.workspace import PathLike, Workspace

if TYPE_CHECKING:
    from sweep.workload.dims import Dims
    from sweep.workload.samples.load import SamplesArgument

RUN, TUNE, COMPARE, NIGHTLY = "run", "tune", "compare", "nightly"
_UNITS_S = {"h": 3600, "m": 60, "min": 60, "s": 1}


@dataclass(frozen=True)
class Request:
    """The options of a command, under the names that the public functions give them."""

    kind: str = RUN
    catalog: PathLike | None = None
    models: Sequence[PathLike] = ()
    targets: Sequence[str] = ()
    hypotheses: Sequence[str] = ()
    flags: Sequence[str] = ()
    """One more hypothesis, made of these. In a comparison, they apply to every model."""
    baseline: Sequence[str] = ()
    sessions: int | None = None
    iterations: int | str | None = None
    warmup: int | None = None
    threshold: float | None = None
    timeout_s: float | None = None
    objective: str | None = None
    pace: str | float | None = None
    dims: "Dims" = field(default_factory=dict)
    inputs: PathLike | None = None
    samples: "SamplesArgument | None" = None
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None
    preprocessor: PathLike | None = None
    pipeline: str | None = None
    op_libraries: Sequence[PathLike] = ()
    force: bool = False
    dry_run: bool = False
    resume: bool = False
    budget: str | float | None = None
    require_device: bool = False
    time_emulated: bool = False
    ep_library: PathLike | None = None
    shard: str | None = None
    scheduler: str | None = None
    workspace: Workspace = field(default_factory=Workspace.at)
    command: Sequence[str] = ()
    """The words after `sweep`, if a command asked."""

    @classmethod
    def of(cls, kind: str, given: Mapping[str, Any]) -> "Request":
        """Those of these keywords that are options. One name stands for a list of one."""
        defaults = {each.name: each.default for each in fields(cls)}
        options: dict[str, Any] = {
            key: [value] if defaults[key] == () and isinstance(value, str | os.PathLike) else value
            for key, value in given.items()
            if key in defaults and value is not None
        }
        options["workspace"] = Workspace.at(given.get("workspace"))
        return cls(kind, **options)


def parse_budget(budget: str | float | None) -> float:
    """Seconds, from a number of them or from text such as 2h, 90m or 1h30m."""
    if budget is None:
        return math.inf
    text = budget.lower().replace(" ", "") if isinstance(budget, str) else f"{budget:f}s"
    part = r"([0-9]+(?:\.[0-9]+)?)(h|min|m|s)"
    seconds = sum(float(amount) * _UNITS_S[unit] for amount, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or not seconds:
        raise SweepError(f"--budget '{budget}' is no duration. Write it as 2h, 90m or 45s.")
    return seconds


def parse_pace(pace: str | float | None) -> float | None:
    """Milliseconds, from a number of them or from text such as 33ms or 30fps."""
    if not isinstance(pace, str):
        return pace
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)(ms|s|fps|hz)", pace.lower().replace(" ", ""))
    if not found or not (number := float(found[1])):
        raise SweepError(f"--pace '{pace}' is no time between runs. Write it as 33ms or 30fps.")
    return {"ms": number, "s": number * 1000}.get(found[2], 1000 / number)
