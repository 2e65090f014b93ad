"""`sweep results`: the history of runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweep.cli.options import (
    JsonOption,
    TargetsOption,
    VerboseOption,
    WorkspaceOption,
    group,
    print_json,
    target_names,
)
from sweep.errors import choose
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.results.records import Results

app = group("List, compare, export, import and merge runs.")

RunArgument = Annotated[
    str | None, typer.Argument(metavar="[RUN]", help="An id, its start, or a path.")
]
_EXPORT_OPENING = rb'run,started,model,|\[\s+\{\s+"run": .*"started": |\[\]\s*$|\| run \| model \|'
_FORMATS = {".csv": "csv", ".json": "json", ".md": "markdown"}


def _print(results: "Results", as_json: bool) -> None:
    if as_json:
        print_json(results)
    else:
        from sweep.report.terminal import print_results

        print_results(results)


@app.command("list")
def list_runs(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the runs, oldest first."""
    from sweep.report.history import print_runs, warn
    from sweep.results import digest

    damaged: list[str] = []
    runs = digest.list_runs(Workspace.at(workspace), damaged)
    if as_json:
        print_json({"runs": [run.model_dump() for run in runs], "damaged": damaged})
    else:
        print_runs(runs)
    warn(damaged)


@app.command()
def show(
    run: RunArgument = None, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Show a run; by default the latest."""
    from sweep.results.history import find_run
    from sweep.results.store import read_results

    _print(read_results(find_run(Workspace.at(workspace), run)), as_json)


@app.command()
def diff(
    before: RunArgument = None,
    after: RunArgument = None,
    verbose: VerboseOption = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what changed between two runs; by default the last two."""
    from sweep.report.history import print_diff
    from sweep.results import tables
    from sweep.results.history import find_pair
    from sweep.results.store import read_results

    old, new = map(read_results, find_pair(Workspace.at(workspace), before, after))
    rows = tables.to_rows(tables.diff(old, new))
    if as_json:
        print_json({"before": old.run.id, "after": new.run.id, "trials": rows})
    else:
        print_diff(old.run.id, new.run.id, rows, verbose)


@app.command()
def export(
    run: RunArgument = None,
    kind: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="F", help="csv, json or markdown. Default: by -o, or csv."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option("-o", "--output", metavar="FILE")] = None,
    models: Annotated[
        list[str] | None, typer.Option("-m", "--model", metavar="NAME", help="Only this model.")
    ] = None,
    targets: TargetsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Write one row a trial, of one run or by default of all."""
    from sweep.destinations import require_own
    from sweep.errors import printable
    from sweep.files import write_atomic
    from sweep.report.history import warn
    from sweep.report.markdown import trial_rows
    from sweep.results import tables
    from sweep.results.history import find_run, read_each, trial_table
    from sweep.results.store import read_results, run_folders

    kind = kind or _FORMATS.get(out.suffix.lower() if out else "", "csv")
    kind = choose("format", _FORMATS.get(f".{kind.lower()}", kind), _FORMATS.values())
    space = Workspace.at(workspace)
    damaged: list[str] = []
    every = read_each(run_folders(space), read_results, damaged)
    table = trial_table([read_results(find_run(space, run))] if run else every)
    table = tables.select(table, models or (), target_names(targets, None, None))
    if kind == "csv":
        text = tables.to_csv(table)
    else:
        rows = tables.to_rows(table)
        text = json.dumps(rows, indent=2) + "\n" if kind == "json" else trial_rows(rows)
    if out:
        require_own(out, _EXPORT_OPENING)
        write_atomic(out, text)
    else:
        print(printable(text), end="")
    warn(damaged)


@app.command("import")
def import_files(
    path: Annotated[Path, typer.Argument(metavar="PATH")],
    target: Annotated[str | None, typer.Option(metavar="T", help="If a file names none.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Store a results file of winml-cli's autoconfig tool, or a folder of them, as a run."""
    from sweep.lab.autoconfig.results import import_results

    _print_stored(*import_results(Workspace.at(workspace), path, target), as_json)


@app.command()
def merge(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...")],
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Join the runs of shards, with their champions and samples, into one."""
    from sweep.results.history import find_runs
    from sweep.results.merging import merge_runs

    space = Workspace.at(workspace)
    paths = [path for name in runs for path in find_runs(space, name)]
    _print_stored(*merge_runs(space, paths), as_json)


def _print_stored(folder: Path, results: "Results", as_json: bool) -> None:
    from sweep.errors import printable
    from sweep.report.html import write_report

    write_report(folder)
    _print(results, as_json)
    if not as_json:
        print(printable(f"Stored as {folder}"))
