"""`sweep.optimize`: apply flags to a model, check its outputs, and write it."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import check_optim
from sweep.analysis.optimization import Optimized, Preview
from sweep.build.draft import Draft, data_file
from sweep.build.variant import Variant, build_variant
from sweep.errors import ModelError, SweepError
from sweep.files import replace, safe_name, writing
from sweep.flags.parse import changes_graph, combine, parse_flags
from sweep.flags.registry import GRAPH_FLAGS, OFF
from sweep.flags.settings import session_settings
from sweep.graph.hashing import content_hash
from sweep.graph.load import model_files, read_graph
from sweep.graph.traits import traits
from sweep.models.inputs import Inputs, make_inputs
from sweep.models.sources import expand, fetch
from sweep.targets import CPU, get_target

PathLike = str | os.PathLike[str]


def optimize(
    model: PathLike,
    *,
    flags: Iterable[str] = (),
    target: str | None = None,
    output: PathLike | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: PathLike | None = None,
) -> Optimized:
    """Write the model with the flags applied, once its outputs agree with the original's.

    Without a flag, or with `no_` flags alone, the target's default rewrites apply (the CPU's
    without a target). `dims` pins dynamic axes. `inputs` is an .npz file for the check and for
    calibration. `output` defaults to `NAME_opt.onnx`, beside a model that is given as a file.
    Raises SweepError, and writes nothing, where a flag cannot be applied or changes the outputs.
    """
    device = get_target(target) if target else None
    asked = parse_flags([flags] if isinstance(flags, str) else flags, device)
    path = fetch(os.fspath(model)).path
    own_inputs = Path(inputs) if inputs else None
    destination = Path(output) if output else _default_output(os.fspath(model), path)
    _require_apart(destination, [*model_files(path), *filter(None, [own_inputs])])
    if traits(read_graph(path)).precompiled:
        raise ModelError(f"{path} is precompiled. Optimize the model that it was compiled from.")

    risks = _risks(path, device.name if device else None, dims)
    chosen = asked
    if all(flag.startswith(OFF) for flag in asked):
        safe = (flag for flag in (device or CPU).optimize_defaults if flag not in risks)
        chosen = combine(safe, asked)
    result = _build_and_write(path, chosen, destination, dims or {}, own_inputs)
    warnings = [reason for flag in chosen for reason in risks.get(flag.partition("=")[0], ())]
    return result.replace(target=device and device.name, warnings=tuple(warnings))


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


def _build_and_write(
    path: Path, flags: Sequence[str], output: Path, dims: Mapping[str, int], own: Path | None
) -> Optimized:
    original, graph, content = path, read_graph(path), content_hash(path)
    inputs = make_inputs(graph, dims, own)
    shapes = inputs.shapes if dims or inputs.must_pin else None
    with cache.scratch() as scratch, _advising(inputs):
        inputs.save(saved := scratch / "inputs.npz")
        variant = build_variant(
            path, flags, content=content, shapes=shapes, calibration=[saved], own_inputs=bool(own)
        )
        # A file that states a size of 0 runs on no inputs until it is pinned.
        if inputs.must_pin:
            original = build_variant(path, (), content=content, shapes=shapes).path
        error = _check(original, variant, saved)
    _write(variant.path, output, external_data=len(model_files(path)) > 1)
    return Optimized(
        model=str(path),
        output=str(output),
        changed=variant.path != path,
        flags=tuple(flags),
        matched=variant.matched,
        unmatched=tuple(f for f in flags if changes_graph(f) and f not in variant.matched),
        nodes_before=len(graph.graph.node),
        nodes_after=len(read_graph(output).graph.node),
        relative_error=error,
        notes=(*inputs.notes, *variant.notes, *_session_notes(flags)),
    )


def _check(original: Path, variant: Variant, inputs: Path) -> float | None:
    """The relative error of the variant. A loss that was asked for is reported, not judged."""
    from sweep.check.outputs import check_same

    exact = all(GRAPH_FLAGS[flag].exact for flag in variant.matched if flag in GRAPH_FLAGS)
    error: float | None = 0.0
    if variant.exact_path != original:
        error = check_same(original, variant.exact_path, inputs, judge=exact)
    if variant.path != variant.exact_path:
        error = check_same(original, variant.path, inputs, judge=False)
    if not math.isfinite(error or 0):
        raise ModelError("The changed model gives other shapes, or NaN or infinity elsewhere.")
    return error


@contextmanager
def _advising(inputs: Inputs) -> Iterator[None]:
    """Guessed inputs may be why a model fails, so a refusal says how to give real ones."""
    try:
        yield
    except ModelError as error:
        message = f"{str(error).rstrip('.')}. Nothing was written. {inputs.advice() or ''}"
        raise ModelError(message.strip()) from error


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


def _require_apart(output: Path, sources: Sequence[Path]) -> None:
    """By identity, not by name: links and letter case give a file many names."""
    with writing(output):
        if output.is_dir() or not output.name:
            raise SweepError(f"{output} is a folder. Give -o a file name, such as out.onnx.")
        for file in (output, data_file(output)):
            for source in sources:
                if file.exists() and source.exists() and file.samefile(source):
                    raise SweepError(
                        f"Writing {file} would overwrite the input. Choose another -o."
                    )


def _write(built: Path, output: Path, *, external_data: bool) -> None:
    """Whole or not at all: the files are made beside the output, and then moved."""
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".sweep-", dir=output.parent) as folder:
            draft = Path(folder) / output.name
            if external_data or len(model_files(built)) > 1:
                Draft.read(built).save(draft, external_data=True)
            else:
                shutil.copyfile(built, draft)
            if data_file(draft).exists():
                replace(data_file(draft), data_file(output))
            replace(draft, output)
