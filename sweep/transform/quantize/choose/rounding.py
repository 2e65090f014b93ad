"""Weights to integers, symmetric about zero."""

import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sweep.transform.flags.recipe import Recipe

_TOP = 127
_SHRINKS = np.linspace(1, 0.4, 9, dtype=np.float32)
_BLOCK_SHRINKS = np.array([1, 0.94, 0.88, 0.82], np.float32)
_WIDEST_BLOCK = 1152
"""Inputs that make up for each other's errors. Time and memory grow with its square."""
_BATCH = 64
_DAMPING = 0.005
_ROWS_A_PRODUCT = 1024


@dataclass(frozen=True)
class Rounded:
    steps: np.ndarray
    """int8, as [group, output channel, input]."""
    scale: np.ndarray
    """As [group, output channel, 1], or as [1, 1, 1] for the whole tensor."""

    @property
    def values(self) -> np.ndarray:
        return np.asarray(self.steps * self.scale)

    def no_finer_than(self, least: np.ndarray) -> "Rounded":
        """With no scale below `least`, which is given for each channel."""
        least = least if self.scale.size > 1 else least.max()
        scale = np.maximum(self.scale.ravel(), least).reshape(self.scale.shape).astype(np.float32)
        if (scale == self.scale).all():
            return self
        return Rounded(np.rint(self.values / scale).astype(np.int8), scale)


class Correlations:
    """The sums of products of a layer's inputs, within blocks of them."""

    def __init__(self, width: int) -> None:
        edges = np.linspace(0, width, -(-width // _WIDEST_BLOCK) + 1).astype(int)
        self.blocks = [slice(start, end) for start, end in pairwise(edges)]
        self.rows = 0
        self._sums: list[np.ndarray] = []
        self._waiting: list[np.ndarray] = []

    @staticmethod
    def size_bytes(groups: int, width: int) -> int:
        return 4 * groups * width * (min(width, _WIDEST_BLOCK) + _ROWS_A_PRODUCT)

    def add(self, rows: np.ndarray) -> None:
        self.rows += rows.shape[1]
        self._waiting.append(rows)
        if sum(waiting.shape[1] for waiting in self._waiting) >= _ROWS_A_PRODUCT:
            self.sums()

    def energy(self) -> np.ndarray | None:
        """The sum of each input's squares, as [group, input]. None unless all sums are known."""
        if not self.rows or not all(np.isfinite(block).all() for block in self.sums()):
            return None
        return np.hstack([np.einsum("gii->gi", block) for block in self.sums()])

    def divided(self, divisors: np.ndarray) -> "Correlations":
        """Those of the inputs, each divided by its number."""
        other, parts = copy.copy(self), zip(self.sums(), self.blocks, strict=False)
        other._sums = [sums / np.outer(divisors[at], divisors[at]) for sums, at in parts]
        other._waiting = []
        return other

    def sums(self) -> list[np.ndarray]:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting, axis=1), []
            parts = (np.ascontiguousarray(rows[..., block]) for block in self.blocks)
            new = [part.swapaxes(1, 2) @ part for part in parts]
            self._sums = list(map(np.add, new, self._sums)) if self._sums else new
        return self._sums


def round_weights(
    matrix: np.ndarray, per_channel: bool, pairs: np.ndarray, inputs: Correlations, bits: int = 8
) -> Rounded:
    """To the nearest integer, or with error feedback where the inputs are known.

    Each of the `pairs` of weights sums to 128 at most, so that its products fit 16 bits.
    """
    first, second = pairs
    peaks = np.abs(matrix).max(axis=2, keepdims=True)
    sums = np.abs(matrix[..., first] + matrix[..., second]).max(axis=2, keepdims=True, initial=0)
    top = 2 ** (bits - 1) - 1
    overall = np.maximum(peaks, sums).max(keepdims=True).clip(1e-12)
    # A channel of zeros gets a scale too, and no product of two scales underflows.
    scale = (np.maximum(peaks, sums).clip(overall * 1e-6) if per_channel else overall) / top
    energy = inputs.energy()
    if bits < 8 and per_channel:
        scale *= _best_shrink(matrix / scale, energy, top)
    exact = matrix / scale
    steps = _nearest(exact, top) if energy is None else _with_feedback(exact, inputs, top)
    total = steps[..., first] + steps[..., second]
    steps[..., second] -= total - total.clip(-_TOP - 1, _TOP + 1)
    return Rounded(steps.astype(np.int8), scale)


def round_blocks(matrix: np.ndarray, size: int, inputs: Correlations | None, bits: int) -> Rounded:
    """[output channel, input] with error feedback, as [output channel, block, input]."""
    top, width = 2 ** (bits - 1) - 1, matrix.shape[1]

    def in_blocks(values: np.ndarray) -> np.ndarray:
        return np.pad(values, [(0, 0), (0, -width % size)]).reshape(len(values), -1, size)

    blocks = in_blocks(matrix)
    low, high = blocks.min(axis=2, keepdims=True), blocks.max(axis=2, keepdims=True)
    # The largest weight gets the negative end, which has a step more.
    scale = np.where(high > -low, high, low) / -min(top + 1, _TOP)
    scale[np.abs(scale) < 1e-30] = 1e-30
    if inputs is None or (energy := inputs.energy()) is None:
        return Rounded(_nearest(blocks / scale, top).astype(np.int8), scale)
    if bits < 8:
        by_block = np.ascontiguousarray((blocks / scale).swapaxes(0, 1))
        scale *= _best_shrink(by_block, in_blocks(energy)[0], top, _BLOCK_SHRINKS).swapaxes(0, 1)
    units = np.repeat(scale[None, ..., 0], size, axis=2)[..., :width]
    steps = _with_feedback(matrix[None], inputs, top, units)
    return Rounded(in_blocks(steps[0].astype(np.int8)), scale)


def _nearest(exact: np.ndarray, top: int) -> np.ndarray:
    return np.asarray(np.rint(exact).clip(-min(top + 1, _TOP), top))


def _best_shrink(
    exact: np.ndarray, energy: np.ndarray | None, top: int, shrinks: np.ndarray = _SHRINKS
) -> np.ndarray:
    """With few steps, a channel loses least if its rare large weights are clipped."""
    energy = np.ones_like(exact[:, 0]) if energy is None else energy
    errors = (np.square(exact - by * _nearest(exact / by, top)) for by in shrinks)
    return np.asarray(shrinks[np.argmin([each @ energy[..., None] for each in errors], axis=0)])


def _with_feedback(
    exact: np.ndarray, inputs: Correlations, top: int, units: np.ndarray | None = None
) -> np.ndarray:
    """Each weight's error is passed on to those not yet rounded, whose inputs resemble its own.

    The method is GPTQ's (Frantar et al., 2022), with the largest inputs first. `units` has each
    weight's step, where that is not 1.
    """
    steps, units = np.empty_like(exact), np.ones_like(exact[:, :1]) if units is None else units
    for block, sums in zip(inputs.blocks, inputs.sums(), strict=True):
        order = np.argsort(-np.einsum("gii->i", sums), kind="stable")
        shares = _shares(sums[:, order][:, :, order], inputs.rows)
        ordered, unit = (
            np.ascontiguousarray(each[..., block].swapaxes(1, 2)[:, order])
            for each in (exact, units)
        )
        steps[..., block.start + order] = _feed_back(ordered, unit, shares, top).swapaxes(1, 2)
    return steps


def _shares(sums: np.ndarray, rows: int) -> np.ndarray:
    """[group, j, i]: how much of the error of weight i moves into a later weight j."""
    width = sums.shape[1]
    energy = np.einsum("gii->gi", sums).astype(np.float64)
    # Few rows show correlations that are not there, so they are trusted less.
    ridge = energy * min(width / rows, 4) / 4 + _DAMPING * energy.mean(1, keepdims=True) + 1e-30
    damped = sums.astype(np.float64)
    np.einsum("gii->gi", damped)[:] += ridge
    factor = np.linalg.cholesky(damped[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = factor / np.einsum("gii->gi", factor)[:, None]
    return np.ascontiguousarray(shares.swapaxes(1, 2), np.float32)


def _feed_back(exact: np.ndarray, units: np.ndarray, shares: np.ndarray, top: int) -> np.ndarray:
    """Round [group, input, output channel], input by input."""
    errors = np.zeros_like(exact)
    for start in range(0, exact.shape[1], _BATCH):
        batch = slice(start, start + _BATCH)
        wanted = exact[:, batch] + shares[:, batch, :start] @ errors[:, :start]
        for at in range(start, start + wanted.shape[1]):
            near = shares[:, at : at + 1, start:at] @ errors[:, start:at]
            steps = _nearest((wanted[:, at - start] + near[:, 0]) / units[:, at], top)
            errors[:, at] = exact[:, at] - steps * units[:, at]
    return np.asarray(np.rint((exact - errors) / units))


def round_channels(
    values: np.ndarray, axes: tuple[int, ...] = (1,), least_peak: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest signed integers, and scales that are shared along those axes."""
    peaks = np.maximum(values.max(axes, keepdims=True), -values.min(axes, keepdims=True))
    scales = np.maximum(np.maximum(peaks, least_peak) / _TOP, np.finfo(np.float32).tiny)
    steps = values / scales
    return np.rint(steps, out=steps).astype(np.int8), scales


def round_columns(matrix: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Signed integers, and a scale for each column or for all. Leading axes are a batch.

    Without VNNI, x86 adds the products of rows 2i and 2i + 1 in 16 bits. `reduce_range` keeps the
    sum of each such pair of weights within 128, so that nothing saturates; few weights are large
    together, so this keeps most of the eighth bit.
    """
    axes, least = (-2,) if recipe.per_channel else (-2, -1), 0.0
    if recipe.reduce_range:
        pairs = matrix[..., :-1:2, :] + matrix[..., 1::2, :]
        least = np.abs(pairs).max(axis=axes, keepdims=True, initial=0)
    integers, scales = round_channels(matrix, axes, least)
    return integers, scales[..., 0, :]


def stored_parts(steps: np.ndarray, scales: np.ndarray, recipe: Recipe) -> list[np.ndarray]:
    """The integers, their scales and their zero points, as they are stored."""
    zeros: np.ndarray = np.zeros(scales.shape, np.int8)
    if not recipe.signed:
        steps, zeros = (each.view(np.uint8) ^ np.uint8(_TOP + 1) for each in (steps, zeros))
    return [steps, scales, zeros]
