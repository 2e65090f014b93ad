"""Large negative masks. In one range with a mask, all scores would round to the same integer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from sweep.build.draft import Draft
from sweep.build.precision.prepare import weights
from sweep.build.precision.ranges import MASK_BELOW, Range, ValueRange
from sweep.build.precision.wiring import MOVERS, Wiring
from sweep.graph import walk

SOFT_MASK = -10000.0
"""It masks as well as the least float32 does, and a few of them add up within float16."""
_MARGIN = 10.0
"""A score this far below the others gets 0.005% of their weight."""
_CARRIERS = MOVERS | {"Add", "Cast", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Trilu", "Where"}


@dataclass(frozen=True)
class Masks:
    in_float: frozenset[str]
    """The first outputs of the nodes that work on masks."""
    spans: Mapping[str, Range]
    """Where a mask meets the scores. It saturates at the low end, which is low enough."""


def soften_masks(draft: Draft) -> Draft:
    """Raise the constants that mask a Softmax and do nothing else. Itself, if there are none."""
    wiring = Wiring(draft)
    before = _before_softmax(wiring)
    model = draft.copy()
    tensors = {name: t for name, t in weights(model).items() if name in before}
    tensors |= {
        node.output[0]: node.attribute[0].t
        for node in walk.all_nodes(model)
        if node.op_type == "ConstantOfShape" and node.attribute and node.output[0] in before
    }
    changed = False
    for name, tensor in tensors.items():
        if tensor.data_type != TensorProto.FLOAT:
            continue
        values = draft.values(tensor)
        if (values < SOFT_MASK).any() and _only_masks(wiring, name):
            softened = np.asarray(np.maximum(values, np.float32(SOFT_MASK)))
            tensor.CopyFrom(numpy_helper.from_array(softened, tensor.name))
            changed = True
    return draft.with_model(model) if changed else draft


def find_masks(wiring: Wiring, extents: Mapping[str, ValueRange]) -> Masks:
    """By the graph as well as by the samples, which may have had nothing to mask."""
    masked = wiring.downstream(_sources(wiring, extents), _carries)
    in_float, spans = set[str](), dict[str, Range]()
    for node in wiring.nodes:
        result = node.output[0]
        if result in masked and result in extents and _joins(wiring, node):
            low, high = extents[result].unmasked_low - _MARGIN, extents[result].whole[1]
            spans[result] = low, high
            for name in masked.intersection(node.input):
                own_low, own_high = spans.get(name) or _unmasked(wiring, extents, name)
                spans[name] = min(own_low, low - high), own_high
        elif node.op_type == "Softmax" and node.input[0] in spans:
            continue
        elif result in masked or not masked.isdisjoint(node.input):
            in_float.add(result)
    for node in reversed(wiring.nodes):  # What a mask is made from, such as `1 - attention_mask`.
        readers = wiring.readers[node.output[0]]
        if _carries(node) and readers and all(r.output[0] in in_float for r in readers):
            in_float.add(node.output[0])
    return Masks(frozenset(in_float), spans)


def _carries(node: NodeProto) -> bool:
    return node.op_type in _CARRIERS


def _before_softmax(wiring: Wiring) -> set[str]:
    return wiring.upstream((n.input[0] for n in wiring.nodes if n.op_type == "Softmax"), _carries)


def _only_masks(wiring: Wiring, name: str) -> bool:
    reached = wiring.downstream([name], _carries)
    ends = (node for each in reached for node in wiring.readers[each] if not _carries(node))
    return reached.isdisjoint(wiring.results) and all(node.op_type == "Softmax" for node in ends)


def _joins(wiring: Wiring, node: NodeProto) -> bool:
    reader = wiring.sole_reader(node.output[0])
    return node.op_type in ("Add", "Where") and reader is not None and reader.op_type == "Softmax"


def _unmasked(wiring: Wiring, extents: Mapping[str, ValueRange], name: str) -> Range:
    if (values := wiring.constant(name)) is not None:
        return float(values.min(initial=0, where=values > MASK_BELOW)), float(values.max(initial=0))
    return (extents[name].unmasked_low, extents[name].whole[1]) if name in extents else (0, 0)


def _sources(wiring: Wiring, extents: Mapping[str, ValueRange]) -> set[str]:
    before = _before_softmax(wiring)
    found = {name for name in before & extents.keys() if extents[name].whole[0] <= MASK_BELOW}
    # An input may bring its own mask, though no sample had one.
    added = {name for node in wiring.nodes if node.op_type == "Add" for name in node.input}
    found |= {name for name in before & added & extents.keys() if extents[name].whole == (0, 0)}
    for name in {name for node in wiring.nodes if _carries(node) for name in node.input}:
        if (values := wiring.constant(name)) is not None and values.size:
            large = np.abs(values).max() >= -MASK_BELOW
            if values.min() <= SOFT_MASK or (large and name in before):
                found.add(name)
    return found
