"""`sweep nightly` and `sweep accept`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from sweep.cli import options
from sweep.cli.outcome import print_errors, request_of
from sweep.errors import SweepError


def command(
    context: typer.Context,
    catalog: options.CatalogOption = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    ep: options.EpOption = None,
    device: options.DeviceOption = None,
    hypotheses: options.HypothesesOption = None,
    sessions: options.SessionsOption = None,
    iterations: options.IterationsOption = None,
    budget: options.BudgetOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a night that was stopped.")
    ] = False,
    samples: options.SamplesOption = None,
    accuracy: options.AccuracyOption = None,
    preprocessor: options.PreprocessorOption = None,
    require_device: options.RequireDeviceOption = False,
    keep_days: Annotated[
        int,
        typer.Option(
            metavar="N", min=0, max=36500, help="Keep a night's samples, logs and models so long."
        ),
    ] = 14,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append the log here, not to stderr.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Sweep unattended. Exit with 4 on wrong outputs or a missed limit, and 3 on a slowdown."""
    given = dict(locals())
    from sweep.errors import printable
    from sweep.files import writing
    from sweep.lab.nightly.alarms import exit_status
    from sweep.lab.nightly.night import nightly
    from sweep.report.markdown import summary
    from sweep.report.progress import Log

    with ExitStack() as stack:
        progress = Log(sys.stderr)
        if log:
            with writing(log):
                log.parent.mkdir(parents=True, exist_ok=True)
                progress = Log(stack.enter_context(log.open("a", encoding="utf-8")))
        try:
            results = nightly(request_of("nightly", given), progress, keep_days)
        except SweepError as error:
            if log:
                progress.say(f"error: {error}")
            raise
        for alarm in results.alarms:
            progress.say(alarm.summary)
        progress.say(f"The night is recorded as {results.run.id}")
    if as_json:
        options.print_json(results)
    else:
        print(printable(summary(results)))
    status = print_errors(results)
    raise typer.Exit(exit_status(results.alarms) or status)


def accept(
    catalog: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Only the nights of this catalog.")
    ] = None,
    models: Annotated[
        list[str] | None, typer.Option("-m", "--model", metavar="NAME", help="Only this model.")
    ] = None,
    targets: options.TargetsOption = None,
    workspace: options.WorkspaceOption = None,
) -> None:
    """Make the latest night the standard that later nights are compared with."""
    from sweep.errors import printable
    from sweep.lab.nightly.accept import accept_latest
    from sweep.workspace import Workspace

    def say(line: str) -> None:
        print(printable(line), flush=True)

    names = options.target_names(targets, None, None)
    accept_latest(Workspace.at(workspace), catalog, models or (), names, say)
