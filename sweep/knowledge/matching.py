"""What the findings say about one hypothesis in one cell. Pure."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sweep.errors import spelling
from sweep.grouping import grouped
from sweep.knowledge.index import Findings
from sweep.knowledge.records import RECIPES, Binding, Effect, Finding, ModelScope, Standing
from sweep.objective import Objective
from sweep.results.records import Cell
from sweep.targets.device import Device, State, version_changes
from sweep.transform.flags import registry
from sweep.transform.flags.parse import is_precision


@dataclass(frozen=True)
class Decision:
    skip: bool = False
    try_first: bool = False
    lifts_analyzer: bool = False
    retest: bool = False
    finding: Finding | None = None

    @property
    def reason(self) -> str | None:
        if not (finding := self.finding):
            return None
        claim = finding.summary or f"{finding.effect} on {finding.scope}."
        return f"{finding.id} ({standing_text(finding)}): {claim}"


def in_scope(scope: ModelScope, cell: Cell) -> bool:
    if scope.fingerprint:
        return scope.fingerprint == cell.fingerprint
    if scope.tag:
        return spelling(scope.tag) in map(spelling, cell.tags)
    return scope.architecture in (None, cell.architecture)


def on_device(binding: Binding, device: Device) -> bool:
    return binding.device == device.name and binding.emulated == (device.state is State.EMULATED)


def holds_in(binding: Binding, cell: Cell) -> bool:
    """Whether the cell asks the question that was measured, be it in other versions."""
    return (
        cell.device is not None
        and on_device(binding, cell.device)
        and (binding.releases is None or binding.releases.cover(cell.device.versions))
        and set(binding.baseline_flags) == set(cell.baseline_flags)
        and binding.dims in (None, cell.dims)
        and (
            binding.content is None
            or (binding.content, binding.inputs) == (cell.content, cell.inputs)
        )
        and (binding.timeout_s is None or (cell.timeout_s or 0) <= binding.timeout_s)
    )


def recipe_versions(flags: Iterable[str]) -> dict[str, str]:
    """What a measurement with these flags depends on beside the device's versions."""
    return {RECIPES: str(registry.RECIPES_VERSION)} if any(map(is_precision, flags)) else {}


def recipe_changes(finding: Finding) -> list[str]:
    """A recipe of no known version is not today's."""
    if not (bound := finding.bound_to):
        return []
    now = recipe_versions((*bound.baseline_flags, *finding.flags))
    return version_changes({key: bound.versions.get(key, "none") for key in now}, now)


def relevant(findings: Iterable[Finding], cell: Cell) -> tuple[Finding, ...]:
    """The findings that speak of this cell; those measured in other versions come back stale."""
    if isinstance(findings, Findings):
        findings = findings.for_graph(cell.fingerprint)
    return tuple(
        finding.replace(status=Standing.STALE) if _outdated(finding, cell) else finding
        for finding in findings
        if in_scope(finding.scope, cell)
        and (finding.bound_to is None or holds_in(finding.bound_to, cell))
        and not finding.unknown_conditions
        and _question(finding) in (None, (cell.objective, cell.pace_ms))
    )


def _question(finding: Finding) -> tuple[Objective, float | None] | None:
    """What was minimized, and at what pace. None for a fault or a fallback, which always counts."""
    if finding.effect not in (Effect.FASTER, Effect.SLOWER):
        return None
    bound = finding.bound_to or Binding(device="")
    return bound.objective or Objective.LATENCY, bound.pace_ms


def _outdated(finding: Finding, cell: Cell) -> bool:
    if finding.bound_to is None or cell.device is None:
        return False
    changes = version_changes(finding.bound_to.versions, cell.device.versions)
    return bool(changes or recipe_changes(finding))


def decide(
    findings: Iterable[Finding], cell: Cell, flags: Sequence[str], risky: Collection[str] = ()
) -> Decision:
    """Whether to skip the hypothesis with these flags, try it first or test it again.

    `risky` are those of its flags that the analyzer would skip: a refuted or stale finding
    sets that skip aside only if it is about them.
    """
    deciding = _narrowest([f for f in relevant(findings, cell) if _speaks_of(f, flags)])
    if pruning := [finding for finding in deciding if finding.prunes]:
        return Decision(skip=True, finding=pruning[0])
    stale = [finding for finding in deciding if finding.status is Standing.STALE]
    promising = [finding for finding in deciding if finding.promises]
    refuted = [finding for finding in deciding if finding.status is Standing.REFUTED]
    return Decision(
        try_first=bool(promising),
        lifts_analyzer=_cover(refuted, risky),
        retest=_cover(stale, risky),
        finding=next(iter(stale + promising + refuted + deciding), None),
    )


def _cover(findings: Sequence[Finding], flags: Collection[str]) -> bool:
    return bool(findings) and {flag for f in findings for flag in f.flags}.issuperset(flags)


def _speaks_of(finding: Finding, flags: Sequence[str]) -> bool:
    if finding.status is Standing.REFUTED and not finding.effect.bad:
        return False  # That a gain was not real is no reason to lift a skip.
    if not finding.flags and not finding.prunes:
        return not flags  # A fault of the baseline itself.
    return set(finding.flags).issubset(flags)


def _rank(finding: Finding) -> tuple[int, bool, int]:
    return finding.scope.narrowness, finding.bound_to is not None, len(finding.flags)


def _narrowest(findings: Sequence[Finding]) -> list[Finding]:
    """Those that no narrower finding overrules, the narrowest first.

    A finding overrules only what it has tested: a gain from one flag says nothing about a
    hang from another. One that is merely observed may be an accident, and overrules nothing.
    """
    observed = [finding for finding in findings if finding.status is Standing.OBSERVED]
    tested = (finding for finding in findings if finding.status is not Standing.OBSERVED)
    by_flags = grouped((frozenset(finding.flags), finding) for finding in tested)
    best = {flags: max(map(_rank, group)) for flags, group in by_flags.items()}
    standing = []
    for flags, group in by_flags.items():
        bar = max(rank for others, rank in best.items() if flags <= others)
        standing += [finding for finding in group if _rank(finding) == bar]
    return sorted(standing + observed, key=_rank, reverse=True)


def standing_text(finding: Finding) -> str:
    if finding.status is Standing.REPORTED:
        return "reported, not reproduced here"
    return f"{finding.status}, emulated" if finding.emulated else str(finding.status)
