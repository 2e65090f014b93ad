"""`sweep.optimize`: apply flags to a model, check its outputs, and write it."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import check_optim
from sweep.analysis.fidelity import Conversion, Fidelity, verify
from sweep.analysis.optimization import LimitMissed, Optimized, Preview
from sweep.build.output import input_files, require_model_destination, write_model
from sweep.build.variant import Variant
from sweep.check.accuracy.limits import parse_limits
from sweep.errors import ModelError, SweepError
from sweep.files import safe_name
from sweep.flags.parse import changes_graph, combine, parse_flags
from sweep.flags.registry import GRAPH_FLAGS, OFF, PINNED
from sweep.flags.settings import session_settings
from sweep.graph.load import model_files, read_graph
from sweep.graph.traits import traits
from sweep.models.dims import one_size, require_axes
from sweep.models.inputs import Inputs
from sweep.models.samples import SamplesArgument, load_samples
from sweep.models.shapes import open_axes
from sweep.models.snapshot import model_bytes, snapshot
from sweep.models.sources import expand, fetch
from sweep.targets import CPU, Target, get_target
from sweep.usercode import user_workers

PathLike = str | os.PathLike[str]


def optimize(
    model: PathLike,
    *,
    flags: Iterable[str] = (),
    target: str | None = None,
    output: PathLike | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: PathLike | None = None,
    samples: SamplesArgument | None = None,
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None,
    preprocessor: PathLike | None = None,
) -> Optimized:
    """Write the model with the flags applied, once its outputs agree with the original's.

    Without a flag, or with `no_` flags alone, the target's default rewrites apply (the CPU's
    without a target). `dims` pins dynamic axes. `inputs` is one set, for the check. `samples`
    calibrate and measure the accuracy, which `accuracy` limits, as in `{"cosine": 0.99}`.
    `output` defaults to `NAME_opt.onnx`, beside a model that is given as a file. Raises
    SweepError, and writes nothing, where a flag cannot be applied, an exact flag changes the
    outputs, or a limit is missed.
    """
    device = get_target(target) if target else None
    asked = parse_flags([flags] if isinstance(flags, str) else flags, device)
    limits = parse_limits(accuracy or ())
    file = fetch(os.fspath(model))
    destination = Path(output) if output else _default_output(os.fspath(model), file.path)
    metrics = [limit.function.file for limit in limits if limit.function]
    read = input_files([file.path], [file.source, inputs, samples, preprocessor, *metrics])
    require_model_destination(destination, read, named=bool(output))
    graph, dims = read_graph(file.path), one_size(dims)
    require_axes(dims, [open_axes(graph)])
    if traits(graph).precompiled:
        raise ModelError(
            f"{file.path} is precompiled. Optimize the model that it was compiled from."
        )

    risks = _risks(file.path, device.name if device else None, dims)
    chosen = _with_defaults(asked, device or CPU, risks)
    is_static = bool(dims) or PINNED in chosen or (device or CPU).needs_static_shapes
    with cache.within_cap(), user_workers():
        source = snapshot(file.path)
        timed, stored = load_samples(
            read_graph(source.path),
            file,
            dims=dims,
            inputs=Path(inputs) if inputs else None,
            samples=samples,
            preprocessor=Path(preprocessor) if preprocessor else None,
            one_size=is_static,
        )
        pins = is_static or timed.must_pin
        order = Conversion(source, file.seeded, chosen, device, pins, timed, stored, limits)
        with _advising(timed):
            variant = order.build(chosen)
            fidelity = verify(order, variant)
        risky = [reason for flag in chosen for reason in risks.get(flag.partition("=")[0], ())]
        result = _result(order, variant, fidelity, file.path, destination, risky)
        if limits and not (result.accuracy and result.accuracy.meets):
            raise LimitMissed(result.replace(written=False))
        external = len(model_files(source.path)) > 1
        notes = write_model(variant.path, destination, external_data=external)
    return result.replace(notes=(*result.notes, *notes))


def preview(
    model: PathLike,
    *,
    flags: Iterable[str] = (),
    target: str | None = None,
    dims: Mapping[str, int] | None = None,
) -> Preview:
    """What each flag, or each of the given ones, would do to the model. Writes nothing."""
    only = parse_flags(flags, get_target(target) if target else None)
    if others := [flag for flag in only if flag not in GRAPH_FLAGS]:
        raise SweepError(f"--check-optim tries fusions and rewrites alone. Leave out {others[0]}.")
    path = fetch(os.fspath(model)).path
    found = check_optim(path, dims=dims, only=only)
    risks = _risks(path, target and get_target(target).name, dims)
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


def _with_defaults(
    asked: tuple[str, ...], target: Target, risky: Collection[str]
) -> tuple[str, ...]:
    if not all(flag.startswith(OFF) for flag in asked):
        return asked
    return combine((flag for flag in target.optimize_defaults if flag not in risky), asked)


def _result(
    order: Conversion,
    variant: Variant,
    fidelity: Fidelity,
    model: Path,
    output: Path,
    risks: Sequence[str],
) -> Optimized:
    notes = (*order.inputs.notes, *order.samples.notes, *variant.notes, *fidelity.notes)
    return Optimized(
        model=str(model),
        output=str(output),
        target=order.target.name if order.target else None,
        changed=variant.path != order.source.path,
        flags=order.flags,
        matched=variant.matched,
        unmatched=tuple(f for f in order.flags if changes_graph(f) and f not in variant.matched),
        nodes_before=len(read_graph(order.source.path).graph.node),
        nodes_after=len(read_graph(variant.path).graph.node),
        size_mb_before=model_bytes(order.source.path) / 1e6,
        size_mb=model_bytes(variant.path) / 1e6,
        relative_error=fidelity.relative_error,
        accuracy=fidelity.accuracy,
        measured_on=fidelity.measured_on,
        notes=(*notes, *_shape_notes(order), *_session_notes(order.flags)),
        warnings=(*risks, *variant.warnings, *fidelity.warnings),
    )


@contextmanager
def _advising(inputs: Inputs) -> Iterator[None]:
    """Guessed inputs may be why a model fails, so a refusal says how to give real ones."""
    try:
        yield
    except ModelError as error:
        message = f"{str(error).rstrip('.')}. Nothing was written. {inputs.advice() or ''}"
        raise ModelError(message.strip()) from error


def _shape_notes(order: Conversion) -> list[str]:
    if not (order.target and order.target.needs_static_shapes and order.inputs.dims):
        return []
    sizes = ", ".join(f"{name}={size}" for name, size in order.inputs.dims.items())
    return [f"{order.target.name} needs static shapes, so the file is pinned to {sizes}."]


def _session_notes(flags: Sequence[str]) -> list[str]:
    """A file cannot hold what a flag asks of the session."""
    notes = []
    if disabled := session_settings(flags).disabled:
        notes.append(f"To hold them off, load it with disabled_optimizers={list(disabled)}.")
    options = (f for f in flags if not changes_graph(f) and not f.startswith((OFF, "disable=")))
    if listed := ", ".join(options):
        notes.append(f"Not in the file, so set these in the session that loads it: {listed}.")
    return notes


def _default_output(source: str, path: Path) -> Path:
    first = expand(source)[0]
    if first.source == str(path):
        return path.with_name(f"{path.stem}_opt.onnx")
    return Path(f"{safe_name(first.name.lower())}_opt.onnx")
