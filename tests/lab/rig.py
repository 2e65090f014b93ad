"""Tiny models, a quick protocol, and a way to break real workers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import sweep
from sweep.targets import TARGETS
from sweep.targets.detect import ask_runtime, detect

# One thread and a wide threshold: tests assert only effects that no noise can make or hide.
QUICK = {"sessions": 2, "iterations": 20, "warmup": 2, "threshold": 0.9, "baseline": "threads=1"}
ESTIMATES = sys.platform != "win32"  # QNN's compiler for Windows gives no cycles.
QUICK_TOML = """targets = ["cpu"]
[protocol]
sessions = 2
iterations = 20
warmup = 2
threshold = 0.9
[baseline]
cpu = ["threads=1"]
"""


def save(path, graph, opset=17, **weights):
    imports = f'<ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1, "mine" : 1]>'
    model = onnx.parser.parse_model(imports + graph)
    used = {node.domain for node in model.graph.node} | {""}
    for unused in [entry for entry in model.opset_import if entry.domain not in used]:
        model.opset_import.remove(unused)
    rng = np.random.default_rng(0)
    for name, shape in weights.items():
        values = (rng.standard_normal(shape) / np.sqrt(shape[-1])).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def dense(path, width=16):
    graph = f"g (float[4, {width}] x) => (float[4, {width}] y) {{ h = MatMul(x, w) y = Relu(h) }}"
    return save(path, graph, w=(width, width))


def negated(path, op="Neg"):
    """Tiny, with one node for constant folding to remove."""
    graph = f"g (float[4, 8] x) => (float[4, 8] y) {{ v = {op}(w) y = MatMul(x, v) }}"
    return save(path, graph, w=(8, 8))


def samples(path, rows=4, width=16, count=60):
    """Inputs for `dense`."""
    np.savez(path, x=np.random.default_rng(0).standard_normal((count, rows, width), np.float32))
    return path


def foldable(path):
    """Hundreds of times slower without constant folding."""
    graph = """g (float[1, 8] x) => (float[1, 8] y) {
        a = MatMul(w, w) b = MatMul(a, w) c = MatMul(left, b) d = MatMul(c, right) y = MatMul(x, d)
    }"""
    return save(path, graph, w=(400, 400), left=(8, 400), right=(400, 8))


def heavy(path):
    """Takes the inputs of `foldable`, and is hundreds of times slower however it is optimized."""
    graph = """g (float[1, 8] x) => (float[1, 8] y) {
        s = ReduceMean(x) v = Add(w, s) a = MatMul(v, v) b = MatMul(a, v)
        c = MatMul(left, b) y = MatMul(c, right)
    }"""
    return save(path, graph, w=(400, 400), left=(1, 400), right=(400, 8))


def convolutions(path):
    graph = """g (float[1, 4, 8, 8] x) => (float[1, 4, 4, 4] y) {
        a = Conv(x, k) b = Relu(a) m = MaxPool<kernel_shape = [1, 1]>(b) n = Softmax(m)
        c = Conv(n, l) y = Relu(c)
    }"""
    return save(path, graph, k=(4, 4, 3, 3), l=(4, 4, 3, 3))


def run(folder, models, **options):
    return sweep.run(models=models, workspace=folder, **{"targets": "cpu", **QUICK, **options})


def by_name(results):
    return {trial.hypothesis: trial for trial in results.trials}


def catalog(folder, text):
    path = folder / "mine.toml"
    path.write_text(QUICK_TOML + text, encoding="utf-8")
    return path


def start(folder, *arguments, first=None, **keywords):
    """`sweep` as a process of its own, which runs the code `first` before anything else."""
    program = ["-c", f"{first}; from sweep.cli import main; main()"] if first else ["-m", "sweep"]
    command = [sys.executable, *program, *map(str, arguments)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, **streams, **keywords)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def sabotage(monkeypatch, **plan):
    paths = [str(Path(__file__).with_name("sabotage")), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
    monkeypatch.setenv("SABOTAGE", json.dumps(plan))
    ask_runtime.cache_clear()


def require(target, *states):
    device = detect(TARGETS[target]).device
    if device.state not in states:
        pytest.skip(f"{target} is {device.state} here")
