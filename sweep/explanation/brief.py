"""An answer in one line, for a trial's record or an alarm. Pure."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sweep.explanation.records import Cause, Change, Divergence, Time
from sweep.grouping import grouped

_MOST_NAMED = 3
_NOTABLE_PART = 0.03
_ENOUGH_OF_A_SLOWDOWN = 0.3
_NO_NODE_GREW = (
    "In a profile its nodes take no longer, or too little longer to explain it: "
    "the time goes between them, as to threads or memory."
)


def counted(operators: Mapping[str, int], most: int | None) -> str:
    """As in `2 Conv, Relu, ...`."""
    names = [f"{count} {name}" if count > 1 else name for name, count in operators.items()]
    return ", ".join(names[:most]) + ", ..." * (len(names[:most]) < len(names))


def kinds(changes: Iterable[Change]) -> dict[str, list[Change]]:
    """The changes by what became what, with Q and DQ nodes last."""
    return grouped((_kind(change), change) for change in changes)


def _kind(change: Change) -> str:
    before, after = (
        counted(Counter(sorted(ops, key=lambda op: op.endswith("izeLinear"))), 4) or "nothing"
        for ops in (change.before_ops, change.after_ops)
    )
    same = f"{before} with other weights, attributes or layout"
    return same if before == after else f"{before} -> {after}"


def delta(changes: Iterable[Change]) -> float:
    return sum(change.delta_share or 0 for change in changes)


def of_a_slowdown(before: Time, after: Time, changes: Sequence[Change], ratio: float) -> str:
    """`ratio` is what was timed. A profile that does not bear it out names no node."""
    growth = after.profiled_ms / (before.profiled_ms or 1) - 1
    if growth < _ENOUGH_OF_A_SLOWDOWN * min(ratio - 1, 1):
        return _NO_NODE_GREW
    for kind, alike in sorted(kinds(changes).items(), key=lambda pair: -delta(pair[1]))[:1]:
        if 2 * delta(alike) > growth:
            worst = max(alike, key=lambda change: change.delta_share or 0)
            where = f"{len(alike)} places, most at " * (len(alike) > 1)
            name = (worst.before or worst.after)[0]
            return f"In a profile, {kind} adds {delta(alike):.0%} to the time, at {where}{name}."
    return what_grew(before, after) or _NO_NODE_GREW


def what_grew(before: Time, after: Time) -> str | None:
    """The operators and the nodes that add the most, as shares of the time before."""
    scale = after.profiled_ms / (before.profiled_ms or 1)

    def most(old: Mapping[str, float], new: Mapping[str, float]) -> str:
        grown = Counter({name: share * scale - old.get(name, 0) for name, share in new.items()})
        least = max(0.005, _NOTABLE_PART * (scale - 1))
        notable = (pair for pair in grown.most_common(_MOST_NAMED) if pair[1] > least)
        return ", ".join(f"{name} ({gain:+.0%})" for name, gain in notable)

    operators = most(*({s.name: s.time_share for s in t.operators} for t in (before, after)))
    # A node that the earlier list leaves out took less than the last one of its operator did.
    nodes = {name: share for each in after.operators for name, share in each.parts.items()}
    ceilings = {
        each.name: min(each.parts.values(), default=0) * (each.nodes > len(each.parts))
        for each in before.operators
    }
    earlier = {name: ceilings.get(each.name, 0) for each in after.operators for name in each.parts}
    earlier |= {name: share for each in before.operators for name, share in each.parts.items()}
    at = f", most at {names}" if (names := most(earlier, nodes)) else ""
    return f"In a profile, time grew in {operators}{at}." if operators else None


def of_a_fallback(causes: Sequence[Cause], usual: Mapping[str, int]) -> str | None:
    """The worst cause that the baseline, with its `usual` fallback, does not have as well."""
    new = [c for c in causes if any(n > usual.get(op, 0) for op, n in c.operators.items())]
    for cause in (new or causes)[:1]:
        nodes = counted(cause.operators, _MOST_NAMED)
        return f"{cause.summary.rstrip('.')}: {nodes} on the CPU, from {cause.first} on."
    return None


def of_a_divergence(first: Divergence) -> str:
    return f"The answers part at {first.name} ({first.op}): {first.description.rstrip('.')}."
