"""What a cell will try: its model's analysis and its knowledge, to its plan."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sweep import cache
from sweep.analysis.analyze import analyze_graph
from sweep.analysis.check_optim import applicable_flags
from sweep.analysis.records import Analysis
from sweep.device.supervisor import WorkerFault
from sweep.documents import read_json
from sweep.evaluate.setup import Setup, Workers
from sweep.files import write_atomic
from sweep.results.records import Cell
from sweep.study.plan import Configuration, Flags, default_hypotheses, plan
from sweep.study.task import Aim, CellTask
from sweep.targets import TARGETS
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.transform.variant import builder_key

_EVERY_FLAG = tuple(GRAPH_FLAGS)


@dataclass(frozen=True)
class Plan:
    cell: Cell
    """Its record, as far as that is known before anything runs."""
    configurations: tuple[Configuration, ...]
    prune: Callable[[Mapping[str, Flags]], list[Configuration]]
    """Plans more hypotheses in the same way."""


def plan_cell(task: CellTask, setup: Setup, workers: Workers) -> Plan:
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


def _described(task: CellTask, setup: Setup, analysis: Analysis, notes: list[str]) -> Cell:
    model, target = setup.model, setup.target
    if target.needs_static_shapes and model.traits.dynamic_shapes:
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
    usual = default_hypotheses(setup.target, analysis, flags, traits, baseline)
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
