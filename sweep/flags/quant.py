"""The flags of lower precision: `precision=` and its `quant.` options."""

import math

from sweep.errors import SweepError
from sweep.flags.flag import Option
from sweep.flags.values import Speller, matching, on_or_off, one_of

STATIC = ("w8a8", "w8a16")
BLOCKS = ("w4", "w8")
INTEGER = (*STATIC, "int8_dynamic", *BLOCKS)
PRECISIONS = ("fp16", *INTEGER)
CALIBRATIONS = ("minmax", "percentile", "mse")
PREFIX = "quant."
FULL_RANGE = f"{PREFIX}reduce_range=0"
"""Its harm shows on other processors alone, so only the user may choose it."""

PRECISION = Option(
    "precision",
    "precision",
    f"{', '.join(PRECISIONS)}; inputs and outputs stay float",
    "P",
    one_of(*PRECISIONS),
)


def _operator_types(text: str) -> str:
    spell = matching(r"[A-Za-z_]\w*", "operator types, as in Conv,MatMul")
    return ",".join(sorted({spell(word.strip()) for word in text.split(",")}))


def _share(text: str) -> str:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 1:
        raise SweepError("It takes a number from 0 to 1, such as 0.5.")
    return f"{abs(number):g}"


def _option(name: str, placeholder: str, spell: Speller, description: str) -> Option:
    repeats = name.startswith("keep_")
    return Option(PREFIX + name, "precision", description, placeholder, spell, repeats)


QUANT_OPTIONS = (
    _option("per_channel", "B", on_or_off, "A scale for each output channel of a weight"),
    _option("signed", "B", on_or_off, "Signed weights, symmetric about zero"),
    _option("reduce_range", "B", on_or_off, "Weights too small to saturate AVX2 kernels"),
    _option(
        "calibration",
        "METHOD",
        one_of(*CALIBRATIONS),
        "How an activation's range is set: minmax, percentile or mse",
    ),
    _option("headroom", "B", on_or_off, "Widen the ranges that few samples set, for louder inputs"),
    _option(
        "block_size", "N", one_of("16", "32", "64", "128", "256"), "Weights that share a scale"
    ),
    _option("ops", "TYPES", _operator_types, "Convert only these operator types, as Conv,MatMul"),
    _option(
        "whole_graph",
        "B",
        on_or_off,
        "Quantize every operator, as an NPU needs, and not just those that gain on the CPU",
    ),
    _option("align_channels", "B", on_or_off, "Give an image 4 or 12 channels, for x86's kernels"),
    _option("embeddings", "B", on_or_off, "Store large embedding tables in 8 bits"),
    _option("bias_correction", "B", on_or_off, "Take each layer's mean error out of its bias"),
    _option("error_feedback", "B", on_or_off, "Round weights so that their errors cancel (GPTQ)"),
    _option("smooth", "ALPHA", _share, "Move outliers into the weights (SmoothQuant); 0 is off"),
    _option("outliers_16bit", "B", on_or_off, "In w8a8, 16 bits for the nodes that meet outliers"),
    _option("keep_float", "X", str, "Leave a node or an operator type in float32; repeatable"),
    _option("keep_16bit", "X", str, "Give a node or an operator type 16 bits in w8a8; repeatable"),
)
