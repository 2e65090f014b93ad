"""Fit the preflight's rates to the latencies that Qualcomm has published for the X Elite.

    python scripts/dev.py bench estimate [SOC_MODEL]...

The latencies are of ONNX Runtime on the X Elite CRD, from each model's perf.yaml in
qualcomm/ai-hub-models at b61a0090. The cycles are of the zoo's graphs, with the stock recipe.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization as q
from onnxruntime.quantization.execution_providers import qnn
from tune_jobs import by_hand, by_qnn

from sweep.workload import zoo

PUBLISHED = {  # Milliseconds in float and quantized, and the bits of those activations.
    "resnet-18": (1.17, 0.64, 8),
    "convnext-tiny": (2.89, 2.82, 16),
    "mobilevit-small": (3.96, 5.08, 16),
    "vit-base": (11.17, 11.27, 16),
    "distilbert-sst2": (18.7, 12.0, 16),
}
PUBLISHED_PIXELS = {"mobilevit-small": (224 / 256) ** 2}
ZOO_TOKENS, PUBLISHED_TOKENS = 128, 384


def lengthen(model: onnx.ModelProto) -> None:
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[1].dim_value = PUBLISHED_TOKENS
    del model.graph.value_info[:]
    constants = (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")
    for tensor in (*model.graph.initializer, *constants):
        if tensor.data_type == onnx.TensorProto.INT64:
            old = numpy_helper.to_array(tensor)
            if ZOO_TOKENS in old.shape:  # The positions.
                shape = [-1 if size == ZOO_TOKENS else size for size in old.shape]
                new = np.arange(PUBLISHED_TOKENS).reshape(shape)
            else:
                new = np.where(old == ZOO_TOKENS, PUBLISHED_TOKENS, old)
            tensor.CopyFrom(numpy_helper.from_array(new, tensor.name))


def float_and_quantized(name: str, folder: Path) -> tuple[str, str]:
    model, stem = onnx.load(zoo.seeded(name)), folder / name
    if takes_text := model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.INT64:
        lengthen(model)
    onnx.save(model, f"{stem}.onnx")
    rng, feed = np.random.default_rng(0), {}
    for value in model.graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        feed[value.name] = np.ones(shape, "i8") if takes_text else rng.standard_normal(shape, "f")
    source = by_qnn.prepared(stem, feed)
    activations = q.QuantType.QUInt8 if PUBLISHED[name][2] == 8 else q.QuantType.QUInt16
    config = qnn.get_qnn_qdq_config(source, by_hand.Reader([feed]), activation_type=activations)
    q.quantize(source, f"{stem}.quantized.onnx", config)
    return f"{stem}.onnx", f"{stem}.quantized.onnx"


def report(soc: str, millions: np.ndarray) -> None:
    """A row for each model, and a column for each kind."""
    rates = np.log(np.array([row[:2] for row in PUBLISHED.values()]) / millions)
    missed = np.array([np.delete(rates, i, 0).mean(0) - own for i, own in enumerate(rates)])
    print(f"SoC model {soc}: ms a million cycles, float and quantized:", np.exp(rates.mean(0)))
    for name, cycles, error in zip(PUBLISHED, millions, np.exp(missed), strict=True):
        print(f"  {name:16} cycles {cycles}, estimate without it over its latency {error}")
    typical, worst = np.exp(np.sqrt((missed**2).mean())), np.exp(abs(missed).max())
    flattery = np.exp(np.sort(rates[:, 1] - rates[:, 0]))
    print(f"  Off by {typical:.2f}x (rms), {worst:.2f}x at worst. Flattery: {flattery}")


def main() -> None:
    logging.disable(logging.WARNING)
    np.set_printoptions(precision=2)
    with tempfile.TemporaryDirectory() as folder:
        files = {name: float_and_quantized(name, Path(folder)) for name in PUBLISHED}
        for soc in sys.argv[1:] or ("52", "72"):
            by_qnn.ESTIMATING_SOC = soc
            cycles = [
                [by_qnn.compiled(file)[0] * PUBLISHED_PIXELS.get(name, 1) for file in pair]
                for name, pair in files.items()
            ]
            report(soc, np.array(cycles) / 1e6)


if __name__ == "__main__":
    main()
