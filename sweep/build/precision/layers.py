"""A Conv, Gemm or MatMul with constant weights, seen as rows of inputs times a matrix."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto

from sweep.build.precision.choice import LAYERS
from sweep.graph import walk


@dataclass(frozen=True)
class Kernel:
    """A weight as one kind of layer reads it. Layers that share both share their integers."""

    name: str
    dims: tuple[int, ...]
    axis: int
    """Of the output channels."""
    groups: int = 1

    @property
    def width(self) -> int:
        """The number of inputs that make one output."""
        return math.prod(self.dims) // self.dims[self.axis]

    @property
    def pairs(self) -> np.ndarray:
        """The inputs that the CPU multiplies side by side, as [2, pair]. Channels run fastest."""
        order = np.arange(self.width).reshape(-1, math.prod(self.dims[2:])).T.ravel()
        return order[: self.width // 2 * 2].reshape(-1, 2).T

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """As [group, output channel, input]."""
        first = np.moveaxis(values, self.axis, 0)
        return first.reshape(self.groups, len(first) // self.groups, -1)

    def restored(self, matrix: np.ndarray) -> np.ndarray:
        rest = self.dims[: self.axis] + self.dims[self.axis + 1 :]
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(-1, *rest), 0, self.axis))


def kernel_of(node: NodeProto, stored: Mapping[str, TensorProto]) -> Kernel | None:
    if node.op_type not in LAYERS or walk.domain(node.domain) or node.input[0] in stored:
        return None
    weight = stored.get(node.input[1])
    if weight is None or weight.data_type != TensorProto.FLOAT or 0 in weight.dims:
        return None
    match node.op_type:
        case "Conv":
            return Kernel(weight.name, tuple(weight.dims), 0, walk.attribute(node, "group", 1))
        case "Gemm":
            return Kernel(
                weight.name, tuple(weight.dims), 0 if walk.attribute(node, "transB") else 1
            )
        case "MatMul" if len(weight.dims) != 2:
            return None
    return Kernel(weight.name, tuple(weight.dims), 1)


def summed_axes(layer: NodeProto, at: int, rank: int) -> tuple[int, ...]:
    """The axes of a layer's first or second input whose values go into one output channel."""
    if layer.op_type in ("Conv", "ConvTranspose"):
        return (int(layer.op_type == "Conv" or at == 0), *range(2, rank))
    transposed = walk.attribute(layer, "transB" if at else "transA", 0)
    return (max(rank - 1 - (at != transposed), 0),)


def input_rows(
    node: NodeProto, dims: tuple[int, ...], array: np.ndarray, most: int, rng: np.random.Generator
) -> np.ndarray:
    """Up to `most` of the vectors that the weights multiply, as [group, row, input]."""
    if node.op_type != "Conv":
        rows = (array.T if walk.attribute(node, "transA") else array).reshape(
            -1, _width(node, dims)
        )
        return rows[None, _some(len(rows), most, rng)]
    windows = _windows(node, dims[2:], array)
    places = windows.shape[: len(dims) - 1]
    picked = windows[np.unravel_index(_some(math.prod(places), most, rng), places)]
    groups = walk.attribute(node, "group", 1)
    return picked.reshape(len(picked), groups, math.prod(dims[1:])).swapaxes(0, 1)


def _width(node: NodeProto, dims: tuple[int, ...]) -> int:
    return dims[1] if walk.attribute(node, "transB") else dims[0]


def _some(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False))


def _windows(node: NodeProto, kernel: tuple[int, ...], array: np.ndarray) -> np.ndarray:
    """A view as [batch, *place, channel, *kernel]."""
    rank = len(kernel)
    strides, dilations = (walk.attribute(node, key, [1] * rank) for key in ("strides", "dilations"))
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    pads = walk.attribute(node, "pads", [0] * 2 * rank)
    if walk.attribute(node, "auto_pad", b"").startswith(b"SAME"):  # Near enough for statistics.
        pads = [size // 2 for size in reach] * 2
    padded = np.pad(array, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, 2 + rank)))
    steps = (slice(None, None, step) for step in (1, 1, *strides, *dilations))
    return np.moveaxis(view[tuple(steps)], 1, 1 + rank)
