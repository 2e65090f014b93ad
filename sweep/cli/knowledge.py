"""`sweep knowledge`: read and curate the findings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweep.cli import why
from sweep.cli.options import (
    JsonOption,
    TargetsOption,
    WorkspaceOption,
    group,
    print_json,
    target_names,
)
from sweep.errors import SweepError, choose
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.knowledge.merging import Merged
    from sweep.knowledge.records import Finding

app = group("Read and curate what sweeps have learned.")

IdArgument = Annotated[str, typer.Argument(metavar="ID")]
PathsArgument = Annotated[list[Path], typer.Argument(metavar="PATH...")]


def _names(targets: list[str] | None) -> list[str]:
    return target_names(targets, None, None)


def _tags() -> list[str]:
    from sweep.analysis.patterns import PATTERNS

    return [pattern.tag for pattern in PATTERNS]


def _document(target: str, finding: "Finding") -> dict[str, Any]:
    return {"target": target} | finding.model_dump(mode="json", exclude_none=True)


def _print_one(target: str, finding: "Finding", as_json: bool) -> None:
    from sweep.report.knowledge import print_finding

    if as_json:
        print_json(_document(target, finding))
    else:
        print_finding(target, finding)


def _print_merged(outcomes: "list[Merged]", as_json: bool) -> None:
    from sweep.report.knowledge import print_merged

    if as_json:
        print_json({"findings": [_document(m.target, f) for m in outcomes for f in m.changed]})
    else:
        print_merged(outcomes)


@app.command("list")
def list_findings(
    targets: TargetsOption = None,
    status: Annotated[str | None, typer.Option(metavar="S", help="Only this status.")] = None,
    notes: Annotated[bool, typer.Option("--notes", help="Also the imported remarks.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the findings, and the wider scopes that they support."""
    from sweep.knowledge.curate import all_findings, all_notes, unused
    from sweep.knowledge.promotion import proposals
    from sweep.knowledge.records import Standing
    from sweep.report.history import warn
    from sweep.report.knowledge import print_findings, print_notes, print_proposals

    space, names = Workspace.at(workspace), _names(targets)
    wanted = status and choose("status", status, Standing)
    found = [(t, f) for t, f in all_findings(space, names) if not wanted or f.status == wanted]
    proposed, remarks = proposals(space, names), all_notes(space, names)
    warn(unused(space, names))
    if as_json:
        return print_json(
            {
                "findings": [_document(target, finding) for target, finding in found],
                "proposals": [_document(p.target, p.finding) for p in proposed],
                "notes": [note.model_dump() for note in remarks],
            }
        )
    print_findings(found)
    print_notes(remarks if notes else ())
    return print_proposals(proposed)


@app.command()
def show(
    name: IdArgument,
    targets: TargetsOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one finding with all its evidence."""
    from sweep.knowledge.curate import find

    _print_one(*find(Workspace.at(workspace), name, _names(targets)), as_json)


app.command("why")(why.command)


@app.command()
def add(
    target: Annotated[str, typer.Option(metavar="T", help="The target that it is about.")],
    flags: Annotated[list[str], typer.Option("--flag", metavar="F", help="Repeat for several.")],
    effect: Annotated[
        str, typer.Option(metavar="E", help="slower, faster, wrong_output, fallback, fails, hangs.")
    ],
    summary: Annotated[str, typer.Option(metavar="TEXT", help="What was seen.")],
    source: Annotated[str, typer.Option(metavar="TEXT", help="Who says so, and where.")],
    action: Annotated[
        str | None, typer.Option(metavar="A", help="skip, try_first or none. Default: by effect.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("-m", "--model", metavar="MODEL", help="Scope: this graph.")
    ] = None,
    tag: Annotated[str | None, typer.Option(metavar="TAG", help="Scope: an analyzer tag.")] = None,
    architecture: Annotated[
        str | None, typer.Option(metavar="A", help="Scope: cnn, transformer, hybrid or other.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record a claim as `reported`. With no scope, it is about all models."""
    from sweep.analysis.analyze import analyze
    from sweep.documents import parse
    from sweep.knowledge import curate
    from sweep.knowledge.records import ModelScope

    keys = {
        "fingerprint": model and analyze(model).fingerprint,
        "tag": tag and choose("tag", tag, _tags()),
        "architecture": architecture,
    }
    scope = parse(ModelScope, keys, "The scope")
    [name] = _names([target])
    claim = {"effect": effect, "action": action or "", "summary": summary, "source": source}
    finding = curate.add(Workspace.at(workspace), name, flags=flags, scope=scope, **claim)
    _print_one(name, finding, as_json)


@app.command()
def promote(
    name: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Apply every proposal.")] = False,
    targets: TargetsOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Widen what three models confirm to their tag or architecture. Alone, list the proposals."""
    from sweep.knowledge import promotion
    from sweep.report.knowledge import print_finding, print_proposals, say

    space, names = Workspace.at(workspace), _names(targets)
    if name or everything:
        proposals = promotion.promote(space, name, names)
        for proposal in proposals:
            print_finding(proposal.target, proposal.finding)
    else:
        print_proposals(proposals := promotion.proposals(space, names))
    if not proposals:
        say("Nothing is proposed: that takes three models that agree, and none against.")


@app.command()
def retract(
    name: IdArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why it is wrong. Required.")] = "",
    targets: TargetsOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Overturn a finding, packaged or not: its history stays and its skip is lifted."""
    from sweep.knowledge import curate

    _print_one(*curate.retract(Workspace.at(workspace), name, reason, _names(targets)), as_json)


@app.command()
def merge(
    paths: PathsArgument, workspace: WorkspaceOption = None, as_json: JsonOption = False
) -> None:
    """Join other machines' knowledge files, folders or workspaces into this workspace."""
    from sweep.knowledge import merging

    _print_merged(merging.merge(Workspace.at(workspace), paths), as_json)


@app.command("import")
def import_files(
    path: Annotated[Path, typer.Argument(metavar="PATH")],
    target: Annotated[str | None, typer.Option(metavar="T", help="If the file names none.")] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take in the knowledge files of winml-cli's autoconfig tool, as `reported`."""
    from sweep.lab.autoconfig.knowledge import import_knowledge

    _print_merged(import_knowledge(Workspace.at(workspace), path, target), as_json)


@app.command()
def check(
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...")] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Validate hand-edited files; by default the workspace's. Exits 2 on a problem."""
    from sweep.knowledge import curate
    from sweep.report.knowledge import say

    own = sorted(Workspace.at(workspace).knowledge.glob("*.json"))
    files = curate.knowledge_files(paths) if paths else own
    if problems := [problem for file in files for problem in curate.check(file, _tags())]:
        raise SweepError("\nerror: ".join(problems))
    say(f"Knowledge files checked: {len(files)}. No problem found.")
