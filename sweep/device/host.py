"""This machine: what it is, what may disturb its timings, and its one lock."""

import os
import platform
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import psutil

from sweep.device import counters, system
from sweep.files import writing

_BUSY_PERCENT = 25
_LOW_DISK_GB = 5


def describe_host() -> dict[str, Any]:
    return {
        "name": platform.node(),
        "os": platform.platform(),
        "architecture": "ARM64" if system.is_arm64_windows() else platform.machine(),
        "processor": system.processor_name(),
        "cores": psutil.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "python": platform.python_version(),
    }


def power_warnings() -> list[str]:
    warnings = []
    battery = psutil.sensors_battery() if hasattr(psutil, "sensors_battery") else None
    if battery and battery.power_plugged is False:
        warnings.append(f"On battery ({battery.percent:.0f}%), clocks vary. Plug the machine in.")
    if system.saves_power():
        warnings.append("The power plan saves power. Choose Balanced or Best performance.")
    return warnings


def load_warnings() -> list[str]:
    busy = psutil.cpu_percent(interval=0.5)
    if busy < _BUSY_PERCENT:
        return []
    return [f"Other programs use {busy:.0f}% of the processor. Close them before a sweep."]


def accelerator_warnings() -> list[str]:
    """Call it while no worker runs: all the load on the GPUs and NPUs is then others'."""
    engines, processes = Counter[str](), Counter[str]()
    for instance, percent in counters.engine_loads(0.5).items():
        if found := re.match(r"pid_(\d+)_(luid_.+)", instance):
            processes[found[1]] += round(percent)
            engines[found[2]] += round(percent)
    if (busy := max(engines.values(), default=0)) < _BUSY_PERCENT:
        return []
    return [
        f"Other programs use {min(busy, 100)}% of a GPU or an NPU, most of all the process with "
        f"the ID {processes.most_common(1)[0][0]}. Close them before a sweep."
    ]


def lock_screen_warnings() -> list[str]:
    if not (seconds := counters.lock_screen_timeout_s()):
        return []
    return [
        f"The lock screen goes dark after {seconds} s, which can start Modern Standby during a "
        "sweep. Run `powercfg /setacvalueindex SCHEME_CURRENT SUB_VIDEO VIDEOCONLOCK 0`, then "
        "`powercfg /setactive SCHEME_CURRENT`."
    ]


def disk_warnings(*folders: Path) -> list[str]:
    present = (next(p for p in (folder, *folder.parents) if p.exists()) for folder in folders)
    return [
        f"The disk of {folder} has {free:.1f} GB free, and variants are large. Free some space."
        for folder in present
        if (free := shutil.disk_usage(folder).free / 2**30) < _LOW_DISK_GB
    ]


@contextmanager
def exclusive(on_wait: Callable[[str], None]) -> Iterator[None]:
    """Hold the machine's lock, whatever the user or the workspace, and keep the machine awake."""
    path = Path(os.environ.get("SWEEP_LOCK_FILE") or system.shared_folder() / "onnx-sweep.lock")
    lock = filelock.FileLock(path, mode=0o666)
    with writing(path):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            on_wait("Another sweep is running on this machine. Waiting for it to end.")
            lock.acquire(poll_interval=1.0)
    try:
        with system.awake():
            yield
    finally:
        lock.release()
