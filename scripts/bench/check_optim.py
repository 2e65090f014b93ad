"""Time `optimize --check-optim` beside winml-cli's, on the same files.

    python scripts/dev.py bench check_optim [--winml-venv DIR] [--repeats N]

Installs winml-cli into a venv of its own, unless that exists. Each run of sweep starts with an
empty cache. Exits with 1 if sweep misses a goal.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from _tools import Cost, measure, venv_program, with_bytecode

from sweep.workload.sources import fetch

SPEEDUP_GOALS = {"resnet-18": 5.0, "mobilevit-small": 3.0, "all-MiniLM-L6-v2": 5.0}
MEMORY_GOAL = 0.5
WINML = "winml-cli==0.4.0"
# Its full dependencies send pip into a long search, and this command needs only these.
WINML_NEEDS = (
    *("onnxruntime==1.24.4", "onnx==1.18", "numpy<2.3", "onnx-ir", "onnxscript", "click", "rich"),
    *("pydantic", "colorama", "psutil", "opentelemetry-sdk", "jsonschema", "tqdm"),
)


def install_winml(venv: Path) -> Path:
    if not (winml := venv_program(venv, "winml")).exists():
        pip = [venv_program(venv, "python"), "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([*pip, *WINML_NEEDS], check=True)
        subprocess.run([*pip, "--no-deps", WINML], check=True)
    return winml


def check_optim(program: list[str | Path], model: Path, folder: Path) -> Cost:
    env = with_bytecode(folder / "bytecode") | {"SWEEP_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
    return measure([*program, "optimize", "-m", model, "--check-optim"], env)


def medians(costs: tuple[Cost, ...]) -> tuple[float, float]:
    return statistics.median(c.wall_s for c in costs), statistics.median(c.peak_mib for c in costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default_venv = Path(tempfile.gettempdir()) / "venv-winml"
    parser.add_argument("--winml-venv", type=Path, default=default_venv, metavar="DIR")
    parser.add_argument("--repeats", type=int, default=3, metavar="N")
    args = parser.parse_args()
    programs: list[list[str | Path]] = [
        [sys.executable, "-m", "sweep"],
        [install_winml(args.winml_venv.absolute())],
    ]
    met = True
    print("| Model | sweep | winml-cli | Faster | Memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for program in programs:  # Not timed: it compiles the modules of both.
            check_optim(program, fetch("zoo:vit-demo").path, folder)
        for model, goal in SPEEDUP_GOALS.items():
            path = fetch(f"zoo:{model}").path
            runs = [[check_optim(p, path, folder) for p in programs] for _ in range(args.repeats)]
            (our_s, our_mib), (their_s, their_mib) = map(medians, zip(*runs, strict=True))
            met &= their_s / our_s >= goal and our_mib / their_mib <= MEMORY_GOAL
            print(
                f"| {model} | {our_s:.2f} s, {our_mib:.0f} MiB | {their_s:.1f} s, {their_mib:.0f} "
                f"MiB | {their_s / our_s:.1f}x (goal {goal:g}x) | {our_mib / their_mib:.0%} |"
            )
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
