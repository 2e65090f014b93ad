"""Joining the knowledge of several machines: no evidence is lost, and no ids clash."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sweep.errors import spelling
from sweep.files import read_text, write_atomic
from sweep.knowledge.curate import knowledge_files
from sweep.knowledge.records import Evidence, Finding, Knowledge, Standing
from sweep.knowledge.store import locked, new_id, read_findings, renamed, update, with_findings
from sweep.knowledge.text import has_conflict, sides, to_text
from sweep.workspace import Workspace


@dataclass(frozen=True)
class Merged:
    target: str
    changed: tuple[Finding, ...]
    notes: int


def merge(workspace: Workspace, paths: Sequence[Path]) -> list[Merged]:
    """A file with a merge conflict gives both its sides. If it is ours, that resolves it."""
    files = knowledge_files(paths)
    own = [file for file in files if file.resolve().parent == workspace.knowledge.resolve()]
    conflicted = [file for file in own if has_conflict(read_text(file))]
    theirs = [s for file in files if file not in conflicted for s in sides(read_text(file), file)]
    return [_resolve(workspace, file) for file in conflicted] + absorb(workspace, theirs)


def _resolve(workspace: Workspace, file: Path) -> Merged:
    with locked(workspace):
        versions = sides(read_text(file), file)
        ours, theirs = versions[0], versions[-1]
        changed = tuple(_joined(theirs, ours.findings))
        write_atomic(file, to_text(with_findings(_with_rest(theirs, ours), changed)))
    return Merged(ours.target, changed, len(theirs.notes or ()))


def absorb(workspace: Workspace, files: Sequence[Knowledge]) -> list[Merged]:
    """Absorbing the same files again changes nothing."""
    for file in files:  # A damaged file of ours stops the merge before it starts.
        read_findings(workspace, file.target)
    return [_absorb(workspace, file) for file in files]


def _absorb(workspace: Workspace, file: Knowledge) -> Merged:
    changed = update(workspace, file.target, partial(_joined, file), partial(_with_rest, file))
    return Merged(file.target, tuple(changed), len(file.notes or ()))


def _with_rest(theirs: Knowledge, ours: Knowledge) -> Knowledge:
    """Ours, with their notes and with what only a later release can read."""
    notes = tuple(dict.fromkeys((*(ours.notes or ()), *(theirs.notes or ())))) or None
    taken = {spelling(finding.id) for finding in ours.findings}
    taken |= {spelling(each.id) for each in ours.set_aside}
    aside = [
        renamed(each, ours.target) if spelling(each.id) in taken else each
        for each in theirs.set_aside
        if each not in ours.set_aside
    ]
    aside = [each for each in aside if each not in ours.set_aside]
    joined = ours.with_unknown_of(theirs)
    if not aside and (notes, joined.model_extra) == (ours.notes or None, ours.model_extra):
        return ours
    return joined.replace(notes=notes, set_aside=(*ours.set_aside, *aside))


def _claim(finding: Finding) -> str:
    """What two findings share when they are one, whatever their ids, versions and standing."""
    binding = finding.bound_to and finding.bound_to.replace(versions={}, other_versions=None)
    parts = [finding.flags, finding.effect, finding.action, finding.scope.model_dump()]
    return json.dumps([*parts, binding and binding.model_dump()], sort_keys=True)


def _joined(file: Knowledge, ours: Sequence[Finding]) -> Iterable[Finding]:
    by_id = {spelling(finding.id): finding for finding in ours}
    id_by_claim = {_claim(finding): spelling(finding.id) for finding in ours}
    changed = {}
    for theirs in file.findings:
        claim, namesake = _claim(theirs), by_id.get(spelling(theirs.id))
        same_id = namesake and _claim(namesake) == claim
        twin = namesake if same_id else by_id.get(id_by_claim.get(claim, ""))
        if twin:
            finding = _join(twin, theirs)
        elif namesake:
            fresh = theirs.replace(id=new_id(file.target, theirs.id, claim))
            finding = fresh.replace(former_ids=(*(theirs.former_ids or ()), theirs.id))
        else:
            finding = theirs
        if finding != twin:
            by_id[spelling(finding.id)] = changed[finding.id] = finding
            id_by_claim[claim] = spelling(finding.id)
    return changed.values()


def _join(ours: Finding, theirs: Finding) -> Finding:
    """All the evidence, under our id, with the standing of whichever was tested last."""
    known = {ours.id, *(ours.former_ids or ())}
    newly_known = [name for name in (theirs.id, *(theirs.former_ids or ())) if name not in known]
    have = {event.model_dump_json() for event in ours.evidence}
    added = [event for event in theirs.evidence if event.model_dump_json() not in have]
    if theirs.id in newly_known:
        both = " ".join(f"{f.id}: {f.summary} ({f.source})" for f in (ours, theirs))
        added.append(Evidence(note=f"Joined in a merge. {both}"))
    evidence = sorted([*ours.evidence, *added], key=lambda event: event.date or "")
    latest = max(ours, theirs, key=_weight).with_unknown_of(ours, theirs)
    if latest.model and ours.model and theirs.model:
        latest = latest.replace(model=latest.model.with_unknown_of(ours.model, theirs.model))
    return latest.replace(
        id=ours.id,
        former_ids=(*(ours.former_ids or ()), *newly_known) or None,
        evidence=tuple(evidence) if added else ours.evidence,
    )


def _weight(finding: Finding) -> tuple[bool, str, int]:
    if finding.status in (Standing.REPORTED, Standing.OBSERVED):
        return False, "", 0
    last = max((event.date or "" for event in finding.evidence), default="")
    return True, last, len(finding.evidence)
