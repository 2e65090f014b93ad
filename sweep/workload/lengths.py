"""Inputs that hold a length or a size, and values for them that suit the data."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from sweep.graph import walk
from sweep.graph.layout import size_of, static
from sweep.graph.shapes import Scope, infer
from sweep.workload.shapes import pin_shapes
from sweep.workload.uses import ORDERS

Readers = Callable[[str], list[tuple[Scope, NodeProto, int]]]

_RESHAPES = ("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand")
_KEEPS_LENGTH = (*_RESHAPES, "Floor", "Ceil", "Round", "Gather", "ReduceMax", "Clip", "Tile")
_KEEPS_COUNT = (*_RESHAPES, "Tile", "Slice", "Transpose")
_RECURRENT = ("LSTM", "GRU", "RNN")


def fitting_sizes(
    model: onnx.ModelProto, names: Sequence[str], shapes: Mapping[str, Sequence[int]], usual: int
) -> dict[str, int | list[int]]:
    """For each input that is a length, one that leaves no data out; also for a Resize's sizes.

    `usual` is the length where the graph tells none.
    """
    pinned = onnx.ModelProto()
    pinned.CopyFrom(model)
    pin_shapes(pinned, shapes)
    scopes = list(infer(pinned).with_subgraphs())

    def readers(name: str) -> list[tuple[Scope, NodeProto, int]]:
        return [(scope, *use) for scope in scopes for use in scope.readers(name) if use[0].output]

    found = {name: list(_limits(name, readers, usual)) for name in names}
    lengths = {name: min(sizes) for name, sizes in found.items() if sizes and min(sizes) > 0}
    resized = {name: _doubled(name, math.prod(shapes[name]), readers) for name in names}
    return {**lengths, **{name: sizes for name, sizes in resized.items() if sizes}}


def _doubled(name: str, count: int, readers: Readers) -> list[int]:
    """Twice the height and width, if the input is the sizes of a Resize, or the last of them."""
    for scope, node, slot in readers(name):
        if node.op_type == "Cast" or (node.op_type == "Concat" and slot == len(node.input) - 1):
            if sizes := _doubled(node.output[0], count, readers):
                return sizes
        elif node.op_type == "Resize" and slot == 3:
            shape = static(scope[node.input[0]].shape) or ()
            axes = walk.attribute(node, "axes", range(len(shape)))
            sizes = [size * (1 if axis < 2 else 2) for axis, size in enumerate(shape)]
            if count <= len(axes) and all(-len(shape) <= axis < len(shape) for axis in axes):
                return [sizes[axis] for axis in axes][-count:]
    return []


def _limits(name: str, readers: Readers, usual: int) -> Iterator[int]:
    """The value that fills each thing that the input bounds; 0 where it is also a start."""
    pending, seen = [(name, 1.0, 0.0)], {name}  # Each value is gain * input + shift.
    while pending:
        current, gain, shift = pending.pop()
        for scope, node, slot in readers(current):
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
    is_whole = scope[source].elem_type in (TensorProto.INT32, TensorProto.INT64)
    if node and node.op_type != "Constant":
        return (
            longest if node.op_type == "Range" or (node.op_type == "CumSum" and is_whole) else None
        )
    stored = scope[source].array()  # A long one is not read.
    counts = (
        is_whole if stored is None else stored.size > 1 and (np.diff(stored.ravel()) == 1).all()
    )
    return longest if counts and source in scope.constants else None


def _size(scope: Scope, name: str, axis: int) -> int:
    return size_of(scope[name].shape, axis) or 0
