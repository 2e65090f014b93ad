"""The only values that a comparison leaves out: masked logits, and the rows of padded tokens."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from sweep.evaluate.rows import Array, Outputs
from sweep.graph import external
from sweep.graph.index import Index

PICKS = ("Gather", "Slice", "Split")
MOVES = (
    *("Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Resize", "Upsample", "Expand"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", *PICKS),
)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_LEAST_MASK = -1e4
_MOST_VALUES = 2**20  # Larger constants are tables of weights, and are not read.


class AddedMasks:
    """Huge constants that say "never". They may change freely while they stay below the rest."""

    def __init__(self, index: Index, folder: Path) -> None:
        self.producers, self.tensors, self.folder = index.producers, index.tensors, folder

    def below(self, values: Iterable[str]) -> float | None:
        """Halfway to the mask that one of these values is made with, if there is any."""
        found: list[float | None] = []
        for node in filter(None, map(self.producers.get, values)):
            if node.op_type == "Add":
                found += map(self.term, node.input)
            elif node.op_type == "Where":
                found += (_mask_among({0, *self._constant(name)}) for name in node.input[1:])
        return max((number / 2 for number in found if number), default=None)

    def term(self, name: str) -> float | None:
        """The mask, if a value is that or zero. One that is huge everywhere is an offset."""
        while (node := self.producers.get(name)) and node.op_type in MOVES:
            name = node.input[0]
        if node and node.op_type == "Where":
            return _mask_among(self._constant(node.input[1]) | self._constant(node.input[2]))
        if node and node.op_type == "Mul":
            factors = filter(None, map(self.producers.get, node.input))
            is_switched = any(factor.op_type in ("Cast", "Sub") for factor in factors)
            constants = map(self._constant, node.input if is_switched else ())
            return _mask_among({0.0}.union(*constants))
        return _mask_among(self._constant(name))

    def _constant(self, name: str) -> set[float]:
        """Its three lowest values."""
        tensor = self.tensors.get(name)
        if not tensor or tensor.data_type not in _FLOATS or math.prod(tensor.dims) > _MOST_VALUES:
            return set()
        if place := external.extent(tensor):
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            values = np.frombuffer(place.read(self.folder), kind)
        else:
            values = onnx.numpy_helper.to_array(tensor)
        return set(np.unique(values)[:3].tolist())


def _mask_among(values: set[float]) -> float | None:
    is_mask = len(values) == 2 and max(values) == 0 and min(values) <= _LEAST_MASK
    return min(values) if is_mask else None


def may_mask_padding(array: Array) -> bool:
    """Rows of ones, with zeros on one side. Token types look the same."""
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        return False
    steps = np.count_nonzero(array[:, 1:] != array[:, :-1], axis=1)
    return bool(steps.any() and steps.max() == 1)


def axes_under(
    mask: str, feed: Outputs, run: Callable[[Sequence[Outputs]], Sequence[Outputs]]
) -> dict[str, int]:
    """For each output that has a row for each token under the mask, the axis of those rows.

    The model shows it, however its attention is spelled. One token is exchanged. Unmasked, that
    must change more than its own row. Masked, it may change that row and nothing else.
    """
    length = feed[mask].shape[1]
    for place in (1, length - 1):  # A fused attention may only count the mask's ones.
        ones, hiding = np.ones_like(feed[mask]), np.ones_like(feed[mask])
        hiding[:, place] = 0
        other = {name: _exchanged(array, place, ones.shape) for name, array in feed.items()}
        seen = run([{**each, mask: m} for m in (ones, hiding) for each in (feed, other)])
        unmasked, masked = (_changes(seen[i], seen[i + 1], place, length) for i in (0, 2))
        if None in unmasked.values() and None not in masked.values():
            return {name: axis for name, axis in masked.items() if axis is not None}
    return {}


def _exchanged(array: Array, place: int, tokens: tuple[int, ...]) -> Array:
    if array.shape[:2] != tokens:
        return array
    differs = (array != array[:, [place]]).reshape(*tokens, -1).any((0, 2))
    other = array.copy()
    other[:, place] = array[:, differs.argmax()]
    return other


def _changes(before: Outputs, after: Outputs, place: int, length: int) -> dict[str, int | None]:
    """For each output that differs, the axis along which it does so at `place` alone."""
    found: dict[str, int | None] = {}
    for name, old in before.items():
        if (new := after.get(name)) is None or new.shape != old.shape:
            found[name] = None
        elif (differs := (new != old) & (old == old)).any():
            axes = (axis for axis, size in enumerate(old.shape) if size == length)
            found[name] = next((a for a in axes if not np.delete(differs, place, a).any()), None)
    return found


def real_tokens(shape: tuple[int, ...], mask: Array, axis: int) -> Array:
    """False at the places of an output that belong to padding."""
    batch, length = mask.shape
    is_batch_first = axis > 0 and shape[:1] == (batch,)
    if shape[axis : axis + 1] != (length,) or not (is_batch_first or batch == 1):
        return np.broadcast_to(True, shape)
    sizes = [length if a == axis else batch if a == 0 else 1 for a in range(len(shape))]
    return np.broadcast_to(mask.reshape(sizes) != 0, shape)
