"""A float model in which an input picks one node, and that node alone computes as if quantized."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from sweep.build.draft import Draft
from sweep.build.precision.calibration import Feeds
from sweep.build.precision.prepare import graphs
from sweep.build.precision.ranges import Grid

Rounder = Callable[[str, str], list[NodeProto]]
"""The nodes that round one tensor, by name, into another."""
_PICK = "sweep/pick"
_MOST_CONSTANTS = 5


@dataclass(frozen=True)
class Probe:
    """What a recipe does to one node."""

    node: NodeProto
    inputs: Mapping[int, Rounder] = field(default_factory=dict)
    result: Rounder | None = None
    constants: Mapping[int, Callable[[], np.ndarray]] = field(default_factory=dict)
    """Its rounded weights, by input. They are fed, so that only one node's are ever held."""


def on_grid(grid: Grid) -> Rounder:
    def nodes(source: str, target: str) -> list[NodeProto]:
        scale, low, high, clipped, exact, steps = (f"{target}/{part}" for part in range(6))
        return [
            *map(_constant, (scale, low, high), map(np.float32, (grid.scale, *grid.span))),
            helper.make_node("Clip", [source, low, high], [clipped]),
            helper.make_node("Div", [clipped, scale], [exact]),
            helper.make_node("Round", [exact], [steps]),
            helper.make_node("Mul", [steps, scale], [target]),
        ]

    return nodes


def to_own_range(source: str, target: str) -> list[NodeProto]:
    parts = [f"{target}/{part}" for part in range(3)]
    return [
        helper.make_node("DynamicQuantizeLinear", [source], parts),
        helper.make_node("DequantizeLinear", parts, [target]),
    ]


def to_half(source: str, target: str) -> list[NodeProto]:
    return [
        helper.make_node("Cast", [source], [f"{target}/half"], to=TensorProto.FLOAT16),
        helper.make_node("Cast", [f"{target}/half"], [target], to=TensorProto.FLOAT),
    ]


def with_probes(draft: Draft, probes: Sequence[Probe]) -> Draft:
    model = draft.copy()
    numbers = {probe.node.output[0]: number for number, probe in enumerate(probes)}
    for graph in reversed(graphs(model)):
        nodes: list[NodeProto] = []
        for node in graph.node:
            number = numbers.get(node.output[0])
            nodes += [node] if number is None else _switch(probes[number], number)
        graph.MergeFrom(_emptied(graph, nodes))
    model.graph.input.append(helper.make_tensor_value_info(_PICK, TensorProto.INT64, []))
    for slot in range(_MOST_CONSTANTS):
        model.graph.input.append(
            helper.make_tensor_value_info(_slot(slot), TensorProto.FLOAT, None)
        )
    return draft.with_model(model)


def picking(probes: Sequence[Probe], number: int | None) -> Feeds:
    """The further inputs that pick a probe, or none."""
    feeds: Feeds = {_slot(slot): np.zeros(1, np.float32) for slot in range(_MOST_CONSTANTS)}
    for slot, make in enumerate(() if number is None else probes[number].constants.values()):
        feeds[_slot(slot)] = np.array(make(), np.float32, order="C")
    return feeds | {_PICK: np.array(-1 if number is None else number, np.int64)}


def _slot(slot: int) -> str:
    return f"sweep/constant_{slot}"


def _emptied(graph: GraphProto, nodes: list[NodeProto]) -> GraphProto:
    """A copy of the nodes, made before the graph lets go of its own."""
    copied = GraphProto(node=nodes)
    graph.ClearField("node")
    return copied


def _switch(probe: Probe, number: int) -> list[NodeProto]:
    stem, results = f"sweep/probe_{number}", [name for name in probe.node.output if name]
    plain = _branch(f"{stem}/plain", Probe(probe.node))
    return [
        _constant(f"{stem}/number", np.int64(number)),
        helper.make_node("Equal", [_PICK, f"{stem}/number"], [f"{stem}/picked"]),
        helper.make_node(
            "If", [f"{stem}/picked"], results, then_branch=_branch(stem, probe), else_branch=plain
        ),
    ]


def _branch(stem: str, probe: Probe) -> GraphProto:
    node, before, after = NodeProto(), [], []
    node.CopyFrom(probe.node)
    for slot, at in zip(range(_MOST_CONSTANTS), probe.constants, strict=False):
        node.input[at] = _slot(slot)
    for at, rounder in probe.inputs.items():
        before += rounder(node.input[at], f"{stem}/in_{at}")
        node.input[at] = f"{stem}/in_{at}"
    node.output[:] = [name and f"{stem}/out_{at}" for at, name in enumerate(node.output)]
    results = [name for name in node.output if name]
    if probe.result:
        after, results[0] = probe.result(results[0], f"{stem}/rounded"), f"{stem}/rounded"
    outputs = [ValueInfoProto(name=name) for name in results]
    return GraphProto(name=stem, node=[*before, node, *after], output=outputs)


def _constant(name: str, value: np.generic) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.array(value)))
