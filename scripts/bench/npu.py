"""sweep beside ONNX Runtime's stock recipes for QNN, by the cycles that the compiler estimates.

    python scripts/dev.py bench npu recipes [--model NAME]...
    python scripts/bench/tune_jobs/build.py JOBS
    python scripts/dev.py bench npu tune --jobs JOBS [--model NAME]...

Needs onnxruntime-qnn on Linux x86-64. Exits with 1 if a goal is missed.
"""

import argparse
import logging
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import tune as tuning
from tune_jobs import by_qnn

from sweep.transform.variant import build_variant
from sweep.workload import zoo
from sweep.workload.inputs import make_inputs

STOCK = "qnn-w8a16"
LIMITS = {"minilm": ("cosine", 0.99), "dinov2": ("cosine", 0.99), "resnet18": ("top1", 0.9)}
SHARE_OF_STOCK = 0.75
MOST_CYCLES = {"resnet18": 465_000}
MOST_WALL_S = 600


def recipes(args: argparse.Namespace) -> bool:
    print("| Model | Stock: cycles, on the CPU, error | sweep: the same | Ratio |")
    names = args.model or [name for name in zoo.names() if not name.endswith("-demo")]
    met = [compare_recipes(name) for name in names]
    return all(met)


def compare_recipes(name: str) -> bool:
    """On seeded weights and one generated input, which both calibrate on."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SWEEP_CACHE_DIR"] = str(Path(folder, "cache"))
        source, stem = zoo.seeded(name), Path(folder, "model")
        onnx.save(model := onnx.load(source), f"{stem}.onnx")
        feed = make_inputs(model).arrays
        np.savez(sample := Path(f"{stem}.given.npz"), **feed)
        shapes = {key: array.shape for key, array in feed.items()}
        given = {"content": name, "shapes": shapes, "calibration": [sample], "target": "qnn_npu"}
        ours = build_variant(source, ["precision=w8a16"], **given).path
        exact, rows = by_qnn.simulated(source).run(None, feed)[0], []
        for file in by_qnn.recipes(stem, [STOCK])[STOCK], ours:
            cycles, _, on_cpu = by_qnn.compiled(file)
            lost = by_qnn.simulated(file).run(None, feed)[0] - exact
            rows.append((cycles, on_cpu, np.linalg.norm(lost) / np.linalg.norm(exact)))
    stock, own = rows
    cells = (f"{cycles / 1e6:.2f}, {on_cpu}, {error:.3f}" for cycles, on_cpu, error in rows)
    print(f"| {name} | {' | '.join(cells)} | {own[0] / stock[0]:.3f} |", flush=True)
    return own[0] <= stock[0] and own[1] <= stock[1]


def tune(args: argparse.Namespace) -> bool:
    met = [compare_search(args.jobs / name) for name in args.model or LIMITS]
    return all(met)


def compare_search(stem: Path) -> bool:
    """With an empty cache and no knowledge, and judged on samples that no tool saw."""
    metric, limit = LIMITS[stem.name]
    with tempfile.TemporaryDirectory() as folder:
        job = tuning.job(stem, metric, limit)
        ours = tuning.tune(Path(folder), *job, "--target", "qnn_npu")
        rows = by_qnn.judge(stem, by_qnn.recipes(stem) | {"sweep": ours.folder})
    print(f"\n{stem.name}, {metric}={limit}, {ours.wall_s:.0f} s: {' '.join(ours.champion.flags)}")
    for recipe, (cycles, cosine, top1, partitions, on_cpu) in rows.items():
        print(
            f"  {recipe:22} {cycles / 1e6:5.2f}M cycles ({cycles / rows[STOCK][0]:.2f})  "
            f"cosine {cosine:.4f}  top-1 {top1:.3f}  {partitions} partitions, {on_cpu} on the CPU",
            flush=True,
        )
    cycles, _, _, partitions, _ = own = rows["sweep"]
    quick = cycles <= MOST_CYCLES.get(stem.name, SHARE_OF_STOCK * rows[STOCK][0])
    kept = tuning.holds(own, metric, limit)
    return quick and kept and partitions == 1 and ours.wall_s <= MOST_WALL_S


def main() -> None:
    parts = {"recipes": recipes, "tune": tune}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--jobs", type=lambda text: Path(text).absolute(), default="jobs")
    parser.add_argument("--model", action="append", help="Of the zoo, or a job. Default: all.")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    met = [parts[part](args) for part in args.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
