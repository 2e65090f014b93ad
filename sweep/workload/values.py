"""Made-up values that suit what a model does with an input."""

import math
import re
from dataclasses import dataclass

import numpy as np

from sweep.workload.uses import Use

_WORDS = ("the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog")
_LARGEST_SETTING = 4  # A vector this short is a setting, such as a temperature, and not data.


@dataclass(frozen=True)
class Slot:
    """An input to make values for."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    use: Use
    fitting: int | list[int] | None = None  # If it is a length or a size, what suits the data.

    @property
    def is_setting(self) -> bool:
        return len(self.shape) <= 1 and math.prod(self.shape) <= _LARGEST_SETTING

    @property
    def is_guesswork(self) -> bool:
        """Whether the model may well refuse made-up values."""
        if self.use.limit or self.is_named("mask"):
            return False
        whole_numbers = self.dtype.kind in "iu" and self.dtype.itemsize > 1
        return whole_numbers or self.use.indexes or (self.use.steers and self.is_setting)

    @property
    def may_be_length(self) -> bool:
        """One number, or one for each item of a batch."""
        is_column = math.prod(self.shape[1:]) == 1
        is_number = self.dtype.kind in "iu" or (self.dtype.kind == "f" and self.is_setting)
        return is_column and is_number and not self.use.indexes

    @property
    def setting(self) -> float | list[float] | None:
        """The value that the graph asks for by how it uses the input, if any."""
        if self.dtype.kind not in "iuf" or self.use.indexes:
            return None
        if self.use.resizes and len(self.shape) == 1:  # Batch and channels stay as they are.
            return [1 if axis < 2 < self.shape[0] else 2 for axis in range(self.shape[0])]
        if isinstance(self.fitting, list):
            return list(self.fitting) if len(self.shape) == 1 else None
        # A test for 0 or 1 is as a rule for a special case, and one for 16000 for the usual one.
        expected = max(self.use.equals, default=0) if self.is_setting else 0
        value = self.fitting or (expected if expected > 1 else None)
        bounds = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
        return value and min(value, int(bounds.max))

    def is_named(self, hint: str) -> bool:
        return re.search(hint, self.name, re.IGNORECASE) is not None


@dataclass(frozen=True)
class Tokens:
    """What the inputs of one model have to agree on."""

    shapes: tuple[tuple[int, ...], ...]  # Of the inputs that index a table.
    has_cache: bool


def make_values(slot: Slot, tokens: Tokens, rng: np.random.Generator) -> np.ndarray:
    if slot.dtype.kind == "U":
        return np.asarray(rng.choice(_WORDS, slot.shape))
    if (setting := slot.setting) is not None:
        values = np.full(slot.shape, setting)
    elif slot.is_named("mask") and not slot.use.limit:
        values = _mask(slot.shape, tokens)
    elif slot.use.indexes:
        values = _indices(slot, rng)
    elif slot.dtype.kind == "f":
        values = _floats(slot, rng)
    else:
        values = _whole_numbers(slot, tokens, rng)
    return np.asarray(values, dtype=slot.dtype)


def _mask(shape: tuple[int, ...], tokens: Tokens) -> np.ndarray:
    """Ones, then some padding, so that an optimization that drops the mask gets caught."""
    mask = np.ones(shape, np.uint8)
    if shape and not tokens.has_cache:
        mask[..., shape[-1] - shape[-1] // 8 :] = 0
    return mask


def _indices(slot: Slot, rng: np.random.Generator) -> np.ndarray:
    limit = slot.use.limit or 1
    if slot.dtype.kind in "iu":
        limit = min(limit, np.iinfo(slot.dtype).max)
    if slot.is_named("position") and slot.shape:
        return np.broadcast_to(np.arange(slot.shape[-1]) % limit, slot.shape).copy()
    return rng.integers(0, limit, slot.shape)


def _floats(slot: Slot, rng: np.random.Generator) -> np.ndarray:
    """Signed, since a wrong rewrite can be right on positive numbers."""
    if slot.is_setting:
        return rng.uniform(0.5, 1.5, slot.shape)
    return rng.standard_normal(slot.shape, np.float32)


def _whole_numbers(slot: Slot, tokens: Tokens, rng: np.random.Generator) -> np.ndarray:
    sequences = [shape for shape in tokens.shapes if len(shape) > 1]
    if slot.is_named("len") and len(slot.shape) <= 1 and sequences:
        return np.full(slot.shape, sequences[0][-1]).astype(slot.dtype)
    if slot.is_setting or slot.use.steers:
        return np.ones(slot.shape, slot.dtype)
    if slot.shape in sequences:
        return _mask(slot.shape, tokens)
    if slot.dtype.kind != "b" and slot.dtype.itemsize == 1:  # Pixels, or quantized data.
        bounds = np.iinfo(slot.dtype)
        return rng.integers(bounds.min, bounds.max, slot.shape, slot.dtype, endpoint=True)
    return rng.integers(0, 2, slot.shape, np.uint8)
