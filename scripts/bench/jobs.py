"""`sweep tune` on speech and generation, beside recipes by hand, judged by Optimum end to end.

    python scripts/dev.py bench jobs JOBS --judge-venv DIR [--model NAME]...

That venv needs what `tune_jobs/pipelines.py` names; it builds the jobs at its first run.
Every search starts with an empty cache and no knowledge. Exits with 1 if a goal is missed.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import tune as tuning
from _tools import venv_program

JUDGE = Path(__file__).with_name("tune_jobs") / "pipelines.py"
LIMITS = {"whisper": ("wer", 0.05), "smollm": ("top1", 0.9)}
BEYOND_BY_HAND, LEAST_SPEED_UP, AS_REPORTED = 1.2, 1.3, 0.15


def judge(args: argparse.Namespace, name: str, *folders: Path) -> dict[str, dict[str, float]]:
    words = venv_program(args.judge_venv, "python"), JUDGE, args.jobs, name, *folders
    return json.loads(subprocess.check_output(words, encoding="utf-8").splitlines()[-1])


def bench(args: argparse.Namespace, name: str, scratch: Path) -> bool:
    (metric, limit), stem = LIMITS[name], args.jobs / name
    given, unseen = Path(f"{stem}.given"), Path(f"{stem}.unseen")
    if not unseen.exists():
        judge(args, name)
    asked = "--samples", given, "--accuracy", f"{metric}={limit}", "--baseline", "threads=1"
    ours = tuning.tune(scratch, stem, *asked, "--budget", "15m")
    rows = judge(args, name, ours.folder)
    rows["sweep"] = own = rows.pop(str(ours.folder))
    print(f"\n{name}, {metric}={limit}, in {ours.wall_s:.0f} s: {' '.join(ours.champion.flags)}")
    for recipe, row in rows.items():
        print(f"  {recipe:16} {row['speed_up']:.2f}x  {metric} {row[metric]:.3f}")
    prompts = unseen / "prompts.txt"
    inputs = (
        prompts.read_text("utf-8").splitlines() if prompts.exists() else sorted(unseen.iterdir())
    )
    words = sys.executable, ours.folder / "run.py", *inputs[:5], "--original", stem
    said = subprocess.check_output(words, encoding="utf-8").splitlines()[-1]
    print(f"  Reported {1 / ours.champion.ratio:.2f}x; its run.py says {said}", flush=True)
    sign = -1 if metric == "wer" else 1
    within = {n: row["speed_up"] for n, row in rows.items() if sign * row[metric] >= sign * limit}
    best = max((gain for recipe, gain in within.items() if recipe != "sweep"), default=1)
    is_as_reported = (
        abs(float(re.findall(r"([\d.]+)x", said)[-1]) * ours.champion.ratio - 1) <= AS_REPORTED
    )
    wanted = max(LEAST_SPEED_UP, BEYOND_BY_HAND * best)
    return "sweep" in within and own["speed_up"] >= wanted and is_as_reported


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--judge-venv", type=Path, required=True)
    parser.add_argument("--model", action="append", choices=LIMITS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        met = [bench(arguments, name, Path(folder)) for name in arguments.model or LIMITS]
    sys.exit(not all(met))
