"""The `sweep` command. Each module parses, calls and prints, and imports its work lazily."""

import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import sweep
from sweep.cli import (
    analyze,
    compare,
    doctor,
    explain,
    knowledge,
    nightly,
    optimize,
    report,
    results,
    run,
    runtime,
    schedule,
    tune,
)
from sweep.cli.options import SWITCHES, group
from sweep.errors import INTERRUPTED, SweepError
from sweep.report.streams import safe_standard_streams

app = group("Find the ONNX Runtime settings that make a model fastest on this device.")
app.command("tune")(tune.command)
app.command("run", context_settings=SWITCHES)(run.command)
app.command("analyze")(analyze.command)
app.command("optimize", context_settings=optimize.CONTEXT)(optimize.command)
app.command("compare", context_settings=SWITCHES)(compare.command)
app.command("explain", context_settings=SWITCHES)(explain.command)
app.command("report")(report.command)
app.command("nightly")(nightly.command)
app.command("accept")(nightly.accept)
app.command("doctor")(doctor.command)
app.add_typer(results.app, name="results")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(schedule.app, name="schedule")
app.add_typer(runtime.app, name="runtime")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"sweep {sweep.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@safe_standard_streams()
def main(arguments: Sequence[str] | None = None) -> NoReturn:
    for name in ("SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        app(words, prog_name="sweep", windows_expand_args=False, obj=words)
    except SweepError as error:
        from sweep.errors import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    sys.exit(0)
