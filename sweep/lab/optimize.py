"""`sweep.optimize`: which flags to apply to a model or a whole job, and where to write it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import check_optim
from sweep.analysis.optimization import Optimized, Preview
from sweep.errors import ModelError, SweepError
from sweep.files import safe_name
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.lab.apply import apply_to_job, apply_to_model, is_one_file
from sweep.lab.entries import one_or_whole, with_samples_kept
from sweep.lab.outputs import files_read, require_new_folder
from sweep.lab.request import OPTIMIZE, Request, shows_options
from sweep.study.catalog import ModelEntry
from sweep.study.plan import Flags
from sweep.targets import CPU, Target, get_target
from sweep.transform.flags.parse import combine, parse_flags
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF
from sweep.transform.output import require_model_destination
from sweep.workload.dims import Dims, one_size
from sweep.workload.sources import expand, fetch
from sweep.workload.usercode import user_workers
from sweep.workspace import PathLike


@shows_options
def optimize(
    model: PathLike | Sequence[PathLike],
    *,
    target: str | None = None,
    output: PathLike | None = None,
    **options: Any,
) -> Optimized:
    """Write the model with the flags applied, once its outputs agree with the original's.

    Without a flag, or with `no_` flags alone, the target's default rewrites apply (the CPU's
    without a target). `dims` pins dynamic axes. `inputs` is one set, for the check. `samples`
    calibrate and measure the accuracy, which `accuracy` limits, as in `{"cosine": 0.99}`.
    `output` defaults to `NAME_opt.onnx`, beside a model that is given as a file. A whole job
    becomes a folder. Raises SweepError, and writes nothing, where a flag cannot be applied, an
    exact flag changes the outputs, the target refuses the result, or it is ruined or not shown
    to meet a limit.
    """
    request = with_samples_kept(Request.of(OPTIMIZE, options, models=model))
    device = get_target(target) if target else None
    asked, (entry,) = parse_flags(request.flags, device), one_or_whole(request)
    destination = _destination(entry, output)
    with cache.within_cap(), user_workers(), cache.scratch() as folder:
        if entry.pipeline:
            flags = _with_defaults(asked, device or CPU)
            return apply_to_job(entry, flags, device or CPU, destination, folder)
        if traits(read_graph(path := fetch(entry.source).path)).precompiled:
            raise ModelError(
                f"{path} is precompiled. Optimize the model that it was compiled from."
            )
        risks = _risks(path, device.name if device else None, entry.dims)
        flags = _with_defaults(asked, device or CPU, risks)
        risky = [reason for flag in flags for reason in risks.get(flag.partition("=")[0], ())]
        return apply_to_model(entry, flags, device, destination, folder, risky)


def preview(model: str, flags: Iterable[str], target: str | None, sizes: Dims) -> Preview:
    """What each flag, or each of the given ones, would do to the model. Writes nothing."""
    only = parse_flags(flags, get_target(target) if target else None)
    if others := [flag for flag in only if flag not in GRAPH_FLAGS]:
        raise SweepError(f"--check-optim tries fusions and rewrites alone. Leave out {others[0]}.")
    dims, path = one_size(sizes), fetch(model).path
    found = check_optim(path, dims=dims, only=only)
    risks = _risks(path, target, dims)
    warnings = (reason for flag in risks if not only or flag in only for reason in risks[flag])
    return Preview(optimizations=found, warnings=tuple(warnings))


def _risks(path: Path, target: str | None, dims: Mapping[str, int] | None) -> dict[str, list[str]]:
    """The analyzer's reasons against each flag: on the target, or else on any."""
    risks: dict[str, list[str]] = {}
    for skips in analyze_graph(path, [target] if target else [], dims).skip_sets.values():
        for flag, reason in skips.items():
            if reason not in risks.setdefault(flag, []):
                risks[flag].append(reason)
    return risks


def _with_defaults(asked: Flags, target: Target, risky: Collection[str] = ()) -> Flags:
    if not all(flag.startswith(OFF) for flag in asked):
        return asked
    return combine((flag for flag in target.optimize_defaults if flag not in risky), asked)


def _destination(entry: ModelEntry, output: PathLike | None) -> Path:
    name = f"{safe_name(entry.name.lower())}_opt"
    if not is_one_file(entry):
        require_new_folder(folder := Path(output or name), "the job with -o")
        return folder
    model = fetch(entry.source).path
    is_local = expand(entry.source)[0].source == str(model)
    default = model.with_name(f"{model.stem}_opt.onnx") if is_local else f"{name}.onnx"
    file = Path(output or default)
    require_model_destination(file, files_read([entry], [model]), named=bool(output))
    return file
