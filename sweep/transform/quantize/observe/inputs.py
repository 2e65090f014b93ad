"""What rounding needs to know of the inputs of layers."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from sweep.transform.quantize.choose.rounding import Correlations
from sweep.transform.quantize.layers import Kernel
from sweep.transform.queries import attribute, source

_ROWS_A_SAMPLE = 128


class Moments:
    """Each layer's mean input and, if asked for, the correlations of each kernel's inputs."""

    def __init__(self, layers: Mapping[Kernel, list[ir.Node]], correlates: bool) -> None:
        self.readers: dict[ir.Value, list[tuple[Kernel, ir.Node]]] = defaultdict(list)
        for kernel, nodes in layers.items():
            for node in (node for node in nodes if node.op_type != "ConvTranspose"):
                self.readers[source(node)].append((kernel, node))
        self.correlations = {kernel: Correlations(kernel.width) for kernel in layers}
        self._correlates = correlates
        self._sums: dict[ir.Node, np.ndarray] = {}
        self._counts: Counter[ir.Node] = Counter()

    def add(self, value: ir.Value, array: np.ndarray) -> None:
        for kernel, layer in self.readers.get(value, ()) if array.size else ():
            rows = _rows(layer, kernel, array, np.random.default_rng(self._counts[layer]))
            if np.isfinite(total := rows.sum(axis=1)).all():
                self._sums[layer] = self._sums.get(layer, 0) + total
                self._counts[layer] += rows.shape[1]
                if self._correlates:
                    self.correlations[kernel].add(rows)

    def mean(self, layer: ir.Node) -> np.ndarray | None:
        """As [group, input]."""
        return self._sums[layer] / self._counts[layer] if layer in self._sums else None


def _rows(
    layer: ir.Node, kernel: Kernel, array: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Some of the vectors that the weights multiply, as [group, row, input]."""
    if layer.op_type != "Conv":
        rows = (array.T if attribute(layer, "transA") else array).reshape(-1, kernel.width)
        return rows[None, some_rows(len(rows), rng)]
    windows = _windows(layer, kernel.dims[2:], array)
    places = windows.shape[: len(kernel.dims) - 1]
    picked = windows[np.unravel_index(some_rows(math.prod(places), rng), places)]
    return picked.reshape(len(picked), kernel.groups, kernel.width).swapaxes(0, 1)


def some_rows(count: int, rng: np.random.Generator) -> np.ndarray:
    if count <= _ROWS_A_SAMPLE:
        return np.arange(count)
    return np.sort(rng.choice(count, _ROWS_A_SAMPLE, replace=False))


def _windows(node: ir.Node, kernel: tuple[int, ...], array: np.ndarray) -> np.ndarray:
    """A view as [batch, *place, channel, *kernel]."""
    rank = len(kernel)
    strides, dilations = (attribute(node, key, [1] * rank) for key in ("strides", "dilations"))
    reach = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    pads = attribute(node, "pads", [0] * 2 * rank)
    if attribute(node, "auto_pad", "").startswith("SAME"):  # Near enough for statistics.
        pads = [size // 2 for size in reach] * 2
    padded = np.pad(array, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    view = np.lib.stride_tricks.sliding_window_view(padded, reach, tuple(range(2, 2 + rank)))
    steps = (slice(None, None, step) for step in (1, 1, *strides, *dilations))
    return np.moveaxis(view[tuple(steps)], 1, 1 + rank)
