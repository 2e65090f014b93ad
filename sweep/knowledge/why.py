"""The evidence behind a plan's skips."""

from collections.abc import Sequence

from sweep.documents import Record
from sweep.evaluate.status import Status
from sweep.knowledge.matching import relevant
from sweep.knowledge.records import Finding, Standing
from sweep.knowledge.store import read_findings
from sweep.results.records import Cell, Trial
from sweep.workspace import Workspace


class Skip(Record):
    hypothesis: str
    flags: tuple[str, ...]
    reason: str | None
    pruned_by: str | None


class Why(Record):
    cell: Cell
    skips: tuple[Skip, ...]
    findings: tuple[Finding, ...]
    """Those that would skip a hypothesis of this model, or have stopped doing so."""


def explain(workspace: Workspace, cell: Cell, trials: Sequence[Trial]) -> Why:
    """Of a cell of a dry run."""
    findings = read_findings(workspace, cell.target)
    skips = [
        Skip(hypothesis=t.hypothesis, flags=t.flags, reason=t.reason, pruned_by=t.pruned_by)
        for t in trials
        if t.status is Status.SKIPPED
    ]
    lifted = (Standing.STALE, Standing.REFUTED)
    behind = [
        finding
        for finding in (relevant(findings, cell) if cell.fingerprint else ())
        if finding.prunes or (finding.effect.bad and finding.status in lifted)
    ]
    return Why(cell=cell, skips=tuple(skips), findings=tuple(behind))
