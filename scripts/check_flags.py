"""Check that every flag, on every model, gives a model that matches the original or a refusal.

    python scripts/check_flags.py MODEL... [--flag F]...

A MODEL is a file, a folder, a glob or zoo:NAME. Variants are built as a sweep builds them, and
run on the CPU with all optimization off. Exits with 1 if one does not load or does not match.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

from sweep.analysis.check_optim import check_optim
from sweep.errors import ModelError
from sweep.evaluate.outputs import arithmetic_of
from sweep.evaluate.reference import Reference
from sweep.evaluate.rows import Outputs
from sweep.graph.hashing import content_hash
from sweep.graph.load import read_graph
from sweep.transform.flags.parse import is_precision, parse_flags
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.transform.variant import build_variant
from sweep.workload.inputs import make_inputs
from sweep.workload.sources import expand, fetch

FLAGS = (
    *GRAPH_FLAGS,
    "opset=13",
    "opset=21",
    *(f"precision={p}" for p in ("fp16", "w8a8", "w8a16")),
)


def run(model: Path, arrays: Outputs) -> Outputs:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    feeds = {name: a.astype(object) if a.dtype.kind == "U" else a for name, a in arrays.items()}
    pairs = zip(session.get_outputs(), session.run(None, feeds), strict=True)
    return {output.name: value for output, value in pairs if isinstance(value, np.ndarray)}


def check(model: Path, flags: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each flag, what became of it, and the figure or the reason."""
    inputs, content = make_inputs(read_graph(model)), content_hash(model)
    reference, tolerance = run(model, inputs.arrays), arithmetic_of(model).tolerance
    listed = {item.flag for item in check_optim(model)}
    for flag in flags:
        try:
            path = build_variant(model, [flag], content=content).path
        except ModelError as error:
            yield flag, "refused", str(error)
            continue
        if flag in GRAPH_FLAGS and (flag in listed) != (path != model):
            yield flag, "FAILED", "--check-optim and the build disagree on whether it matches"
        elif path == model:
            yield flag, "unchanged", ""
        else:
            lossy = is_precision(flag) or (flag in GRAPH_FLAGS and not GRAPH_FLAGS[flag].exact)
            yield flag, *judge(path, inputs.arrays, reference, None if lossy else tolerance)


def judge(
    path: Path, arrays: Outputs, reference: Outputs, tolerance: float | None
) -> tuple[str, str]:
    """Without a tolerance any finite error passes: that loss is reported, not judged."""
    try:
        error = Reference(reference, tolerance or 0).difference(run(path, arrays)).error
    except Exception as problem:  # noqa: BLE001 - ONNX Runtime's errors share no base class.
        return "FAILED", str(problem)[:300]
    if not np.isfinite(error) or (tolerance and error > tolerance):
        return "FAILED", f"error {error:.2g}"
    return "matches" if tolerance else "lossy", f"error {error:.2g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--flag", action="append", metavar="F", help="default: all of them")
    args = parser.parse_args()
    flags = [parse_flags([flag])[0] for flag in args.flag or FLAGS]
    counts: Counter[str] = Counter()
    for model in (model for source in args.models for model in expand(source)):
        with tempfile.TemporaryDirectory() as folder:  # A model's variants take gigabytes.
            os.environ["SWEEP_CACHE_DIR"] = folder
            for flag, outcome, detail in check(fetch(model.source).path, flags):
                counts[outcome] += 1
                if outcome != "unchanged":
                    print(f"{model.name}  {flag}  {outcome}  {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    sys.exit(1 if counts["FAILED"] else 0)


if __name__ == "__main__":
    main()
