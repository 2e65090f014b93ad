#!/usr/bin/env python3
"""What a practised engineer gets from ONNX Runtime's own quantizers in a quarter of an hour.

Usage: by_hand.py DIR/NAME [MORE.onnx | CHAMPION_FOLDER]...      (a job from build.py)
Prints each recipe's CPU speed-up, and its fidelity on the unseen samples. Further models, such
as a tool's answer, are judged beside them.
"""

import json
import logging
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization as q

CALIBRATION = 32
LEVELS = {
    "disable": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def samples(path):
    arrays = dict(np.load(path))
    count = len(next(iter(arrays.values())))
    return [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]


class Reader(q.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def recipes(stem):
    """{recipe: file}; each is built once."""
    given = samples(f"{stem}.given.npz")[:CALIBRATION]
    model = onnx.version_converter.convert_version(onnx.load(f"{stem}.onnx"), 17)
    source = f"{stem}.opset17.onnx"  # Per-channel Q/DQ needs opset 13.
    onnx.save(model, source)
    layers = [node.name for node in model.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")]

    def dynamic(out, **more):
        q.quantize_dynamic(source, out, ["MatMul"], weight_type=q.QuantType.QInt8, **more)

    def static(out, **more):
        types = {"weight_type": q.QuantType.QInt8, "activation_type": q.QuantType.QUInt8}
        q.quantize_static(source, out, Reader(given), **types, **more)

    builders = {
        "dynamic": dynamic,
        "dynamic-per-channel": partial(dynamic, per_channel=True),
        "dynamic-per-channel-7bit": partial(dynamic, per_channel=True, reduce_range=True),
        "static": static,
        "static-per-channel": partial(static, per_channel=True),
        "static-per-channel-7bit": partial(static, per_channel=True, reduce_range=True),
        "static-float-ends": partial(
            static, per_channel=True, nodes_to_exclude=[layers[0], layers[-1]]
        ),
    }
    files = {name: f"{stem}.{name}.onnx" for name in builders}
    for name, build in builders.items():
        if not Path(files[name]).exists():
            build(files[name])
    return files


def session(path):
    """One thread, so that processor time is a fair clock on a busy machine."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if not isinstance(path, bytes) and Path(path).is_dir():
        settings = json.loads(Path(path, "settings.json").read_text(encoding="utf-8"))
        path, asked = Path(path, settings["model"]), settings["session"]
        options.graph_optimization_level = LEVELS[asked["graph_optimization_level"] or "all"]
        for key, value in asked["config"].items():
            options.add_session_config_entry(key, value)
    return ort.InferenceSession(path, options)


def answers(model, feeds):
    """A vector for each sample: the logits, or the token states averaged under the mask."""
    rows = []
    for feed in feeds:
        out = model.run(None, feed)[0][0]
        rows.append(out[feed["attention_mask"][0] > 0].mean(0) if out.ndim == 2 else out)
    return np.array(rows)


def judge(stem, files):
    """{name: (speed-up, mean cosine, top-1 agreement)} against the float model."""
    unseen = samples(f"{stem}.unseen.npz")
    models = {name: session(path) for name, path in {"float": f"{stem}.onnx", **files}.items()}
    seconds = {name: [] for name in models}
    for _ in range(30):
        for name, model in models.items():
            model.run(None, unseen[0])
            start = time.process_time()
            model.run(None, unseen[0])
            seconds[name].append(time.process_time() - start)
    want, found = answers(models["float"], unseen), {}
    for name in files:
        got = answers(models[name], unseen)
        cosine = (got * want).sum(1) / np.linalg.norm(got, axis=1) / np.linalg.norm(want, axis=1)
        speed_up = np.median(np.divide(seconds["float"], seconds[name]))
        found[name] = (
            float(speed_up),
            float(cosine.mean()),
            float((got.argmax(1) == want.argmax(1)).mean()),
        )
    return found


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    job, *more = sys.argv[1:]
    for recipe, row in judge(job, recipes(job) | {Path(m).name: m for m in more}).items():
        print(f"{recipe:32} {row[0]:.2f}x  cosine {row[1]:.4f}  top-1 agreement {row[2]:.3f}")
