"""`sweep.optimize`: apply flags to a model, check its outputs, and write it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import check_optim
from sweep.analysis.optimization import LimitMissed, Optimized, Preview
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError, SweepError
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.evaluate.status import BASELINE, Status
from sweep.files import safe_name
from sweep.graph.load import model_files, read_graph
from sweep.graph.traits import traits
from sweep.lab.entries import one_or_whole, with_one_size, with_samples_kept
from sweep.lab.optimize_workload import optimize_workload, session_notes
from sweep.lab.request import Request
from sweep.study.catalog import ModelEntry
from sweep.study.cell import observed
from sweep.study.journal import Journal
from sweep.study.observer import Observer
from sweep.study.plan import Flags
from sweep.study.prepare import set_up
from sweep.study.strategies.listed import checked
from sweep.study.task import Aim, CellTask, Options, Progress
from sweep.targets import CPU, Target, get_target
from sweep.targets.device import State
from sweep.transform.flags.parse import changes_graph, combine, is_lossy, parse_flags, suits
from sweep.transform.flags.recipe import spelled_out
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF, PINNED
from sweep.transform.output import input_files, require_model_destination, write_model
from sweep.transform.variant import Variant
from sweep.workload.dims import Dims, one_size
from sweep.workload.samples.load import SamplesArgument
from sweep.workload.snapshot import model_bytes
from sweep.workload.sources import expand, fetch
from sweep.workload.usercode import user_workers
from sweep.workspace import PathLike

_OPTIONS = Options(Protocol(timeout_s=24 * 3600), time_emulated=True)
"""The one build may take long, and no estimate of its cycles is wanted."""


@dataclass(frozen=True)
class _Made:
    setup: Setup
    variant: Variant
    journal: Journal
    """Empty where there was nothing to check."""


def optimize(
    model: PathLike | Sequence[PathLike],
    *,
    flags: Iterable[str] = (),
    target: str | None = None,
    output: PathLike | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: PathLike | None = None,
    samples: SamplesArgument | None = None,
    accuracy: str | Sequence[str] | Mapping[str, float] | None = None,
    preprocessor: PathLike | None = None,
    pipeline: str | None = None,
    op_libraries: PathLike | Sequence[PathLike] = (),
) -> Optimized:
    """Write the model with the flags applied, once its outputs agree with the original's.

    Without a flag, or with `no_` flags alone, the target's default rewrites apply (the CPU's
    without a target). `dims` pins dynamic axes. `inputs` is one set, for the check. `samples`
    calibrate and measure the accuracy, which `accuracy` limits, as in `{"cosine": 0.99}`.
    `output` defaults to `NAME_opt.onnx`, beside a model that is given as a file. A whole
    job becomes a folder. Raises
    SweepError, and writes nothing, where a flag cannot be applied, an exact flag changes the
    outputs, the target refuses the result, or it is ruined or not shown to meet a limit.
    """
    request = with_samples_kept(Request.of("optimize", locals()))
    device = get_target(target) if target else None
    asked = parse_flags(request.flags, device)
    source, workload = one_or_whole(request, model)
    if workload:
        return optimize_workload(workload, asked, device or CPU, output, _OPTIONS)
    file = fetch(source)
    (entry,) = with_one_size([ModelEntry(file.path.stem, source)], request)
    destination = Path(output) if output else _default_output(source, file.path)
    code = [limit.function.file for limit in entry.limits if limit.function]
    given = [file.source, inputs, samples, preprocessor, *code, *entry.op_libraries]
    require_model_destination(destination, input_files([file.path], given), named=bool(output))
    if traits(read_graph(file.path)).precompiled:
        raise ModelError(
            f"{file.path} is precompiled. Optimize the model that it was compiled from."
        )
    risks = _risks(file.path, device.name if device else None, entry.dims)
    chosen = _with_defaults(asked, device or CPU, risks)
    with cache.within_cap(), user_workers(), cache.scratch() as folder:
        made = _make(entry, chosen, device, folder)
        risky = [reason for flag in chosen for reason in risks.get(flag.partition("=")[0], ())]
        result = _result(made, chosen, device, file.path, destination, risky)
        found = result.accuracy
        is_ruined = found and found.ruined and made.setup.model.own_inputs
        if not (found and found.meets) and (entry.limits or is_ruined):
            raise LimitMissed(result.replace(written=False), has_limit=bool(entry.limits))
        external = len(model_files(made.setup.model.path)) > 1
        notes = write_model(made.variant.path, destination, external_data=external)
    return result.replace(notes=(*result.notes, *notes))


def _make(entry: ModelEntry, chosen: Flags, device: Target | None, folder: Path) -> _Made:
    """On the target, where accuracy is in question and it is there to run the model."""
    is_static = bool(entry.dims) or (device or CPU).needs_static_shapes
    flags = combine(spelled_out(chosen, device), [PINNED] * is_static)
    in_question = bool(entry.limits or entry.samples) or any(map(is_lossy, chosen))
    if device and in_question and connect(device, flags, None).device.state is not State.ABSENT:
        made = _study(entry, flags, device, None, in_question, folder)
        rejection = made.journal.entries[BASELINE].rejection
        if not (rejection and rejection.status is Status.SKIPPED):  # As a hazard to the device.
            return made
    portable = tuple(flag for flag in flags if suits(flag, CPU))
    absent = device.name if device and device is not CPU else None
    return _study(entry, portable, CPU, absent, in_question, folder)


def _study(
    entry: ModelEntry, flags: Flags, on: Target, absent: str | None, in_question: bool, folder: Path
) -> _Made:
    task = CellTask(entry, on.name, _OPTIONS, flags, {}, Aim.CHECK)
    setup = replace(set_up(task, folder), baseline_flags=flags, stands_in_for=absent)
    with Workers(setup.logs, setup.protocol.timeout_s) as workers:
        try:
            variant = workers.build(setup.model, flags, on)
        except WorkerFault as fault:
            raise _refusal(setup, fault.reason) from fault
        if variant.path == setup.model.path and not in_question:
            return _Made(setup, variant, Journal())
        observer = Observer(task, setup := with_reference(setup, workers), workers)
        *_, journal = observed(task, observer, partial(checked, ()), Journal(), Progress())
    fault_of = (journal.baseline or journal.entries[BASELINE]).rejection
    if fault_of and fault_of.status is Status.WRONG_OUTPUT:
        raise _refusal(setup, f"The changed model computes something else. {fault_of.reason}")
    if fault_of and fault_of.status is not Status.SKIPPED:
        raise _refusal(setup, f"The changed model does not run on {on.name}: {fault_of.reason}")
    return _Made(setup, variant, journal)


def _refusal(setup: Setup, reason: str) -> ModelError:
    """Guessed inputs may be why a model fails, so it says how to give real ones."""
    advice = setup.model.inputs.advice() or ""
    return ModelError(f"{reason.rstrip('.')}. Nothing was written. {advice}".strip())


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


def _with_defaults(asked: Flags, target: Target, risky: Collection[str]) -> Flags:
    if not all(flag.startswith(OFF) for flag in asked):
        return asked
    return combine((flag for flag in target.optimize_defaults if flag not in risky), asked)


def _result(
    made: _Made, flags: Flags, device: Target | None, model: Path, output: Path, risks: list[str]
) -> Optimized:
    setup, variant, entry = made.setup, made.variant, made.journal.baseline
    source, accuracy = setup.model, entry.accuracy if entry else None
    error = entry.candidate.facts.output_error if entry and entry.candidate else 0.0
    if accuracy and (accuracy.held_out or any(map(is_lossy, flags))):
        error = accuracy.error
    ruin = [accuracy.reason or ""] if accuracy and accuracy.ruined and not setup.limits else []
    broken = made.journal.entries[BASELINE].rejection if made.journal.held_off else None
    where = setup.target.name + " (emulated)" * setup.emulated
    return Optimized(
        model=str(model),
        output=str(output),
        target=device.name if device else None,
        changed=variant.path != source.path,
        flags=flags,
        matched=tuple(flag for flag in flags if flag in variant.matched),
        unmatched=tuple(f for f in flags if changes_graph(f) and f not in variant.matched),
        nodes_before=len(read_graph(source.path).graph.node),
        nodes_after=len(read_graph(variant.path).graph.node),
        size_mb_before=model_bytes(source.path) / 1e6,
        size_mb=model_bytes(variant.path) / 1e6,
        relative_error=error,
        accuracy=accuracy,
        measured_on=where if accuracy else None,
        notes=(
            *_notes(made, device),
            *(accuracy.notes if accuracy else ()),
            *session_notes(combine(flags, made.journal.held_off)),
        ),
        warnings=(
            *risks,
            *variant.warnings,
            *ruin,
            *([f"A default session computes it wrongly. {broken.reason}"] if broken else []),
        ),
    )


def _notes(made: _Made, device: Target | None) -> Iterator[str]:
    setup, inputs = made.setup, made.setup.model.inputs
    yield from (*inputs.notes, *setup.model.samples.notes, *made.variant.notes)
    yield from setup.reference.notes if setup.reference else ()
    if setup.stands_in_for and any(map(is_lossy, setup.baseline_flags)):
        yield f"It was not run on {setup.stands_in_for}, so the accuracy is the CPU's."
    if device and device.needs_static_shapes and inputs.dims:
        sizes = ", ".join(f"{name}={size}" for name, size in inputs.dims.items())
        yield f"{device.name} needs static shapes, so the file is pinned to {sizes}."


def _default_output(source: str, path: Path) -> Path:
    first = expand(source)[0]
    if first.source == str(path):
        return path.with_name(f"{path.stem}_opt.onnx")
    return Path(f"{safe_name(first.name.lower())}_opt.onnx")
