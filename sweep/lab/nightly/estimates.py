"""Whether a preflight compiles worse than on an earlier night. A compiler repeats itself, so the
old figures stand, and nothing has to be run in turns."""

from typing import NamedTuple

from sweep.evaluate.status import FAULTS, Status
from sweep.lab.nightly.inquiry import Inquiry
from sweep.results.records import Trial
from sweep.results.wording.text import change, plural
from sweep.study.strategies.releases import MORE_CYCLES, Kind, falls_back
from sweep.transform.flags.parse import combine


class Worsening(NamedTuple):
    kind: Kind
    verb: str
    figures: str
    ratio: float | None = None


def estimated_tonight(inquiry: Inquiry, before: Trial) -> Trial | None:
    """Where the flags no longer work, that has an alarm of its own."""
    alike = (t for t in inquiry.tonight.trials if t.flags == before.flags)
    trial = next((t for t in alike if t.status in (Status.ESTIMATED, *FAULTS)), None)
    trial = trial or inquiry.time(inquiry.model, combine(inquiry.task.baseline, before.flags))[0]
    return trial if trial.status is Status.ESTIMATED else None


def worsening(before: Trial, after: Trial) -> Worsening | None:
    old, new = before.placement, after.placement
    if old and new and falls_back(new, old):
        figures = (
            f"{plural(new.fallback_nodes, 'node')} on the CPU "
            f"({new.describe_fallback() or 'none'}) and {plural(new.partitions, 'partition')}, "
            f"instead of {old.fallback_nodes} and {old.partitions}"
        )
        return Worsening(Kind.FALLBACK, "falls back more", figures)
    # Nodes that come over from the CPU bring their cycles with them.
    has_taken_more = old and new and new.fallback_nodes < old.fallback_nodes
    if has_taken_more or not (before.cycles and after.cycles):
        return None
    if (ratio := after.cycles / before.cycles) <= MORE_CYCLES:
        return None
    figures = (
        f"{change(ratio)}, {after.cycles:,} instead of {before.cycles:,}. "
        "Cycles are the compiler's estimate, not a time on a device"
    )
    return Worsening(Kind.CYCLES, "takes more cycles", figures, round(ratio, 4))
