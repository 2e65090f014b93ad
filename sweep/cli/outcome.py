"""How the commands that sweep end: the results, the errors, the exit status."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from sweep.cli.options import print_json
from sweep.errors import INTERRUPTED, MISSED_LIMIT

if TYPE_CHECKING:
    from sweep.report.progress import Progress
    from sweep.results.records import Results


def sweep_and_print(
    work: Callable[["Progress"], "Results"], workspace: Path | None, as_json: bool
) -> None:
    from sweep.report.progress import Bar
    from sweep.report.terminal import print_results
    from sweep.workspace import Workspace

    bar = Bar()
    try:
        results = work(bar)
    finally:
        bar.close()
    folder = Workspace.at(workspace).results / results.run.id
    if as_json:
        print_json(results)
    else:
        shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        print_results(results, shown if folder.is_dir() else None)
    status = print_errors(results) or _print_misses(results)
    raise typer.Exit(status if results.run.complete else INTERRUPTED)


def print_errors(results: "Results") -> int:
    """One line for each model or target that could not be swept. Returns the exit status."""
    from sweep.report.text import printable

    errors = dict.fromkeys(cell.error for cell in results.cells if cell.error)
    for error in errors:
        print(f"error: {printable(error)}", file=sys.stderr)
    return 1 if errors else 0


def _print_misses(results: "Results") -> int:
    """In a comparison, a file that misses an accuracy limit gives status 4."""
    from sweep.report.text import printable

    limited = any(trial.accuracy and trial.accuracy.meets is not None for trial in results.trials)
    misses = [
        f"{trial.hypothesis} on {trial.target}: "
        + ((trial.accuracy and trial.accuracy.reason) or "Its accuracy could not be measured.")
        for trial in results.trials
        if results.run.kind == "compare" and limited and trial.hypothesis != "control"
        if not (trial.accuracy and trial.accuracy.meets)
    ]
    for miss in misses:
        print(f"error: {printable(miss)}", file=sys.stderr)
    return MISSED_LIMIT if misses else 0
