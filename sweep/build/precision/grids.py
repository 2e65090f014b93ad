"""The integers that stand for each tensor of a quantized model."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from sweep.build.precision.coverage import Coverage
from sweep.build.precision.ranges import Grid
from sweep.build.precision.study import Study
from sweep.build.precision.wiring import MOVERS
from sweep.graph import walk

_FIXED = {("Sigmoid", 16): Grid(2**-16, 0, 16), ("Tanh", 16): Grid(2**-15, 2**15, 16)}
"""The HTP takes no others."""


def grid_of(study: Study, coverage: Coverage, name: str, bits: int) -> Grid:
    *_, name = _origins(study, coverage, name, bits)
    if name in coverage.masks.spans:
        return Grid.over(coverage.masks.spans[name], bits)
    if (values := study.wiring.constant(name)) is not None:
        return Grid.over((float(np.min(values)), float(np.max(values))), bits)
    producer = study.wiring.producers.get(name)
    kind = producer.op_type if producer else ""
    if kind == "Softmax":  # A sample that is surer than those seen must not be clipped.
        return Grid.over((0, 1), bits)
    extent = study.extents[name]
    # Clipping an output would flatten the very scores that decide the answer.
    span = extent.whole if name in study.wiring.results else extent.span(bits)
    return _FIXED.get((kind, bits)) or Grid.over(span, bits)


def _origins(study: Study, coverage: Coverage, name: str, bits: int) -> Iterator[str]:
    """Back through the nodes that hand integers on as they are."""
    yield name
    while (node := study.wiring.producers.get(name)) and _keeps_grid(node):
        if coverage.bits.get(node.output[0]) != bits:
            return
        yield (name := node.input[0])


def _keeps_grid(node: NodeProto) -> bool:
    return node.op_type in MOVERS and walk.attribute(node, "mode") != b"cubic"
