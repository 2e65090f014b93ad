"""The order of a tensor's elements, followed through reshapes and transposes.

An order is a list of digits, slowest first, as in a mixed-radix number. A digit `(size, stride)`
counts `size` steps of `stride` elements through the original tensor. A Reshape leaves the order
as it is. A Transpose cuts it at the borders of the axes, and shuffles the pieces.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from sweep.graph.layout import permutation, static
from sweep.graph.operators import RESHAPES, TRANSPARENT
from sweep.graph.shapes import Scope
from sweep.graph.walk import attribute

Digit = tuple[int, int]
Order = tuple[Digit, ...]
SHUFFLES = frozenset({"Transpose", "Gather", "Col2Im"})
MOVES = RESHAPES | TRANSPARENT | SHUFFLES


@dataclass(frozen=True, slots=True)
class Move:
    """See the elements as `shape`, then transpose them by `perm`."""

    shape: tuple[int, ...]
    perm: tuple[int, ...]

    def inverse(self) -> "Move":
        back = tuple(self.perm.index(axis) for axis in range(len(self.perm)))
        return Move(tuple(self.shape[axis] for axis in self.perm), back)

    def apply(self, order: Order) -> Order | None:
        axes = split(order, self.shape)
        return None if axes is None else _merged(d for axis in self.perm for d in axes[axis])


def natural(shape: Sequence[int]) -> Order:
    return _merged([(math.prod(shape), 1)])


def split(order: Order, shape: Sequence[int]) -> list[list[Digit]] | None:
    """The digits of each axis. None if an axis ends at a place that divides no digit."""
    if math.prod(shape) != math.prod(size for size, _ in order) or min(shape, default=1) < 1:
        return None
    pending = list(reversed(order))
    axes: list[list[Digit]] = []
    for room in shape:
        axes.append([])
        while room > 1:
            size, stride = pending.pop()
            taken = min(size, room)
            if max(size, room) % taken:
                return None
            axes[-1].append((taken, stride * (size // taken)))
            pending += [(size // taken, stride)] if size > taken else []
            room //= taken
    return axes


def _merged(digits: Iterable[Digit]) -> Order:
    """The one spelling of an order: no unit digits, and none that its neighbour continues."""
    order: list[Digit] = []
    for size, stride in digits:
        if order and order[-1][1] == size * stride:
            order[-1] = (order[-1][0] * size, stride)
        elif size > 1:
            order.append((size, stride))
    return tuple(order)


def move_of(node: NodeProto, scope: Scope) -> Move | None:
    """What one of `MOVES` does. None if it drops or repeats elements, or its shapes are open."""
    before, after = (static(scope[name].shape) for name in (node.input[0], node.output[0]))
    if before is None or after is None or math.prod(before) != math.prod(after):
        return None
    match node.op_type:
        case "Transpose":
            perm = permutation(attribute(node, "perm"), before)
            return None if perm is None else Move(before, perm)
        case "Gather" if len(node.input) == 2 and len(after) == len(before) + 1:
            return _patch_gather(node, scope, before)
        case "Col2Im" if len(node.input) == 3 and len(after) == 4:
            return _patch_fold(node, scope, after)
    return None if node.op_type in SHUFFLES else Move((math.prod(before),), (0,))


def _patch_gather(node: NodeProto, scope: Scope, before: tuple[int, ...]) -> Move | None:
    """torch's unfold, along one axis: index [i, j] picks pixel i of patch j."""
    indices = scope[node.input[1]]
    shape, values = static(indices.shape), indices.array()
    if shape is None or len(shape) != 2 or not before:
        return None
    patch, patches = shape
    # Indices too long to have been read count by their shape; the fold then has to undo them.
    if values is not None and not np.array_equal(values.T.ravel(), np.arange(values.size)):
        return None
    axis = attribute(node, "axis", 0) % len(before)
    outer, inner = math.prod(before[:axis]), math.prod(before[axis + 1 :])
    return Move((outer, patches, patch, inner), (0, 2, 1, 3))


def _patch_fold(node: NodeProto, scope: Scope, after: tuple[int, ...]) -> Move | None:
    """Col2Im whose patches tile the image."""
    block = scope[node.input[2]].array()
    strides = attribute(node, "strides", [1, 1])
    if block is None or block.tolist() != strides or len(strides) != 2 or min(strides) < 1:
        return None
    (batch, channels, height, width), (down, across) = after, strides
    return Move((batch * channels, down, across, height // down, width // across), (0, 3, 1, 4, 2))
