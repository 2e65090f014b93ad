"""The public functions that sweep, tune and compare."""

from collections.abc import Mapping, Sequence

from sweep.lab.loop import execute
from sweep.lab.request import COMPARE, TUNE, Request, make_order
from sweep.results.records import Results
from sweep.study.task import Progress
from sweep.workload.dims import Dims
from sweep.workload.samples.load import SamplesArgument
from sweep.workspace import PathLike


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
    objective: str | None = None,
    pace: str | float | None = None,
    _progress: Progress | None = None,
) -> Results:
    """Sweep a catalog or some models, as `sweep run` does, and return the results document.

    A model that cannot be swept has an `error` in its cell. Bad arguments raise SweepError.
    """
    return execute(make_order(Request.of("run", locals())), _progress or Progress())


def tune(
    models: PathLike | Sequence[PathLike] = (),
    *,
    catalog: PathLike | None = None,
    samples: SamplesArgument | None = None,
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None,
    preprocessor: PathLike | None = None,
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
    return execute(make_order(Request.of(TUNE, locals())), _progress or Progress())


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
    _progress: Progress | None = None,
) -> Results:
    """Time models against the first of them, as `sweep compare` does. `flags` apply to all."""
    return execute(make_order(Request.of(COMPARE, locals())), _progress or Progress())
