"""Asking a provider which nodes it takes, and why it leaves the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from onnx import GraphProto

from sweep.device.job import Job
from sweep.errors import SweepError
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.placement import Part, Placement, summarize
from sweep.explanation.subject import Lineage, before_placing
from sweep.graph import walk
from sweep.graph.lineage import stems
from sweep.graph.operators import DQ, Q
from sweep.targets import Target

NO_REASON = "The provider gives no reason."
_AT_THE_EDGE = "It converts an input or an output of the model, which is normal on the CPU."


@dataclass(frozen=True, eq=False)
class Placed:
    """Where the nodes of one session went. They are those of `lineage.derived`, by index."""

    lineage: Lineage
    placement: Placement
    partition_of: Mapping[int, int]
    why: Mapping[int, str]
    """Of each node on the CPU."""
    layout_changes: Mapping[str, str]
    """The reason for each Transpose that the provider added itself and then left, by name."""

    @property
    def fallback_nodes(self) -> int:
        return self.placement.fallback_nodes

    @cached_property
    def refused(self) -> dict[int, str]:
        return {index: why for index, why in self.why.items() if why != _AT_THE_EDGE}

    @cached_property
    def given_why(self) -> dict[int, str]:
        """By the index of a node of the model as given."""
        nodes, found = self.lineage.given.node, {}
        for index, family in self.lineage.members():
            reasons = self.why if nodes[index].op_type in (Q, DQ) else self.refused
            if left := [each for each in family.derived if each in reasons]:
                found[index] = reasons[left[0]]
        return found


def place(inspector: Inspector, given: GraphProto, target: Target, job: Job) -> Placed:
    """The job is a working copy's. Raises WorkerFault where the provider cannot compile it."""
    lineage, folder = before_placing(inspector, given, job), Path(mkdtemp(dir=job.model.parent))
    options = target.tracer.refusal_options(folder) if target.tracer else {}
    asking = replace(job, provider_options={**job.provider_options, **options})
    if (parts := inspector.inspect(asking, ()).parts) is None:
        raise SweepError("This ONNX Runtime cannot tell where nodes run. Use 1.24.2 or newer.")
    return placed(lineage, target, parts, target.tracer.refusals(folder) if target.tracer else {})


def placed(
    lineage: Lineage, target: Target, parts: Sequence[Part], refusals: Mapping[str, str]
) -> Placed:
    graph = lineage.derived.graph
    reasons = {stem: why for name, why in refusals.items() for stem in stems(name)} | {**refusals}

    def reason(name: str) -> str:
        return next(filter(None, map(reasons.get, stems(name))), NO_REASON)

    left = [node for part in parts if not part.on_target for node in part.nodes]
    added = {
        name: reason(name) for name, op in left if op == "Transpose" and lineage.find(name) is None
    }
    ours = [part for part in parts if part.on_target]
    partition_of = {
        index: number * target.bakes_fusions
        for number, part in enumerate(ours)
        for name, _ in part.nodes
        if (index := lineage.find(name)) is not None
    }
    why = {
        index: reason(name)
        for name, operator in left
        if (index := lineage.find(name)) is not None
        and (index not in partition_of or graph.node[index].op_type == operator)
    }
    why |= dict.fromkeys(why.keys() & _edge_nodes(graph), _AT_THE_EDGE)
    edges = len(walk.fed_inputs(graph)), len(graph.output)
    taken = {index: number for index, number in partition_of.items() if index not in why}
    return Placed(lineage, summarize(parts, target.bakes_fusions, *edges), taken, why, added)


def _edge_nodes(graph: GraphProto) -> set[int]:
    inputs, outputs = ({value.name for value in side} for side in (graph.input, graph.output))
    return {
        index
        for index, node in enumerate(graph.node)
        if (node.op_type == Q and node.input[0] in inputs)
        or (node.op_type == DQ and node.output[0] in outputs)
    }
