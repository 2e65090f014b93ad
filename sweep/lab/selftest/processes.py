"""The checks that start programs as a user does: a champion's run.py, and a run that is killed."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from sweep.documents import read_json
from sweep.errors import SweepError
from sweep.files import write_atomic
from sweep.lab.api import run
from sweep.lab.selftest.records import Check, judged
from sweep.results.records import Champion
from sweep.results.store import read_results, run_folders
from sweep.results.wording.text import plural
from sweep.workspace import Workspace

_TIMEOUT_S = 900.0
_MEDIAN_WITHIN = 1.25
_WORKERS_END_S = 15.0
_CATALOG = """targets = [{target}]
protocol = {{ sessions = 1, iterations = 20, warmup = 2 }}
hypotheses = {{ h_gelu = ["gelu_fusion"] }}
models = [
    {{ name = "first", source = {model} }},
    {{ name = "second", source = {model} }},
]
"""


def of_champion(
    champion: Champion, run_folder: Path, python: str, ep_library: str | None = None
) -> Check:
    """Its run.py is as fast as the sweep said, and saves a context where it should."""
    assert champion.path and champion.median_ms
    folder = (run_folder / champion.path).parents[1]
    contexts = run_folder / "app"  # In place of the user's cache.
    settings = {"PYTHONUTF8": "1", "EP_LIBRARY": ep_library or "", "LOCALAPPDATA": str(contexts)}
    try:
        done = subprocess.run(
            [python, folder / "run.py"],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | settings,
            timeout=_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return judged(champion.target, "champion", False, f"run.py took over {_TIMEOUT_S:.0f} s.")
    found, said = re.search(r"median (\S+) ms", done.stdout), done.stderr.strip()[-500:]
    if not found:
        return judged(champion.target, "champion", False, f"run.py failed: {said}")
    if (name := read_json(folder / "settings.json")["context"]) and not any(contexts.rglob(name)):
        return judged(champion.target, "champion", False, f"run.py saved no context: {said}")
    alike = 1 / _MEDIAN_WITHIN <= float(found[1]) / champion.median_ms <= _MEDIAN_WITHIN
    seen = f"run.py takes {found[1]} ms, and the sweep measured {champion.median_ms:.4g} ms."
    return judged(champion.target, "champion", alike, seen)


def of_kill(target: str, model: str, workspace: Workspace) -> Check:
    """A run that is ended as by Task Manager leaves no worker behind, and can be resumed."""
    catalog = workspace.root / "kill.toml"
    names = {"target": json.dumps(target), "model": json.dumps(model, ensure_ascii=False)}
    write_atomic(catalog, _CATALOG.format(**names))
    command = [sys.executable, "-m", "sweep", "run", "--catalog", str(catalog)]
    quiet = subprocess.DEVNULL
    child = psutil.Popen(
        [*command, "--workspace", str(workspace.root)], stdin=quiet, stdout=quiet, stderr=quiet
    )
    try:
        workers = _workers_of_second_cell(child, workspace)
    finally:
        with suppress(psutil.Error):
            child.kill()
        child.wait()
    if not workers:
        return judged(target, "kill", False, "The run did not reach its second model.")
    if left := _outlive(workers):
        return judged(target, "kill", False, f"{plural(left, 'worker')} outlived the killed run.")
    resumed = run(catalog, resume=True, workspace=workspace.root)
    same = [folder.name for folder in run_folders(workspace)] == [resumed.run.id]
    errors = " ".join(cell.error for cell in resumed.cells if cell.error)
    ending = errors or ("--resume went on." if same else "--resume started anew.")
    return judged(target, "kill", same and not errors, f"No worker outlived the run. {ending}")


def _workers_of_second_cell(child: psutil.Popen, workspace: Workspace) -> list[psutil.Process]:
    end = time.monotonic() + _TIMEOUT_S
    while child.poll() is None and time.monotonic() < end:
        with suppress(SweepError, psutil.Error):  # Its results are not written yet, or it ended.
            begun = any(read_results(folder).cells for folder in run_folders(workspace))
            family = child.children(recursive=True) if begun else []
            if any("standalone" in word for each in family for word in each.cmdline()):
                return list(family)
        time.sleep(0.1)
    return []


def _outlive(workers: list[psutil.Process]) -> int:
    """How many are still running after a while. Those are ended."""

    def runs(worker: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return bool(worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE)
        return False

    end = time.monotonic() + _WORKERS_END_S
    while (workers := list(filter(runs, workers))) and time.monotonic() < end:
        time.sleep(0.1)
    for worker in workers:
        with suppress(psutil.Error):
            worker.kill()
    return len(workers)
