"""Wall time and peak memory of a command and its child processes, for the benchmarks."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_POLL_S = 0.02


@dataclass(frozen=True)
class Cost:
    wall_s: float
    peak_mib: float
    output: str


def measure(
    command: Sequence[str | Path],
    env: Mapping[str, str] | None = None,
    watch_memory: bool = True,
) -> Cost:
    """Run the command to its end, in an empty folder. Exits, with its output, if it fails.

    Watching memory takes processor time, which would disturb a command that times things.
    """
    with tempfile.TemporaryFile() as log, tempfile.TemporaryDirectory() as folder:
        start, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen(command, stdout=log, stderr=log, env=env, cwd=folder)
        if not watch_memory:
            process.wait()
        while process.returncode is None:
            peak_bytes = max(peak_bytes, _tree_bytes(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_S)
        wall_s = time.perf_counter() - start
        log.seek(0)
        output = log.read().decode("utf-8", "replace")
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-2000:]}")
    return Cost(wall_s, peak_bytes / 2**20, output)


def peak_together_mib(command: Sequence[str], env: Mapping[str, str]) -> float:
    """The most that a command and its children held at once, with shared pages counted once."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process, peak_bytes = psutil.Popen(command, env=env, **quiet), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            held = (each.memory_full_info() for each in (process, *process.children(True)))
            peak_bytes = max(peak_bytes, sum(getattr(each, "pss", each.rss) for each in held))
        time.sleep(5 * _POLL_S)
    if process.returncode:
        sys.exit(f"{' '.join(command)} ended with status {process.returncode}.")
    return peak_bytes / 2**20


def with_bytecode(folder: Path) -> dict[str, str]:
    """An environment in which Python keeps compiled modules, as after `pip install`.

    Without them, importing is most of a short command's time. Run each command once to fill it.
    """
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return env | {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONUTF8": "1"}


def venv_program(venv: Path, name: str) -> Path:
    return venv / "Scripts" / f"{name}.exe" if os.name == "nt" else venv / "bin" / name


def _tree_bytes(pid: int) -> int:
    """The sum of each live process's own peak, which is never below their peak together."""
    total = 0
    with suppress(psutil.Error, OSError):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            total += _peak_bytes(process)
    return total


def _peak_bytes(process: psutil.Process) -> int:
    """The system's high-water mark where it keeps one, so that no spike falls between polls."""
    if sys.platform == "linux":
        status = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8").splitlines()
        return sum(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    memory = process.memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))
