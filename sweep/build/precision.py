"""Lower precision: float16, and ONNX Runtime's quantizer with its configuration for QNN."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from sweep.build.bake import Baker, Edit
from sweep.build.draft import Draft, unlist_weights
from sweep.build.exact import convert_opset
from sweep.build.runtime import open_session, refusing
from sweep.flags.registry import PRECISION
from sweep.graph import walk
from sweep.graph.traits import traits

Feeds = Mapping[str, np.ndarray]

_MASK_BELOW = -1e8
_SOFT_MASK = -100.0  # exp(-100) is still 0, and the scores beside it keep their resolution.
_READS_A_BOUND = frozenset({"Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
_OLDEST_QDQ_OPSET = 11


def reason_to_keep(model: ModelProto) -> str | None:
    """Why this model's precision is left as it is."""
    found = traits(model)
    if found.precompiled:
        return "The model is precompiled, so its precision is left as it is."
    if found.quantized:
        return "The model is already quantized, so its precision is left as it is."
    if found.half_precision:
        return "The model is already in half precision, so its precision is left as it is."
    return None


def lower_precision(
    draft: Draft, precision: str, feeds: Feeds, scratch: Path, *, fuse_gelu: bool = True
) -> Edit:
    """The graph's inputs and outputs keep their types. `feeds` calibrate the quantizer."""
    model = draft.copy()
    unlist_weights(model)
    # Unfolded, a weight behind an Identity or a Transpose would be taken for an activation.
    folded = Baker(draft.with_model(model), scratch).folded
    with _quiet(), refusing(f"Cannot convert the model to {precision}"):
        if precision == "fp16":
            lowered, notes = _to_float16(folded), list[str]()
        else:
            prepared, notes = _prepare(folded, fuse_gelu)
            lowered = _quantize(prepared, precision, feeds)
    if reason_to_keep(lowered) is None:
        return Edit(draft, draft, (), (f"The model has nothing to convert to {precision}.",))
    return Edit(draft, folded.with_model(lowered), (PRECISION.name,), tuple(notes))


def _to_float16(draft: Draft) -> ModelProto:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model: ModelProto = convert_float_to_float16(
        _typed(draft).with_weights(), keep_io_types=True, disable_shape_infer=True
    )
    return _sorted(model)


def _quantize(draft: Draft, precision: str, feeds: Feeds) -> ModelProto:
    """As `onnxruntime.quantization.quantize`, which would also move the model to opset 21."""
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
    from onnxruntime.quantization.quant_utils import add_infer_metadata

    draft, ranges = _calibrate(_typed(draft), feeds)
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
    return _sorted(quantizer.quantize_model())


def _prepare(draft: Draft, fuse_gelu: bool) -> tuple[Draft, list[str]]:
    notes = []
    if (opset := walk.opsets(draft.model).get("", _OLDEST_QDQ_OPSET)) < _OLDEST_QDQ_OPSET:
        draft = convert_opset(draft, _OLDEST_QDQ_OPSET).after
        notes.append(f"Quantization moved the model from opset {opset} to {_OLDEST_QDQ_OPSET}.")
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
    return draft.with_model(_sorted(model.model))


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


def _typed(draft: Draft) -> Draft:
    return draft.with_model(onnx.shape_inference.infer_shapes(draft.model))


def _sorted(model: ModelProto) -> ModelProto:
    """Both converters put their new nodes last."""
    for graph in (model.graph, *(g for n in walk.all_nodes(model) for g in walk.subgraphs(n))):
        _sort_nodes(graph)
    return model


def _sort_nodes(graph: GraphProto) -> None:
    order = {tuple(node.output): index for index, node in enumerate(walk.in_order(graph.node))}
    graph.node.sort(key=lambda node: order[tuple(node.output)])


@contextmanager
def _quiet() -> Iterator[None]:
    """The converters log to the root logger, a line for each tensor that they leave alone."""
    previous = logging.root.manager.disable
    silent = logging.NullHandler()  # Or `logging.warning` installs a handler for good.
    logging.root.addHandler(silent)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)
        logging.root.removeHandler(silent)
