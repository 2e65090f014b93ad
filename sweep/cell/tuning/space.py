"""A cell's search space, from its plan, its knowledge and its graph."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import psutil

from sweep.build.variant import Layer
from sweep.cell.planning import Plan, flags_that_apply
from sweep.cell.task import CellTask
from sweep.check.setup import Setup, Workers
from sweep.explanation.profile import time_by_operator
from sweep.flags.futile import futile_flags
from sweep.flags.parse import combine, is_precision
from sweep.flags.recipe import idle_options
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.plan import can_matter
from sweep.search.levers import Processor, by_time, known_wins, registry_levers, settled
from sweep.search.space import Flags, Space
from sweep.worker.supervisor import WorkerFault


def space_of(task: CellTask, setup: Setup, workers: Workers, plan: Plan) -> Space:
    planned = [step.flags for step in plan.steps if not step.skip]
    recipes = [flags for flags in planned if any(map(is_precision, flags))]
    others = [flags for flags in planned if flags not in recipes]
    pruned = [step.flags for step in plan.steps if step.skip]
    confined = task.tuning is not None and task.tuning.confined

    @cache
    def levers(flags: Flags) -> list[Flags]:
        whole = combine(setup.baseline_flags, flags)
        found = others if confined else _levers(setup, workers, whole, others)
        return [each for each in found if each not in pruned and _can_act(setup, whole, each)]

    @cache
    def layers(flags: Flags) -> list[Layer]:
        with suppress(WorkerFault):  # Without a ranking, the recipe is left as it is.
            return workers.rank(setup.model, combine(setup.baseline_flags, flags), setup.target)
        return []

    return Space(
        setup.target,
        frozenset() if confined else setup.model.traits.operators,
        setup.baseline_flags,
        () if confined else known_wins(task.findings, plan.cell, bool(setup.limits)),
        None if confined or task.force else settled(task.findings, plan.cell),
        recipes,
        levers,
        layers,
        task.tuning.winners if task.tuning else (),
    )


def _levers(setup: Setup, workers: Workers, flags: Flags, planned: Sequence[Flags]) -> list[Flags]:
    """What a worker fails to find out only leaves the list shorter, or in another order."""
    model, target = setup.model, setup.target
    operators, applicable, shares = model.traits.operators, list[str](), dict[str, float]()
    with suppress(WorkerFault):
        applicable = [flag for flag in flags_that_apply(setup, workers) if can_matter(flag, target)]
    with suppress(WorkerFault):
        variant = workers.build(model, flags, target).path
        operators |= traits(read_graph(variant)).operators
        if not target.bakes_fusions:
            job = setup.connection.job(variant, model.inputs_file)
            shares = time_by_operator(
                workers.inspector, replace(job, op_libraries=model.op_libraries)
            )
    family = "arm" if platform.machine().lower() in ("arm64", "aarch64") else "x86"
    listed = registry_levers(target, operators, Processor(psutil.cpu_count(False) or 1, family))
    return by_time([*((flag,) for flag in applicable), *planned, *listed], shares)


def _can_act(setup: Setup, flags: Sequence[str], lever: Flags) -> bool:
    """An option of another recipe does nothing, and a power mode nothing to a cycle estimate."""
    powers = {f"ep.{key}" for key in setup.target.load_time_options if setup.preflight}
    whole = combine(flags, lever)
    idle = {*idle_options(whole), *futile_flags(whole, setup.connection)}
    return not any(flag in idle or flag.partition("=")[0] in powers for flag in lever)
