"""`sweep doctor`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sweep.cli.commands import option, print_json, say
from sweep.destinations import require_own
from sweep.files import write_atomic, writing
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.targets.setup import Diagnosis

_REPORT = "sweep-self-test.json"
_OPENING = rb'\{\s*"format": \d+,\s*"(host|sweep_version)": '


def doctor(
    workspace: Workspace,
    as_json: bool,
    output: Annotated[
        Path | None, option("--output FILE", "Also write the JSON document here.")
    ] = None,
    self_test: Annotated[
        bool,
        option(
            "--self-test",
            "Also try each real target, for some minutes, and write a file for a bug report. "
            f"Default: {_REPORT} in the workspace.",
        ),
    ] = False,
) -> None:
    """Show each target as real, emulated or absent, and what would disturb a sweep."""
    from sweep.documents import write_json
    from sweep.targets.setup import diagnose

    if file := output or (workspace.root / _REPORT if self_test else None):
        require_own(file, _OPENING)
    if file and self_test:
        raise typer.Exit(_self_test(workspace, file, as_json))
    found = diagnose(workspace)
    if output:
        write_json(output, found)
    if as_json:
        print_json(found)
    else:
        print_diagnosis(found)


def print_diagnosis(found: "Diagnosis") -> None:
    from sweep.report.screen import print_warnings, write

    write("{processor}, {cores} cores, {memory_gb} GB; {os}; Python {python}".format(**found.host))
    print()
    width = max(9, *map(len, found.targets))
    for name, device in found.targets.items():
        write(f"{name:{width}} {device.state:9} {device.name}")
        versions = ", ".join(f"{part} {version}" for part, version in device.versions.items())
        runtime = device.name and f"{versions} (runtime {device.runtime})"
        for line in filter(None, (runtime, device.reason)):
            write(line, " " * (width + 1))
    print()
    print_warnings(found.warnings)
    if not found.warnings:
        write("Battery, power plan, load and disk space are fine.")


def _self_test(workspace: Workspace, file: Path, as_json: bool) -> int:
    """Returns the exit status."""
    from sweep.lab.selftest.main import self_test, shareable
    from sweep.lab.selftest.records import Check, Outcome
    from sweep.report.screen import print_warnings, write
    from sweep.results.wording.text import plural
    from sweep.targets.setup import diagnose

    def show(check: Check) -> None:
        if not as_json:
            write(f"{check.target:12} {check.name:11} {check.outcome.replace('_', ' ')}")
            write(check.seen, " " * 13)

    with writing(file):  # A path that cannot be written is found before the work.
        file.parent.mkdir(parents=True, exist_ok=True)
        file.open("ab").close()
    report = self_test(diagnose(workspace), show)
    document = shareable(report, workspace)
    write_atomic(file, json.dumps(document, indent=2) + "\n")
    failed = sum(check.outcome is Outcome.FAILED for check in report.checks)
    if as_json:
        print_json(document)
    else:
        print()
        print_warnings(report.diagnosis.warnings)
        say(f"{plural(failed, 'check')} failed. To report a bug, attach {file}")
    return 1 if failed else 0
