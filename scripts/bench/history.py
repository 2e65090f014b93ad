"""Time `sweep results list` and `sweep report` over a year of nights.

    python scripts/dev.py bench history [--nights 365] [--trials 500] [--workspace DIR]

The figures are made up, the records are as full as a real run's, and nothing is cached.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sweep.evaluate.placement import Placement
from sweep.evaluate.status import BASELINE, CONTROL, Status
from sweep.results.records import Cell, Champion, Results, Run, Trial
from sweep.results.store import write_results
from sweep.stats import Verdict
from sweep.targets import installed_targets
from sweep.targets.device import Device, State

LIMIT_S = 10
HYPOTHESES = {BASELINE: 1, CONTROL: 1, "h_0": 0.9, "h_1": 1.3} | {f"h_{n}": 1 for n in range(2, 8)}
DEVICE = Device(state=State.REAL, name="Bench", machine="lab-1", versions={"onnxruntime": "1.24.4"})


def make_trial(cell: Cell, hypothesis: str, baseline_ms: float, rng: random.Random) -> Trial:
    true_ratio = HYPOTHESES[hypothesis]
    ratio = true_ratio * rng.gauss(1, 0.01)
    ms = baseline_ms * ratio
    moved = Verdict.SLOWER if true_ratio > 1 else Verdict.FASTER
    return Trial(
        model=cell.model,
        target=cell.target,
        hypothesis=hypothesis,
        flags=(f"threads={hypothesis[2:]}",) if hypothesis.startswith("h_") else (),
        status=Status.TIMED,
        session_medians_ms=[ms * rng.gauss(1, 0.01) for _ in range(3)],
        median_ms=ms,
        ratio=ratio,
        ratio_ci=(ratio * 0.985, ratio * 1.015),
        ratio_ci_corrected=(ratio * 0.97, ratio * 1.03),
        verdict=Verdict.SAME if true_ratio == 1 else moved,
        confirmed=true_ratio != 1,
        placement=Placement(partitions=1, on_target=310, fallback_ops={"Gather": 1}),
        p90_ms=ms * 1.1,
        p99_ms=ms * 1.4,
        cpu_ms=ms * 1.9,
        create_ms=rng.uniform(50, 900),
        peak_memory_mb=rng.uniform(100, 400),
        output_error=rng.random() * 1e-6,
    )


def make_night(night: int, trial_count: int) -> Results:
    rng = random.Random(night)
    started = datetime(2025, 1, 1, 2, tzinfo=UTC) + timedelta(days=night)
    cells, trials, champions = [], [], []
    for index in range(math.ceil(trial_count / len(HYPOTHESES))):
        model, target = (
            f"model-{index // len(installed_targets())}",
            list(installed_targets())[index % len(installed_targets())],
        )
        cell = Cell(model=model, target=target, device=DEVICE, timing="interleaved")
        cells.append(cell.replace(content=f"{index:064x}", fingerprint=f"{index:064x}"))
        own = [make_trial(cell, name, 2 + index, rng) for name in HYPOTHESES]
        best = own[2].model_dump(include=set(Champion.model_fields))
        trials += own
        champions.append(Champion(**best))
    run_id = f"{started:%Y%m%d-%H%M%S}-000abcd"
    run = Run(id=run_id, complete=True, started=started.isoformat(), kind="nightly")
    return Results(run=run, trials=trials, champions=champions, cells=cells)


def seconds(workspace: Path, *arguments: str) -> float:
    command = [sys.executable, "-m", "sweep", *arguments, "--workspace", str(workspace)]
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.run(
            command,
            check=True,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"SWEEP_CACHE_DIR": cache},
        )
        return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--workspace", type=Path, help="Keep the history here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workspace = options.workspace or Path(scratch)
        for night in range(options.nights):
            results = make_night(night, options.trials)
            write_results(workspace / "results" / results.run.id, results)
        size = sum(file.stat().st_size for file in workspace.glob("results/*/results.json"))
        print(f"{options.nights} nights of {options.trials} trials, {size >> 20} MiB")
        times = {name: seconds(workspace, *name.split()) for name in ("results list", "report")}
    for name, took in times.items():
        print(f"sweep {name:<13}{took:5.1f} s (limit {LIMIT_S} s)")
    return int(max(times.values()) > LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
