"""Whether a preflight compiles worse than on an earlier night. A compiler repeats itself, so the
old figures stand, and nothing has to be run in turns."""

from collections.abc import Iterator, Sequence

from sweep.evaluate.status import BASELINE, FAULTS, Status
from sweep.lab.nightly.history import Night
from sweep.lab.nightly.inquiry import Inquiry, WhatChanged
from sweep.results.records import Alarm, Trial
from sweep.results.wording.text import change as change_text
from sweep.study.strategies.releases import MORE_CYCLES, Kind, falls_back, on_cpu
from sweep.transform.flags.parse import combine

_UNKNOWN = WhatChanged("unknown", "Model and versions are the same: sweep or the samples changed.")


def compiles_worse(
    inquiry: Inquiry, then: Night, name: str, subjects: Sequence[str]
) -> Iterator[Alarm]:
    """Each subject with the flags that it had then, since that is what users have shipped."""
    task, change = inquiry.task, inquiry.change_since(then) or _UNKNOWN
    for subject in subjects:
        before = then.baseline if subject == BASELINE else then.champion_trial
        if not (before and (after := _tonight(inquiry, before))):
            continue
        if found := _worsening(before, after):
            kind, verb, figures, ratio = found
            said = f"The {subject} of {task.title} {verb} than {name}: {figures}. {change.text}"
            yield Alarm(
                model=task.model.name,
                target=task.target,
                subject=subject,
                kind=kind,
                cause=change.cause,
                confirmed=True,
                ratio=ratio,
                against=then.run_id,
                summary=said + inquiry.how_to_bisect(then, before.flags),
            )


def _tonight(inquiry: Inquiry, before: Trial) -> Trial | None:
    """Where the flags no longer work, that has an alarm of its own."""
    alike = (t for t in inquiry.tonight.trials if t.flags == before.flags)
    trial = next((t for t in alike if t.status in (Status.ESTIMATED, *FAULTS)), None)
    trial = trial or inquiry.time(inquiry.model, combine(inquiry.task.baseline, before.flags))[0]
    return trial if trial.status is Status.ESTIMATED else None


def _worsening(before: Trial, after: Trial) -> tuple[Kind, str, str, float | None] | None:
    old, new = before.placement, after.placement
    if old and new and falls_back(new, old):
        nodes = f"{on_cpu(new)} node(s) on the CPU ({new.describe_fallback() or 'none'})"
        was = f"instead of {on_cpu(old)} and {old.partitions}"
        figures = f"{nodes} and {new.partitions} partition(s), {was}"
        return Kind.FALLBACK, "falls back more", figures, None
    # Nodes that come over from the CPU bring their cycles with them.
    if not (before.cycles and after.cycles) or (old and new and on_cpu(new) < on_cpu(old)):
        return None
    if (ratio := after.cycles / before.cycles) <= MORE_CYCLES:
        return None
    figures = (
        f"{change_text(ratio)}, {after.cycles:,} instead of {before.cycles:,}. "
        "Cycles are the compiler's estimate, not a time on a device"
    )
    return Kind.CYCLES, "takes more cycles", figures, round(ratio, 4)
