"""The flags of lower precision: `precision=` and its `quant.` options."""

from sweep.transform.flags.flag import Option
from sweep.transform.flags.values import Speller, matching, on_or_off, one_of, share, whole_number

STATIC = ("w8a8", "w8a16", "w4a16")
BLOCKS = ("w4", "w8")
PRODUCTS = ("int8_dynamic", *BLOCKS)
INTEGER = (*STATIC, *PRODUCTS)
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


def _option(
    name: str,
    acts_on: tuple[str, ...],
    description: str,
    value: tuple[str, Speller] = ("B", on_or_off),
) -> Option:
    return Option(
        PREFIX + name, "precision", description, *value, name.startswith("keep_"), acts_on
    )


_BYTES, _W8A8 = (*STATIC, "int8_dynamic"), ("w8a8",)
_METHOD, _SIZE = ("METHOD", one_of(*CALIBRATIONS)), ("N", one_of("16", "32", "64", "128", "256"))
_TYPES, _ALPHA, _NAME = ("TYPES", _operator_types), ("ALPHA", share), ("X", str)
_COUNT = ("N", whole_number(0, 1024))
QUANT_OPTIONS = (
    _option("per_channel", _BYTES, "A scale for each output channel of a weight"),
    _option("signed", INTEGER, "Signed weights, symmetric about zero"),
    _option("reduce_range", _BYTES, "Weights too small to saturate AVX2 kernels"),
    _option("calibration", STATIC, "How a range is set: minmax, percentile or mse", _METHOD),
    _option("headroom", STATIC, "Widen the ranges that few samples set, for louder inputs"),
    _option("block_size", BLOCKS, "Weights that share a scale", _SIZE),
    _option("ops", PRECISIONS, "Convert only these operator types, as Conv,MatMul", _TYPES),
    _option("whole_graph", (*STATIC, *BLOCKS), "Quantize every operator, as an NPU needs"),
    _option("align_channels", _W8A8, "Give an image 4 or 12 channels, for x86's kernels"),
    _option("embeddings", INTEGER, "Store large embedding tables in 8 bits"),
    _option("bias_correction", STATIC, "Take each layer's mean error out of its bias"),
    _option(
        "error_feedback", (*STATIC, *BLOCKS), "Round weights so that their errors cancel (GPTQ)"
    ),
    _option("smooth", INTEGER, "Move outliers into the weights (SmoothQuant); 0 is off", _ALPHA),
    _option("shortlist", PRODUCTS, "Score a vocabulary in 4 bits, and its best N exactly", _COUNT),
    _option("shortlist_only", PRODUCTS, "Leave all but the layer of a shortlist in float"),
    _option("outliers_16bit", _W8A8, "In w8a8, 16 bits for the nodes that meet outliers"),
    _option("keep_float", PRECISIONS, "Leave a node or an operator in float32; repeatable", _NAME),
    _option("keep_16bit", _W8A8, "Give a node or an operator 16 bits in w8a8; repeatable", _NAME),
    _option("keep_8bit", ("w4a16", "w4"), "Give a 4-bit layer 8-bit weights; repeatable", _NAME),
)
