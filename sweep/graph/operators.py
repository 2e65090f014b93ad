"""Families of operators, with their fused and quantized spellings, and of models."""

from sweep.documents import Word

Q, DQ = "QuantizeLinear", "DequantizeLinear"
RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})
CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "FusedConv", "NhwcFusedConv", "QLinearConv"})
READS_SHAPE = frozenset({"Shape", "Size"})
SOFTMAXES = frozenset({"Softmax", "BiasSoftmax", "QLinearSoftmax"})
MATRIX_PRODUCTS = frozenset(
    {
        "DynamicQuantizeMatMul",
        "FusedGemm",
        "FusedMatMul",
        "Gemm",
        "MatMul",
        "MatMulInteger",
        "MatMulIntegerToFloat",
        "MatMulNBits",
        "QGemm",
        "QLinearMatMul",
    }
)
TRANSPARENT = frozenset(
    {"Cast", "DequantizeLinear", "Dropout", "DynamicQuantizeLinear", "Identity", "QuantizeLinear"}
)
"""They change at most how an element is stored, so patterns look through them."""


class Architecture(Word):
    """The classes that the analyzer tells apart, and that a finding may speak of."""

    HYBRID = "hybrid"
    TRANSFORMER = "transformer"
    CNN = "cnn"
    OTHER = "other"
