"""Inputs that say how much of the data is valid, and the value at which all of it is."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import onnx
from onnx import NodeProto

from sweep.graph import walk
from sweep.graph.scope import Scope
from sweep.graph.shapes import infer
from sweep.models.shapes import pin_shapes
from sweep.models.uses import ORDERS

_RESHAPES = ("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand")
_KEEPS_LENGTH = (*_RESHAPES, "Floor", "Ceil", "Round", "Gather", "ReduceMax", "Clip", "Tile")
_KEEPS_COUNT = (*_RESHAPES, "Tile", "Slice", "Transpose")
_RECURRENT = ("LSTM", "GRU", "RNN")


def full_lengths(
    model: onnx.ModelProto, names: Sequence[str], shapes: Mapping[str, Sequence[int]], usual: int
) -> dict[str, int]:
    """For those of the inputs that are lengths. `usual` serves where the graph tells no size."""
    pinned = onnx.ModelProto()
    pinned.CopyFrom(model)
    pin_shapes(pinned, shapes)
    readers = defaultdict(list)
    for scope in infer(pinned).with_subgraphs():
        for node in scope.nodes:
            for slot, name in enumerate(node.input):
                readers[name].append((scope, node, slot))
    found = {name: list(_limits(name, readers, usual)) for name in names}
    return {name: min(sizes) for name, sizes in found.items() if sizes and min(sizes) > 0}


def _limits(
    name: str, readers: Mapping[str, list[tuple[Scope, NodeProto, int]]], usual: int
) -> Iterator[int]:
    """The value that fills each thing that the input bounds; 0 where it is also a start."""
    pending, seen = [(name, 1.0, 0.0)], {name}  # Each value is gain * input + shift.
    while pending:
        current, gain, shift = pending.pop()
        for scope, node, slot in readers.get(current, ()):
            if (node.op_type, slot) in (("Slice", 1), ("Range", 0)):
                yield 0
            elif (size := _bounded(scope, node, slot)) is not None:
                yield math.ceil((size - shift) / gain - 1e-6) if size else usual
            elif node.output[0] not in seen and (step := _step(scope, node, slot)):
                seen.add(node.output[0])
                pending.append((node.output[0], gain * step[0], shift * step[0] + step[1]))


def _step(scope: Scope, node: NodeProto, slot: int) -> tuple[float, float] | None:
    """What the node multiplies a length by, and then adds."""
    if node.op_type in _KEEPS_LENGTH:
        return None if slot else (1, 0)
    other = scope[node.input[1 - slot]].array() if len(node.input) == 2 else None
    if other is None or other.size != 1 or other.dtype.kind not in "iuf":
        return None
    number = float(other.item())
    match node.op_type, slot:
        case "Add", _ if math.isfinite(number):
            return 1, number
        case "Sub", 0 if math.isfinite(number):
            return 1, -number
        case "Mul", _ if 0 < number < math.inf:
            return number, 0
        case "Div", 0 if 0 < number < math.inf:
            return 1 / number, 0
    return None


def _bounded(scope: Scope, node: NodeProto, slot: int) -> int | None:
    """The size of what this input of the node cuts short: 0 if unknown, None if it cuts nothing."""
    if node.op_type in ORDERS and len(node.input) == 2:
        return _count(scope, node.input[1 - slot])
    if node.op_type in _RECURRENT and slot == 4:
        return _size(scope, node.input[0], walk.attribute(node, "layout", 0))
    if node.op_type == "ReverseSequence" and slot == 1:
        return _size(scope, node.input[0], walk.attribute(node, "time_axis", 0))
    if node.op_type == "Slice" and slot == 2 and node.input[0] not in scope.constants:
        axes = scope[node.input[3]].array() if any(node.input[3:4]) else [0]
        is_one = axes is not None and len(axes) == 1 and scope[node.input[2]].shape == (1,)
        return _size(scope, node.input[0], int(axes[0])) if is_one and axes is not None else None
    return None


def _count(scope: Scope, name: str) -> int | None:
    """How far a tensor counts, if it is one of positions: 0, 1, 2..."""
    source = name
    while (node := scope.producers.get(source)) and node.op_type in _KEEPS_COUNT and node.input:
        source = node.input[0]
    sizes = [size if isinstance(size, int) else 0 for size in scope[name].shape or ()]
    longest = max(sizes, default=0) if 0 not in sizes else 0
    if node and node.op_type in ("Range", "CumSum"):
        return longest
    is_stored = node is None or node.op_type == "Constant"
    return longest if is_stored and source in scope.constants and longest > 1 else None


def _size(scope: Scope, name: str, axis: int) -> int:
    shape = scope[name].shape or ()
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else 0
