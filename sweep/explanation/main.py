"""Explaining one configuration, or the step from one to another."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from onnx import GraphProto

from sweep.device.supervisor import WorkerFault
from sweep.evaluate.setup import Setup, Workers
from sweep.explanation import shares
from sweep.explanation.answers import Configuration, Errors, compare, find_errors
from sweep.explanation.fixing import cures, placing, try_fixes
from sweep.explanation.placement import Placed, place
from sweep.explanation.profile import Profile, profile
from sweep.explanation.records import Explanation, Node
from sweep.explanation.subject import Lineage, working_copy
from sweep.graph.load import read_graph

T = TypeVar("T")
_PROFILE_S = 2.0
_DOES_NOT_RUN = "It does not run: it is folded into a constant, or nothing needs it."
_ONLY_QUEUED = (
    "{} queues its work, so a node's time is that of handing it over, and the wait for the "
    "device counts under the last one."
)


@dataclass(frozen=True)
class Explained:
    explanation: Explanation
    profiles: Sequence[Profile]
    """One for each configuration, or none."""


def explain_configurations(
    name: str,
    workers: Workers,
    configurations: Sequence[Configuration],
    folder: Path,
    output: Path | None,
    stage: Callable[[str], None],
) -> Explained:
    """One configuration, or a before and an after. Nodes are those of the first one's model.

    Time and placement are those of that model's last configuration, and errors the last one's.
    """
    setup, last = configurations[0].setup, configurations[-1]
    given, target, inspector = read_graph(setup.model.path).graph, setup.target, workers.inspector
    own = -1 if last.setup is setup else 0
    subject, copies = configurations[own], [each.copy for each in configurations]
    stage("asking where nodes run")
    places, unplaced = _or_why(
        "No placement",
        lambda: [place(inspector, given, target, job) for job in copies if target.accelerator],
    )
    placed = places[own] if places else None

    def on_try(flags: Sequence[str]) -> None:
        stage(f"trying {', '.join(flags)}")

    tried = try_fixes(setup, workers, subject.flags, placed, folder, on_try) if placed else []
    stage("comparing outputs")
    comparable = _is_comparable(setup, last.setup)
    found, unsought = _or_why(
        "No search for an error",
        lambda: [find_errors(setup, workers, last, given, folder, output)] if comparable else [],
    )
    errors = found[0] if found else Errors()
    stage("profiling")
    workers.close()
    subjects = [(given, job) for job in copies]
    profiles, unprofiled = _or_why(
        "No profile",
        lambda: [] if setup.emulated else profile(inspector, target, subjects, _PROFILE_S),
    )
    timed, pair = profiles[own] if profiles else None, configurations[1:]
    changes, comparison = compare(given, configurations, places, profiles) if pair else (None, None)
    if profiles and last.setup is not setup:  # Its groups and its trace go by its own names.
        theirs = Lineage(read_graph(last.setup.model.path).graph, profiles[1].lineage.derived)
        profiles[1] = replace(profiles[1], lineage=theirs)
    cured = cures(placed, tried) if placed else {}
    notes = (
        *setup.model.inputs.notes,
        *(_without_sizes(setup, workers, given, placed, folder) if placed else ()),
        *last.variant.notes,
        *last.variant.warnings,
        *(setup.reference.notes if setup.reference else ()),
        *["The models take or give other tensors, so no outputs were compared."] * (not comparable),
        *errors.notes,
        *unsought,
        *(() if errors.divergence else (*unplaced, *unprofiled)),
        *[_ONLY_QUEUED.format(target.name)] * bool(timed and placed and not target.tracer),
        *["The weights are seeded, so errors are not the trained model's."] * setup.model.seeded,
    )
    explanation = Explanation(
        model=name,
        target=target.name,
        device=setup.connection.device.name,
        emulated=setup.emulated,
        dims=dict(setup.model.inputs.dims),
        mapped_share=timed and 1 - shares.by_node(timed).get(None, 0) / (timed.total_us or 1),
        nodes=tuple(_node_records(given, placed, timed, cured, errors.by_tensor)),
        time=timed and shares.summary(timed, (profiles[0], profiles[1]) if pair else None),
        placement=placed and placing(placed, tried),
        output_error=errors.output_error,
        first_divergence=errors.divergence,
        losses=errors.losses,
        changes=None if changes is None else tuple(changes),
        comparison=comparison,
        notes=tuple(dict.fromkeys(notes)),
    )
    return Explained(explanation, profiles)


def _or_why(lack: str, work: Callable[[], list[T]]) -> tuple[list[T], list[str]]:
    """A session that fails is what the search for the first wrong node is for."""
    try:
        return work(), []
    except WorkerFault as fault:
        return [], [f"{lack}, since a session fails: {fault.reason}"]


def _is_comparable(first: Setup, second: Setup) -> bool:
    assert first.reference
    assert second.reference
    takes_the_same = first.model.inputs.signature == second.model.inputs.signature
    return takes_the_same and set(first.reference.outputs) <= set(second.reference.outputs)


def _without_sizes(
    setup: Setup, workers: Workers, given: GraphProto, pinned: Placed, folder: Path
) -> list[str]:
    """What the dynamic axes would cost, since an application that loads the file keeps them."""
    if not (setup.target.needs_static_shapes and setup.model.traits.dynamic_shapes):
        return []
    plain = replace(setup.connection.job(setup.model.path), op_libraries=setup.model.op_libraries)
    job = working_copy(plain, folder)
    places, _ = _or_why("", lambda: [place(workers.inspector, given, setup.target, job)])
    sizes = " ".join(f"--dim {name}={size}" for name, size in setup.model.inputs.dims.items())
    return [
        f"With its dynamic axes the file has {placed.fallback_nodes} nodes on the CPU, and with "
        f"fixed sizes {pinned.fallback_nodes}. `sweep optimize {sizes}` fixes them."
        for placed in places
        if placed.fallback_nodes > pinned.fallback_nodes
    ]


def _node_records(
    given: GraphProto,
    placed: Placed | None,
    profile: Profile | None,
    cures: Mapping[int, tuple[str, ...]],
    errors: Mapping[str, float],
) -> Iterator[Node]:
    """`placed` is None on the CPU. `errors` are by tensor."""
    lineage = profile.lineage if profile else placed.lineage if placed else None
    families = dict(lineage.members()) if lineage else {}
    offered = dict(placed.lineage.members()) if placed else families
    times_us, total_us = (shares.by_node(profile), profile.total_us) if profile else ({}, 0)
    for index, node in enumerate(given.node):
        why = placed.given_why.get(index) if placed else None
        runs, family = index in offered, families.get(index)
        inside = offered[index].derived if runs else ()
        partitions = [placed.partition_of.get(each) for each in inside] if placed else []
        found = [errors[name] for name in node.output if name in errors]
        yield Node(
            name=node.name,
            op=node.op_type,
            outputs=tuple(node.output),
            on_target=why is None if runs else None,
            partition=None if why else next((n for n in partitions if n is not None), None),
            why=_DOES_NOT_RUN if placed and not runs else why,
            fix=cures.get(index),
            runs_as=lineage.operators(family) if lineage and family else (),
            time_share=times_us.get(index, 0) / (total_us or 1) if profile else None,
            error=max(found) if found and math.isfinite(max(found)) else None,
        )
