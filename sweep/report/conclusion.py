"""What the terminal ends with, and what the report and the summary open with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from sweep.evaluate.protocol import AUTO
from sweep.evaluate.status import BASELINE, FAULTS, Status
from sweep.grouping import grouped
from sweep.report.answer import ASK_AGAIN, REFERENCES, is_sure_gain, ruin
from sweep.report.shipping import GO_ON, NO_ANSWER_YET, Answer, Line, answers, unfinished
from sweep.results.cells import CellResult, cell_results, threshold_of
from sweep.results.champions import CHAMPIONS_FOLDER, is_pruned
from sweep.results.records import Results, Trial
from sweep.results.wording.accuracy import accuracy_text
from sweep.results.wording.gain import interval_text, size_text, speed_up
from sweep.results.wording.text import duration


def conclusions(results: Results, run_folder: PurePath) -> list[Answer]:
    """What to ship for each model, or which of the compared files is the fastest."""
    views = cell_results(results)
    if results.run.kind == "compare":
        return [
            _comparison(view, view.baseline, is_shortlist=results.run.catalog is not None)
            if view.baseline
            else _undecided(view.cell.model, [view], results)
            for view in views
            if view.baseline or view.cell.untried or view.cell.left_by_budget
        ]
    found = answers(views, run_folder, threshold_of(results), resume := results.run.resume)
    crowned = {view.cell.model for view in views if view.champions}
    early = (view for view in views if view.cell.untried and view.cell.model not in crowned)
    for model, own in grouped((view.cell.model, view) for view in early).items():
        begun = [view.cell for view in own if not view.was_not_begun]
        left = [*unfinished(begun, resume)] or [(GO_ON, resume or ASK_AGAIN)]
        why = _undecided(model, own, results).lines
        found.append(Answer(model, NO_ANSWER_YET, None, (*why, *left)))
    return found


def for_every_model(
    results: Results, run_folder: PurePath, stored: Path | None = None
) -> list[Answer]:
    """The conclusions, then why the other models have none. `stored` is where the run lies."""
    found, views = conclusions(results, run_folder), cell_results(results)
    found = [_as_stored(answer, stored) for answer in found] if stored else found
    answered = {answer.model for answer in found}
    others = (view for view in views if not {view.cell.model, view.cell.family} & answered)
    by_model = grouped((view.cell.model, view) for view in others)
    return found + [_undecided(model, own, results) for model, own in by_model.items()]


def _as_stored(answer: Answer, stored: Path) -> Answer:
    if answer.folder and is_pruned(stored / CHAMPIONS_FOLDER / PurePath(answer.folder).name):
        return replace(answer, advice="its model was pruned; this folder's README rebuilds it")
    return answer


def _undecided(model: str, views: Sequence[CellResult], results: Results) -> Answer:
    is_auto = results.run.protocol.get("iterations") == AUTO
    targets = grouped((_obstacle(view, is_auto), view.cell.target) for view in views)
    lines = tuple(("Why", f"On {', '.join(on)}, {why}.") for why, on in targets.items())
    return Answer(model, "no recommendation", None, lines)


def _obstacle(view: CellResult, is_auto: bool) -> str:
    statuses = {trial.status for trial in view.trials}
    reasons = {
        "the model as given fails or computes wrong outputs": view.baseline_fault,
        "the device is not available": Status.UNAVAILABLE in statuses,
        "the model could not be swept": view.cell.error,
        "the timing was too noisy for any verdict": view.cell.void,
        "placement and outputs were checked on an emulator. Nothing was timed: that takes "
        "the device": Status.ESTIMATED in statuses,
        "nothing was begun in time, and a device may be absent: `sweep doctor` tells. For "
        "those that are here, raise --budget": view.was_not_begun,
        "too little of the budget was left to time the baseline. Raise --budget"
        + ", or use --iterations auto" * (not is_auto): BASELINE in view.cell.left_by_budget,
        "nothing was timed": Status.TIMED not in statuses,
    }
    return next((text for text, holds in reasons.items() if holds), "no best one was recorded")


def _comparison(view: CellResult, first: Trial, is_shortlist: bool) -> Answer:
    model, target = view.cell.model, view.cell.target
    others = [trial for trial in view.trials if trial.hypothesis not in REFERENCES]
    others.sort(key=lambda trial: (not _wins(trial, view), trial.ratio or 1))
    if first.emulated:
        advice = f"{target} is emulated here, so no file is known to be faster on it"
    elif others and _wins(others[0], view):
        advice = f"{others[0].hypothesis} is faster on {target}"
    else:
        within = " within the limit" * bool(view.cell.limits)
        advice = f"no other file is confirmed to be faster on {target}{within}"
    lines = tuple(_differences(others[0], first, is_shortlist)) if others else ()
    return Answer(model, advice, None, lines)


def _wins(trial: Trial, view: CellResult) -> bool:
    is_within = not view.cell.limits or bool(trial.accuracy and trial.accuracy.meets)
    return is_sure_gain(trial) and is_within and not (ruin(trial) or view.cell.void)


def _differences(trial: Trial, first: Trial, is_shortlist: bool) -> Iterator[Line]:
    if trial.status in FAULTS:
        yield "Why", f"{trial.hypothesis} does not work here. {trial.reason}"
        return
    if trial.ratio and trial.ratio_ci and trial.median_ms and not trial.emulated:
        gain = f"{speed_up(trial.ratio)} as fast {interval_text(trial.ratio_ci)}"
        yield "Speed", f"{trial.hypothesis} is {gain}, at {duration(trial.median_ms)}."
    reason = f" {trial.accuracy.reason}" if trial.accuracy and trial.accuracy.reason else ""
    if is_shortlist and not trial.accuracy:
        yield "Accuracy", "It is as the preflight found it, in that folder's README."
    else:
        yield "Accuracy", f"{accuracy_text(trial.accuracy)}.{reason}"
    for label, own, usual in (
        ("Size", trial.size_mb, first.size_mb),
        ("Memory", trial.peak_memory_mb, first.peak_memory_mb),
    ):
        if own and usual:
            yield label, f"{size_text(own)}, against {size_text(usual)}."
