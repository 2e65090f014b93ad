"""What a cell's strategy may try, from its plan, its knowledge and its graph."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

import psutil

from sweep.device.supervisor import WorkerFault
from sweep.evaluate.scoring import lacks_evidence
from sweep.evaluate.setup import Setup, Workers, component_setup
from sweep.evaluate.timing.meter import meter_for
from sweep.explanation.profile import time_by_operator
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.objective import Objective
from sweep.study.journal import Journal
from sweep.study.loop import Strategy
from sweep.study.plan import Configuration, Flags, Plan, can_matter
from sweep.study.planning import flags_that_apply, is_of_the_whole
from sweep.study.select import Rules
from sweep.study.strategies import changes
from sweep.study.strategies.listed import baseline_alone, checked, compared, planned
from sweep.study.strategies.search import Space, search
from sweep.study.strategies.steps import Choices
from sweep.study.task import Aim, CellTask
from sweep.targets import CPU
from sweep.transform.flags.advice import fusions_for, recipes_for
from sweep.transform.flags.components import TARGET, scoped
from sweep.transform.flags.futile import futile_flags
from sweep.transform.flags.optimizers import OPTIMIZERS
from sweep.transform.flags.parse import combine, flags_for, folded, is_precision
from sweep.transform.flags.recipe import idle_options, recipe_of
from sweep.transform.flags.registry import GRAPH_FLAGS

_QUICK_MS = 100.0
_FEEDBACK = "quant.error_feedback="


def strategy_for(task: CellTask, setup: Setup, plan: Plan, choices: Choices) -> Strategy:
    match task.aim:
        case Aim.LIST:
            return partial(planned, plan.configurations, choices)
        case Aim.SEARCH:
            if task.model.family and setup.target.shares_weights:
                choices = replace(choices, acting=partial(_alike_at_every_size, setup))
            return partial(search, space_of(task, setup, plan, choices))
        case Aim.BASELINE:
            return baseline_alone
        case Aim.COMPARE:
            return partial(compared, plan.configurations)
        case Aim.CHECK:
            return partial(checked, plan.configurations)


def choices_of(setup: Setup, plan: Plan) -> Choices:
    names = {each.flags: each.name for each in plan.configurations}

    def configure(flags: Flags, journal: Journal) -> Configuration:
        plain = names.get(flags) or " + ".join(folded(flags))
        numbered = (plain if number == 1 else f"{plain} ({number})" for number in count(1))
        name = next(each for each in numbered if each not in journal.entries)
        return replace(plan.configure(name, flags), proposed=True)

    rules = Rules(setup.limits, setup.protocol.threshold, lacks_evidence(setup) is None)
    sure = setup.target.sure_rewrites if setup.preflight else {}
    return Choices(rules, configure, partial(acting, setup), sure)


def acting(setup: Setup, flags: Flags) -> Flags:
    """An option of another recipe does nothing, nor one of the thread pool with one thread."""
    if setup.components:
        own = ((n, component_setup(setup, n, flags), flags_for(n, flags)) for n in setup.components)
        spare = {f for n, each, bare in own for f in scoped(n, set(bare) - set(acting(each, bare)))}
        return tuple(flag for flag in flags if flag not in spare)
    whole, meter = combine(setup.baseline_flags, flags), meter_for(setup)
    idle = {*idle_options(whole), *futile_flags(whole, setup.connection)}
    return tuple(flag for flag in flags if flag not in idle and not meter.is_blind_to(flag))


def _alike_at_every_size(setup: Setup, flags: Flags) -> Flags:
    """Error feedback rounds each size's weights by its own samples. w8a16 seldom needs it."""
    whole = combine(setup.baseline_flags, flags)
    is_open = "precision=w8a16" in flags and not any(flag.startswith(_FEEDBACK) for flag in whole)
    return acting(setup, combine(flags, [f"{_FEEDBACK}0"]) if is_open else flags)


def space_of(task: CellTask, setup: Setup, plan: Plan, choices: Choices) -> Space:
    known = () if task.confined else task.findings
    if setup.recording:
        parts = [_of_component(task, setup, plan, choices, name) for name in plan.components]
        listed = (each.flags for each in plan.configurations if not each.skip)
        space = Space(
            setup.target,
            choices,
            recipes=[flags for part in parts for flags in part.recipes],
            changes=[f for f in listed if is_of_the_whole(f, plan.components)],
            confined=task.confined,
            components=parts,
            confirms_early=setup.recording.ms < _QUICK_MS,
        )
    else:
        space = _of_model(task, setup, plan, choices)
    return replace(
        space,
        at_other_sizes=task.winners,
        settled=None if task.force else changes.settled(known, plan.cell),
        won_here=changes.wins_here(known, plan.cell),
        won_on_others=() if setup.components else changes.wins_on_others(known, plan.cell),
    )


def _of_model(task: CellTask, setup: Setup, plan: Plan, choices: Choices) -> Space:
    listed = [each.flags for each in plan.configurations if not each.skip]
    recipes = [flags for flags in listed if any(map(is_precision, flags))]
    # In float, a target's own rewrites may do as well as any recipe.
    rewritten = [each for each in listed if each and set(each) <= set(setup.target.own_rewrites)]
    recipes += sorted(rewritten, key=len)[-1:]
    return Space(
        setup.target,
        choices,
        frozenset() if task.confined else setup.model.traits.operators,
        setup.baseline_flags,
        recipes=recipes,
        changes=[flags for flags in listed if flags not in recipes],
        confined=task.confined,
    )


def _of_component(task: CellTask, setup: Setup, plan: Plan, choices: Choices, name: str) -> Space:
    own = component_setup(setup, name)
    space = _of_model(task, own, plan.components[name], choices)
    recipes, is_blind = list(space.recipes), setup.preflight and not own.preflight
    operators, tokens = own.model.traits.operators, own.model.tokens
    if tokens and not (task.confined or is_blind):  # They may be all that keeps the limit.
        recipes += filter(None, [fusions_for(own.target, operators, tokens)])
    may_move = len(setup.components) > 1 and not (own.preflight or task.confined)
    if own.target.accelerator and may_move:
        # Many small calls can cost a device more than they save.
        on_cpu = recipes_for(CPU, operators, own.model.traits.convolutional, tokens)
        recipes += [(TARGET + CPU.name, *flags) for flags in ((), *on_cpu[:1])]
    return replace(
        space,
        component=name,
        share=_share(setup, name),
        recipes=[combine(scoped(name, flags)) for flags in recipes],
        changes=[scoped(name, flags) for flags in space.changes],
        confined=task.confined or is_blind,
    )


def _share(setup: Setup, component: str) -> float:
    """Of what is minimized."""
    assert setup.recording
    if setup.protocol.objective not in (Objective.SIZE, Objective.MEMORY, Objective.STARTUP):
        return setup.recording.usage[component].share
    sizes = {name: own.model.size_bytes for name, own in setup.components.items()}
    return sizes[component] / sum(sizes.values())


def small_changes(workers: Workers, setup: Setup, flags: Flags) -> tuple[Flags, ...]:
    """What a worker fails to find out only leaves the list shorter, or in another order."""
    model, target, whole = setup.model, setup.target, combine(setup.baseline_flags, flags)
    operators, applicable, shares = model.traits.operators, list[str](), dict[str, float]()
    with suppress(WorkerFault):
        applicable = [flag for flag in flags_that_apply(setup, workers) if can_matter(flag, target)]
    with suppress(WorkerFault):
        variant = workers.build(model, whole, target).path
        operators |= traits(read_graph(variant)).operators
        if not target.bakes_fusions:
            job = setup.connection.job(variant, model.inputs_file)
            job = replace(job, op_libraries=model.op_libraries)
            shares = time_by_operator(workers.inspector, job)
    processor = changes.Processor(psutil.cpu_count(False) or 1, setup.connection.device.processor)
    listed = changes.registry_changes(target, operators, processor)
    found = [*((flag,) for flag in applicable), *listed]
    recipe = recipe_of(whole, target)
    if recipe and recipe.whole_graph:  # It makes the fusions that it has integer forms for.
        fusions = {row.name for row in GRAPH_FLAGS.values() if row in OPTIMIZERS or row.produces}
        found = [change for change in found if fusions.isdisjoint(change)]
    return tuple(changes.by_time(found, shares))
