"""SmoothQuant (Xiao et al., 2023): move an activation's outlier channels into the weights.

Before: y = MatMul(x, w)     After: y = MatMul(x / s, s * w), with a scale for each channel of x

The model stays in float and computes the same, but x / s rounds to 8 bits with less loss.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from sweep.grouping import grouped
from sweep.transform.editor import Editor
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.layers import is_product, matrix_of, tied_uses, use_of
from sweep.transform.quantize.observe.products import Channels, measure_channels
from sweep.transform.queries import attribute, operand, readers, source, weight_shape
from sweep.transform.samples import Calibration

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
_Stored = dict[object, ir.Value]
"""Rescaled weights, which the branches of an If go on sharing."""


def smooth(
    editor: Editor,
    recipe: Recipe,
    calibration: Calibration,
    seen: Mapping[ir.Node, Channels] | None = None,
) -> tuple[dict[ir.Node, np.ndarray], tuple[str, ...]]:
    """Rescale the inputs of the products that the recipe converts, where that lowers the noise.

    Returns what each layer's input channels were divided by, and a note.
    """
    if not recipe.smooth:
        return {}, ()
    tied = {} if recipe.whole_graph else tied_uses(editor)  # Rescaled, they would be stored twice.
    products = (n for n in chosen_nodes(editor, recipe) if is_product(n) and use_of(n) not in tied)
    groups = grouped(((node.graph, source(node)), node) for node in products)
    seen = measure_channels(editor, calibration) if seen is None else seen
    divisors: dict[ir.Node, np.ndarray] = {}
    count, stored = 0, _Stored()
    for nodes in (nodes for nodes in groups.values() if nodes[0] in seen):
        if (scales := _rescale(editor, nodes, seen[nodes[0]], recipe, stored)) is not None:
            count += 1
            divisors |= dict.fromkeys(nodes, scales)
    share = f"{count} of the {len(groups)} tensors"
    return divisors, (f"Smoothing rescaled {share} that are multiplied by weights.",)


def _rescale(
    editor: Editor, products: list[ir.Node], channels: Channels, recipe: Recipe, stored: _Stored
) -> np.ndarray | None:
    matrix, value = np.hstack([matrix_of(node) for node in products]), source(products[0])
    if not (channels.peaks.any() and matrix.any() and np.isfinite(matrix).all()):
        return None
    scales = _scales(channels.peaks, np.abs(matrix).max(axis=1), recipe.smooth)
    folds = _folds(value, products, len(scales))
    gain = _noise(channels, matrix, np.ones_like(scales)) / _noise(channels, matrix, scales)
    mul_gain = _DYNAMIC_MUL_GAIN if recipe.precision == "int8_dynamic" else _STATIC_MUL_GAIN
    if gain <= (1 if folds else mul_gain):
        return None
    for node, at in folds:
        _scale(editor, node, at, 1 / scales, stored)
    if not folds:
        value = editor.add(products[0].graph, "Mul", value, editor.constant(1 / scales, value))
    for node in products:
        node.replace_input_with(0, value)
        _scale(editor, node, 1, scales[:, None], stored)
    return scales


def _scales(peaks: np.ndarray, weight_peaks: np.ndarray, alpha: float) -> np.ndarray:
    peaks, weight_peaks = (np.maximum(p, _FLOOR * p.max()) for p in (peaks, weight_peaks))
    scales = peaks**alpha / weight_peaks ** (1 - alpha)
    return np.asarray(scales / np.median(scales), np.float32)


def _noise(channels: Channels, matrix: np.ndarray, scales: np.ndarray) -> float:
    """The product's squared error, up to a factor, once both sides are rounded to like steps."""
    scaled = matrix * scales[:, None]
    energy = (channels.squares / channels.rows / scales**2).sum()
    of_activations = (channels.peaks / scales).max() ** 2 * np.square(scaled).sum()
    of_weights = energy * np.square(np.abs(scaled).max(axis=0)).sum()
    return float(of_activations + of_weights)


def _scale(editor: Editor, node: ir.Node, at: int, factors: np.ndarray, stored: _Stored) -> None:
    """As a new weight, since other nodes may read the old one."""
    by = np.atleast_2d(factors).T if at == 1 and attribute(node, "transB") else factors
    old = source(node, at)
    if (key := (old, by.shape, by.tobytes())) not in stored:
        stored[key] = editor.derived(old, lambda values: values * by)
    node.replace_input_with(at, stored[key])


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
        return _folds(source(maker, at), [maker], width)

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
    shape = weight_shape(node.inputs[at])
    if node.op_type in ("MatMul", "Gemm") and at == 1:
        return is_product(node) and shape[use_of(node)[1]] == width
    return shape[-1:] == (width,)
