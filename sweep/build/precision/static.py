"""Lower precision: float16, and ONNX Runtime's quantizer with its configuration for QNN."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.prepare import in_order, typed
from sweep.build.runtime import open_session
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe
from sweep.graph.traits import traits

Feeds = Mapping[str, np.ndarray]

_MASK_BELOW = -1e8
_SOFT_MASK = -100.0  # exp(-100) is still 0, and the scores beside it keep their resolution.
_READS_A_BOUND = frozenset({"Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})


def lower(draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path) -> Edit:
    prepared, notes = _prepare(draft, recipe.fuse_gelu)
    model = _quantize(prepared, recipe.precision, next(calibration.samples(draft)))
    matched = (PRECISION.name,) if traits(model).quantized else ()
    return Edit(draft, draft.with_model(model), matched, tuple(notes))


def _quantize(draft: Draft, precision: str, feeds: Feeds) -> ModelProto:
    """As `onnxruntime.quantization.quantize`, which would also move the model to opset 21."""
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
    from onnxruntime.quantization.quant_utils import add_infer_metadata

    draft, ranges = _calibrate(typed(draft), feeds)
    activations = QuantType.QUInt16 if precision == "w8a16" else QuantType.QUInt8
    config = get_qnn_qdq_config(
        draft.copy(), None, activation_type=activations, weight_type=QuantType.QUInt8
    )
    model = draft.with_weights()
    add_infer_metadata(model)
    quantizer = QDQQuantizer(
        model,
        config.per_channel,
        config.reduce_range,
        config.weight_type,
        config.activation_type,
        TensorsData(CalibrationMethod.MinMax, ranges),
        [],
        [],
        config.op_types_to_quantize,
        config.extra_options,
    )
    return in_order(quantizer.quantize_model())


def _prepare(draft: Draft, fuse_gelu: bool) -> tuple[Draft, list[str]]:
    notes = []
    if fuse_gelu and (fused := _fuse_gelu(draft)):
        draft = fused
        notes.append("GELU was fused for quantization, as QNN has no quantized Erf.")
    draft, masks = _soften_masks(draft)
    if masks:
        notes.append(f"Attention masks were raised to {_SOFT_MASK:g} for quantization.")
    return draft, notes


def _fuse_gelu(draft: Draft) -> Draft | None:
    """The step of `qnn_preprocess_model`, which knows more spellings than `gelu_fusion`."""
    from onnxruntime.quantization.fusions import FusionGelu
    from onnxruntime.quantization.onnx_model import ONNXModel

    model = ONNXModel(draft.copy())
    if not FusionGelu(model).apply():
        return None
    model.set_opset_import("com.microsoft", 1)
    return draft.with_model(in_order(model.model))


def _soften_masks(draft: Draft) -> tuple[Draft, int]:
    """Beside a mask of -3.4e38, every attention score would round to the same integer."""
    model, count = draft.copy(), 0
    readers = defaultdict(set)
    for node in model.graph.node:
        for name in node.input:
            readers[name].add(node.op_type)
    tensors = [t for t in model.graph.initializer if not readers[t.name] & _READS_A_BOUND]
    tensors += [a.t for node in model.graph.node for a in node.attribute if a.HasField("t")]
    for tensor in (tensor for tensor in tensors if tensor.data_type == TensorProto.FLOAT):
        raw = draft.content(tensor)
        values = np.frombuffer(raw, "<f4") if raw else numpy_helper.to_array(tensor)
        if (masked := values < _MASK_BELOW).any():
            softened = np.where(masked, np.float32(_SOFT_MASK), values).reshape(tuple(tensor.dims))
            tensor.CopyFrom(numpy_helper.from_array(softened, tensor.name))
            count += 1
    return draft.with_model(model), count


def _calibrate(draft: Draft, feeds: Feeds) -> tuple[Draft, dict[str, tuple[np.ndarray, ...]]]:
    """The range of each float tensor. ONNX cannot type what follows a fused node; a run can."""
    probe = draft.with_every_output()
    names = [value.name for value in probe.model.graph.output]
    arrays = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in feeds.items()}
    arrays |= zip(names, open_session(probe).run(names, arrays), strict=True)
    floats = {
        name: array
        for name, array in arrays.items()
        if isinstance(array, np.ndarray) and array.dtype == np.float32
    }
    model = draft.copy()
    values = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    for name in sorted(floats.keys() - {v.name for v in values if v.type.tensor_type.elem_type}):
        model.graph.value_info.add(name=name).type.tensor_type.elem_type = TensorProto.FLOAT
    return draft.with_model(model), {name: _range(array) for name, array in floats.items()}


def _range(array: np.ndarray) -> tuple[np.ndarray, ...]:
    finite = np.isfinite(array)
    return tuple(np.array(end(array, initial=0, where=finite)) for end in (np.min, np.max))
