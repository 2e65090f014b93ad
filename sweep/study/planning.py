"""What a cell will try: its model's analysis and its knowledge, to its plan."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import applicable_flags
from sweep.analysis.records import Analysis
from sweep.device.supervisor import WorkerFault
from sweep.documents import read_json
from sweep.evaluate.setup import Setup, Workers, component_setup
from sweep.files import write_atomic
from sweep.graph.operators import Architecture
from sweep.results.records import Cell, Component
from sweep.study.plan import Configuration, Flags, default_hypotheses, plan
from sweep.study.task import Aim, CellTask
from sweep.targets import TARGETS
from sweep.transform.flags.components import component_of, foreign_component, scoped
from sweep.transform.flags.parse import flags_for, target_of
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.transform.variant import builder_key
from sweep.workload.pipelines.layout import Kind

_EVERY_FLAG = tuple(GRAPH_FLAGS)


@dataclass(frozen=True)
class Plan:
    cell: Cell
    """Its record, as far as that is known before anything runs."""
    configurations: tuple[Configuration, ...]
    prune: Callable[[Mapping[str, Flags]], list[Configuration]]
    """Plans more hypotheses in the same way."""
    components: Mapping[str, "Plan"] = field(default_factory=dict)
    """Of a workload, each with flags that do not name it."""


def plan_cell(task: CellTask, setup: Setup, workers: Workers) -> Plan:
    if setup.components:
        return _of_workload(task, setup, workers)
    model, target = setup.model, setup.target
    version = setup.connection.device.versions.get("onnxruntime")
    analysis = analyze_graph(model.path, [target.name], model.inputs.dims, version)
    hypotheses, notes = _hypotheses(task, setup, workers, analysis)
    cell = _described(task, setup, analysis, notes)

    def prune(hypotheses: Mapping[str, Flags]) -> list[Configuration]:
        known, force, precompiled = task.findings, task.force, model.traits.precompiled
        return plan(cell, target, hypotheses, analysis, known, force=force, precompiled=precompiled)

    rivals = (Configuration(rival.name, rival.flags) for rival in task.rivals)
    return Plan(cell, (*prune(hypotheses), *rivals), prune)


def _of_workload(task: CellTask, setup: Setup, workers: Workers) -> Plan:
    """The findings speak of the whole, and each component's analysis of the flags that it gets."""
    plans = {name: _of_component(task, setup, workers, name) for name in setup.components}
    workload = setup.model.workload
    assert workload and setup.recording
    layout, graphs = workload.layout, {name: own.cell.fingerprint for name, own in plans.items()}
    fingerprint = cache.key(graphs, layout.label, layout.kind is Kind.OWN and layout.function.text)
    whole = Analysis(architecture=Architecture.OTHER, unfold_blocks=0, fingerprint=fingerprint)
    idle = [name for name in workload.files if name not in plans]
    notes = [f"No recorded sample called {', '.join(idle)}, which stays as it is."] * bool(idle)
    if layout.unused:
        names = ", ".join(file.name for file in layout.unused[:3])
        notes.append(f"Sizes leave out the files that the job does not load, such as {names}.")
    notes += (f"{name}: {note}" for name, own in plans.items() for note in own.cell.notes)
    usage = setup.recording.usage
    components = (
        Component(name=name, source=layout.models[name].source, content=copy.content)
        for name, copy in workload.files.items()
    )
    cell = _described(task, setup, whole, notes).replace(
        architecture=None,
        pipeline=layout.label,
        components=tuple(
            each.replace(
                calls=round(usage[each.name].calls, 2),
                share=round(usage[each.name].share, 4),
                dims=plans[each.name].cell.dims,
            )
            if each.name in usage
            else each
            for each in components
        ),
    )

    def prune(hypotheses: Mapping[str, Flags]) -> list[Configuration]:
        known, names = task.findings, tuple(plans)
        found = plan(
            cell, setup.target, hypotheses, whole, known, force=task.force, components=names
        )
        return [_by_components(each, setup, plans) for each in found]

    hypotheses = dict(task.hypotheses or {})
    if task.hypotheses is None or task.aim is Aim.SEARCH:
        hypotheses = {n: f for n, f in hypotheses.items() if is_of_the_whole(f, plans)}
        for name, own in plans.items():
            for each in own.configurations:
                flags = scoped(name, each.flags)
                is_named = (task.hypotheses or {}).get(each.name) == flags
                hypotheses[each.name if is_named else f"{name}:{each.name}"] = flags
    rivals = (Configuration(rival.name, rival.flags) for rival in task.rivals)
    return Plan(cell, (*prune(hypotheses), *rivals), prune, plans)


def is_of_the_whole(flags: Flags, components: Collection[str]) -> bool:
    """No one component's plan has it."""
    moves = any(target_of(name, flags) for name in components)
    return (
        moves
        or len(set(map(component_of, flags))) > 1
        or bool(foreign_component(flags, components))
    )


def _of_component(task: CellTask, setup: Setup, workers: Workers, name: str) -> Plan:
    """A preflight tries nothing on the CPU, since this machine's says nothing of the device's."""
    own = component_setup(setup, name)
    listed = {
        n: f for n, f in (task.hypotheses or {}).items() if not is_of_the_whole(f, setup.components)
    }
    asked = {n: flags_for(name, flags, setup.baseline_flags) for n, flags in listed.items()}
    hypotheses = None if task.hypotheses is None else {n: f for n, f in asked.items() if f}
    is_blind = setup.preflight and not own.preflight
    known = task.findings if own.target.name == task.target else ()
    own_task = replace(task, target=own.target.name, rivals=(), findings=known)
    if is_blind:
        return plan_cell(replace(own_task, hypotheses={}, confined=True), own, workers)
    return plan_cell(replace(own_task, hypotheses=hypotheses), own, workers)


def _by_components(whole: Configuration, setup: Setup, plans: Mapping[str, Plan]) -> Configuration:
    for name, own in plans.items() if not whole.skip else ():
        if target_of(name, whole.flags):  # Its plan is for another target.
            continue
        asked = own.prune({whole.name: flags_for(name, whole.flags, setup.baseline_flags)})
        said = next(each for each in asked if each.name == whole.name)
        if said.flags and (said.skip or said.forced):
            return replace(said, flags=whole.flags, skip=said.skip and f"{name}: {said.skip}")
    return whole


def _described(task: CellTask, setup: Setup, analysis: Analysis, notes: list[str]) -> Cell:
    model, target = setup.model, setup.target
    if target.needs_static_shapes and model.traits.dynamic_shapes and not model.workload:
        notes = [f"{target.name} needs static shapes, so the model is pinned to these.", *notes]
    if setup.protocol.objective is not task.options.protocol.objective:
        notes = ["A preflight goes by its estimate of latency, whatever the objective.", *notes]
    return task.blank_cell().replace(
        source=model.source,
        content=model.content,
        fingerprint=analysis.fingerprint,
        architecture=str(analysis.architecture),
        tags=analysis.tags,
        seeded_weights=model.seeded,
        dims=model.inputs.dims,
        tokens=model.inputs.tokens,
        inputs=model.data_key if model.own_inputs else None,
        timeout_s=setup.protocol.timeout_s,
        baseline_flags=setup.baseline_flags,
        objective=setup.protocol.objective,
        pace_ms=setup.protocol.pace_ms,
        limits=tuple(map(str, setup.limits)),
        device=setup.connection.device,
        notes=(*model.inputs.notes, *model.samples.notes, *notes),
    )


def _hypotheses(
    task: CellTask, setup: Setup, workers: Workers, analysis: Analysis
) -> tuple[Mapping[str, tuple[str, ...]], list[str]]:
    traits, baseline = setup.model.traits, setup.baseline_flags
    asked = _EVERY_FLAG
    if task.aim is Aim.SEARCH and not task.confined:
        # A search asks about the other flags only once its recipes have given an answer.
        asked = setup.target.own_rewrites
    elif task.hypotheses is not None:
        return task.hypotheses, []
    try:
        flags, notes = flags_that_apply(setup, workers, asked), []
    except WorkerFault as fault:
        cache.require_whole(setup.model.path)
        flags, notes = [], [f"Cannot tell which optimizer flags apply: {fault.reason}"]
    usual = default_hypotheses(setup.target, analysis, flags, traits, baseline, setup.model.tokens)
    own = task.hypotheses or {}
    return usual | {name: each for name, each in own.items() if each not in usual.values()}, notes


def flags_that_apply(setup: Setup, workers: Workers, asked: Flags = _EVERY_FLAG) -> list[str]:
    """The flags that change what the target would run."""
    model = setup.model
    question = setup.target.name, model.inputs.dims, model.op_libraries, asked

    def make(folder: Path) -> None:
        flags = workers.builder.call(_applicable, model.path, *question)
        cache.require_whole(model.path)
        write_atomic(folder / "flags.json", json.dumps(flags))

    if model.traits.precompiled or not asked:
        return []
    key = cache.key(model.content, question, builder_key())
    return list(read_json(cache.entry("applicable", key, make) / "flags.json"))


def _applicable(
    path: Path, target: str, dims: dict[str, int], op_libraries: tuple[str, ...], asked: Flags
) -> list[str]:
    """Runs in the builder, to which a target travels by its name."""
    return applicable_flags(path, TARGETS[target], dims, op_libraries, asked)
