"""`sweep runtime`."""

from pathlib import Path
from typing import Annotated

import typer

from sweep.cli import options
from sweep.errors import SweepError

app = options.group("Add, list and remove the Python environments that workers run in.")

Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command()
def add(
    name: Name,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="An interpreter that has ONNX Runtime.")
    ] = None,
    requirements: Annotated[
        list[str] | None,
        typer.Option("--requirement", metavar="SPEC", help="Build a new environment with this."),
    ] = None,
    ep_library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another build of the QNN plug-in.")
    ] = None,
) -> None:
    """Add a runtime. `dml` and `winml` need no options."""
    from sweep.errors import printable
    from sweep.targets.setup import add_runtime, runtime_version

    runtime = add_runtime(name, python, requirements or (), ep_library)
    version = runtime_version(runtime)
    print(printable(f"Added {runtime.name}: ONNX Runtime {version}. Its flag is runtime={name}."))


@app.command("list")
def list_(as_json: options.JsonOption = False) -> None:
    """List the runtimes, with their versions."""
    from sweep.device.runtimes import list_runtimes
    from sweep.errors import printable
    from sweep.targets.setup import runtime_version

    rows = []
    for runtime in list_runtimes():
        try:
            version = runtime_version(runtime)
        except SweepError:
            version = None
        rows.append({**runtime.model_dump(exclude={"format"}), "onnxruntime": version})
    if as_json:
        options.print_json({"format": 1, "runtimes": rows})
        return
    for row in rows:
        library = f" with {row['ep_library']}" if row["ep_library"] else ""
        version = row["onnxruntime"] or "broken"
        print(printable(f"{row['name']:12} {version:10} {row['python']}{library}"))


@app.command()
def remove(name: Name) -> None:
    """Forget a runtime, and delete its environment if sweep built it."""
    from sweep.device.runtimes import remove_runtime

    remove_runtime(name)
    print(f"Removed {name}.")
