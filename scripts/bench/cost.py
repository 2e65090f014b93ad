"""What a sweep costs: its share of timed inference, and its time beside Olive's.

    python scripts/dev.py bench cost [share] [olive --olive-venv DIR]

Every sweep starts with an empty cache. Exits with 1 if a goal is missed. Olive's venv needs
`pip install torch olive-ai onnxruntime requests psutil opentelemetry-sdk==1.39.1 "pydantic<2.13"`.
"""

import argparse
import itertools
import json
import sys
import tempfile
from pathlib import Path

import onnx
from _tools import measure, venv_program, with_bytecode

from sweep.results.records import Results
from sweep.results.store import read_results
from sweep.workload.sources import fetch

LEVELS = {"disable": 0, "basic": 1, "extended": 2, "all": 99}
THREADS = (1, 2)
ITERATIONS, WARMUP = 20, 10  # Olive's defaults.


def sweep(folder: Path, *arguments: object, verb: str = "run") -> tuple[float, Results]:
    """Returns the command's wall time, and its results."""
    workspace = Path(tempfile.mkdtemp(dir=folder))
    env = with_bytecode(folder / "bytecode") | {"SWEEP_CACHE_DIR": str(workspace / "cache")}
    command = [sys.executable, "-m", "sweep", verb, "--workspace", workspace, *map(str, arguments)]
    wall_s = measure(command, env, watch_memory=False).wall_s
    (run,) = workspace.glob("results/2*")
    return wall_s, read_results(run)


def warm_up(folder: Path) -> None:
    sweep(folder, "-m", "zoo:resnet-demo", "--target", "cpu", "--sessions", 1, "--iterations", 1)


def share(folder: Path) -> bool:
    wall_s, results = sweep(folder, "-m", "zoo:resnet-18", "--target", "cpu")
    timed_s = results.run.timed_s
    print(
        f"ResNet-18: {timed_s:.0f} s of {wall_s:.0f} s are timed inference, {timed_s / wall_s:.0%}"
    )
    return timed_s >= 0.7 * wall_s


def olive_config(model: Path, folder: Path) -> dict[str, object]:
    first = onnx.load(model).graph.input[0]
    shape = [dim.dim_value for dim in first.type.tensor_type.shape.dim]
    data = {"input_names": [first.name], "input_shapes": [shape], "input_types": ["float32"]}
    runs = {"warmup_num": WARMUP, "repeat_test_num": ITERATIONS}
    latency = [{"name": "avg", "priority": 1, "metric_config": runs}]
    metric = {"name": "latency", "type": "latency", "data_config": "data", "sub_types": latency}
    return {
        "input_model": {"type": "ONNXModel", "model_path": str(model)},
        "data_configs": [
            {"name": "data", "type": "DummyDataContainer", "load_dataset_config": data}
        ],
        "evaluators": {"timer": {"metrics": [metric]}},
        "evaluator": "timer",
        "evaluate_input_model": False,
        "passes": {
            "tuning": {
                "type": "OrtSessionParamsTuning",
                "data_config": "data",
                "providers_list": "CPUExecutionProvider",
                "opt_level_list": list(LEVELS.values()),
                "intra_thread_num_list": list(THREADS),
            }
        },
        "search_strategy": {"execution_order": "joint", "sampler": "sequential"},
        "cache_dir": str(folder / "cache"),
        "output_dir": str(folder / "output"),
    }


def olive(folder: Path, venv: Path) -> bool:
    """The same 8 settings. Olive times 20 runs of each; `sweep tune` checks and races them."""
    model = folder / "resnet-18.onnx"
    onnx.save(onnx.load(fetch("zoo:resnet-18").path), model)
    settings = [[f"opt_level={a}", f"threads={b}"] for a, b in itertools.product(LEVELS, THREADS)]
    table = "\n".join(
        f"h{index} = {json.dumps(flags)}" for index, flags in enumerate(settings[:-1])
    )
    catalog = folder / "eight.toml"
    catalog.write_text(
        f"targets = ['cpu']\n[baseline]\ncpu = {json.dumps(settings[-1])}\n"
        f"[hypotheses]\n{table}\n[[models]]\nsource = '{model.name}'\n",
        encoding="utf-8",
    )
    env = with_bytecode(folder / "bytecode") | {"CI": "1"}
    ours, theirs = [], []
    for _ in range(2):  # The first time, Python compiles what each imports.
        config = Path(tempfile.mkdtemp(dir=folder)) / "olive.json"
        config.write_text(json.dumps(olive_config(model, config.parent)), encoding="utf-8")
        command = [venv_program(venv, "olive"), "run", "--config", config]
        cost = measure(command, env, watch_memory=False)
        if "FAILED" in cost.output:  # Olive exits with 0 even if every search point fails.
            sys.exit(cost.output[-2000:])
        theirs.append(cost.wall_s)
        names = (
            word for index in range(len(settings) - 1) for word in ("--hypothesis", f"h{index}")
        )
        wall_s, results = sweep(folder, "--catalog", catalog, *names, verb="tune")
        ours.append(wall_s)
    best = results.champions[0].flags or settings[-1]
    print(f"8 settings: sweep {min(ours):.1f} s for {' '.join(best)}, Olive {min(theirs):.1f} s")
    answer = next((config.parent / "output").rglob("model_config.json")).read_text(encoding="utf-8")
    print("Olive's answer:", json.loads(answer)["config"]["inference_settings"]["session_options"])
    return min(ours) <= min(theirs) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=["share"])
    parser.add_argument("--olive-venv", type=Path, default=Path("venv-olive"), metavar="DIR")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {"share": share, "olive": lambda f: olive(f, args.olive_venv.absolute())}
        warm_up(Path(name))
        met = [parts[part](Path(name)) for part in args.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
