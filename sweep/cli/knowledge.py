"""`sweep knowledge`: read and curate the findings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sweep.cli.commands import Group, complain, one_model, option, print_json, say, takes
from sweep.errors import SweepError, choose
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.knowledge.merging import Merged
    from sweep.knowledge.records import Finding

app = Group("Read and curate what sweeps have learned.")

Id = Annotated[str, typer.Argument(metavar="ID")]


def _document(target: str, finding: "Finding") -> dict[str, Any]:
    return {"target": target} | finding.model_dump(mode="json", exclude_none=True)


def _print_one(target: str, finding: "Finding", as_json: bool) -> None:
    from sweep.report.knowledge import print_finding

    return print_json(_document(target, finding)) if as_json else print_finding(target, finding)


def _print_merged(outcomes: "list[Merged]", as_json: bool) -> None:
    from sweep.report.knowledge import print_merged

    changed = [_document(each.target, finding) for each in outcomes for finding in each.changed]
    return print_json({"findings": changed}) if as_json else print_merged(outcomes)


@app.add("list")
def list_findings(
    targets: list[str],
    workspace: Workspace,
    as_json: bool,
    status: Annotated[str | None, option("--status S", "Only this status.")] = None,
    notes: Annotated[bool, option("--notes", "Also the imported remarks.")] = False,
) -> None:
    """List the findings, and the wider scopes that they support."""
    from sweep.knowledge.curate import all_findings, all_notes, unused
    from sweep.knowledge.promotion import proposals
    from sweep.knowledge.records import Standing
    from sweep.report.knowledge import print_findings, print_proposals

    wanted = status and choose("status", status, Standing)
    found = [(t, f) for t, f in all_findings(workspace, targets) if wanted in (None, f.status)]
    proposed, remarks = proposals(workspace, targets), all_notes(workspace, targets)
    complain("warning", *unused(workspace, targets))
    if as_json:
        return print_json(
            {
                "findings": [_document(target, finding) for target, finding in found],
                "proposals": [_document(p.target, p.finding) for p in proposed],
                "notes": [note.model_dump() for note in remarks],
            }
        )
    print_findings(found, remarks if notes else ())
    return print_proposals(proposed)


@app.add("show")
def show(name: Id, targets: list[str], workspace: Workspace, as_json: bool) -> None:
    """Show one finding with all its evidence."""
    from sweep.knowledge.curate import find

    _print_one(*find(workspace, name, targets), as_json)


@app.add("why")
@takes("targets", "catalog", "dims", "workspace", catalog="Take the hypotheses from here.")
def why(
    models: list[str],
    as_json: bool,
    argument: Annotated[str | None, typer.Argument(metavar="MODEL")] = None,
    **options: Any,
) -> None:
    """Explain every skip for a model, down to the evidence."""
    from sweep.lab.request import Request
    from sweep.lab.why import why
    from sweep.report.knowledge import print_why

    found = why(Request(models=[one_model(argument, *models)], **options))
    cells = [each.model_dump(mode="json") for each in found]
    return print_json({"cells": cells}) if as_json else print_why(found)


@app.add("add")
def add(
    workspace: Workspace,
    as_json: bool,
    target: Annotated[str, option("--target T", "The target that it is about.")],
    flags: Annotated[list[str], option("--flag F", "Repeat for several.")],
    effect: Annotated[
        str, option("--effect E", "slower, faster, wrong_output, fallback, fails, hangs.")
    ],
    summary: Annotated[str, option("--summary TEXT", "What was seen.")],
    source: Annotated[str, option("--source TEXT", "Who says so, and where.")],
    action: Annotated[
        str | None, option("--action A", "skip, try_first or none. Default: by effect.")
    ] = None,
    model: Annotated[str | None, option("-m --model MODEL", "Scope: this graph.")] = None,
    tag: Annotated[str | None, option("--tag TAG", "Scope: an analyzer tag.")] = None,
    architecture: Annotated[
        str | None, option("--architecture A", "Scope: cnn, transformer, hybrid or other.")
    ] = None,
) -> None:
    """Record a claim as `reported`. With no scope, it is about all models."""
    from sweep.analysis.analyze import analyze
    from sweep.knowledge import curate

    fingerprint = model and analyze(model).fingerprint
    scope = {"fingerprint": fingerprint, "tag": tag, "architecture": architecture}
    claim = {"effect": effect, "action": action, "summary": summary, "source": source}
    _print_one(*curate.add(workspace, target, {**claim, "flags": flags, "scope": scope}), as_json)


@app.add("promote")
def promote(
    targets: list[str],
    workspace: Workspace,
    name: Annotated[str | None, typer.Argument(metavar="[ID]")] = None,
    everything: Annotated[bool, option("--all", "Apply every proposal.")] = False,
) -> None:
    """Widen what three models confirm to their tag or architecture. Alone, list the proposals."""
    from sweep.knowledge import promotion
    from sweep.report.knowledge import print_finding, print_proposals

    if name or everything:
        proposals = promotion.promote(workspace, name, targets)
        for proposal in proposals:
            print_finding(proposal.target, proposal.finding)
    else:
        print_proposals(proposals := promotion.proposals(workspace, targets))
    if not proposals:
        say("Nothing is proposed: that takes three models that agree, and none against.")


@app.add("retract")
def retract(
    name: Id,
    targets: list[str],
    workspace: Workspace,
    as_json: bool,
    reason: Annotated[str, option("--reason TEXT", "Why it is wrong. Required.")] = "",
) -> None:
    """Overturn a finding, packaged or not: its history stays and its skip is lifted."""
    from sweep.knowledge import curate

    _print_one(*curate.retract(workspace, name, reason, targets), as_json)


@app.add("merge")
def merge(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...")],
    workspace: Workspace,
    as_json: bool,
) -> None:
    """Join other machines' knowledge files, folders or workspaces into this workspace."""
    from sweep.knowledge import merging

    _print_merged(merging.merge(workspace, paths), as_json)


@app.add("import")
def import_files(
    path: Annotated[Path, typer.Argument(metavar="PATH")],
    workspace: Workspace,
    as_json: bool,
    target: Annotated[str | None, option("--target T", "If the file names none.")] = None,
) -> None:
    """Take in the knowledge files of winml-cli's autoconfig tool, as `reported`."""
    from sweep.lab.autoconfig.knowledge import import_knowledge

    _print_merged(import_knowledge(workspace, path, target), as_json)


@app.add("check")
def check(
    workspace: Workspace,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...")] = None,
) -> None:
    """Validate hand-edited files; by default the workspace's. Exits 2 on a problem."""
    from sweep.knowledge import curate

    files = curate.knowledge_files(paths) if paths else sorted(workspace.knowledge.glob("*.json"))
    if problems := [problem for file in files for problem in curate.check(file)]:
        raise SweepError("\nerror: ".join(problems))
    say(f"Knowledge files checked: {len(files)}. No problem found.")
