"""What a curator does by hand: find, add, retract and check."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sweep.documents import parse
from sweep.errors import SweepError, choose, spelling, unknown
from sweep.knowledge.records import Action, Effect, Evidence, Finding, Note, SetAside, Standing
from sweep.knowledge.store import new_id, now, put, read_file, read_findings, read_layer, update
from sweep.targets import TARGETS, get_target
from sweep.transform.flags.parse import parse_flags
from sweep.workspace import Workspace

_UNUSED = "{} is not used: this release does not know its {}. Correct it, or upgrade sweep."


def all_findings(workspace: Workspace, targets: Sequence[str] = ()) -> list[tuple[str, Finding]]:
    """Each finding with its target."""
    return [(name, f) for name in targets or TARGETS for f in read_findings(workspace, name)]


def all_notes(workspace: Workspace, targets: Sequence[str] = ()) -> list[Note]:
    return [note for name in targets or TARGETS for note in read_layer(workspace, name).notes or ()]


def find(workspace: Workspace, name: str, targets: Sequence[str] = ()) -> tuple[str, Finding]:
    """The finding that has this id, or had it before a merge or an import."""
    known, wanted = all_findings(workspace, targets), spelling(name)
    found = [(target, f) for target, f in known if spelling(f.id) == wanted] or [
        (target, f) for target, f in known if wanted in map(spelling, f.former_ids or ())
    ]
    if not found:
        raise SweepError(unknown("finding", name, (finding.id for _, finding in known)))
    if len(found) > 1:
        choices = ", ".join(f"{finding.id} on {target}" for target, finding in found)
        raise SweepError(f"'{name}' may mean {choices}. Give that id, and --target.")
    return found[0]


def add(workspace: Workspace, target: str, claim: Mapping[str, Any]) -> tuple[str, Finding]:
    """Record someone's claim. It is `reported`, since only a measurement confirms."""
    if not (claim["flags"] and claim["summary"].strip() and claim["source"].strip()):
        raise SweepError("A finding needs a flag, a summary and a source. Give all three.")
    device, promises = get_target(target), spelling(claim["effect"]) == Effect.FASTER
    entry = {
        **claim,
        "id": new_id(target, uuid.uuid4()),
        "status": Standing.REPORTED,
        "action": claim["action"] or (Action.TRY_FIRST if promises else Action.SKIP),
        "flags": parse_flags(claim["flags"], device),
        "evidence": [Evidence(date=now(), status=Standing.REPORTED, note="Added by a curator.")],
    }
    finding = parse(Finding, entry, "The new finding")
    if problem := _doubt(finding, target):
        raise SweepError(problem)
    put(workspace, device.name, finding)
    return device.name, finding


def retract(
    workspace: Workspace, name: str, reason: str, targets: Sequence[str] = ()
) -> tuple[str, Finding]:
    """Overturn a finding and keep its history. A packaged one gets a copy in the workspace."""
    if not reason.strip():
        raise SweepError("A retraction needs a reason. Give it with --reason.")
    target, finding = find(workspace, name, targets)
    event = Evidence(date=now(), status=Standing.REFUTED, note=f"Retracted: {reason.strip()}")

    def overturn(findings: Sequence[Finding]) -> list[Finding]:
        return [current.after(event) for current in findings if current.id == finding.id]

    return target, update(workspace, target, overturn)[0]


def knowledge_files(paths: Sequence[Path]) -> list[Path]:
    """The files themselves, those in folders, and those in workspaces' `ep_knowledge`."""
    files = []
    for path in paths:
        folder = Workspace(path).knowledge if Workspace(path).knowledge.is_dir() else path
        found = sorted(folder.glob("*.json")) if path.is_dir() else [path]
        if not found and folder.name != "ep_knowledge":  # That machine may have learned nothing.
            raise SweepError(f"There is no .json file in {folder}. Name a knowledge file.")
        files += found
    return files


def check(file: Path) -> list[str]:
    """What keeps a file from opening, or from doing what its author meant."""
    try:
        knowledge = read_file(file)
    except SweepError as error:
        return [str(error)]
    problems = [
        f"{file}, at findings[{index}] ({finding.id}): {problem}"
        for index, finding in enumerate(knowledge.findings)
        if (problem := _doubt(finding, knowledge.target))
    ]
    problems += [f"{file}: {_why_aside(each)}" for each in knowledge.set_aside]
    if file.parent.name == "ep_knowledge" and file.stem != knowledge.target:
        problems.append(f"{file} is never read. Merge it into {knowledge.target}.json.")
    return problems


def unused(workspace: Workspace, targets: Sequence[str] = ()) -> list[str]:
    """A line for each finding that takes a later release to use."""
    files = [read_layer(workspace, name) for name in targets or TARGETS]
    narrowed = [f for file in files for f in file.findings if f.unknown_conditions]
    aside = [_why_aside(each) for file in files for each in file.set_aside]
    return aside + [_why_narrowed(finding) for finding in narrowed]


def _why_aside(aside: SetAside) -> str:
    return _UNUSED.format(aside.id, aside.reason)


def _why_narrowed(finding: Finding) -> str:
    return _UNUSED.format(finding.id, f"condition '{finding.unknown_conditions[0]}'")


def _doubt(finding: Finding, target: str) -> str | None:
    from sweep.analysis.patterns import PATTERNS  # Slow to import.

    if finding.unknown_conditions:
        return _why_narrowed(finding)
    if finding.action is (Action.TRY_FIRST if finding.effect.bad else Action.SKIP):
        return f"The action '{finding.action}' contradicts the effect '{finding.effect}'."
    if finding.prunes and not finding.flags:
        return "With no flags it skips every hypothesis. Name a flag."
    if finding.status is Standing.REPORTED and not finding.source:
        return "A reported finding needs a source."
    try:
        parse_flags(finding.flags, get_target(target))
        if finding.scope.tag:  # With any but the analyzer's, a scope would never match.
            choose("tag", finding.scope.tag, (pattern.tag for pattern in PATTERNS))
    except SweepError as error:
        return str(error)
    return None
