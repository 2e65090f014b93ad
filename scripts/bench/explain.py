"""Run `sweep explain` as a user does, and print its time, its peak memory and what it mapped.

Usage: python scripts/dev.py bench explain [MODEL...] [-- OPTIONS]      Default: every zoo model.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

from sweep.workload import zoo


def peak_mb(process: psutil.Popen) -> float:
    """Of the command and its workers together, until it ends."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(each.memory_info().rss for each in family))
        time.sleep(0.1)
    return peak / 2**20


def measure(model: str, options: list[str]) -> str:
    command = [sys.executable, "-m", "sweep", "explain", model, *options, "--json"]
    with tempfile.TemporaryFile() as out:
        start = time.monotonic()
        memory = peak_mb(psutil.Popen(command, stdout=out, stderr=subprocess.DEVNULL))
        seconds = time.monotonic() - start
        out.seek(0)
        if not (text := out.read()):
            return f"| {model} | failed |"
    found = json.loads(text)
    mapped = "" if found["mapped_share"] is None else f"{found['mapped_share']:.1%}"
    first = found["first_divergence"]
    parts = f"{first['name']}, in {first['sessions']} sessions" if first else "none"
    return (
        f"| {model} | {len(found['nodes'])} | {mapped} | {parts} | {seconds:.0f} | {memory:.0f} |"
    )


def main(arguments: list[str]) -> None:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    print("| Model | Nodes | Mapped | Divergence | Seconds | Peak MB |\n|---|---|---|---|---|---|")
    for model in arguments[:split] or [f"zoo:{name}" for name in zoo.names()]:
        print(measure(model, arguments[split + 1 :]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
