"""How the commands that sweep end: the results, the errors, the exit status."""

import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from sweep.cli.options import baseline_flags, parse_size_lists, print_json, target_names
from sweep.errors import INTERRUPTED, MISSED_LIMIT, printable

if TYPE_CHECKING:
    from sweep.lab.request import Request
    from sweep.results.records import Results


def request_of(kind: str, given: Mapping[str, Any]) -> "Request":
    """From a command's parameters, which have the names of the request's own."""
    from sweep.lab.request import Request

    spelled = {
        "targets": target_names(given["targets"], given["ep"], given["device"]),
        "baseline": baseline_flags(given.get("baseline"), given.get("chip")),
        "dims": parse_size_lists(given.get("dims")),
        "command": given["context"].obj,
    }
    return Request.of(kind, {**given, **spelled})


def sweep_and_print(kind: str, given: Mapping[str, Any]) -> None:
    from sweep.lab.loop import execute
    from sweep.lab.request import make_order
    from sweep.report.progress import Bar
    from sweep.report.terminal import print_results
    from sweep.workspace import Workspace

    with closing(Bar()) as bar:
        results = execute(make_order(request_of(kind, given)), bar)
    folder = Workspace.at(given["workspace"]).results / results.run.id
    if given["as_json"]:
        print_json(results)
    else:
        shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
        print_results(results, shown if folder.is_dir() else None)
    status = print_errors(results) or _print_misses(results)
    raise typer.Exit(status if results.run.complete else INTERRUPTED)


def print_errors(results: "Results") -> int:
    """One line for each model or target that could not be swept. Returns the exit status."""
    errors = dict.fromkeys(cell.error for cell in results.cells if cell.error)
    for error in errors:
        print(f"error: {printable(error)}", file=sys.stderr)
    return 1 if errors else 0


def _print_misses(results: "Results") -> int:
    """In a comparison, a file that is not shown to meet an accuracy limit gives status 4."""
    limited = any(cell.limits for cell in results.cells)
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
