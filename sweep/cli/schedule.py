"""`sweep schedule`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from sweep.cli.options import WorkspaceOption, group
from sweep.errors import SweepError
from sweep.workspace import Workspace

app = group("Run `sweep nightly` from Task Scheduler or a systemd timer.")


@app.command()
def install(
    at: Annotated[str, typer.Option(metavar="HH:MM", help="The local time to start.")] = "02:00",
    catalog: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="The catalog to sweep.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="2h", help="The time that a night may take.")
    ] = None,
    logged_on: Annotated[
        bool, typer.Option("--logged-on", help="Windows: run in your session, and only then.")
    ] = False,
    wait: Annotated[
        int,
        typer.Option(min=0, metavar="SECONDS", help="Time for the trial of doctor; 0 skips it."),
    ] = 120,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print the entry, and install nothing.")
    ] = False,
    kind: Annotated[
        str | None,
        typer.Option("--scheduler", metavar="windows|systemd", help="The entry for --print."),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Add the workspace's nightly job, or replace it, and try `sweep doctor` as that job."""
    from sweep.lab.nightly import schedule

    space, scheduler = Workspace.at(workspace), schedule.get_scheduler(kind)
    job = schedule.nightly_job(space, at, catalog=catalog, budget=budget, logged_on=logged_on)
    if print_only:
        print(scheduler.render(job), end="")
        return
    if scheduler is not schedule.get_scheduler():
        raise SweepError(f"This machine's scheduler is {schedule.NATIVE}. Add --print for {kind}.")
    space.require_writable()
    notes = scheduler.register(job)
    _say(f"Installed {job.name}: every day at {job.at:%H:%M}.", *notes)
    _say(f"Log: {schedule.log_file(space)}")
    if wait:
        _say("", "Running `sweep doctor` as the job...")
        _show_doctor(schedule.run_doctor(scheduler, job, space, wait), wait)


@app.command()
def show(workspace: WorkspaceOption = None) -> None:
    """Show what the scheduler says of the workspace's job, and the end of its log."""
    from sweep.lab.nightly import schedule

    space = Workspace.at(workspace)
    _say(schedule.status(schedule.get_scheduler(), space).strip(), "")
    _say(f"Log: {schedule.log_file(space)}", *(schedule.log_tail(space) or ["It is empty so far."]))


@app.command()
def remove(workspace: WorkspaceOption = None) -> None:
    """Remove the workspace's job. Its results and knowledge stay."""
    from sweep.lab.nightly import schedule

    space = Workspace.at(workspace)
    schedule.remove(schedule.get_scheduler(), space)
    _say(f"Removed {schedule.job_name(space)}.")


def _show_doctor(output: Path | None, wait: int) -> None:
    from sweep.documents import read_json

    if output is None:
        _say(
            f"Warning: no answer in {wait} s, so the nightly job may not run either.",
            "See `sweep schedule show`. On Windows, try --logged-on.",
        )
        return
    seen = read_json(output)
    for name, device in seen["targets"].items():
        _say(f"  {name:9} {device['state']:9} {device['name']}".rstrip())
    _say(*(textwrap.fill(f"Warning: {warning}", 80) for warning in seen["warnings"]))
    _say("Compare with `sweep doctor`. If the job sees less, try --logged-on on Windows.")


def _say(*lines: str) -> None:
    from sweep.errors import printable

    for line in lines:
        print(printable(line), flush=True)
