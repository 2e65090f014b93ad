"""Taking the weights out of a model, and checking that it still works once they are seeded."""

import gzip
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper

from sweep.workload import zoo
from sweep.workload.inputs import make_inputs

MAX_BYTES = 300_000
_SMALL_ELEMENTS = 64
_FEW_VALUES = 16


def store(name: str, model: onnx.ModelProto) -> Path:
    """Write the model into the zoo, provided that it is small and works."""
    _strip(model.graph)
    _scrub(model)
    packed = gzip.compress(model.SerializeToString(), mtime=0)
    if len(packed) > MAX_BYTES:
        raise SystemExit(f"{name} takes {len(packed):,} bytes, over the limit of {MAX_BYTES:,}.")
    _check(name, onnx.load_model_from_string(gzip.decompress(packed)))
    path = zoo.FOLDER / f"{name}{zoo.SUFFIX}"
    path.write_bytes(packed)
    return path


def _is_weight(tensor: TensorProto) -> bool:
    """Masks, which have few values, and indices, which are whole, are structure and stay."""
    if tensor.data_type != TensorProto.FLOAT or np.prod(tensor.dims) <= _SMALL_ELEMENTS:
        return False
    values = numpy_helper.to_array(tensor).ravel()
    return len(np.unique(values[:100_000])) > _FEW_VALUES


def _strip(graph: onnx.GraphProto) -> None:
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Constant" and _is_weight(node.attribute[0].t):
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]
    for tensor in filter(_is_weight, graph.initializer):
        values = numpy_helper.to_array(tensor)
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=zoo.ABSENT)
        for key in zoo.STATISTICS:
            tensor.external_data.add(key=key, value=f"{getattr(values, key)():.5g}")


def _scrub(message: Any) -> None:
    """Drop doc strings and metadata at every depth: they hold source paths."""
    for descriptor, value in message.ListFields():
        if descriptor.name in ("doc_string", "metadata_props"):
            message.ClearField(descriptor.name)
        elif descriptor.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                _scrub(child)


def _check(name: str, model: onnx.ModelProto) -> None:
    """Require a valid model whose outputs are finite, of a sane size, and follow the input."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        zoo.write_seeded(model, path := Path(folder, "model.onnx"))
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        first, second = (session.run(None, make_inputs(model, seed=seed).arrays) for seed in (1, 2))
    for one, other in zip(first, second, strict=True):
        peak = np.abs(one).max()
        if not 1e-2 < peak < 1e3:
            raise SystemExit(f"{name} has outputs as large as {peak} once it is seeded.")
        if np.abs(one - other).max() < 1e-3 * one.std():
            raise SystemExit(f"{name} ignores its input once it is seeded.")
