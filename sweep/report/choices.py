"""What a reader of the report chooses between: a model's targets, and speed against accuracy."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sweep.evaluate.status import CONTROL, RAN, Status
from sweep.grouping import grouped
from sweep.report.answer import trial_name
from sweep.results.cells import CellResult
from sweep.results.records import Champion, Trial
from sweep.transform.flags.parse import is_lossy

_OWN_TIME = "The pipeline itself"
_OF_A_CHAMPION = ("flags", "ratio", "ratio_ci", "median_ms", "accuracy", "size_mb", "emulated")


@dataclass(frozen=True)
class Choice:
    """A trial or a champion, by what it gains and costs."""

    trial: Trial
    """With the figures to show: a champion's own, and no times from an emulator."""
    is_baseline: bool = False
    recommended: bool = False


@dataclass(frozen=True)
class CellChoices:
    view: CellResult
    listed: tuple[Choice, ...]
    """A search's frontier, or else all that there are."""
    others: tuple[Choice, ...]


def trade_off(view: CellResult, comparing: bool) -> CellChoices | None:
    """None where nothing was traded."""
    ran = (t for t in view.trials if t.status in RAN)
    found = {t.hypothesis: _of_trial(t, view) for t in ran if t.hypothesis != CONTROL}
    if comparing:
        return CellChoices(view, tuple(found.values()), ()) if found else None
    found |= {best.trial.hypothesis: best for best in _champions(view)}
    if view.cell.frontier:
        listed = [found[name] for name in view.cell.frontier if name in found]
    else:
        listed = [c for c in found.values() if c.is_baseline or c.recommended or _is_lossy(c)]
    if not any(map(_is_lossy, found.values())):
        return None
    return CellChoices(view, tuple(listed), tuple(c for c in found.values() if c not in listed))


def across_targets(views: Sequence[CellResult]) -> dict[str, list[tuple[CellResult, Choice]]]:
    """Each model's baseline and champions by target. A lone search has its frontier instead."""
    cells = Counter(view.cell.model for view in views if view.baseline)
    return grouped(
        (view.cell.model, (view, choice))
        for view in views
        if view.baseline and (cells[view.cell.model] > 1 or not view.cell.frontier)
        for choice in (_of_trial(view.baseline, view), *_champions(view))
    )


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
    return choice.trial.accuracy is not None and any(map(is_lossy, choice.trial.flags))


def _of_trial(trial: Trial, view: CellResult) -> Choice:
    is_baseline = trial is view.baseline
    is_kept = any(best.recommended and _keeps(best, view) for best in view.champions)
    return Choice(_as_shown(trial), is_baseline, recommended=is_baseline and is_kept)


def _as_shown(trial: Trial) -> Trial:
    return trial.replace(ratio=None, median_ms=None) if trial.emulated else trial


def _keeps(best: Champion, view: CellResult) -> bool:
    return view.baseline is not None and best.flags in ((), view.baseline.flags)


def _champions(view: CellResult) -> list[Choice]:
    """With their own figures, which come from sessions that took no part in choosing them."""
    found = []
    for best in (best for best in view.champions if not _keeps(best, view)):
        name = best.hypothesis or " ".join(best.flags)
        trial = view.named(best.hypothesis) or Trial(
            model=best.model, target=best.target, hypothesis=name, status=Status.TIMED
        )
        figures = {field: getattr(best, field) for field in _OF_A_CHAMPION}
        own = trial.replace(**figures, confirmed=True, search=None)
        found.append(Choice(_as_shown(own), recommended=best.recommended))
    return found
