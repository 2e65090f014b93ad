"""`sweep results` and `sweep report`: the history of runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweep.cli.commands import Group, complain, option, print_json, say, takes
from sweep.destinations import require_own
from sweep.errors import choose, printable
from sweep.files import write_atomic
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.results.records import Results

app = Group("List, compare, export, import and merge runs.")

Run = Annotated[str | None, typer.Argument(metavar="[RUN]", help="An id, its start, or a path.")]
_EXPORT_OPENING = rb'run,started,model,|\[\s+\{\s+"run": .*"started": |\[\]\s*$|\| run \| model \|'
_FORMATS = {".csv": "csv", ".json": "json", ".md": "markdown"}


def _print(results: "Results", as_json: bool) -> None:
    if as_json:
        return print_json(results)
    from sweep.report.terminal import print_results

    return print_results(results)


@takes(output="Default: report.html in the run.")
def report(output: Path | None, workspace: Workspace, run: Run = None) -> None:
    """Write a run, by default the latest, as one HTML file that works offline."""
    from sweep.report.html import write_report
    from sweep.results.history import find_run

    say(str(write_report(find_run(workspace, run), workspace, output)))


@app.add("list")
def list_runs(workspace: Workspace, as_json: bool) -> None:
    """List the runs, oldest first."""
    from sweep.report.history import print_runs
    from sweep.results import digest

    damaged: list[str] = []
    runs = digest.list_runs(workspace, damaged)
    if as_json:
        print_json({"runs": [run.model_dump() for run in runs], "damaged": damaged})
    else:
        print_runs(runs)
    complain("warning", *damaged)


@app.add("show")
def show(workspace: Workspace, as_json: bool, run: Run = None) -> None:
    """Show a run; by default the latest."""
    from sweep.results.history import find_run
    from sweep.results.store import read_results

    _print(read_results(find_run(workspace, run)), as_json)


@app.add("diff")
def diff(
    verbose: bool, workspace: Workspace, as_json: bool, before: Run = None, after: Run = None
) -> None:
    """Show what changed between two runs; by default the last two."""
    from sweep.report.history import print_diff
    from sweep.results import tables
    from sweep.results.history import find_pair
    from sweep.results.store import read_results

    old, new = map(read_results, find_pair(workspace, before, after))
    rows = tables.to_rows(tables.diff(old, new))
    if as_json:
        print_json({"before": old.run.id, "after": new.run.id, "trials": rows})
    else:
        print_diff(old.run.id, new.run.id, rows, verbose)


@app.add("export")
@takes(models="Only this model.")
def export(
    output: Path | None,
    models: list[str],
    targets: list[str],
    workspace: Workspace,
    run: Run = None,
    kind: Annotated[
        str | None, option("--format F", "csv, json or markdown. Default: by -o, or csv.")
    ] = None,
) -> None:
    """Write one row a trial, of one run or by default of all."""
    from sweep.report.markdown import trial_rows
    from sweep.results import tables
    from sweep.results.history import find_run, read_each, trial_table
    from sweep.results.store import read_results, run_folders

    kind = kind or _FORMATS.get(output.suffix.lower() if output else "", "csv")
    kind = choose("format", _FORMATS.get(f".{kind.lower()}", kind), _FORMATS.values())
    damaged: list[str] = []
    every = read_each(run_folders(workspace), read_results, damaged)
    table = trial_table([read_results(find_run(workspace, run))] if run else every)
    table = tables.select(table, models, targets)
    if kind == "csv":
        text = tables.to_csv(table)
    else:
        rows = tables.to_rows(table)
        text = json.dumps(rows, indent=2) + "\n" if kind == "json" else trial_rows(rows)
    if output:
        require_own(output, _EXPORT_OPENING)
        write_atomic(output, text)
    else:
        print(printable(text), end="")
    complain("warning", *damaged)


@app.add("import")
def import_files(
    path: Annotated[Path, typer.Argument(metavar="PATH")],
    workspace: Workspace,
    as_json: bool,
    target: Annotated[str | None, option("--target T", "If a file names none.")] = None,
) -> None:
    """Store a results file of winml-cli's autoconfig tool, or a folder of them, as a run."""
    from sweep.lab.autoconfig.results import import_results

    _print_stored(*import_results(workspace, path, target), as_json)


@app.add("merge")
def merge(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...")],
    workspace: Workspace,
    as_json: bool,
) -> None:
    """Join the runs of shards, with their champions and samples, into one."""
    from sweep.results.history import find_runs
    from sweep.results.merging import merge_runs

    paths = [path for name in runs for path in find_runs(workspace, name)]
    _print_stored(*merge_runs(workspace, paths), as_json)


def _print_stored(folder: Path, results: "Results", as_json: bool) -> None:
    from sweep.lab.shortlist import write_shortlist
    from sweep.report.html import write_report

    write_shortlist(results.cells, folder)
    write_report(folder)
    _print(results, as_json)
    if not as_json:
        say(f"Stored as {folder}")
