"""`sweep tune` beside recipes by hand and NNCF, judged on samples that none of them saw.

    python scripts/bench/tune_jobs/build.py JOBS
    python scripts/dev.py bench tune JOBS [speed --nncf-venv DIR] [seeds] [no-win] [memory]

Every search starts with an empty cache and no knowledge. Exits with 1 if a goal is missed.
NNCF's venv needs `pip install nncf onnx onnxruntime`.
"""

import argparse
import logging
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from _tools import measure, peak_together_mib, venv_program, with_bytecode
from tune_jobs import by_hand

from sweep.results.records import Champion
from sweep.results.store import read_results

CASES = (("minilm", "cosine", 0.99), ("resnet18", "top1", 0.8), ("resnet18", "top1", 0.9))
LEAST_SPEED_UP = {("resnet18", "top1", 0.9): 1.25}
FIDELITY = {"cosine": 1, "top1": 2}
NNCF = Path(__file__).with_name("tune_jobs") / "by_nncf.py"


@dataclass(frozen=True)
class Tuned:
    champion: Champion
    folder: Path
    wall_s: float
    first_answer_s: float


def command(scratch: Path, *arguments: object) -> tuple[list[str], dict[str, str], Path]:
    workspace = Path(tempfile.mkdtemp(dir=scratch))
    env = with_bytecode(scratch / "bytecode") | {"SWEEP_CACHE_DIR": str(workspace / "cache")}
    words = sys.executable, "-m", "sweep", "tune", "--workspace", workspace
    words += () if "--target" in arguments else ("--target", "cpu")
    return list(map(str, (*words, *arguments))), env, workspace


def tune(scratch: Path, *arguments: object) -> Tuned:
    words, env, workspace = command(scratch, *arguments)
    start, answers = time.perf_counter(), []
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(words, env=env, **streams) as process:
        answers = [time.perf_counter() - start for line in process.stderr if "confirmed," in line]
    wall_s = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{' '.join(words)} ended with status {process.returncode}.")
    (run,) = workspace.glob("results/2*")
    (best,) = (champion for champion in read_results(run).champions if champion.recommended)
    return Tuned(best, (run / best.path).parents[1], wall_s, min(answers, default=math.inf))


def job(stem: Path, metric: str, limit: float) -> tuple[str, ...]:
    return f"{stem}.onnx", "--samples", f"{stem}.given.npz", "--accuracy", f"{metric}={limit}"


def speed(args: argparse.Namespace, scratch: Path) -> bool:
    met, bare = True, bare_python(scratch)
    for case in args.cases:
        name, metric, limit = case
        stem = args.jobs / name
        ours = tune(scratch, *job(stem, metric, limit))
        peer = [venv_program(args.nncf_venv, "python"), NNCF, stem, metric, str(limit)]
        nncf_s = measure(peer, with_bytecode(scratch / "bytecode"), watch_memory=False).wall_s
        files = by_hand.recipes(stem) | {"NNCF": f"{stem}.nncf.onnx", "sweep": str(ours.folder)}
        rows = by_hand.judge(stem, files)
        print(f"\n{name}, {metric}={limit}: {' '.join(ours.champion.flags)}")
        for recipe, row in rows.items():
            print(f"  {recipe:26} {row[0]:.2f}x  cosine {row[1]:.4f}  top-1 {row[2]:.3f}")
        print(f"  Answers at {ours.first_answer_s:.0f} to {ours.wall_s:.0f} s; NNCF {nncf_s:.0f} s")
        snippet = subprocess.check_output([bare, ours.folder / "run.py", f"{stem}.onnx"], text=True)
        print(f"  Reported {1 / ours.champion.ratio:.2f}x; its run.py says {snippet.strip()}")
        own = rows.pop("sweep")
        rivals = [
            row[0] for n, row in rows.items() if n == "NNCF" or row[FIDELITY[metric]] >= limit
        ]
        met &= own[0] >= LEAST_SPEED_UP.get(case, max(rivals))
        met &= holds(own, metric, limit) and ours.first_answer_s <= nncf_s / 2
    return met


def bare_python(scratch: Path) -> Path:
    """A venv with nothing but onnxruntime."""
    python = venv_program(scratch / "bare", "python")
    subprocess.run([sys.executable, "-m", "venv", scratch / "bare"], check=True)
    install = "-m", "pip", "install", "--quiet", f"onnxruntime=={onnxruntime.__version__}"
    subprocess.run([python, *install], check=True, capture_output=True)
    return python


def holds(row: tuple[float, ...], metric: str, limit: float) -> bool:
    """Within two standard errors of 200 answers. That of a mean cosine is negligible."""
    error = math.sqrt(limit * (1 - limit) / 200) if metric == "top1" else 0
    return row[FIDELITY[metric]] >= limit - 2 * error


def seeds(args: argparse.Namespace, scratch: Path) -> bool:
    """Each seed deals the samples anew. Only the recipe and its repair bear on accuracy.

    By size, they win on any processor: where the baseline is fastest, it would hold any limit.
    """
    met = True
    for name, metric, limit in args.cases:
        halves = [np.load(args.jobs / f"{name}.{half}.npz") for half in ("given", "unseen")]
        pool = {key: np.concatenate([half[key] for half in halves]) for key in halves[0]}
        stem, recipe = scratch / name, "h_int8_dynamic_fused" if name == "minilm" else "h_w8a8"
        onnx.save(onnx.load(args.jobs / f"{name}.onnx"), f"{stem}.onnx")
        for seed in range(args.seeds):
            order = np.random.default_rng(seed).permutation(len(next(iter(pool.values()))))
            for half, rows in zip(("given", "unseen"), np.split(order, 2), strict=True):
                np.savez(f"{stem}.{half}.npz", **{key: array[rows] for key, array in pool.items()})
            confined = "--hypothesis", recipe, "--objective", "size"
            ours = tune(scratch, *job(stem, metric, limit), *confined)
            if not ours.champion.flags:
                print(f"{name}, {metric}={limit}, seed {seed}: the baseline", flush=True)
                continue
            row = by_hand.judge(stem, {"sweep": str(ours.folder)})["sweep"]
            reported, kept = ours.champion.accuracy.mean(metric), holds(row, metric, limit)
            print(
                f"{name}, {metric}={limit}, seed {seed}: reported {reported:.4f}, "
                f"unseen {row[FIDELITY[metric]]:.4f}{'' if kept else ', MISSED'}",
                flush=True,
            )
            met &= kept
    return met


def no_win(args: argparse.Namespace, scratch: Path) -> bool:
    """Plain products on one thread, where no exact setting has anything to gain."""
    text = "g (float[64, 256] x) => (float[64, 256] y) { a = MatMul(x, v) y = MatMul(a, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {text}')
    for name, values in zip("vw", np.random.default_rng(0).normal(size=(2, 256, 256)), strict=True):
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype("f") / 16, name))
    onnx.save(model, scratch / "optimal.onnx")
    runs = [
        tune(scratch, scratch / "optimal.onnx", "--baseline", "threads=1") for _ in range(args.runs)
    ]
    false = [run.champion.flags for run in runs if run.champion.flags]
    print(f"No win to be had: the baseline in {len(runs) - len(false)} runs of {len(runs)} {false}")
    return not false


def memory(args: argparse.Namespace, scratch: Path) -> bool:
    """Apart from the rest, since watching memory disturbs the timing."""
    met = True
    for name, metric, limit in args.cases:
        words, env, _ = command(scratch, *job(args.jobs / name, metric, limit))
        peak_mb = peak_together_mib(words, env) * 2**20 / 1e6
        allowed_mb = 4 * (args.jobs / f"{name}.onnx").stat().st_size / 1e6 + 500
        print(
            f"{name}, {metric}={limit}: {peak_mb:.0f} MB at the peak, of {allowed_mb:.0f} allowed"
        )
        met &= peak_mb <= allowed_mb
    return met


def main() -> None:
    parts = {"speed": speed, "seeds": seeds, "no-win": no_win, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("jobs", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--nncf-venv", type=lambda text: Path(text).absolute(), default="venv-nncf")
    parser.add_argument("--case", type=int, action="append", help="0, 1 or 2. Default: all.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    args.cases = [CASES[index] for index in args.case or range(len(CASES))]
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name:
        tune(
            Path(name), "zoo:resnet-demo", "--hypothesis", "h_w8a8"
        )  # Python compiles its imports.
        met = [parts[part](args, Path(name)) for part in args.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
