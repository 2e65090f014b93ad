"""The evidence behind a plan's skips."""

from collections.abc import Sequence

from sweep.documents import Record
from sweep.evaluate.status import Status
from sweep.knowledge.matching import relevant
from sweep.knowledge.records import Finding, Standing
from sweep.knowledge.store import read_findings
from sweep.results.records import Cell, Results, Trial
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


def explain(workspace: Workspace, plan: Results) -> list[Why]:
    """`plan` is a dry run."""
    known = {name: read_findings(workspace, name) for name in {c.target for c in plan.cells}}
    return [_explain(cell, plan.trials, known[cell.target]) for cell in plan.cells]


def _explain(cell: Cell, trials: Sequence[Trial], findings: Sequence[Finding]) -> Why:
    skips = [
        Skip(hypothesis=t.hypothesis, flags=t.flags, reason=t.reason, pruned_by=t.pruned_by)
        for t in trials
        if (t.model, t.target, t.status) == (cell.model, cell.target, Status.SKIPPED)
    ]
    lifted = (Standing.STALE, Standing.REFUTED)
    behind = [
        finding
        for finding in (relevant(findings, cell) if cell.fingerprint else ())
        if finding.prunes or (finding.effect.bad and finding.status in lifted)
    ]
    return Why(cell=cell, skips=tuple(skips), findings=tuple(behind))
