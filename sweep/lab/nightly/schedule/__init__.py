"""Running `sweep nightly` from the operating system's scheduler: one job a workspace."""

import datetime
import os
import re
import sys
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

from sweep import cache
from sweep.documents import parse, read_json
from sweep.errors import SweepError, choose
from sweep.files import writing
from sweep.lab.nightly.schedule import systemd, windows
from sweep.lab.nightly.schedule.scheduler import ScheduledJob, Scheduler
from sweep.lab.request import parse_budget
from sweep.study.catalog import find_catalog, read_catalog
from sweep.targets.setup import Diagnosis
from sweep.workspace import PACKAGED, Workspace

SCHEDULERS: dict[str, Scheduler] = {"windows": windows, "systemd": systemd}
NATIVE = "windows" if os.name == "nt" else "systemd"
_SWEEP = (sys.executable, "-m", "sweep")
_POLL_S = 0.2
_TAIL_LINES = 10


def get_scheduler(name: str | None = None) -> Scheduler:
    return SCHEDULERS[choose("scheduler", name or NATIVE, SCHEDULERS)]


def job_name(workspace: Workspace) -> str:
    return f"sweep-nightly-{cache.key(os.path.normcase(workspace.root))[:8]}"


def log_file(workspace: Workspace) -> Path:
    return workspace.results / "nightly.log"


def log_tail(workspace: Workspace) -> list[str]:
    try:
        with log_file(workspace).open(encoding="utf-8", errors="replace") as log:
            return [line.rstrip() for line in deque(log, _TAIL_LINES)]
    except OSError:
        return []


def nightly_job(
    workspace: Workspace,
    at: str,
    *,
    catalog: str | None = None,
    budget: str | None = None,
    logged_on: bool = False,
) -> ScheduledJob:
    """Every path is absolute, since a scheduler starts its jobs in a folder of its own."""
    parse_budget(budget)  # A mistake should show now, and not at night.
    options = {
        "--workspace": workspace.root,
        "--catalog": catalog and _checked_catalog(catalog, workspace),
        "--budget": budget,
        "--log": log_file(workspace),
    }
    arguments = [str(part) for pair in options.items() if pair[1] for part in pair]
    return ScheduledJob(
        job_name(workspace), (*_SWEEP, "nightly", *arguments), _time_of_day(at), logged_on
    )


def run_doctor(
    scheduler: Scheduler, job: ScheduledJob, workspace: Workspace, wait_s: float
) -> Diagnosis | None:
    """Run `sweep doctor` as the job would run. None if it does not answer in time."""
    output = workspace.results / "scheduled-doctor.json"
    with writing(output):
        output.unlink(missing_ok=True)
    files = ("--output", str(output), "--workspace", str(workspace.root))
    command = (*_SWEEP, "doctor", "--json", *files)
    probe = replace(job, name=f"{job.name}-doctor", command=command, at=None)
    scheduler.register(probe)
    try:
        scheduler.start(probe.name)
        deadline = time.monotonic() + wait_s
        while not output.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
    finally:
        scheduler.unregister(probe.name)
    return parse(Diagnosis, read_json(output), output) if output.exists() else None


def status(scheduler: Scheduler, workspace: Workspace) -> str:
    if (account := scheduler.status(job_name(workspace))) is None:
        raise SweepError(
            f"Nothing is scheduled for the workspace {workspace.root}. "
            "Name another with --workspace, or run `sweep schedule install`."
        )
    return account


def remove(scheduler: Scheduler, workspace: Workspace) -> None:
    status(scheduler, workspace)
    scheduler.unregister(job_name(workspace))


def _checked_catalog(name: str, workspace: Workspace) -> str:
    """The catalog's file, or a packaged one's name, which outlives an upgrade."""
    path = find_catalog(name, workspace)
    read_catalog(path)
    return path.stem if path.parent == PACKAGED / "catalog" and path.stem == name else str(path)


def _time_of_day(text: str) -> datetime.time:
    if not (found := re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])", text.strip())):
        raise SweepError(f"--at '{text}' is no time of day. Write it as in --at 02:30.")
    return datetime.time(int(found[1]), int(found[2]))
