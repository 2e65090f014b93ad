"""`sweep doctor`."""

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweep.cli import options

if TYPE_CHECKING:
    from sweep.lab.selftest.records import Check
    from sweep.workspace import Workspace

_REPORT = "sweep-self-test.json"
_OPENING = rb'\{\s*"format": \d+,\s*"(host|sweep_version)": '


def command(
    output: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the JSON document here.")
    ] = None,
    self_test: Annotated[
        bool,
        typer.Option(
            "--self-test",
            help="Also try each real target, for some minutes, and write a file for a bug report. "
            f"Default: {_REPORT} in the workspace.",
        ),
    ] = False,
    workspace: options.WorkspaceOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show each target as real, emulated or absent, and what would disturb a sweep."""
    from sweep.destinations import require_own
    from sweep.documents import write_json
    from sweep.targets.setup import diagnose
    from sweep.workspace import Workspace

    if output:
        require_own(output, _OPENING)
    if self_test:
        raise typer.Exit(_self_test(Workspace.at(workspace), output, as_json))
    found = diagnose(Workspace.at(workspace))
    if output:
        write_json(output, found)
    if as_json:
        options.print_json(found)
        return
    _say("{processor}, {cores} cores, {memory_gb} GB; {os}; Python {python}".format(**found.host))
    print()
    width = max(9, *map(len, found.targets))
    for name, device in found.targets.items():
        _say(f"{name:{width}} {device.state:9} {device.name}")
        versions = ", ".join(f"{part} {version}" for part, version in device.versions.items())
        for line in filter(
            None, (device.name and f"{versions} (runtime {device.runtime})", device.reason)
        ):
            _say(line, indent=width + 1)
    print()
    for warning in found.warnings:
        _say(f"Warning: {warning}")
    if not found.warnings:
        _say("Battery, power plan, load and disk space are fine.")


def _self_test(workspace: "Workspace", output: Path | None, as_json: bool) -> int:
    """Returns the exit status."""
    from sweep.files import write_atomic, writing
    from sweep.lab.selftest.main import self_test, shareable
    from sweep.lab.selftest.records import Outcome
    from sweep.targets.setup import diagnose

    def show(check: "Check") -> None:
        if not as_json:
            _say(f"{check.target:12} {check.name:11} {check.outcome.replace('_', ' ')}")
            _say(check.seen, indent=13)

    file = output or workspace.root / _REPORT
    with writing(file):  # A path that cannot be written is found before the work.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.open("ab").close()
    report = self_test(diagnose(workspace), show)
    document = shareable(report, workspace)
    write_atomic(file, json.dumps(document, indent=2) + "\n")
    failed = sum(check.outcome is Outcome.FAILED for check in report.checks)
    if as_json:
        options.print_json(document)
    else:
        print()
        for warning in report.diagnosis.warnings:
            _say(f"Warning: {warning}")
        print(f"{failed} check(s) failed. To report a bug, attach {file}")
    return 1 if failed else 0


def _say(text: str, indent: int = 0) -> None:
    from sweep.errors import printable

    margin = " " * indent
    lines = textwrap.fill(printable(text), 80, initial_indent=margin, subsequent_indent=margin)
    print(lines, flush=True)
