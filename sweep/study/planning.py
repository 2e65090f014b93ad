"""What a cell will try: its model's analysis and its knowledge, to its plan."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import applicable_flags
from sweep.analysis.records import Analysis
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.cached import cached_json
from sweep.evaluate.setup import Setup, Workers, component_setup
from sweep.files import stamps
from sweep.graph.operators import Architecture
from sweep.results.records import Cell, Component
from sweep.study.plan import Configuration, Flags, Plan, default_hypotheses
from sweep.study.task import Aim, CellTask
from sweep.targets import TARGETS
from sweep.transform.flags.components import component_of, foreign_component, scoped
from sweep.transform.flags.parse import flags_for, target_of
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.transform.variant import builder_key
from sweep.workload.pipelines.layout import Kind

_EVERY_FLAG = tuple(GRAPH_FLAGS)


def plan_cell(task: CellTask, setup: Setup, workers: Workers) -> Plan:
    model, target = setup.model, setup.target
    parts = {name: _of_component(task, setup, workers, name) for name in setup.components}
    if parts:
        analysis = Analysis(architecture=Architecture.OTHER, unfold_blocks=0)
        cell, hypotheses = _workload_cell(task, setup, parts), _workload_hypotheses(task, parts)
    else:
        version = setup.connection.device.versions.get("onnxruntime")
        analysis = analyze_graph(model.path, [target.name], model.inputs.dims, version)
        hypotheses, notes = _hypotheses(task, setup, workers, analysis)
        cell = _described(task, setup, notes).replace(
            fingerprint=analysis.fingerprint,
            architecture=str(analysis.architecture),
            tags=analysis.tags,
        )
    rivals = [Configuration(rival.name, rival.flags) for rival in task.rivals]
    known, precompiled = task.findings, model.traits.precompiled and not parts
    return Plan(cell, target, hypotheses, analysis, known, task.force, precompiled, rivals, parts)


def _workload_cell(task: CellTask, setup: Setup, parts: Mapping[str, Plan]) -> Cell:
    workload, recording = setup.model.workload, setup.recording
    assert workload and recording
    layout, graphs = workload.layout, {name: own.cell.fingerprint for name, own in parts.items()}
    idle = [name for name in workload.files if name not in parts]
    notes = [f"No recorded sample called {', '.join(idle)}, which stays as it is."] * bool(idle)
    if layout.unused:
        names = ", ".join(file.name for file in layout.unused[:3])
        notes.append(f"Sizes leave out the files that the job does not load, such as {names}.")
    notes += (f"{name}: {note}" for name, own in parts.items() for note in own.cell.notes)
    components = {
        name: Component(name=name, source=layout.models[name].source, content=copy.content)
        for name, copy in workload.files.items()
    }
    for name, usage in recording.usage.items():
        used = {"calls": round(usage.calls, 2), "share": round(usage.share, 4)}
        components[name] = components[name].replace(**used, dims=parts[name].cell.dims)
    code = layout.kind is Kind.OWN and layout.function.text
    return _described(task, setup, notes).replace(
        fingerprint=cache.key(graphs, layout.label, code),
        pipeline=layout.label,
        components=tuple(components.values()),
    )


def _workload_hypotheses(task: CellTask, parts: Mapping[str, Plan]) -> Mapping[str, Flags]:
    """Those listed, or else those of each component's plan."""
    if task.hypotheses is not None and task.aim is not Aim.SEARCH:
        return task.hypotheses
    listed = task.hypotheses or {}
    hypotheses = {name: flags for name, flags in listed.items() if is_of_the_whole(flags, parts)}
    for name, own in parts.items():
        for each in own.configurations:
            flags = scoped(name, each.flags)
            is_listed = listed.get(each.name) == flags
            hypotheses[each.name if is_listed else f"{name}:{each.name}"] = flags
    return hypotheses


def is_of_the_whole(flags: Flags, components: Collection[str]) -> bool:
    """No one component's plan has it."""
    if foreign_component(flags, components) or any(target_of(name, flags) for name in components):
        return True
    return len(set(map(component_of, flags))) > 1


def _of_component(task: CellTask, setup: Setup, workers: Workers, name: str) -> Plan:
    """A preflight tries nothing on the CPU, since this machine's says nothing of the device's."""
    own = component_setup(setup, name)
    known = task.findings if own.target.name == task.target else ()
    task = replace(task, target=own.target.name, rivals=(), findings=known)
    if setup.preflight and not own.preflight:
        task = replace(task, hypotheses={}, confined=True)
    elif task.hypotheses:
        asked = {
            hypothesis: flags_for(name, flags, setup.baseline_flags)
            for hypothesis, flags in task.hypotheses.items()
            if not is_of_the_whole(flags, setup.components)
        }
        task = replace(task, hypotheses={n: flags for n, flags in asked.items() if flags})
    return plan_cell(task, own, workers)


def _described(task: CellTask, setup: Setup, notes: Sequence[str]) -> Cell:
    model, target = setup.model, setup.target
    if target.needs_static_shapes and model.traits.dynamic_shapes and not model.workload:
        notes = [f"{target.name} needs static shapes, so the model is pinned to these.", *notes]
    if setup.protocol.objective is not task.options.protocol.objective:
        notes = ["A preflight goes by its estimate of latency, whatever the objective.", *notes]
    return task.blank_cell().replace(
        source=model.source,
        content=model.content,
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
) -> tuple[Mapping[str, Flags], list[str]]:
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

    def ask() -> list[str]:
        flags = workers.builder.call(_applicable, model.path, *question)
        cache.require_whole(model.path)
        return flags

    if model.traits.precompiled or not asked:
        return []
    key = model.content, question, stamps(model.op_libraries), builder_key()
    return list(cached_json("applicable", key, ask))


def _applicable(
    path: Path, target: str, dims: dict[str, int], op_libraries: tuple[str, ...], asked: Flags
) -> list[str]:
    """Runs in the builder, to which a target travels by its name."""
    return applicable_flags(path, TARGETS[target], dims, op_libraries, asked)
