"""Large negative masks. In one range with a mask, all scores would round to the same integer."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.quantize.layers import MOVERS
from sweep.transform.quantize.observe.ranges import MASK_BELOW, Range, ValueRange
from sweep.transform.queries import (
    attribute,
    downstream,
    given,
    made_by,
    readers,
    sole_reader,
    source,
    upstream,
    weight,
)

SOFT_MASK = -10000.0
"""It masks as well as the least float32 does, and a few of them add up within float16."""
_MARGIN = 10.0
"""A score this far below the others gets 0.005% of their weight."""
_CARRIERS = MOVERS | {"Add", "Cast", "Concat", "Div", "Max", "Min", "Mul", "Sub", "Trilu", "Where"}
_Extents = Mapping[ir.Value, ValueRange]


@dataclass(frozen=True)
class Masks:
    in_float: set[ir.Node]
    """The nodes that work on masks."""
    spans: Mapping[ir.Value, Range]
    """Where a mask meets the scores. It saturates at the low end, which is low enough."""


def soften_masks(editor: Editor) -> bool:
    """Raise the constants that mask a Softmax and do nothing else. False if there are none."""
    changed = False
    for value in _before_softmax(editor):
        node = made_by(value, "ConstantOfShape")
        tensor = attribute(node, "value") if node else value.const_value
        if tensor is None or tensor.dtype != ir.DataType.FLOAT:
            continue
        if (tensor.numpy() < SOFT_MASK).any() and _only_masks(value):
            softened = ir.Tensor(np.asarray(tensor.numpy().clip(np.float32(SOFT_MASK))))
            if node:
                node.attributes["value"] = ir.AttrTensor("value", softened)
            else:
                value.const_value = softened
            changed = True
    return changed


def find_masks(editor: Editor, extents: _Extents) -> Masks:
    """By the graph as well as by the samples, which may have had nothing to mask."""
    masked = downstream(_sources(editor, extents), _carries)
    in_float, spans = set[ir.Node](), dict[ir.Value, Range]()
    for node in (node for node in editor.nodes if node.outputs):
        result = node.outputs[0]
        if result in masked and result in extents and _joins(node):
            low, high = extents[result].unmasked_low - _MARGIN, extents[result].whole[1]
            spans[result] = low, high
            for value in masked.intersection(given(node)):
                own_low, own_high = spans.get(value) or _unmasked(extents, value)
                spans[value] = min(own_low, low - high), own_high
        elif node.op_type == "Softmax" and node.inputs[0] in spans:
            continue
        elif result in masked or not masked.isdisjoint(node.inputs):
            in_float.add(node)
    for node in filter(_carries, reversed(editor.nodes)):
        if (after := readers(node.outputs[0])) and in_float.issuperset(after):
            in_float.add(node)  # What a mask is made from, such as `1 - attention_mask`.
    return Masks(in_float, spans)


def _carries(node: ir.Node) -> bool:
    return node.op_type in _CARRIERS


def _before_softmax(editor: Editor) -> set[ir.Value]:
    return upstream((source(n) for n in editor.nodes if n.op_type == "Softmax"), _carries)


def _only_masks(value: ir.Value) -> bool:
    reached = downstream([value], _carries)
    ends = {node.op_type for each in reached for node in readers(each) if not _carries(node)}
    return ends <= {"Softmax"} and not any(each.is_graph_output() for each in reached)


def _joins(node: ir.Node) -> bool:
    reader = sole_reader(node.outputs[0])
    return node.op_type in ("Add", "Where") and reader is not None and reader.op_type == "Softmax"


def _unmasked(extents: _Extents, value: ir.Value) -> Range:
    if (values := weight(value)) is not None:
        return float(values.min(initial=0, where=values > MASK_BELOW)), float(values.max(initial=0))
    return (extents[value].unmasked_low, extents[value].whole[1]) if value in extents else (0, 0)


def _sources(editor: Editor, extents: _Extents) -> set[ir.Value]:
    before, found = _before_softmax(editor), set[ir.Value]()
    for value in before & extents.keys():
        # An input may bring its own mask, though no sample had one.
        added = any(node.op_type == "Add" for node in readers(value))
        if extents[value].whole[0] <= MASK_BELOW or (added and extents[value].whole == (0, 0)):
            found.add(value)
    for value in {value for node in editor.nodes if _carries(node) for value in given(node)}:
        if (values := weight(value)) is not None:
            large = value in before and np.abs(values).max() >= -MASK_BELOW
            if large or values.min() <= SOFT_MASK:
                found.add(value)
    return found
