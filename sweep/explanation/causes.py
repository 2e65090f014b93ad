"""The nodes that fall back, grouped by what is behind the provider's reasons. Pure.

Most reasons name a symptom. One NonZero makes a provider say "Cannot get shape" of hundreds of
later nodes, and a tensor of rank 6 gets "Failed to add node". The graph tells the cause.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

from onnx import NodeProto, TensorProto

from sweep.explanation.placement import NO_REASON, Placed
from sweep.explanation.records import Cause, Stretch
from sweep.graph import walk
from sweep.graph.layout import MAX_LOW_RANK, static
from sweep.graph.operators import DQ, Q
from sweep.graph.shapes import Scope, infer
from sweep.grouping import grouped
from sweep.transform.flags.fixes import FUSED, SPELLED_OUT

_OF_SHAPES = re.compile(r"shape|dynamic|must be (a )?constant", re.IGNORECASE)
_NO_SHAPE = "Cannot get shape"
_NO_SUCH_OPERATOR = re.compile(r"Operators of type `(\w+)` are not supported")
_VAGUE = re.compile(rf"Failed to (add|validate)|{re.escape(NO_REASON)}")
_AGAINST_OPEN_SHAPES = {
    "NonZero": "export x[mask] as a Where",
    "Range": "export a fixed length, or split the model there",
}
_RARE_TYPES: dict[int, str] = {
    TensorProto.INT64: "int64",
    TensorProto.BOOL: "boolean",
    TensorProto.DOUBLE: "float64",
    TensorProto.STRING: "string",
}


def find_causes(placed: Placed) -> list[tuple[Cause, list[int]]]:
    """Each with its nodes. Those that cut the graph most come first."""
    nodes, scope = placed.lineage.derived.graph.node, infer(placed.lineage.derived)
    shapeless = [nodes[index] for index, why in placed.refused.items() if _NO_SHAPE in why]
    origins = _shape_origins(scope, {name for node in shapeless for name in node.output})
    is_quantized = any(node.op_type == Q for node in nodes)
    summaries = {
        index: _summary(nodes[index], placed.refused[index], scope, origins, is_quantized)
        for index in placed.lineage.order
        if index in placed.refused
    }
    summaries |= _of_their_operators(placed, summaries)
    found = []
    for summary, members in grouped((text, index) for index, text in summaries.items()).items():
        first = next((i for i in members if nodes[i].op_type not in (Q, DQ)), members[0])
        stages = _stages(placed, set(members), None)
        cause = Cause(
            summary=summary,
            why=placed.refused[first],
            first=placed.lineage.name_of(first),
            operators=dict(Counter(nodes[index].op_type for index in members).most_common()),
            cuts=max(0, len({n for n in stages.values() if n % 2}) - 1),
        )
        found.append((cause, members))
    for name, why in list(placed.layout_changes.items())[:1]:
        count, summary = len(placed.layout_changes), "Changes of layout that the provider added"
        cause = Cause(summary=summary, why=why, first=name, operators={"Transpose": count}, cuts=0)
        found.append((cause, []))
    return sorted(found, key=lambda pair: (-pair[0].cuts, -len(pair[1])))


def _summary(
    node: NodeProto, why: str, scope: Scope, origins: dict[str, str], is_quantized: bool
) -> str:
    operator, names = node.op_type, [name for name in (*node.input, *node.output) if name]
    origin = next(filter(None, map(origins.get, (*node.output, *names))), None)
    unsupported = _NO_SUCH_OPERATOR.search(why)
    if origin and (_OF_SHAPES.search(why) or operator == "ConstantOfShape"):
        return origin
    if operator in FUSED:
        return "Fusions for the CPU that are saved in the file"
    if unsupported and operator in SPELLED_OUT:
        return f"{operator}, as in a {SPELLED_OUT[operator]} that is not fused"
    if unsupported:
        return f"No support for {operator}"
    if (rank := max(len(scope[name].shape or ()) for name in names)) > MAX_LOW_RANK:
        return f"Tensors of rank {rank}, where {MAX_LOW_RANK} is the most"
    if not _VAGUE.search(why := why.removeprefix(f"{operator}: ")):
        return f"{operator}: {why.replace(node.name, '...') if len(node.name) > 8 else why}"
    if kind := _RARE_TYPES.get(scope[names[0]].elem_type):
        return f"Operators on {kind} tensors"
    source = scope.producers.get(names[0])
    if is_quantized and operator not in (Q, DQ) and not (source and source.op_type == DQ):
        return "Float nodes in a quantized graph"
    return f"{operator} with these shapes, types or attributes"


def _shape_origins(scope: Scope, shapeless: Collection[str]) -> dict[str, str]:
    """For each tensor whose shape is open, or that holds such a shape: where that began.

    The provider knows no shape for the `shapeless` ones, though theirs may be fixed.
    """
    origins: dict[str, str] = {}
    lost: dict[str, str] = {}
    for node in scope.nodes:
        reads = walk.reads(node)
        inherited = next(filter(None, map(origins.get, reads)), None)
        lost_before = next(filter(None, map(lost.get, reads)), None)
        for name in filter(None, node.output):
            fact = scope[name]
            holds_sizes = inherited and (fact.value or fact.shape in ((), (1,)))
            if static(fact.shape) is None or holds_sizes:
                origins[name] = inherited or _open_shape(node, scope)
            elif name in shapeless:
                own = f"Fixed shapes that ONNX Runtime cannot infer, from {node.op_type} on"
                lost[name] = inherited or lost_before or own
    return lost | origins


def _open_shape(node: NodeProto, scope: Scope) -> str:
    fed = (name for name in walk.reads(node) if name not in scope.producers)
    if any(static(scope[name].shape) is None for name in fed):
        return "Shapes that depend on the inputs' dynamic axes"
    advice = _AGAINST_OPEN_SHAPES.get(node.op_type, "split the model there")
    return f"Shapes that depend on the data, from {node.op_type} on ({advice})"


def _of_their_operators(placed: Placed, summaries: dict[int, str]) -> dict[int, str]:
    """Q and DQ fall back with the node that they surround."""
    nodes = placed.lineage.derived.graph.node
    others = [index for index in summaries if nodes[index].op_type not in (Q, DQ)]
    beside = {name: summaries[i] for i in others for name in (*nodes[i].input, *nodes[i].output)}
    ends = {
        i: nodes[i].input[0] if nodes[i].op_type == Q else nodes[i].output[0] for i in summaries
    }
    return {i: beside[ends[i]] for i in summaries.keys() - others if ends[i] in beside}


def _stages(
    placed: Placed, off: Collection[int], partitions: Mapping[int, int] | None
) -> dict[int, int]:
    """How often the run has changed sides before each node. Odd stages are on the target.

    Without `partitions`, as few as the graph allows.
    """
    nodes, ready, stages = placed.lineage.derived.graph.node, dict[str, int](), {}
    for index in placed.lineage.order:
        stage = max((ready.get(name, 0) for name in walk.reads(nodes[index])), default=0)
        if partitions and index in partitions:
            stage = 2 * partitions[index] + 1
        elif index in off or partitions is None:
            stage += stage % 2 == (index in off)
        ready |= dict.fromkeys(nodes[index].output, stage)
        stages[index] = stage
    return stages


def stretches(placed: Placed) -> Iterator[Stretch]:
    """The graph from its inputs to its outputs: the provider's partitions, and what is between."""
    every = _stages(placed, placed.refused, placed.partition_of)
    stages = {i: n for i, n in every.items() if i in placed.partition_of or i in placed.refused}
    for stage, group in groupby(sorted(stages, key=stages.__getitem__), stages.__getitem__):
        members = list(group)
        first = placed.lineage.name_of(members[0])
        yield Stretch(on_target=stage % 2 == 1, nodes=len(members), first=first)
