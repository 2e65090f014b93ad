"""What rounding needs to know of the inputs of layers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto

from sweep.build.precision.layers import Kernel, input_rows, kernel_of
from sweep.build.precision.rounding import Correlations
from sweep.build.precision.wiring import Wiring

_HELD_BYTES = 320 * 2**20
_ROWS_A_SAMPLE = 128

Layers = Mapping[Kernel, list[NodeProto]]


class Moments:
    """Each layer's mean input and, if asked for, the correlations of each kernel's inputs."""

    def __init__(self, layers: Layers, correlates: bool) -> None:
        self.readers: dict[str, list[tuple[Kernel, NodeProto]]] = defaultdict(list)
        for kernel, nodes in layers.items():
            for node in nodes:
                if node.op_type != "ConvTranspose":
                    self.readers[node.input[0]].append((kernel, node))
        self.correlations = {kernel: Correlations(kernel.width) for kernel in layers}
        self._correlates = correlates
        self._sums: dict[str, np.ndarray] = {}
        self._counts: Counter[str] = Counter()

    def add(self, name: str, array: np.ndarray) -> None:
        for kernel, node in self.readers.get(name, ()) if array.size else ():
            layer = node.output[0]
            rng = np.random.default_rng(self._counts[layer])
            rows = input_rows(node, kernel.dims, array, _ROWS_A_SAMPLE, rng)
            if np.isfinite(total := rows.sum(axis=1)).all():
                self._sums[layer] = self._sums.get(layer, 0) + total
                self._counts[layer] += rows.shape[1]
                if self._correlates:
                    self.correlations[kernel].add(rows)

    def mean(self, layer: NodeProto) -> np.ndarray | None:
        """As [group, input]."""
        name = layer.output[0]
        return self._sums[name] / self._counts[name] if name in self._sums else None


def batches(wiring: Wiring) -> Iterator[Layers]:
    """As many kernels at a time as there is room for, and one batch at least."""
    layers = defaultdict(list)
    for node in wiring.nodes:
        if kernel := kernel_of(node, wiring.stored):
            layers[kernel].append(node)
    batch: dict[Kernel, list[NodeProto]] = {}
    held = 0
    for kernel, nodes in layers.items():
        size = Correlations.size_bytes(kernel.groups, kernel.width)
        if batch and held + size > _HELD_BYTES:
            yield batch
            batch, held = {}, 0
        batch[kernel] = nodes
        held += size
    yield batch
