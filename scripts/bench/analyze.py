"""Time `sweep analyze` and watch its memory: on real graphs, on 3 GB of weights, and by size.

python scripts/dev.py bench analyze [--repeats 3]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import onnx
import psutil
from onnx import TensorProto, helper

from sweep.analysis.analyze import analyze_graph
from sweep.graph.load import read_graph
from sweep.workload.sources import fetch

REAL = ("resnet-18", "mobilevit-small", "all-MiniLM-L6-v2")
NODE_COUNTS = (1_000, 10_000, 100_000)
WIDTH = 4096
LAYERS = 48  # Of 64 MiB each.


def command_cost(path: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of the whole command, start-up included."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "sweep", "analyze", str(path)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):  # On Windows, a venv's python starts the real one.
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children())))
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"sweep analyze failed on {path}")
    return time.perf_counter() - start, peak / 1e6


def heavy_model(folder: Path) -> Path:
    """3 GiB of external weights, in a sparse file where the file system has those."""
    size, nodes, weights = 4 * WIDTH**2, [], []
    for layer in range(LAYERS):
        weight = TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=(WIDTH, WIDTH))
        weight.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "heavy.data"), ("offset", layer * size), ("length", size)):
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
        nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"x{layer + 1}"]))
    with (folder / "heavy.data").open("wb") as file:
        file.truncate(LAYERS * size)
    ends = [
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, (1, WIDTH)) for n in (0, LAYERS)
    ]
    graph = helper.make_graph(nodes, "heavy", ends[:1], ends[1:], weights)
    return write(helper.make_model(graph), folder / "heavy.onnx")


def long_model(folder: Path, nodes: int) -> Path:
    """MobileViT-small, repeated until it has about that many nodes."""
    model = read_graph(fetch("zoo:mobilevit-small").path)
    graph = model.graph
    with (folder / "zeros.data").open("wb") as file:
        file.truncate(2**24)
    for tensor in graph.initializer:
        if tensor.external_data:
            tensor.ClearField("external_data")
            tensor.external_data.add(key="location", value="zeros.data")
    shared = {"", *(named.name for named in (*graph.input, *graph.initializer))}
    body = list(graph.node)
    for copy in range(1, round(nodes / len(body))):
        for original in body:
            node = graph.node.add(op_type=original.op_type, attribute=original.attribute)
            node.input.extend(n if n in shared else f"{n}.{copy}" for n in original.input)
            node.output.extend(f"{n}.{copy}" for n in original.output)
    return write(model, folder / f"long-{nodes}.onnx")


def write(model: onnx.ModelProto, path: Path) -> Path:
    path.write_bytes(model.SerializeToString())
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = range(parser.parse_args().repeats)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = {model: fetch(f"zoo:{model}").path for model in REAL}
        print(f"{'The whole command':<24}{'seconds':>10}{'peak MB':>10}")
        for label, path in (models | {"3 GiB of external data": heavy_model(folder)}).items():
            seconds, peaks = zip(*(command_cost(path) for _ in repeats), strict=True)
            print(f"{label:<24}{statistics.median(seconds):>10.2f}{max(peaks):>10.0f}")
        print(f"\n{'The analysis alone':<24}{'seconds':>10}{'us/node':>10}{'blocks':>10}")
        for count in NODE_COUNTS:
            path, start = long_model(folder, count), time.process_time()
            found = analyze_graph(path)
            spent, nodes = time.process_time() - start, found.counts.nodes
            label = f"{nodes:,} nodes"
            print(f"{label:<24}{spent:>10.2f}{1e6 * spent / nodes:>10.0f}{found.unfold_blocks:>10}")


if __name__ == "__main__":
    main()
