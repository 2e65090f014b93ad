"""Kill `sweep run --resume` at random moments, and see that nothing is lost or left behind.

python scripts/check_kills.py [KILLS]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from sweep.knowledge.store import read_findings
from sweep.results.digest import list_runs
from sweep.results.records import Cell
from sweep.results.store import read_results, run_folders
from sweep.workspace import Workspace

MODELS = 6
CATALOG = """targets = ["cpu"]
protocol = { sessions = 2, iterations = 20, warmup = 2, threshold = 0.3 }
hypotheses = { h_no_opt = ["opt_level=disable"] }
""" + "".join(f'[[models]]\nname = "m{i}"\nsource = "zoo:resnet-demo"\n' for i in range(MODELS))


def left_behind(mark: str) -> list[int]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("KILL_CHECK") == mark:
                found.append(process.pid)
    return found


def finished(workspace: Workspace) -> tuple[Cell, ...]:
    """Reading raises if a file is damaged."""
    read_findings(workspace, "cpu")
    runs = run_folders(workspace)
    assert len(runs) <= 1, "--resume started a second run"
    cells = read_results(runs[0]).cells if runs else ()
    assert sum(row.models for row in list_runs(workspace, [])) == len(cells), "a listing lags"
    return cells


def one_run(folder: Path, rng: random.Random) -> int:
    """Kill and resume until the run is complete. Returns the number of kills."""
    mark, workspace, kills, longest_s = uuid.uuid4().hex, Workspace(folder), 0, 5.0
    (folder / "c.toml").write_text(CATALOG, encoding="utf-8")
    command = [sys.executable, "-m", "sweep", "run", "--catalog", "c.toml", "--resume"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    while True:
        before = finished(workspace)
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | {"KILL_CHECK": mark}, **quiet
        )
        with suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(0.3, longest_s))
        ended = process.poll()
        process.kill()
        process.wait()
        deadline = time.monotonic() + 5
        while left_behind(mark) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert not left_behind(mark), "a worker is left"
        after = finished(workspace)
        assert after[: len(before)] == before, "a finished cell was lost or repeated"
        if ended is not None:
            assert (ended, len(after), len({cell.model for cell in after})) == (0, MODELS, MODELS)
            return kills
        kills += 1
        longest_s *= 1.3 if after == before else 0.8  # So that it gets on, on any machine.


def main() -> None:
    wanted, kills, runs, rng = int(sys.argv[1]) if sys.argv[1:] else 50, 0, 0, random.Random(0)
    while kills < wanted:
        with tempfile.TemporaryDirectory() as folder:
            kills, runs = kills + one_run(Path(folder), rng), runs + 1
    print(f"{kills} kills in {runs} runs: no finished cell lost or repeated, no process left.")


if __name__ == "__main__":
    main()
