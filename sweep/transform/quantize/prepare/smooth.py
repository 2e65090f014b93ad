"""SmoothQuant (Xiao et al., 2023): move an activation's outlier channels into the weights.

Before: y = MatMul(x, w)     After: y = MatMul(x / s, s * w), with a scale for each channel of x

The model stays in float and computes the same, but x / s rounds to 8 bits with less loss.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor, array, attribute, given, operand, readers, weight_shape
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.layers import (
    Outcome,
    grouped,
    is_product,
    matrix_of,
    tied_uses,
    use_of,
)
from sweep.transform.quantize.observe.tensors import observe
from sweep.transform.samples import Calibration

SAMPLES_FOR_PEAKS = 24
"""Scales need only be about right: the ranges are set afterwards."""
_FLOOR = 1e-3
"""Of the largest peak. A channel that was silent on the samples may not be so on other inputs."""
_GAINS_AND_BIASES = {
    "LayerNormalization": (1, 2),
    "RMSNormalization": (1,),
    "SimplifiedLayerNormalization": (1,),
    "SkipLayerNormalization": (2, 3),
    "SkipSimplifiedLayerNormalization": (2,),
    "MatMul": (1,),
    "Gemm": (1, 2),
}
"""The inputs whose scaling by channel scales the node's first output alike."""
_STATIC_MUL_GAIN, _DYNAMIC_MUL_GAIN = 1.5, 4.0
"""By how much a Mul has to lower the squared error of its products, to be worth its time."""

_Input = tuple[ir.Node, int]


@dataclass(frozen=True)
class _Channels:
    """An activation on the samples, by its last axis."""

    peaks: np.ndarray
    squares: np.ndarray
    """Their sum over all rows."""
    rows: int


def smooth(editor: Editor, recipe: Recipe, calibration: Calibration) -> Outcome:
    """Rescale the inputs of the products that the recipe converts, where that lowers the noise."""
    if not recipe.smooth:
        return Outcome()
    tied = {} if recipe.whole_graph else tied_uses(editor)  # Rescaled, they would be stored twice.
    products = (n for n in chosen_nodes(editor, recipe) if is_product(n) and use_of(n) not in tied)
    groups = grouped(products, lambda node: (node.graph, given(node)[0]))
    seen = _measure(editor, {value for _, value in groups}, calibration.first(SAMPLES_FOR_PEAKS))
    count = sum(
        _rescale(editor, groups[key], seen[key[1]], recipe) for key in groups if key[1] in seen
    )
    note = (
        f"Smoothing rescaled {count} of the {len(groups)} tensors that are multiplied by weights."
    )
    return Outcome(count > 0, (note,))


def _measure(
    editor: Editor, values: set[ir.Value], calibration: Calibration
) -> dict[ir.Value, _Channels]:
    seen: dict[ir.Value, _Channels] = {}
    for value, found in observe(editor, values, calibration):
        if found.size and np.isfinite(found).all():
            rows = found.reshape(-1, width := found.shape[-1])
            old = seen.get(value) or _Channels(np.zeros(width), np.zeros(width), 0)
            seen[value] = _Channels(
                np.maximum(old.peaks, np.abs(rows).max(axis=0)),
                old.squares + np.square(rows, dtype=np.float64).sum(axis=0),
                old.rows + len(rows),
            )
    return seen


def _rescale(editor: Editor, products: list[ir.Node], channels: _Channels, recipe: Recipe) -> bool:
    matrix, value = np.hstack([matrix_of(node) for node in products]), given(products[0])[0]
    if not (channels.peaks.any() and matrix.any() and np.isfinite(matrix).all()):
        return False
    scales = _scales(channels.peaks, np.abs(matrix).max(axis=1), recipe.smooth)
    folds = _folds(value, products, len(scales))
    gain = _noise(channels, matrix, np.ones_like(scales)) / _noise(channels, matrix, scales)
    mul_gain = _DYNAMIC_MUL_GAIN if recipe.precision == "int8_dynamic" else _STATIC_MUL_GAIN
    if gain <= (1 if folds else mul_gain):
        return False
    for node, at in folds:
        _store(editor, node, at, (matrix_of(node) if at == 1 else array(node.inputs[at])) / scales)
    if not folds:
        value = editor.add(products[0].graph, "Mul", value, editor.constant(1 / scales, value))
    for node in products:
        node.replace_input_with(0, value)
        _store(editor, node, 1, matrix_of(node) * scales[:, None])
    return True


def _scales(peaks: np.ndarray, weight_peaks: np.ndarray, alpha: float) -> np.ndarray:
    peaks, weight_peaks = (np.maximum(p, _FLOOR * p.max()) for p in (peaks, weight_peaks))
    scales = peaks**alpha / weight_peaks ** (1 - alpha)
    return np.asarray(scales / np.median(scales), np.float32)


def _noise(channels: _Channels, matrix: np.ndarray, scales: np.ndarray) -> float:
    """The product's squared error, up to a factor, once both sides are rounded to like steps."""
    scaled = matrix * scales[:, None]
    energy = (channels.squares / channels.rows / scales**2).sum()
    of_activations = (channels.peaks / scales).max() ** 2 * np.square(scaled).sum()
    of_weights = energy * np.square(np.abs(scaled).max(axis=0)).sum()
    return float(of_activations + of_weights)


def _store(editor: Editor, node: ir.Node, at: int, values: np.ndarray) -> None:
    """As a new weight, since other nodes may read the old one."""
    stored = values.T if at == 1 and attribute(node, "transB") else values
    node.replace_input_with(at, editor.constant(stored, node.inputs[at]))


def _folds(value: ir.Value, nodes: list[ir.Node], width: int) -> list[_Input]:
    """The constants whose division by channel divides what these nodes read, and nothing else."""
    maker = value.producer()
    if value.is_graph_output() or len(readers(value)) != len(nodes):
        return []
    if maker is None or value.index() or maker.graph is not nodes[0].graph:
        return []

    def fold(at: int) -> list[_Input]:
        if _has_channels(maker, at, width):
            return [(maker, at)]
        return _folds(given(maker)[at], [maker], width)

    match maker.domain, maker.op_type:
        case "", "Mul":
            return fold(1) or fold(0)
        case "", "Add":
            left, right = fold(0), fold(1)
            return left + right if left and right else []
        case "", "Relu" | "Reshape":  # The constant shows whether the last axis is the same.
            return fold(0)
    places = [at for at in _GAINS_AND_BIASES.get(maker.op_type, ()) if operand(maker, at)]
    foldable = all(_has_channels(maker, at, width) for at in places)
    return [(maker, at) for at in places] if foldable else []


def _has_channels(node: ir.Node, at: int, width: int) -> bool:
    """A scalar does not count: as a vector, it would keep a GELU from being fused."""
    shape = weight_shape(node.inputs[at]) or ()
    if node.op_type in ("MatMul", "Gemm") and at == 1:
        return is_product(node) and shape[use_of(node)[1]] == width
    return shape[-1:] == (width,)
