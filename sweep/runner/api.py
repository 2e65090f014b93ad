"""The public functions that sweep, tune and compare."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from sweep.catalog import RESERVED, ModelEntry
from sweep.cell.prepare import prepare_model
from sweep.cell.task import CellTask, Options, Rival
from sweep.errors import SweepError, choose
from sweep.flags.parse import parse_flags
from sweep.models.dims import Dims
from sweep.models.samples import SamplesArgument
from sweep.models.sources import expand, unique_names
from sweep.objective import Objective
from sweep.protocol import Protocol
from sweep.report.progress import Progress
from sweep.results.records import Results
from sweep.runner.loop import TUNE, Order, execute
from sweep.runner.request import Request, make_order, override, parse_pace, with_inputs
from sweep.targets import CPU, get_target
from sweep.workspace import PathLike, Workspace

T = TypeVar("T", bound=PathLike)


def _many(values: T | Sequence[T]) -> Sequence[T]:
    """One name stands for a list of one, not for its letters."""
    return values if isinstance(values, Sequence) and not isinstance(values, str) else [values]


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
    if scheduler and ep_library:
        raise SweepError("--ep-library names a file here. On Dask, add a runtime on each worker.")
    request = Request(
        catalog,
        _many(models),
        _many(targets),
        _many(hypotheses),
        _many(flags),
        _many(baseline),
        {
            "sessions": sessions,
            "iterations": iterations,
            "warmup": warmup,
            "threshold": threshold,
            "timeout_s": timeout_s,
            "objective": objective and choose("objective", objective, Objective),
            "pace_ms": parse_pace(pace),
        },
        dims or {},
        inputs,
        _many(op_libraries),
        force,
        Options(Protocol(), dry_run, require_device, time_emulated, _library(ep_library)),
        budget,
        resume,
        shard,
        scheduler,
        samples,
        accuracy,
        preprocessor,
    )
    place = Workspace.at(workspace)
    return execute(make_order("run", request, place), place, _progress or Progress())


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
    if catalog is None and not _many(models):
        raise SweepError("No model is given. Name an ONNX file, hf:REPO or zoo:NAME, or a catalog.")
    request = Request(
        catalog,
        _many(models),
        _many(targets),
        _many(hypotheses),
        baseline=_many(baseline),
        protocol={
            "iterations": iterations,
            "objective": objective and choose("objective", objective, Objective),
            "pace_ms": parse_pace(pace),
        },
        dims=dims or {},
        inputs=inputs,
        op_libraries=_many(op_libraries),
        force=force,
        options=Options(require_device=require_device, time_emulated=time_emulated),
        budget=budget,
        resume=resume,
        samples=samples,
        accuracy=accuracy,
        preprocessor=preprocessor,
    )
    place = Workspace.at(workspace)
    return execute(make_order(TUNE, request, place), place, _progress or Progress())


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
    refs = unique_names(ref for model in _many(models) for ref in expand(str(model)))
    if len(refs) < 2:
        raise SweepError("compare needs two models or more. The first is the baseline.")
    request = Request(
        dims=dims or {},
        inputs=inputs,
        samples=samples,
        accuracy=accuracy,
        preprocessor=preprocessor,
    )
    first, *others = with_inputs((ModelEntry(ref.name, ref.source) for ref in refs), request)
    for entry in (first, *others):
        prepare_model(entry, entry.source, CPU)  # A bad file is found before anything is written.
    common = parse_flags(_many(flags))
    rivals = tuple(Rival(m.name + ".onnx" * (m.name in RESERVED), m, common) for m in others)
    changes = {"sessions": sessions, "iterations": iterations, "warmup": warmup}
    protocol = override(Protocol(), {**changes, "threshold": threshold})
    options = Options(protocol, False, require_device, time_emulated)
    names = dict.fromkeys(get_target(name).name for name in _many(targets))
    tasks = [CellTask(first, t, options, common, {}, required=True, rivals=rivals) for t in names]
    return execute(
        Order("compare", tasks, options), Workspace.at(workspace), _progress or Progress()
    )


def _library(path: PathLike | None) -> str | None:
    if path is not None and not Path(path).is_file():
        raise SweepError(f"Cannot find the provider library {path}. Check the path.")
    return None if path is None else str(Path(path).absolute())
