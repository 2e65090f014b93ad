"""The commands that time cells: `tune`, `run`, `compare` and `nightly`, with its `accept`."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweep.cli.commands import complain, option, print_json, say, takes
from sweep.errors import INTERRUPTED, MISSED_LIMIT, SweepError
from sweep.files import writing
from sweep.lab.request import COMPARE, NIGHTLY, OPTIONS, RUN, TUNE, Request
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.results.records import Results

_SIZES = "The size of a dynamic axis, or several: 16,64."


@takes(
    *OPTIONS[TUNE],
    budget="Spend at most this long. Default: 10m a model.",
    dims=_SIZES,
    hypotheses="Search only these and their combinations.",
    iterations="Timed runs of a confirming session. Default: auto.",
)
def tune(
    context: typer.Context,
    as_json: bool,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL...", help="A file, folder, glob, hf:REPO or zoo:NAME."),
    ] = None,
    **options: Any,
) -> None:
    """Find the fastest configuration of a model that meets an accuracy limit."""
    options["models"][:0] = arguments or ()
    _sweep(Request(TUNE, command=context.obj, **options), as_json)


@takes(*OPTIONS[RUN], dims=_SIZES)
def run(
    context: typer.Context,
    as_json: bool,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="--enable-NAME", hidden=True)
    ] = None,
    **options: Any,
) -> None:
    """Sweep a catalog or some models. Alone, it runs the demo."""
    if arguments:
        raise SweepError(f"Unexpected argument '{arguments[0][:200]}'. Name a model with -m.")
    try:
        _sweep(Request(RUN, command=context.obj, **options), as_json)
    except KeyboardInterrupt:
        print("Interrupted. What was measured is saved; add --resume to go on.", file=sys.stderr)
        raise


@takes("models", *OPTIONS[COMPARE], flags="A flag for every model.")
def compare(
    as_json: bool,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="A.onnx B.onnx...", help="The first is the baseline."),
    ] = None,
    **options: Any,
) -> None:
    """Time models against each other, by default on the CPU."""
    options["models"][:0] = arguments or ()
    _sweep(Request(COMPARE, **options), as_json)


def _sweep(request: Request, as_json: bool) -> None:
    from sweep.lab.api import perform
    from sweep.report.progress import Bar
    from sweep.report.terminal import print_results

    with closing(Bar()) as bar:
        results = perform(request, bar)
    folder = request.workspace.results / results.run.id
    if as_json:
        print_json(results)
    else:
        shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        print_results(results, shown if folder.is_dir() else None)
    status = _print_errors(results) or _print_misses(results)
    raise typer.Exit(status if results.run.complete else INTERRUPTED)


def _print_errors(results: "Results") -> int:
    """One line for each model or target that could not be swept. Returns the exit status."""
    errors = dict.fromkeys(cell.error for cell in results.cells if cell.error)
    complain("error", *errors)
    return 1 if errors else 0


def _print_misses(results: "Results") -> int:
    """In a comparison, a file that is not shown to meet an accuracy limit gives status 4."""
    from sweep.evaluate.status import CONTROL

    limited = results.run.kind == COMPARE and any(cell.limits for cell in results.cells)
    misses = [
        f"{trial.hypothesis} on {trial.target}: "
        + ((trial.accuracy and trial.accuracy.reason) or "Its accuracy could not be measured.")
        for trial in results.trials
        if limited and trial.hypothesis != CONTROL and not (trial.accuracy and trial.accuracy.meets)
    ]
    complain("error", *misses)
    return MISSED_LIMIT if misses else 0


@takes(*OPTIONS[NIGHTLY])
def nightly(
    context: typer.Context,
    as_json: bool,
    keep_days: Annotated[
        int,
        option(
            "--keep-days N", "Keep a night's samples, logs and models so long.", min=0, max=36500
        ),
    ] = 14,
    log: Annotated[Path | None, option("--log FILE", "Append the log here, not to stderr.")] = None,
    **options: Any,
) -> None:
    """Sweep unattended. Exit with 4 on wrong outputs or a missed limit, and 3 on a slowdown."""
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
            results = nightly(Request(NIGHTLY, command=context.obj, **options), progress, keep_days)
        except SweepError as error:
            if log:
                progress.say(f"error: {error}")
            raise
    if as_json:
        print_json(results)
    else:
        say(summary(results))
    status = _print_errors(results)
    raise typer.Exit(exit_status(results.alarms) or status)


@takes(catalog="Only the nights of this catalog.", models="Only this model.")
def accept(
    catalog: str | None, models: list[str], targets: list[str], workspace: Workspace
) -> None:
    """Make the latest night the standard that later nights are compared with."""
    from sweep.lab.nightly.accept import accept_latest

    accept_latest(workspace, catalog, models, targets, say)
