"""`sweep schedule`."""

from typing import Annotated

from sweep.cli.commands import Group, option, say, takes
from sweep.cli.doctor import print_diagnosis
from sweep.errors import SweepError
from sweep.workspace import Workspace

app = Group("Run `sweep nightly` from Task Scheduler or a systemd timer.")


@app.add("install")
@takes(catalog="The catalog to sweep.", budget="The time that a night may take, as in 2h.")
def install(
    catalog: str | None,
    budget: str | None,
    workspace: Workspace,
    at: Annotated[str, option("--at HH:MM", "The local time to start.")] = "02:00",
    logged_on: Annotated[
        bool, option("--logged-on", "Windows: run in your session, and only then.")
    ] = False,
    wait: Annotated[
        int, option("--wait SECONDS", "Time for the trial of doctor; 0 skips it.", min=0)
    ] = 120,
    print_only: Annotated[bool, option("--print", "Print the entry, and install nothing.")] = False,
    kind: Annotated[
        str | None, option("--scheduler windows|systemd", "The entry for --print.")
    ] = None,
) -> None:
    """Add the workspace's nightly job, or replace it, and try `sweep doctor` as that job."""
    from sweep.lab.nightly import schedule

    scheduler = schedule.get_scheduler(kind)
    job = schedule.nightly_job(workspace, at, catalog=catalog, budget=budget, logged_on=logged_on)
    if print_only:
        print(scheduler.render(job), end="")
        return
    if scheduler is not schedule.get_scheduler():
        raise SweepError(f"This machine's scheduler is {schedule.NATIVE}. Add --print for {kind}.")
    workspace.require_writable()
    notes = scheduler.register(job)
    say(f"Installed {job.name}: every day at {job.at:%H:%M}.", *notes)
    say(f"Log: {schedule.log_file(workspace)}")
    if not wait:
        return
    say("", "Running `sweep doctor` as the job...")
    if seen := schedule.run_doctor(scheduler, job, workspace, wait):
        print_diagnosis(seen)
        say("Compare with `sweep doctor`. If the job sees less, try --logged-on on Windows.")
    else:
        say(f"Warning: no answer in {wait} s, so the nightly job may not run either.")
        say("See `sweep schedule show`. On Windows, try --logged-on.")


@app.add("show")
def show(workspace: Workspace) -> None:
    """Show what the scheduler says of the workspace's job, and the end of its log."""
    from sweep.lab.nightly import schedule

    say(schedule.status(schedule.get_scheduler(), workspace).strip(), "")
    say(
        f"Log: {schedule.log_file(workspace)}",
        *(schedule.log_tail(workspace) or ["It is empty so far."]),
    )


@app.add("remove")
def remove(workspace: Workspace) -> None:
    """Remove the workspace's job. Its results and knowledge stay."""
    from sweep.lab.nightly import schedule

    schedule.remove(schedule.get_scheduler(), workspace)
    say(f"Removed {schedule.job_name(workspace)}.")
