"""Facts about a model that decide which flags and checks suit it."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import Enum, auto

from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from sweep.graph import walk

_HALF_TYPES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
_QUANTIZED_WEIGHTS = {
    "DequantizeLinear",
    "GatherBlockQuantized",
    "MatMulBnb4",
    "MatMulFpQ4",
    "MatMulNBits",
    "QMoE",
}
_QUANTIZED_ACTIVATIONS = {
    "ConvInteger",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "QAttention",
    "QGemm",
    "QuantizeLinear",
}
_LOOKUPS = {"EmbedLayerNormalization", "Gather", "GatherBlockQuantized"}
_PREPARE_WEIGHTS = {
    *("Cast", "DequantizeLinear", "Identity", "Mul", "QuantizeLinear", "Reshape", "Slice"),
    *("Squeeze", "Sub", "Transpose", "Unsqueeze"),
}


class _Form(Enum):
    FLOAT = auto()
    HALF = auto()
    QUANTIZED = auto()


@dataclass(frozen=True, slots=True)
class Traits:
    operators: frozenset[str]
    opset: int
    """Of the standard domain; 0 if the model does not import it."""
    quantized: bool
    """Most of its layers' weights are."""
    quantized_activations: bool
    half_precision: bool
    """Most of its layers' weights are, as the layers read them."""
    precompiled: bool
    dynamic_shapes: bool
    rounds_to_integers: bool = False
    """Anywhere, if only in one node."""
    rounds_to_half: bool = False
    convolutional: bool = False
    """Most of its weights are kernels, whatever other operators it has."""


def traits(model: ModelProto) -> Traits:
    """Subgraphs and functions count too."""
    operators = frozenset(node.op_type for node in walk.all_nodes(model))
    activations = any(
        name in _QUANTIZED_ACTIVATIONS or name.startswith(("QLinear", "DynamicQuantize"))
        for name in operators
    )
    integers = activations or not operators.isdisjoint(_QUANTIZED_WEIGHTS)
    half = not _HALF_TYPES.isdisjoint(_element_types(model))
    form = _form_of_weights(model) if integers or half else _Form.FLOAT
    return Traits(
        operators=operators,
        opset=walk.opsets(model).get("", 0),
        quantized=integers and form in (_Form.QUANTIZED, None),
        quantized_activations=activations,
        half_precision=half and form in (_Form.HALF, None),
        precompiled="EPContext" in operators,
        dynamic_shapes=any(is_dynamic(value) for value in walk.fed_inputs(model.graph)),
        rounds_to_integers=integers,
        rounds_to_half=half,
        convolutional=_is_mostly_kernels(model),
    )


def _is_mostly_kernels(model: ModelProto) -> bool:
    sizes = Counter[bool]()
    for tensor in (each for each in walk.all_tensors(model) if len(each.dims) > 1):
        sizes[len(tensor.dims) > 2] += math.prod(tensor.dims)
    return sizes[True] > sizes[False]


def is_dynamic(value: ValueInfoProto) -> bool:
    """Exporters write a free axis as a name, as nothing, as -1 or as 0."""
    tensor = value.type.tensor_type
    return not tensor.HasField("shape") or any(dim.dim_value <= 0 for dim in tensor.shape.dim)


def _form_of_weights(model: ModelProto) -> _Form | None:
    """That of most of the layers' weights, or else of the tables'. None if it has neither."""
    weights = {t.name: _weight(t) for t in walk.all_tensors(model) if len(t.dims) > 1}
    layers, tables = Counter[_Form](), Counter[_Form]()
    for node in walk.all_nodes(model):
        read = [weights[name] for name in node.input if name in weights]
        if (tensor := walk.constant_tensor(node)) is not None and len(tensor.dims) > 1:
            weights[node.output[0]] = _weight(tensor)
        elif read and node.op_type in _PREPARE_WEIGHTS:
            if node.input[0] in weights and node.output:
                weights[node.output[0]] = _after(node, read[0][0]), read[0][1]
        else:
            for form, size in read:
                (tables if node.op_type in _LOOKUPS else layers)[form] += size
    return next((form for form, _ in (+layers or +tables).most_common(1)), None)


def _weight(tensor: TensorProto) -> tuple[_Form, int]:
    """Indices and masks count for nothing."""
    size = math.prod(tensor.dims)
    if tensor.data_type in (TensorProto.FLOAT, TensorProto.DOUBLE):
        return _Form.FLOAT, size
    if tensor.data_type in (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL):
        return _Form.QUANTIZED, 0
    return _Form.HALF if tensor.data_type in _HALF_TYPES else _Form.QUANTIZED, size


def _after(node: NodeProto, form: _Form) -> _Form:
    if node.op_type == "Cast" and form is not _Form.QUANTIZED:
        return _Form.HALF if walk.attribute(node, "to") in _HALF_TYPES else _Form.FLOAT
    return _Form.QUANTIZED if node.op_type == "QuantizeLinear" else form


def _element_types(model: ModelProto) -> set[int]:
    types = {tensor.data_type for tensor in walk.all_tensors(model)}
    types.update(value.type.tensor_type.elem_type for value in model.graph.input)
    casts = (node for node in walk.all_nodes(model) if node.op_type == "Cast")
    return types | {found.i for node in casts for found in node.attribute if found.name == "to"}
