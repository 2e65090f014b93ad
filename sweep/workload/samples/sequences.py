"""The inputs whose first axis is no batch, so that cutting it would make other samples."""

import re
from collections.abc import Mapping, Sequence

import onnx

from sweep.graph import walk
from sweep.workload.axes import Axis, axes_of, needed_inputs
from sweep.workload.uses import Uses

Shapes = Mapping[str, tuple[int, ...]]

_BATCH = re.compile(r"batch|^bs?$", re.IGNORECASE)
_TIME = re.compile(r"time|seq|frame|len|step|token|^t$", re.IGNORECASE)
_MOVES_AXES = ("Transpose", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Einsum", "Shape", "Size")
_FEWEST_FILES = 5


def sequence_inputs(model: onnx.ModelProto, files: Sequence[Shapes]) -> list[str]:
    """By what the graph does along the axis, the labels, and the sizes in the files."""
    inputs = [axes for value in needed_inputs(model) if (axes := axes_of(value))]
    unsure = [axes for axes in inputs if axes[0].is_open and not _BATCH.search(axes[0].label or "")]
    uses = Uses(model) if unsure else None
    found = {axes[0].name for axes in unsure if uses and _is_sequence(axes, uses, files)}
    given = {name for shapes in files for name in shapes}
    return [axes[0].input for axes in unsure if axes[0].name in found and axes[0].input in given]


def _is_sequence(axes: Sequence[Axis], uses: Uses, files: Sequence[Shapes]) -> bool:
    name = axes[0].input
    sizes = [shapes[name][0] for shapes in files if len(shapes.get(name, ())) == len(axes) > 1]
    return (
        _joins_rows(name, uses)
        or _TIME.search(axes[0].label or "") is not None
        or any("batch" in (axis.label or "").lower() for axis in axes[1:])
        # Batches differ in size only where the last is not full.
        or (len(sizes) >= _FEWEST_FILES and len(set(sizes)) > 2)
    )


def _joins_rows(name: str, uses: Uses) -> bool:
    """Whether a node works along the first axis, before any has moved it."""
    pending, seen = [name], {name}
    while pending:
        for node, slot in uses.readers(pending.pop()):
            if node.op_type in ("LSTM", "GRU", "RNN"):
                if slot == 0 and not walk.attribute(node, "layout", 0):
                    return True
            elif node.op_type.startswith("Reduce") or node.op_type == "CumSum":
                stated = [uses.scalar(axis) for axis in node.input[1:]]
                if 0 in walk.attribute(node, "axes", stated):
                    return True
            elif node.op_type not in _MOVES_AXES and (node.op_type, slot) != ("Gather", 0):
                pending += set(node.output) - seen
                seen.update(node.output)
    return False
