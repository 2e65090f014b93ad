"""`sweep report`."""

from pathlib import Path
from typing import Annotated

import typer

from sweep.cli.options import WorkspaceOption
from sweep.cli.results import RunArgument
from sweep.workspace import Workspace


def command(
    run: RunArgument = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Default: report.html in the run."),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a run, by default the latest, as one HTML file that works offline."""
    from sweep.errors import printable
    from sweep.report.html import write_report
    from sweep.results.history import find_run

    space = Workspace.at(workspace)
    print(printable(str(write_report(find_run(space, run), space, out))))
