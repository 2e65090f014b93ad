"""Widening a scope: proposed when three models agree and none contradicts, never automatic."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.errors import SweepError, spelling
from sweep.graph.operators import Architecture
from sweep.knowledge.matching import recipe_changes, relevant
from sweep.knowledge.observations import reading
from sweep.knowledge.records import Action, Binding, Evidence, Finding, ModelScope, Standing
from sweep.knowledge.store import new_id, now, put, read_findings
from sweep.results.digest import CellDigest, TrialDigest, key_of, read_digest
from sweep.results.history import read_each
from sweep.results.records import Cell
from sweep.results.store import run_folders
from sweep.targets import TARGETS
from sweep.workspace import Workspace

MODELS_NEEDED = 3


@dataclass(frozen=True)
class Proposal:
    target: str
    finding: Finding
    """The wider finding, as `promote` would write it."""
    members: tuple[Finding, ...]


def proposals(workspace: Workspace, targets: Sequence[str] = ()) -> list[Proposal]:
    """The narrowest first."""
    names = targets or TARGETS
    found = [p for name in names for p in _agreed(name, read_findings(workspace, name))]
    # A trial that reads `same` leaves no finding, so only the results can tell of it.
    for digest in read_each(run_folders(workspace) if found else (), read_digest, damaged=[]):
        cells = {key_of(cell): cell for cell in digest.cells}
        for trial in digest.trials:
            if cell := cells.get(key_of(trial)):
                found = [p for p in found if not _measured_otherwise(p, cell, trial)]
    return sorted(found, key=lambda proposal: -proposal.finding.scope.narrowness)


def promote(workspace: Workspace, name: str | None, targets: Sequence[str] = ()) -> list[Proposal]:
    """Apply the proposal that has this id or rests on this finding; without a name, all."""
    chosen = proposals(workspace, targets)
    if name is not None:
        ids = [[spelling(f.id) for f in (p.finding, *p.members)] for p in chosen]
        chosen = [p for p, own in zip(chosen, ids, strict=True) if spelling(name) in own][:1]
        if not chosen:
            raise SweepError(
                f"No proposal involves '{name}'. One needs {MODELS_NEEDED} models that confirm an "
                "effect and none against it; `sweep knowledge promote` lists them."
            )
    for proposal in chosen:
        put(workspace, proposal.target, proposal.finding)
    return chosen


def _agreed(target: str, findings: Sequence[Finding]) -> Iterator[Proposal]:
    groups: dict[tuple[ModelScope, tuple[str, ...], str], list[Finding]] = defaultdict(list)
    settled = set()
    for finding in findings:
        if not finding.bound_to or finding.emulated or finding.action is Action.NONE:
            continue
        if finding.unknown_conditions or recipe_changes(finding):
            continue
        conditions = _widened(finding.bound_to)
        if finding.scope.fingerprint:
            for scope in _wider_scopes(finding):
                groups[scope, finding.flags, conditions.model_dump_json()].append(finding)
        else:  # Promoted before, or promoted and retracted.
            settled.add((finding.scope, finding.flags, conditions.model_dump_json()))
    for key, group in groups.items():
        if key not in settled:
            yield from _propose(target, key[0], group)


def _widened(binding: Binding) -> Binding:
    return binding.replace(
        dims=None, content=None, inputs=None, versions=dict(sorted(binding.versions.items()))
    )


def _wider_scopes(finding: Finding) -> list[ModelScope]:
    if finding.model is None:
        return []
    # `other` is what is left over: its models have nothing in common.
    kinds = [kind for kind in Architecture if kind == finding.model.architecture != "other"]
    tags = [ModelScope(tag=tag) for tag in finding.model.tags]
    return tags + [ModelScope(architecture=kind) for kind in kinds]


def _propose(target: str, scope: ModelScope, group: Sequence[Finding]) -> Iterator[Proposal]:
    members = [finding for finding in group if finding.status is Standing.CONFIRMED]
    graphs = {finding.scope.fingerprint for finding in members}
    if len(graphs) < MODELS_NEEDED or not (first := members[0]).bound_to:
        return
    refuted = {finding.effect for finding in group if finding.status is Standing.REFUTED}
    if first.effect in refuted or any(finding.effect is not first.effect for finding in members):
        return
    binding = _widened(first.bound_to)
    wider = Finding(
        id=new_id(target, sorted(finding.id for finding in members), str(scope), binding.versions),
        status=Standing.CONFIRMED,
        effect=first.effect,
        action=first.action,
        flags=first.flags,
        scope=scope,
        summary=f"{len(graphs)} models ({scope}) confirm: {first.effect} with "
        f"{' + '.join(first.flags)}.",
        source="promoted by a curator",
        bound_to=binding,
        evidence=tuple(
            Evidence(date=now(), status=Standing.CONFIRMED, note=f"{member.id}: {member.summary}")
            for member in members
        ),
    )
    yield Proposal(target, wider, tuple(members))


def _measured_otherwise(proposal: Proposal, cell: CellDigest, trial: TrialDigest) -> bool:
    finding = proposal.finding
    if trial["flags"] != finding.flags or trial["target"] != proposal.target:
        return False
    figures = trial["ratio"], trial["ratio_ci"], trial["ratio_ci_corrected"]
    shown = reading(trial["verdict"], *figures)
    if shown is None or str(shown) == str(finding.effect) or cell["void"] or cell["disturbed"]:
        return False
    return relevant([finding], Cell.model_validate(cell)) == (finding,)  # And not stale there.
