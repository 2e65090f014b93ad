"""What was asked for: the options of a command as one record. It imports nothing heavy."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

from sweep.errors import SweepError, unknown
from sweep.workspace import PathLike, Workspace

if TYPE_CHECKING:
    from sweep.workload.dims import Dims
    from sweep.workload.samples.load import SamplesArgument

RUN, TUNE, COMPARE, NIGHTLY = "run", "tune", "compare", "nightly"
OPTIMIZE, EXPLAIN, BISECT = "optimize", "explain", "bisect"

_CELLS = ("catalog", "models", "targets", "hypotheses")
_DATA = ("samples", "inputs", "dims", "preprocessor", "op_libraries")
_JOB = (*_DATA, "pipeline", "accuracy")
_SEARCH = ("baseline", "objective", "pace", "force", "time_emulated")
_TIMING = ("sessions", "iterations", "warmup", "threshold")
_RECORDED = ("budget", "resume", "require_device", "workspace")
_RUN_ONLY = ("timeout_s", "dry_run", "ep_library", "shard", "scheduler")
OPTIONS = {
    RUN: (*_CELLS, "flags", *_JOB, *_SEARCH, *_TIMING, *_RUN_ONLY, *_RECORDED),
    TUNE: (*_CELLS, *_JOB, *_SEARCH, "iterations", *_RECORDED),
    COMPARE: (*_JOB, "targets", "flags", *_TIMING, "require_device", "time_emulated", "workspace"),
    NIGHTLY: (*_CELLS, *_JOB, "sessions", "iterations", *_RECORDED),
    OPTIMIZE: ("flags", *_JOB),
    EXPLAIN: ("flags", "baseline", *_DATA, "pipeline"),
    BISECT: ("targets", "flags", "baseline", *_DATA, "threshold", "timeout_s", "workspace"),
}
"""The fields of `Request` that each command takes, in a terminal and in Python."""

_UNITS_S = {"h": 3600, "m": 60, "min": 60, "s": 1}
Function = TypeVar("Function", bound=Callable[..., object])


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
    def of(cls, kind: str, options: Mapping[str, Any], **named: Any) -> "Request":
        """From the arguments of a public function. One name stands for a list of one."""
        for name in options.keys() - OPTIONS[kind]:
            raise TypeError(f"sweep.{kind}(): {unknown('keyword', name, OPTIONS[kind])}")
        lists = {each.name for each in fields(cls) if each.default == ()}
        given: dict[str, Any] = {
            name: [value] if name in lists and isinstance(value, str | os.PathLike) else value
            for name, value in {**options, **named}.items()
            if value is not None
        }
        given["workspace"] = Workspace.at(given.get("workspace"))
        return cls(kind, **given)


def shows_options(function: Function) -> Function:
    """Spell out the `**options` of a public function, for `help` and for completion."""
    signature, known = inspect.signature(function), Request.__dataclass_fields__
    listed = {p.name: p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD}
    for option in (known[name] for name in OPTIONS[function.__name__] if name not in listed):
        listed[option.name] = inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(Request, option.name, None),
            annotation=PathLike | None if option.type is Workspace else option.type,
        )
    vars(function)["__signature__"] = signature.replace(parameters=[*listed.values()])
    return function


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
