"""The `sweep` command. Each module parses, calls and prints, and imports its work lazily."""

import signal
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import sweep
from sweep.cli import doctor, knowledge, model, results, runtime, schedule, sweeps
from sweep.cli.commands import Group, complain, option
from sweep.errors import INTERRUPTED, SweepError
from sweep.report.streams import safe_standard_streams

_SWITCHES = {"ignore_unknown_options": True}
"""Lets winml's `--enable-*` through to a command that takes flags."""

app = Group("Find the ONNX Runtime settings that make a model fastest on this device.")
app.add("tune")(sweeps.tune)
app.add("run", context_settings=_SWITCHES)(sweeps.run)
app.add("analyze")(model.analyze)
app.add("optimize", context_settings=_SWITCHES)(model.optimize)
app.add("compare", context_settings=_SWITCHES)(sweeps.compare)
app.add("explain", context_settings=_SWITCHES)(model.explain)
app.add("report")(results.report)
app.add("nightly")(sweeps.nightly)
app.add("accept")(sweeps.accept)
app.add("bisect", context_settings=_SWITCHES)(model.bisect)
app.add("doctor")(doctor.doctor)
app.add_typer(results.app, name="results")
app.add_typer(knowledge.app, name="knowledge")
app.add_typer(schedule.app, name="schedule")
app.add_typer(runtime.app, name="runtime")


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, option("--version", "Show the version.")] = False,
) -> None:
    if version:
        print(f"sweep {sweep.__version__}")
        raise typer.Exit


@safe_standard_streams()
def main(arguments: Sequence[str] | None = None) -> NoReturn:
    for name in ("SIGTERM", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    try:
        words = sys.argv[1:] if arguments is None else arguments
        app(words, prog_name="sweep", windows_expand_args=False, obj=words)
    except SweepError as error:
        complain("error", str(error))
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    sys.exit(0)
