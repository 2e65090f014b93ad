"""`sweep runtime`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from sweep.cli.commands import Group, option, print_json, say
from sweep.errors import SweepError

app = Group("Add, list and remove the Python environments that workers run in.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.add("add")
def add(
    name: Name,
    ep_library: Path | None,
    python: Annotated[
        str | None, option("--python PATH", "An interpreter that has ONNX Runtime.")
    ] = None,
    requirements: Annotated[
        list[str] | None, option("--requirement SPEC", "Build a new environment with this.")
    ] = None,
) -> None:
    """Add a runtime. `dml` and `winml` need no options."""
    from sweep.targets.setup import add_runtime, runtime_version

    runtime = add_runtime(name, python, requirements or (), ep_library)
    version = runtime_version(runtime)
    say(f"Added {runtime.name}: ONNX Runtime {version}. Its flag is runtime={name}.")


@app.add("list")
def list_(as_json: bool) -> None:
    """List the runtimes, with their versions."""
    from sweep.device.runtimes import list_runtimes
    from sweep.targets.setup import runtime_version

    rows = []
    for runtime in list_runtimes():
        rows.append({**runtime.model_dump(exclude={"format"}), "onnxruntime": None})
        with suppress(SweepError):
            rows[-1]["onnxruntime"] = runtime_version(runtime)
    if as_json:
        print_json({"format": 1, "runtimes": rows})
        return
    for row in rows:
        library = f" with {row['ep_library']}" if row["ep_library"] else ""
        say(f"{row['name']:12} {row['onnxruntime'] or 'broken':10} {row['python']}{library}")


@app.add("remove")
def remove(name: Name) -> None:
    """Forget a runtime, and delete its environment if sweep built it."""
    from sweep.device.runtimes import remove_runtime

    remove_runtime(name)
    say(f"Removed {name}.")
