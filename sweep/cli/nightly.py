"""`sweep nightly`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from sweep.cli import options
from sweep.cli.outcome import print_errors
from sweep.errors import SweepError

REGRESSED = 3


def command(
    catalog: options.CatalogOption = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    ep: options.EpOption = None,
    device: options.DeviceOption = None,
    hypotheses: options.HypothesesOption = None,
    sessions: options.SessionsOption = None,
    iterations: options.IterationsOption = None,
    budget: options.BudgetOption = None,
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
    """Sweep unattended, and exit with 3 if a model is slower than on earlier nights."""
    from sweep.cell.task import Options
    from sweep.files import writing
    from sweep.nightly.night import nightly
    from sweep.report.markdown import summary
    from sweep.report.progress import Log
    from sweep.report.text import printable
    from sweep.runner.request import Request
    from sweep.workspace import Workspace

    with ExitStack() as stack:
        progress = Log(sys.stderr)
        if log:
            with writing(log):
                log.parent.mkdir(parents=True, exist_ok=True)
                progress = Log(stack.enter_context(log.open("a", encoding="utf-8")))
        try:
            request = Request(
                catalog,
                models or (),
                options.target_names(targets, ep, device),
                hypotheses or (),
                protocol={"sessions": sessions, "iterations": iterations},
                options=Options(require_device=require_device),
                budget=budget,
                samples=samples,
                accuracy=accuracy,
                preprocessor=preprocessor,
            )
            results = nightly(request, Workspace.at(workspace), progress, keep_days)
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
    raise typer.Exit(REGRESSED if any(alarm.confirmed for alarm in results.alarms) else status)
