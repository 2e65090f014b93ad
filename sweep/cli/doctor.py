"""`sweep doctor`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer

from sweep.cli import options


def command(
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the JSON document here.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show each target as real, emulated or absent, and what would disturb a sweep."""
    from sweep.documents import write_json
    from sweep.report.text import printable
    from sweep.targets.setup import diagnose
    from sweep.workspace import Workspace

    def say(text: str, indent: int = 0) -> None:
        margin = " " * indent
        print(textwrap.fill(printable(text), 80, initial_indent=margin, subsequent_indent=margin))

    found = diagnose(Workspace.at(workspace))
    if output:
        write_json(output, found)
    if as_json:
        options.print_json(found)
        return
    say("{processor}, {cores} cores, {memory_gb} GB; {os}; Python {python}".format(**found.host))
    print()
    width = max(9, *map(len, found.targets))
    for name, device in found.targets.items():
        say(f"{name:{width}} {device.state:9} {device.name}")
        versions = ", ".join(f"{part} {version}" for part, version in device.versions.items())
        for line in filter(
            None, (device.name and f"{versions} (runtime {device.runtime})", device.reason)
        ):
            say(line, indent=width + 1)
    print()
    for warning in found.warnings:
        say(f"Warning: {warning}")
    if not found.warnings:
        say("Battery, power plan, load and disk space are fine.")
