"""Build the precision recipes for a job, and print what each gains and costs on the CPU.

python scripts/dev.py bench recipes DIR/NAME [--recipe "FLAG FLAG ..."]... [--beside OTHER.onnx]...

A job is NAME.onnx, NAME.given.npz, which calibrates, and NAME.unseen.npz, which judges. The cache
starts empty and the recipes are built in order, so a later one reuses what it can, as in a search.
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
import psutil

from sweep.device.calls import Caller
from sweep.graph import walk
from sweep.graph.load import model_files, read_graph
from sweep.targets import CPU
from sweep.transform.flags.advice import recipes_for
from sweep.transform.flags.optimizers import OPTIMIZERS
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.registry import OFF
from sweep.transform.variant import build_variant
from sweep.workload.samples.load import load_samples
from sweep.workload.sources import fetch

ROUNDS = 30
BUILD_TIMEOUT_S = 3600


@dataclass(frozen=True)
class Built:
    path: Path
    flags: Sequence[str] = ()
    cost: str = ""


def build(builder: Caller, model: Path, flags: Sequence[str], samples: Sequence[Path]) -> Built:
    """With the seconds that it took, on the clock and of processors, and the peak memory."""

    def processes() -> list[psutil.Process]:
        return psutil.Process().children(recursive=True)

    def used() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes())

    def watch() -> None:
        while not done.wait(0.02):
            memory.append(sum(process.memory_info().rss for process in watched))

    builder.call(os.getpid)  # Its start is no part of a build.
    done, memory, watched = threading.Event(), [0], processes()
    threading.Thread(target=watch, daemon=True).start()
    start, before = time.perf_counter(), used()
    variant = builder.call(build_variant, model, flags, content="job", calibration=samples)
    done.set()
    seconds = f"{time.perf_counter() - start:.1f} s | {used() - before:.1f} s"
    return Built(variant.path, flags, f"{seconds} | {max(memory) / 1e6:.0f} MB")


def open_session(built: Built) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    off = [name for row in OPTIMIZERS if OFF + row.name in built.flags for name in row.ort_names]
    return ort.InferenceSession(built.path, options, disabled_optimizers=off)


def answers(session: Any, samples: Sequence[dict[str, np.ndarray]]) -> np.ndarray:
    """A vector for each sample: the first output, or its tokens' mean under the mask."""
    rows = []
    for feeds in samples:
        output = session.run(None, feeds)[0][0]
        by_token = output.ndim == 2 and "attention_mask" in feeds
        rows.append(output[feeds["attention_mask"][0] > 0].mean(0) if by_token else output.ravel())
    return np.array(rows, np.float64)


def speed_ups(sessions: Sequence[Any], feeds: dict[str, np.ndarray]) -> list[float]:
    """Against the first, timed in turns."""
    seconds = np.zeros((len(sessions), ROUNDS))
    for turn in range(ROUNDS):
        for index, session in enumerate(sessions):
            session.run(None, feeds)
            start = time.perf_counter()
            session.run(None, feeds)
            seconds[index, turn] = time.perf_counter() - start
    return [statistics.median(seconds[0] / row) for row in seconds]


def report(models: dict[str, Built], unseen: Path) -> None:
    arrays = dict(np.load(unseen))
    count = len(next(iter(arrays.values())))
    samples = [{name: array[i : i + 1] for name, array in arrays.items()} for i in range(count)]
    sessions = [open_session(built) for built in models.values()]
    speeds, exact = speed_ups(sessions, samples[0]), answers(sessions[0], samples)
    print("| Recipe | Speed-up | Size | Cosine | Top-1 | Build | Of processors | Peak memory |")
    print("|---" * 8 + "|")
    for (name, built), session, speed in zip(models.items(), sessions, speeds, strict=True):
        found = exact if session is sessions[0] else answers(session, samples)
        lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(exact, axis=1)
        cosine = np.mean((found * exact).sum(axis=1) / lengths)
        top1 = np.mean(found.argmax(axis=1) == exact.argmax(axis=1))
        size = sum(file.stat().st_size for file in model_files(built.path)) / 1e6
        row = f"{speed:.2f}x | {size:.1f} MB | {cosine:.5f} | {top1:.3f} | {built.cost or '| |'}"
        print(f"| {name} | {row} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--recipe", action="append", help="default: those that suit the model")
    parser.add_argument("--beside", action="append", type=Path, default=[], help="judge it too")
    arguments = parser.parse_args()
    model = Path(f"{arguments.job}.onnx").resolve()
    graph = read_graph(model)
    operators = {node.op_type for node in walk.all_nodes(graph)}
    asked = [parse_flags(text.split()) for text in arguments.recipe or ()]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SWEEP_CACHE_DIR"] = folder
        given = Path(f"{arguments.job}.given.npz")
        _, samples = load_samples(graph, fetch(str(model)), dims={}, samples=given)
        builder = Caller(build_variant.__module__, Path(folder, "log"), BUILD_TIMEOUT_S)
        models = {"float": Built(model)}
        for flags in asked or recipes_for(CPU, operators):
            models[" ".join(flags)] = build(builder, model, flags, samples.calibration)
        builder.close()
        models |= {other.name: Built(other) for other in arguments.beside}
        report(models, Path(f"{arguments.job}.unseen.npz"))


if __name__ == "__main__":
    main()
