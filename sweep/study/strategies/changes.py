"""The changes to try, from the flag registry, the target, the analyzer and the knowledge."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

from sweep.knowledge.matching import relevant
from sweep.knowledge.records import Finding
from sweep.objective import Objective
from sweep.results.records import Cell
from sweep.study.plan import Flags
from sweep.targets import Target
from sweep.transform.flags.parse import is_lossy, is_raw, keeps_layer, suits
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF, SETTINGS_TO_TRY

_MOST_KNOWN = 2
_SHARE_OF_AN_OPTION = 0.1
"""It touches every node, but seldom gains much."""


@dataclass(frozen=True)
class Processor:
    cores: int
    family: str
    """`arm` or `x86`."""


def registry_changes(target: Target, operators: Set[str], processor: Processor) -> list[Flags]:
    """For a graph with these operators. Exact graph flags are found by applying them instead."""
    lossy = [row.name for row in GRAPH_FLAGS.values() if not row.exact and row.may_match(operators)]
    options = [
        row.flag
        for row in SETTINGS_TO_TRY
        if row.may_match(operators) and row.machines in ("", processor.family)
        if (row.on_accelerators or not target.accelerator) and suits(row.flag, target)
    ]
    threads = [] if target.accelerator else _thread_counts(processor.cores)
    return [(flag,) for flag in (*lossy, *threads, *options, *_provider_options(target))]


def _thread_counts(cores: int) -> list[str]:
    """The default is every core, which a small model or a mix of fast and slow cores cannot use."""
    counts = {cores * 2 // 3, cores // 2, cores // 3, 1} - {0, cores}
    return [f"threads={count}" for count in sorted(counts, reverse=True)]


def _provider_options(target: Target) -> Iterator[str]:
    """Those that reach the whole device are a matter of power, and of the target's own list."""
    left = target.device_wide_options + target.load_time_options + target.unsearched_options
    for key, values in target.known_options.items():
        if key not in left:
            others = (f"{key}={v}" for v in values or () if v != target.default_options.get(key))
            yield from (f"ep.{option}" for option in others if option not in left)


def by_time(changes: Iterable[Flags], time_shares: Mapping[str, float]) -> list[Flags]:
    """First those that touch the operators which take the most time."""

    def share(flag: str) -> float:
        row = GRAPH_FLAGS.get(flag.partition("=")[0].removeprefix(OFF))
        if row is None:
            return _SHARE_OF_AN_OPTION
        # A fused or quantized kernel has the name of its operator in its own.
        words = row.operators.replace("|", " ").split()
        return sum(time for kernel, time in time_shares.items() if any(w in kernel for w in words))

    return sorted(changes, key=lambda flags: -max(map(share, flags), default=0) * bool(time_shares))


def wins_here(findings: Iterable[Finding], cell: Cell) -> list[Flags]:
    """What has won on this graph, the largest gain first."""
    own = (each for each in relevant(findings, cell) if each.promises and each.scope.fingerprint)
    return _usable(_by_gain(own), cell)


def wins_on_others(findings: Sequence[Finding], cell: Cell) -> list[Flags]:
    """On its kind of model, or on others of its architecture. Their layers have other names."""
    wide = [each for each in relevant(findings, cell) if not each.scope.fingerprint]
    near = (each for each in findings if _is_of_another_like(each, cell))
    alike = _by_gain(each for each in (*wide, *near) if each.promises)
    plain = (tuple(flag for flag in flags if not keeps_layer(flag)) for flags in alike)
    return _usable(plain, cell)


def _usable(wins: Iterable[Flags], cell: Cell) -> list[Flags]:
    # Findings can come from others, and an unchecked key may name a library to load.
    checked = (flags for flags in wins if not any(map(is_raw, flags)))
    allowed = (flags for flags in checked if cell.limits or not any(map(is_lossy, flags)))
    return list(dict.fromkeys(allowed))[:_MOST_KNOWN]


def settled(findings: Iterable[Finding], cell: Cell) -> Flags | None:
    """The latest winner of a whole search of this graph with the cell's limits and samples."""
    wins = (
        (event.date or "", finding.flags)
        for finding in relevant(findings, cell)
        if finding.promises and finding.scope.fingerprint
        for event in finding.evidence
        if event.best_within is not None and set(event.best_within) == set(cell.limits)
        if event.inputs == cell.inputs
    )
    return max(wins, default=("", None))[1]


def _is_of_another_like(finding: Finding, cell: Cell) -> bool:
    binding, model = finding.bound_to, finding.model
    if not (binding and model and cell.device and binding.device == cell.device.name):
        return False
    theirs = model.architecture, binding.baseline_flags, binding.objective or Objective.LATENCY
    return theirs == (cell.architecture, cell.baseline_flags, cell.objective)


def _by_gain(findings: Iterable[Finding]) -> Sequence[Flags]:
    def ratio(finding: Finding) -> float:
        return next((event.ratio for event in reversed(finding.evidence) if event.ratio), 1.0)

    return [finding.flags for finding in sorted(findings, key=ratio)]
