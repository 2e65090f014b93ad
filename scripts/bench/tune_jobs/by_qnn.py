"""What ONNX Runtime's own QNN recipe makes of a job, and a judge of models for the NPU.

Needs onnxruntime-qnn on Linux x86-64. Cycles are the compiler's estimate, not a latency.
"""

import csv
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_qnn
from onnxruntime import quantization as q
from onnxruntime.quantization.execution_providers import qnn
from tune_jobs.by_hand import CALIBRATION, Reader, answers, samples

EP = "QNNExecutionProvider"
ESTIMATING_SOC = "52"  # The compiler writes no estimate for the X Elite.
ort.set_default_logger_severity(3)
ort.register_execution_provider_library(EP, onnxruntime_qnn.get_library_path())


def prepared(stem, feed):
    """Static shapes, folded constants, a soft mask, and fused GELU and layer norm."""
    model, out = onnx.load(f"{stem}.onnx"), f"{stem}.qnn-float.onnx"
    for value in model.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True):
            dim.dim_value = size
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = out
    ort.InferenceSession(
        onnx.version_converter.convert_version(model, 17).SerializeToString(), options
    )
    model = onnx.load(out)
    for weight in model.graph.initializer:
        array = onnx.numpy_helper.to_array(weight)
        if array.dtype == np.float32 and array.size == 1 and array.item() < -100:
            weight.CopyFrom(onnx.numpy_helper.from_array(np.full_like(array, -100), weight.name))
    onnx.save(model, out)
    qnn.qnn_preprocess_model(out, out, fuse_layernorm=True)
    return out


def recipes(stem, only=None):
    """{recipe: file}; each is built once."""
    a8, a16 = {"activation_type": q.QuantType.QUInt8}, {"activation_type": q.QuantType.QUInt16}
    per_tensor = {"weight_type": q.QuantType.QUInt8}
    per_channel = {"weight_type": q.QuantType.QInt8, "per_channel": True}
    options = {
        "qnn-w8a16": a16 | per_tensor,
        "qnn-w8a16-per-channel": a16 | per_channel,
        "qnn-w8a8-per-channel": a8 | per_channel,
    }
    files = {name: f"{stem}.{name}.onnx" for name in only or options}
    if not all(Path(file).exists() for file in files.values()):
        given = samples(f"{stem}.given.npz")[:CALIBRATION]
        source = prepared(stem, given[0])
        for name, file in files.items():
            q.quantize(source, file, qnn.get_qnn_qdq_config(source, Reader(given), **options[name]))
    return files


def compiled(path):
    """(estimated cycles, partitions on the NPU, nodes on the CPU other than Q/DQ)."""
    with tempfile.TemporaryDirectory() as folder:
        profile, options = Path(folder, "profile.csv"), ort.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        provider = {
            "backend_type": "htp",
            "soc_model": ESTIMATING_SOC,
            "htp_graph_finalization_optimization_mode": "3",
            "profiling_level": "basic",
            "profiling_file_path": str(profile),
        }
        options.add_provider_for_devices(
            [d for d in ort.get_ep_devices() if d.ep_name == EP][:1], provider
        )
        session = ort.InferenceSession(path, options, enable_fallback=0)
        parts = session.get_provider_graph_assignment_info()
        on_cpu = [n.op_type for part in parts if part.ep_name != EP for n in part.get_nodes()]
        partitions = sum(part.ep_name == EP for part in parts)
        del parts, session
        rows = csv.reader(profile.read_text(encoding="utf-8").splitlines())
        cycles = [
            int(row[2]) for row in rows if row[-1:] == ["Simulated (Accelerator exec cycles)"]
        ]
    # Every partition but the last is written twice.
    return sum(cycles[::2]), partitions, sum("uantizeLinear" not in op for op in on_cpu)


def simulated(path):
    """Q/DQ computed in float, so that an x86 kernel's saturation is not taken for the NPU's."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def judge(stem, files):
    """{name: (cycles, mean cosine, top-1 agreement, partitions, nodes on the CPU)}."""
    unseen = samples(f"{stem}.unseen.npz")
    want, found = answers(simulated(f"{stem}.onnx"), unseen), {}
    for name, path in files.items():
        if Path(path).is_dir():
            path = Path(
                path, json.loads(Path(path, "settings.json").read_text(encoding="utf-8"))["model"]
            )
        got = answers(simulated(path), unseen)
        cosine = (got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)
        cycles, *placement = compiled(path)
        found[name] = (
            cycles,
            float(cosine.mean()),
            float((got.argmax(1) == want.argmax(1)).mean()),
            *placement,
        )
    return found
