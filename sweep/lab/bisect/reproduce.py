"""Runs model.onnx as settings.json says, and prints one figure. Status 1 means a fault.

It needs only onnxruntime, and the provider's plug-in if there is one.
"""

import csv
import importlib
import json
import os
import sys
import timeit
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED"}


def load(settings: dict[str, Any]) -> Any:
    options, name = ort.SessionOptions(), settings["provider"]
    level = LEVELS.get(settings["opt_level"], "ENABLE_ALL")
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{level}")
    options.intra_op_num_threads = settings["threads"] or 0
    for entry in {**settings["config"], "session.record_ep_graph_assignment_info": "1"}.items():
        options.add_session_config_entry(*entry)
    providers: Any = [(name, settings["provider_options"])]
    if settings["plugin"]:
        plugin, providers = importlib.import_module(settings["plugin"].partition(":")[2]), None
        ort.register_execution_provider_library(name, plugin.get_library_path())
        device = [each for each in ort.get_ep_devices() if each.ep_name == name][
            settings["adapter"]
        ]
        options.add_provider_for_devices([device], settings["provider_options"])
    disabled = set(settings["disabled"]) or None
    return ort.InferenceSession(
        "model.onnx", options, providers, disabled_optimizers=disabled, enable_fallback=0
    )


def error(got: Any, want: Any) -> float:
    if np.shape(got) != want.shape or want.dtype.kind not in "fiu":
        return 0.0 if np.array_equal(got, want) else np.inf
    got, want = (
        np.nan_to_num(np.float64(a), nan=1e30, posinf=1e30, neginf=-1e30) for a in (got, want)
    )
    return float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1))


def measure(settings: dict[str, Any]) -> tuple[str, bool]:
    """The figure in words, and whether it is a fault."""
    session, feed = load(settings), dict(np.load("inputs.npz"))
    if "tolerance" in settings:
        expected = dict(np.load("expected.npz"))
        names = [output.name for output in session.get_outputs() if output.name in expected]
        worst = max(map(error, session.run(names, feed), map(expected.get, names)))
        return f"relative error {worst:.3g}", worst > settings["tolerance"]
    if settings["kind"] == "cycles":
        rows = csv.reader(Path("profile.csv").read_text("utf-8", "replace").splitlines())
        found = [int(row[2]) for row in rows if row[-1:] == ["Simulated (Accelerator exec cycles)"]]
        # Every partition but the last is written twice.
        return f"{sum(found[::2]):,} simulated cycles", False
    if settings["kind"] == "fallback":
        parts = session.get_provider_graph_assignment_info()
        others = [part for part in parts if part.ep_name != settings["provider"]]
        left = Counter(node.op_type for part in others for node in part.get_nodes())
        return f"partitions: {len(parts) - len(others)}, on the CPU: {dict(left)}", False
    times = timeit.repeat(lambda: session.run(None, feed), number=1, repeat=50)
    return f"median {1000 * np.median(times):.4g} ms", False


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    Path("profile.csv").unlink(missing_ok=True)  # QNN adds to the file of an earlier run.
    try:
        said, is_bad = measure(json.loads(Path("settings.json").read_text(encoding="utf-8")))
    except Exception as failure:  # noqa: BLE001 - a failure is one of the things to show.
        said, is_bad = " ".join(str(failure).split()), True
    sys.stdout.write(f"onnxruntime {ort.__version__}: {said}\n")
    sys.exit(is_bad)
