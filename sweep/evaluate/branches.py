"""Which branches of a model's If nodes run, and inputs that take the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from sweep.device.job import Job
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.probes import peek
from sweep.evaluate.rows import Array, Outputs
from sweep.evaluate.structure import varying
from sweep.graph import walk
from sweep.graph.operators import READS_SHAPE
from sweep.graph.walk import downstream
from sweep.workload.uses import Uses

_MOST_TRIES = 12
_LARGEST_SWITCH = 4
_AXES_AS_INPUT = 13  # The opset from which ReduceSum takes them so.
_COMPUTES_NOTHING = {
    *("Constant", "ConstantOfShape", "Identity", "Cast", "Shape", "Size", "If"),
    *("Squeeze", "Unsqueeze", "Reshape", "Flatten", "SequenceEmpty", "Optional"),
}


@dataclass(frozen=True)
class BranchesRun:
    changes: tuple[Outputs, ...] = ()
    """Each is other values for some inputs, which take a branch that none before took."""
    untaken: tuple[str, ...] = ()


def explore(inspector: Inspector, job: Job, model: ModelProto, inputs: Outputs) -> BranchesRun:
    """Turn one small input at a time, until every branch that computes has run."""
    if not any(node.op_type == "If" for node in walk.all_nodes(model)):
        return BranchesRun()
    probe = _Probe(model)
    if not probe.branches:
        return BranchesRun()
    turns, untaken = list(_turns(model, inputs)), set(range(len(probe.branches)))
    pending: list[Outputs] = [{}]
    changes = []
    for _ in range(_MOST_TRIES):
        if not pending or not untaken:
            break
        change = pending.pop(0)
        seen = peek(inspector, job, probe.model, [probe.counts], {**inputs, **change})
        taken = untaken & set(np.flatnonzero(seen.get(probe.counts, ())).tolist())
        untaken -= taken
        changes += [change] if taken and change else []
        if taken or not change:  # A branch may hold further ones, behind another input.
            pending += [{**change, name: value} for name, value in turns if name not in change]
    return BranchesRun(tuple(changes), tuple(probe.branches[index] for index in sorted(untaken)))


def _turns(model: ModelProto, inputs: Outputs) -> Iterator[tuple[str, Array]]:
    """Other values for the small inputs that a condition depends on."""
    uses = Uses(model)
    conditions = {node.input[0] for node in walk.all_nodes(model) if node.op_type == "If"}
    for name, array in inputs.items():
        is_switch = 0 < array.size <= _LARGEST_SWITCH and array.dtype.kind in "biuf"
        if is_switch and conditions & downstream(model, [name], READS_SHAPE):
            compared = uses.of(name).compared
            beside = (number + step for step in (0, 1, -1) for number in compared)
            values = np.array([*beside, 0, 1]).astype(array.dtype).tolist()
            turned = (np.full_like(array, value) for value in dict.fromkeys(values))
            yield from ((name, other) for other in turned if not np.array_equal(other, array))


class _Probe:
    """A copy of a model whose last output counts how often each branch ran."""

    def __init__(self, model: ModelProto) -> None:
        self.model = ModelProto()
        self.model.CopyFrom(model)
        self.branches: list[str] = []
        self._varying, self._names = varying(model), 0
        self._size = 2 * sum(node.op_type == "If" for node in walk.all_nodes(model))
        self._count(self.model.graph, None, chosen=False)
        self.counts = self.model.graph.output[-1].name

    def _count(self, graph: GraphProto, branch: str | None, *, chosen: bool) -> None:
        """Give the graph a last output: its own run, plus the runs of the branches inside it."""
        own = np.zeros(self._size, np.float32)
        if branch and chosen and any(n.op_type not in _COMPUTES_NOTHING for n in graph.node):
            own[len(self.branches)] = 1
            self.branches.append(branch)
        nests = [n for n in graph.node if any(m.op_type == "If" for m in walk.nested([n]))]
        inner = [self._count_inside(graph, node) for node in nests]
        total = self._add(graph, "Sum", self._constant(graph, own), *inner)
        graph.output.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, [self._size]))

    def _count_inside(self, graph: GraphProto, node: NodeProto) -> str:
        is_if = node.op_type == "If"
        for body in (found for found in node.attribute if found.HasField("g")):
            branch = f"the {body.name.replace('_', ' ')} of '{node.name or node.output[0]}'"
            self._count(body.g, branch if is_if else None, chosen=node.input[0] in self._varying)
        node.output.append(counts := self._name())
        if is_if:
            return counts
        if walk.opsets(self.model)[""] < _AXES_AS_INPUT:  # A loop stacks its rounds.
            return self._add(graph, "ReduceSum", counts, axes=[0], keepdims=0)
        first = self._constant(graph, np.zeros(1, np.int64))
        return self._add(graph, "ReduceSum", counts, first, keepdims=0)

    def _constant(self, graph: GraphProto, array: Array) -> str:
        return self._add(graph, "Constant", value=numpy_helper.from_array(array))

    def _add(self, graph: GraphProto, operator: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(operator, inputs, [name := self._name()], **attributes))
        return name

    def _name(self) -> str:
        self._names += 1
        return f"sweep/branch_count_{self._names}"
