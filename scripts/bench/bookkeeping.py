"""What a run costs beside its cells: ten times the work may cost at most 12 times as much.

    python scripts/dev.py bench bookkeeping

Cells are made up and take no time, so all that is timed is reading the catalog, recording,
learning and the report. Exits with 1 if a step of ten costs more than the limit.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import sweep
from sweep.knowledge.learn import learn_all
from sweep.knowledge.store import read_findings, read_layer, update
from sweep.results.cells import CellResult
from sweep.results.records import Cell, Trial
from sweep.study.task import CellTask
from sweep.targets.device import Device, State
from sweep.workspace import Workspace

LIMIT = 12
DEVICE = Device(state=State.REAL, name="Made up", versions={"onnxruntime": "1.0"})
# What grows, from what size, and the run at a size: its cells, findings, and whether cells teach.
CASES = (
    ("cells that teach nothing", 120, lambda size: (size, 0, False)),
    ("cells that each add a finding", 120, lambda size: (size, 0, True)),
    ("findings, under 120 cells that teach nothing", 1000, lambda size: (120, size, False)),
    ("findings, under 120 cells that each add one", 1000, lambda size: (120, size, True)),
)


def made_up(model: str, teaches: bool) -> CellResult:
    cell = Cell(model=model, target="cpu", fingerprint=model, content=model, device=DEVICE)
    ratios = {"baseline": 1.0, "control": 1.0, "h_no_opt": 1.4 if teaches else 1.0}
    trials = tuple(
        Trial(
            model=model,
            target="cpu",
            hypothesis=name,
            flags=("opt_level=disable",) * (name == "h_no_opt"),
            status="timed",
            median_ms=ratio,
            ratio=ratio,
            ratio_ci=(0.99 * ratio, 1.01 * ratio),
            verdict="slower" if ratio > 1 else "same",
            confirmed=ratio > 1,
        )
        for name, ratio in ratios.items()
    )
    return CellResult(cell=cell, trials=trials)


def fill(workspace: Workspace, count: int) -> None:
    """Knowledge of so many other models."""
    first = made_up("known", teaches=True)
    learn_all(workspace, "earlier", [(first.cell, first.trials)])
    (one,) = read_layer(workspace, "cpu").findings
    others = [
        one.replace(id=f"cpu-x{n}", scope=one.scope.replace(fingerprint=f"known-{n}"))
        for n in range(count - 1)
    ]
    update(workspace, "cpu", lambda _: others)


def run_s(cells: int, findings: int, teaches: bool) -> float:
    """Processor seconds, which other programs disturb less than they do the clock."""

    def run_cell(task: CellTask, *_: object) -> CellResult:
        return made_up(task.model.name, teaches)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SWEEP_CACHE_DIR"] = str(Path(folder, "cache"))
        workspace, catalog = Workspace.at(folder), Path(folder, "c.toml")
        models = "".join(f'[[models]]\nname = "m{n}"\nsource = "m.onnx"\n' for n in range(cells))
        catalog.write_text(f'targets = ["cpu"]\n{models}', encoding="utf-8")
        if findings:
            fill(workspace, findings)
        known = len(read_findings(workspace, "cpu"))
        start = time.process_time()
        with mock.patch("sweep.lab.local.run_cell", run_cell):
            results = sweep.run(catalog, workspace=folder)
        seconds = time.process_time() - start
        assert len(results.cells) == cells
        assert len(read_findings(workspace, "cpu")) == known + cells * teaches
    return seconds


def main() -> None:
    run_s(2, 0, True)  # Imports and probes are paid for once.
    worst = 0.0
    for what, size, shape in CASES:
        small, large = run_s(*shape(size)), run_s(*shape(10 * size))
        worst = max(worst, large / small)
        print(
            f"{size:,} to {10 * size:,} {what}: {small:.2f} s to {large:.2f} s, "
            f"{large / small:.1f} times",
            flush=True,
        )
    sys.exit(1 if worst > LIMIT else 0)


if __name__ == "__main__":
    main()
