"""The public functions that sweep, tune and compare. Their keywords are the commands' options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sweep.lab.request import COMPARE, RUN, TUNE, Request
from sweep.workspace import PathLike

if TYPE_CHECKING:  # `sweep --help` reads these signatures, and must load nothing heavy.
    from sweep.results.records import Results
    from sweep.study.task import Progress
    from sweep.workload.dims import Dims
    from sweep.workload.samples.load import SamplesArgument


def perform(request: Request, progress: Progress | None = None) -> Results:
    from sweep.lab.loop import execute
    from sweep.lab.order import make_order
    from sweep.study.task import Progress

    return execute(make_order(request), progress or Progress())


def run(
    catalog: PathLike | None = None,
    *,
    models: PathLike | Sequence[PathLike] = (),
    targets: str | Sequence[str] = (),
    hypotheses: str | Sequence[str] = (),
    flags: str | Sequence[str] = (),
    baseline: str | Sequence[str] = (),
    sessions: int | None = None,
    iterations: int | str | None = None,
    warmup: int | None = None,
    threshold: float | None = None,
    timeout_s: float | None = None,
    dims: Dims | None = None,
    inputs: PathLike | None = None,
    op_libraries: PathLike | Sequence[PathLike] = (),
    force: bool = False,
    dry_run: bool = False,
    resume: bool = False,
    budget: str | float | None = None,
    require_device: bool = False,
    time_emulated: bool = False,
    ep_library: PathLike | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    workspace: PathLike | None = None,
    samples: SamplesArgument | None = None,
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None,
    preprocessor: PathLike | None = None,
    pipeline: str | None = None,
    objective: str | None = None,
    pace: str | float | None = None,
    _progress: Progress | None = None,
) -> Results:
    """Sweep a catalog or some models, as `sweep run` does, and return the results document.

    A model that cannot be swept has an `error` in its cell. Bad arguments raise SweepError.
    """
    return perform(Request.of(RUN, locals()), _progress)


def tune(
    models: PathLike | Sequence[PathLike] = (),
    *,
    catalog: PathLike | None = None,
    samples: SamplesArgument | None = None,
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None,
    preprocessor: PathLike | None = None,
    pipeline: str | None = None,
    objective: str | None = None,
    pace: str | float | None = None,
    targets: str | Sequence[str] = (),
    baseline: str | Sequence[str] = (),
    hypotheses: str | Sequence[str] = (),
    dims: Dims | None = None,
    inputs: PathLike | None = None,
    op_libraries: PathLike | Sequence[PathLike] = (),
    budget: str | float | None = None,
    iterations: int | str | None = None,
    resume: bool = False,
    force: bool = False,
    require_device: bool = False,
    time_emulated: bool = False,
    workspace: PathLike | None = None,
    _progress: Progress | None = None,
) -> Results:
    """Search for the fastest configuration within the accuracy limits, as `sweep tune` does.

    Ctrl-C ends the search, and the results so far are returned with `run.complete` false.
    """
    return perform(Request.of(TUNE, locals()), _progress)


def compare(
    models: Sequence[PathLike],
    *,
    targets: str | Sequence[str] = "cpu",
    flags: str | Sequence[str] = (),
    sessions: int | None = None,
    iterations: int | str | None = None,
    warmup: int | None = None,
    threshold: float | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: PathLike | None = None,
    require_device: bool = False,
    time_emulated: bool = False,
    workspace: PathLike | None = None,
    samples: SamplesArgument | None = None,
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None,
    preprocessor: PathLike | None = None,
    pipeline: str | None = None,
    op_libraries: PathLike | Sequence[PathLike] = (),
    _progress: Progress | None = None,
) -> Results:
    """Time models against the first of them, as `sweep compare` does. `flags` apply to all."""
    return perform(Request.of(COMPARE, locals()), _progress)
