"""A cell's fixed facts, from its task."""

from dataclasses import replace
from pathlib import Path

from sweep.errors import ModelError
from sweep.evaluate.setup import Model, Setup, baseline_for, connect
from sweep.graph.load import read_graph
from sweep.objective import Objective
from sweep.results.store import LOGS_FOLDER
from sweep.study.catalog import ModelEntry, Rival
from sweep.study.task import CellTask
from sweep.study.workloads import model_with, prepare_workload, with_components
from sweep.targets import TARGETS, Target
from sweep.targets.detect import Connection
from sweep.targets.device import State
from sweep.transform.flags.components import foreign_component
from sweep.transform.flags.registry import PINNED
from sweep.workload.inputs import make_inputs
from sweep.workload.samples.load import load_samples
from sweep.workload.snapshot import snapshot
from sweep.workload.sources import fetch


def connection_of(task: CellTask) -> Connection:
    return connect(TARGETS[task.target], task.baseline, task.options.ep_library)


def logs_of(task: CellTask, folder: Path) -> Path:
    return folder / LOGS_FOLDER / task.file_name


def set_up(task: CellTask, folder: Path) -> Setup:
    """All but the reference, which takes a worker."""
    model, connection = model_of(task), connection_of(task)
    preflight = connection.device.state is State.EMULATED and not task.options.time_emulated
    untimed = {"objective": Objective.LATENCY, "pace_ms": None} if preflight else {}
    setup = Setup(
        model,
        connection,
        _baseline_flags(model, task.baseline),
        task.options.protocol.replace(**untimed),
        logs_of(task, folder),
        limits=task.model.limits,
        preflight=preflight,
        force=task.force is True,
        ep_library=task.options.ep_library,
    )
    return with_components(setup)


def _baseline_flags(model: Model, flags: tuple[str, ...]) -> tuple[str, ...]:
    if reason := foreign_component(flags, model.workload.files if model.workload else ()):
        raise ModelError(f"{model.source}: {reason}")
    return flags if model.workload else baseline_for(model.traits, flags)


def set_up_rival(setup: Setup, rival: Rival) -> Setup:
    target = TARGETS[rival.target] if rival.target else setup.target
    model = prepare_model(rival.model, rival.model.source_on(target.name), target)
    connection = connect(target, rival.flags, setup.ep_library) if rival.target else None
    own = replace(setup, model=model, connection=connection or setup.connection, baseline_flags=())
    return with_components(replace(own, recording=None, components={}))


def model_of(task: CellTask) -> Model:
    return prepare_model(task.model, task.source, TARGETS[task.target], PINNED in task.baseline)


def prepare_model(entry: ModelEntry, source: str, target: Target, pinned: bool = False) -> Model:
    if entry.pipeline:
        return prepare_workload(entry, source)
    file = fetch(source)
    file = replace(file, path=entry.copies.get("", file.path))
    read_graph(file.path)  # So that what is wrong with it is said of the user's file.
    copy = snapshot(file.path)
    graph = read_graph(copy.path)
    inputs, samples = load_samples(
        graph,
        file,
        dims=entry.dims,
        inputs=entry.inputs,
        samples=entry.samples,
        preprocessor=entry.preprocessor,
        one_size=pinned or target.needs_static_shapes,
    )
    if entry.phase_dims:
        inputs = make_inputs(graph, {**entry.dims, **entry.phase_dims})
    return model_with(file, copy, graph, inputs, samples, entry.op_libraries)
