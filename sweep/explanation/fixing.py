"""Trying fixes for a fallback on the real provider. Nothing is suggested untried."""

from collections.abc import Callable, Sequence
from pathlib import Path

from sweep.device.supervisor import WorkerFault
from sweep.evaluate.setup import Setup, Workers
from sweep.explanation.answers import Configuration
from sweep.explanation.causes import find_causes, stretches
from sweep.explanation.error import Suspect, as_written, examine
from sweep.explanation.placement import Placed, place
from sweep.explanation.records import Fix, Placing
from sweep.transform.flags.fixes import fixes_for
from sweep.transform.flags.parse import combine, is_precision
from sweep.transform.flags.quant import PRECISION

Flags = tuple[str, ...]
Tried = tuple[Fix, Placed | None]


def try_fixes(
    setup: Setup,
    workers: Workers,
    flags: Flags,
    start: Placed,
    folder: Path,
    on_try: Callable[[Flags], None],
) -> list[Tried]:
    """One after another, each on top of those that helped. One that changes nothing is left out."""
    tried: list[Tried] = []
    asked: set[Flags] = set()
    best, kept = start, Flags()
    while fix := next((f for f in _candidates(setup, flags, best) if f not in asked), None):
        asked.add(fix)
        on_try(fix)
        added = combine(kept, fix)
        try:
            placed = _placed(setup, workers, combine(flags, kept), fix, best, folder)
        except WorkerFault as fault:
            placed = fault.reason
        if isinstance(placed, str):
            tried.append((Fix(flags=added, problem=placed), None))
        elif placed:
            partitions, helps = placed.placement.partitions, _is_better(placed, best)
            left = placed.fallback_nodes
            record = Fix(flags=added, partitions=partitions, fallback_nodes=left, helps=helps)
            tried.append((record, placed))
            best, kept = (placed, added) if helps else (best, kept)
    return tried


def _candidates(setup: Setup, flags: Flags, placed: Placed) -> list[Flags]:
    fallen = placed.placement.fallback_ops
    own = [f"{PRECISION.name}={name}" for name in setup.target.arithmetic.precisions]
    foreign = bool(fallen) and any(is_precision(flag) and flag not in own for flag in flags)
    return [(own[-1],)] * foreign + fixes_for(fallen, setup.model.traits.operators)


def _placed(
    setup: Setup, workers: Workers, flags: Flags, fix: Flags, before: Placed, folder: Path
) -> Placed | str | None:
    """Or how the fix makes the model wrong; or None where it leaves the model as it is."""
    assert setup.original
    fixed, original = combine(flags, fix), setup.original
    old, new = (workers.build(setup.model, each, setup.target) for each in (flags, fixed))
    if not set(fix) & set(new.matched) - set(old.matched):
        return None
    file = as_written(setup, new.exact_path)
    suspect = Suspect("flag", file, original.job.model, original.reference)
    if not original.reference.checks_nothing and (fault := examine(workers.inspector, suspect)[1]):
        return f"It makes the model wrong: {fault.difference.description}."
    job = Configuration.build(setup, workers, fixed, folder).copy
    return place(workers.inspector, before.lineage.given, setup.target, job)


def _is_better(new: Placed, old: Placed) -> bool:
    def cost(placed: Placed) -> tuple[bool, int, int]:
        return not placed.placement.partitions, placed.placement.partitions, placed.fallback_nodes

    return cost(new) < cost(old)


def cures(start: Placed, tried: Sequence[Tried]) -> dict[int, Flags]:
    """For each node of the model as given that fell back: the first flags that ended that."""
    helping = [(fix.flags, placed) for fix, placed in tried if placed and fix.helps]
    return {
        index: next((flags for flags, placed in helping if index not in placed.given_why), ())
        for index in start.given_why
    }


def placing(placed: Placed, tried: Sequence[Tried] = ()) -> Placing:
    """A cause names a fix if that cures most of its nodes."""
    cured, causes = cures(placed, tried), []
    for cause, members in find_causes(placed):
        families = filter(None, map(placed.lineage.family_of.get, members))
        fixes = [cured.get(index, ()) for family in families for index in family.original[-1:]]
        found = list(filter(None, fixes))
        causes.append(cause.replace(fix=max(found, key=len) if 2 * len(found) > len(fixes) else ()))
    return Placing(
        partitions=placed.placement.partitions,
        on_target=placed.placement.on_target,
        fallback_nodes=placed.fallback_nodes,
        stretches=tuple(stretches(placed)),
        causes=tuple(causes),
        fixes=tuple(fix for fix, _ in tried),
    )
