"""`precision=int8_dynamic`: 8-bit weights, and activations that each run quantizes anew.

It writes the fused operators that a session makes of `quantize_dynamic`'s output. That function
cannot serve here: its only guard against saturation costs a whole bit of every weight.
"""

from functools import partial
from pathlib import Path

import numpy as np
from onnx import helper

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.linear import IntegerOperator, become, convert_linear, left_in_float
from sweep.build.precision.products import MICROSOFT, Site, WeightEditor
from sweep.build.precision.smooth import smooth
from sweep.build.precision.tables import Packed, Use
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe

_LARGEST = 127
_UNSIGNED_ZERO = 128
MUL_GAIN = 4.0
"""A Mul for smoothing has to halve the error of its product, to be worth its time."""
_LSTM_INPUTS = 8


def lower(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, packed: dict[Use, Packed]
) -> Edit:
    smoothed = smooth(draft, recipe, calibration, mul_gain=MUL_GAIN)
    editor = WeightEditor(smoothed.after)
    sites = editor.chosen(recipe)
    converted = convert_linear(editor, sites, partial(_kernel, editor, recipe), packed)
    for site in sites:
        convert = _OTHERS.get(site.operator)
        if convert and convert(editor, recipe, site):
            converted.append(site)
    notes = (*smoothed.notes, *left_in_float(sites, converted, recipe.precision))
    return Edit(draft, editor.finish(), (PRECISION.name,) if converted else (), notes)


def round_weights(matrix: np.ndarray, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """Signed integers, and a scale for each column or for all. Leading axes are a batch.

    Without VNNI, x86 adds the products of rows 2i and 2i + 1 in 16 bits. `reduce_range` keeps the
    sum of each such pair of weights within 128, so that nothing saturates; few weights are large
    together, so this keeps most of the eighth bit.
    """
    peaks = np.abs(matrix).max(axis=-2, keepdims=True)
    if recipe.reduce_range:
        pairs = matrix[..., :-1:2, :] + matrix[..., 1::2, :]
        peaks = np.maximum(peaks, np.abs(pairs).max(axis=-2, keepdims=True, initial=0))
    if not recipe.per_channel:
        peaks = peaks.max(axis=-1, keepdims=True)
    scales = np.maximum(peaks / _LARGEST, np.finfo(np.float32).tiny)
    return np.rint(matrix / scales).astype(np.int8), scales[..., 0, :]


def _store(editor: WeightEditor, recipe: Recipe, name: str, matrix: np.ndarray) -> tuple[str, ...]:
    """The names of the integers, their scales and their zero points."""
    integers, scales = round_weights(matrix, recipe)
    if not recipe.per_channel:
        scales = scales[..., 0]
    zeros: np.ndarray = np.zeros(scales.shape, np.int8)
    if not recipe.signed:
        integers, zeros = (a.view(np.uint8) ^ np.uint8(_UNSIGNED_ZERO) for a in (integers, zeros))
    parts = {"quantized": integers, "scale": scales, "zero_point": zeros}
    return tuple(editor.constant(f"{name}_{part}", np.asarray(a)) for part, a in parts.items())


def _kernel(editor: WeightEditor, recipe: Recipe, name: str, matrix: np.ndarray) -> IntegerOperator:
    return IntegerOperator("DynamicQuantizeMatMul", _store(editor, recipe, name, matrix))


def _attention(editor: WeightEditor, recipe: Recipe, site: Site) -> bool:
    """QAttention takes no additive bias, and queries, keys and values of one width."""
    attributes = {a.name: helper.get_attribute_value(a) for a in site.node.attribute}
    widths = set(attributes.pop("qkv_hidden_sizes", ()))
    if not _are_finite(editor, site, 1, 2) or any(site.node.input[5:]) or len(widths) > 1:
        return False
    weights, scales, zeros = _store(editor, recipe, site.input(1), editor.matrix(site))
    stem = site.input(0)
    x, x_scale, x_zero = (editor.new_name(f"{stem}_{p}") for p in ("quantized", "scale", "zero"))
    site.graph.node.append(helper.make_node("DynamicQuantizeLinear", [stem], [x, x_scale, x_zero]))
    bias, mask, past = map(site.input, (2, 3, 4))
    inputs = [x, weights, bias, x_scale, scales, mask, x_zero, zeros, past]
    become(site, "QAttention", inputs, attributes)
    return True


def _lstm(editor: WeightEditor, recipe: Recipe, site: Site) -> bool:
    attributes = {a.name: helper.get_attribute_value(a) for a in site.node.attribute}
    if attributes.pop("layout", 0) or not _are_finite(editor, site, 1, 2):
        return False
    (w, *of_w), (r, *of_r) = (
        _store(editor, recipe, site.input(index), editor.values(site, index).swapaxes(1, 2))
        for index in (1, 2)
    )
    states = map(site.input, range(3, _LSTM_INPUTS))
    become(site, "DynamicQuantizeLSTM", [site.input(0), w, r, *states, *of_w, *of_r], attributes)
    return True


def _are_finite(editor: WeightEditor, site: Site, *inputs: int) -> bool:
    return all(
        editor.weight(site, index) is not None and np.isfinite(editor.values(site, index)).all()
        for index in inputs
    )


_OTHERS = {(MICROSOFT, "Attention"): _attention, ("", "LSTM"): _lstm}
