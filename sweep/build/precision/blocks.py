"""`precision=w4` and `w8`: weights in blocks with a scale each, for MatMulNBits."""

from functools import partial
from pathlib import Path

import numpy as np
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    DefaultWeightOnlyQuantizer,
)

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.linear import IntegerOperator, convert_linear, left_in_float
from sweep.build.precision.products import WeightEditor
from sweep.build.precision.tables import Packed, Use
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe

_BITS = {"w4": 4, "w8": 8}
_INT8_ACTIVATIONS = 4
"""The `accuracy_level` that lets the CPU round activations by block, and multiply integers."""


def lower(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, packed: dict[Use, Packed]
) -> Edit:
    editor = WeightEditor(draft)
    sites = editor.chosen(recipe)
    converted = convert_linear(editor, sites, partial(_kernel, editor, recipe), packed)
    notes = tuple(left_in_float(sites, converted, recipe.precision))
    return Edit(draft, editor.finish(), (PRECISION.name,) if converted else (), notes)


def _kernel(editor: WeightEditor, recipe: Recipe, name: str, matrix: np.ndarray) -> IntegerOperator:
    layout = {"bits": _BITS[recipe.precision], "block_size": recipe.block_size}
    config = DefaultWeightOnlyQuantConfig(is_symmetric=recipe.signed, **layout)
    quantizer = DefaultWeightOnlyQuantizer(config)
    packed, scales, zeros = quantizer.qbits_block_quant(np.ascontiguousarray(matrix))
    weights = (
        editor.constant(f"{name}_quantized", packed),
        editor.constant(f"{name}_scale", scales),
        "" if recipe.signed else editor.constant(f"{name}_zero_point", zeros),
        "",  # The blocks are in order, so there is no index of groups.
    )
    rows, columns = matrix.shape
    attributes = {"K": rows, "N": columns, "accuracy_level": _INT8_ACTIVATIONS, **layout}
    return IntegerOperator("MatMulNBits", weights, attributes)
