"""What a reader of the report chooses between: a model's targets, and speed against accuracy."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.status import CONTROL, Status
from sweep.report.answer import is_raced, outcome, trial_name
from sweep.results.cells import CellResult
from sweep.results.records import Champion, Interval, Trial
from sweep.transform.flags.parse import is_lossy

_OWN_TIME = "The pipeline itself"


@dataclass(frozen=True)
class Choice:
    """A trial or a champion, by what it gains and costs."""

    name: str
    flags: tuple[str, ...]
    ratio: float | None
    ratio_ci: Interval | None
    median_ms: float | None
    """None on an emulator."""
    accuracy: Accuracy | None
    size_mb: float | None
    memory_mb: float | None = None
    is_baseline: bool = False
    recommended: bool = False
    raced: bool = False
    outcome: str = ""
    """Of a trial whose gain is not proven."""
    cycle_ratio: float | None = None
    estimated_ms: Interval | None = None


@dataclass(frozen=True)
class CellChoices:
    view: CellResult
    listed: tuple[Choice, ...]
    """A search's frontier, or else all that there are."""
    others: tuple[Choice, ...]


def trade_off(view: CellResult, comparing: bool) -> CellChoices | None:
    """None where nothing was traded."""
    ran = (t for t in view.trials if t.status in (Status.TIMED, Status.ESTIMATED))
    found = {t.hypothesis: _of_trial(t, view) for t in ran if t.hypothesis != CONTROL}
    if comparing:
        return CellChoices(view, tuple(found.values()), ()) if found else None
    found |= {best.name: best for best in _champions(view)}
    if view.cell.frontier:
        listed = [found[name] for name in view.cell.frontier if name in found]
    else:
        listed = [c for c in found.values() if c.is_baseline or c.recommended or _is_lossy(c)]
    if not any(map(_is_lossy, found.values())):
        return None
    return CellChoices(view, tuple(listed), tuple(c for c in found.values() if c not in listed))


def across_targets(views: Sequence[CellResult]) -> dict[str, list[tuple[CellResult, Choice]]]:
    """Each model's baseline and champions by target. A lone search has its frontier instead."""
    rows: dict[str, list[tuple[CellResult, Choice]]] = defaultdict(list)
    cells = Counter(view.cell.model for view in views if view.baseline)
    for view in views:
        if view.baseline and (cells[view.cell.model] > 1 or not view.cell.frontier):
            given = _of_trial(view.baseline, view)
            rows[view.cell.model] += [(view, choice) for choice in (given, *_champions(view))]
    return rows


def parts_of(trial: Trial) -> dict[str, float]:
    """A whole job's median in ms, split as its mean is, so that the parts add up to it."""
    means = {**(trial.components_ms or {}), _OWN_TIME: trial.pipeline_ms or 0}
    scale = (trial.median_ms or 0) / (sum(means.values()) or 1)
    return {name: ms * scale for name, ms in means.items() if ms * scale}


def job_bars(view: CellResult, comparing: bool) -> list[tuple[str, dict[str, float]]]:
    """The parts of the baseline and of each champion, or of each compared job."""
    crowned = {best.hypothesis for best in view.champions}
    shown = (t for t in view.trials if t is view.baseline or t.hypothesis in crowned or comparing)
    timed = (t for t in shown if t.hypothesis != CONTROL and not t.emulated)
    return [(trial_name(trial), parts) for trial in timed if (parts := parts_of(trial))]


def _is_lossy(choice: Choice) -> bool:
    return choice.accuracy is not None and any(map(is_lossy, choice.flags))


def _of_trial(trial: Trial, view: CellResult) -> Choice:
    is_baseline = trial is view.baseline
    return Choice(
        trial.hypothesis,
        trial.flags,
        None if trial.emulated else trial.ratio,
        trial.ratio_ci,
        None if trial.emulated else trial.median_ms,
        trial.accuracy,
        trial.size_mb,
        trial.peak_memory_mb,
        is_baseline,
        recommended=is_baseline and any(_keeps(c, view) for c in view.champions if c.recommended),
        raced=is_raced(trial),
        outcome="" if trial.confirmed else outcome(trial),
        cycle_ratio=None if is_baseline else trial.cycle_ratio,
        estimated_ms=trial.estimated_ms,
    )


def _keeps(best: Champion, view: CellResult) -> bool:
    return view.baseline is not None and best.flags in ((), view.baseline.flags)


def _champions(view: CellResult) -> list[Choice]:
    """With their own figures, which come from sessions that took no part in choosing them."""
    return [
        Choice(
            best.hypothesis or " ".join(best.flags),
            best.flags,
            None if best.emulated else best.ratio,
            best.ratio_ci,
            None if best.emulated else best.median_ms,
            best.accuracy,
            best.size_mb,
            recommended=best.recommended,
            cycle_ratio=trial.cycle_ratio if trial else None,
            estimated_ms=trial.estimated_ms if trial else None,
        )
        for best in view.champions
        if not _keeps(best, view)
        for trial in [view.named(best.hypothesis)]
    ]
