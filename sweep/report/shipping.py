"""The answer for each model in words: what to ship and what that gains, or why to keep it."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from sweep.evaluate.accuracy.limits import CEILINGS, COSINE, ERROR, TOP1, WER
from sweep.evaluate.accuracy.record import Accuracy
from sweep.objective import Objective
from sweep.report.answer import ASK_AGAIN, REFERENCES, is_sure_gain
from sweep.report.choices import parts_of
from sweep.report.families import elsewhere, everywhere, size_of, tokens_text
from sweep.results.cells import CellResult
from sweep.results.champions import folder_of
from sweep.results.records import Cell, Champion, Ending, Trial
from sweep.results.store import SHORTLIST_FILE
from sweep.results.wording.accuracy import accuracy_text, brief_accuracy
from sweep.results.wording.gain import (
    estimate_text,
    gain_text,
    generation_text,
    interval_text,
    processor_price,
    short_flags,
    size_text,
    speed_up,
)
from sweep.results.wording.text import change, command_line, duration, plural
from sweep.stats import DIFFERENT
from sweep.study.across import Pick, Won, picks
from sweep.transform.flags.parse import changes_graph

Line = tuple[str, str]
_WORTH_MENTIONING = 0.9
_ROUNDING = 1e-4
_MOST_UNTRIED_NAMED = 6
_OF_ONE_COMPONENT = re.compile(r"(?<!\S)([^\s:=]+):\S+(?: \+ \1:\S+)+")
NO_ANSWER_YET, GO_ON, NEXT = "no answer yet", "Go on", "Next"
_ENDINGS: dict[Ending | None, str] = {
    Ending.INTERRUPTED: "The search was interrupted",
    Ending.DEVICE_FAILED: "The device stopped working, so check `sweep doctor`",
    Ending.ERROR: "An error ended the search",
}


@dataclass(frozen=True)
class Answer:
    model: str
    advice: str
    folder: str | None
    """What to ship."""
    lines: tuple[Line, ...]


def answers(
    views: Sequence[CellResult], run_folder: PurePath, threshold: float, resume: str | None = None
) -> list[Answer]:
    """`resume` is the command that goes on with the run."""
    cells = [view.cell for view in views]
    found = [_worded(p, cells, run_folder, threshold, resume) for p in picks(views, threshold)]
    return [*found, *_packages(views, run_folder)]


def _packages(views: Sequence[CellResult], run_folder: PurePath) -> Iterator[Answer]:
    for package, view in {v.cell.package: v for v in views if v.cell.package}.items():
        target = view.cell.target
        advice = f"try this folder on a real {target}"
        if view.best and not view.best.emulated:
            advice = f"on {target}, ship this folder"
        sizes = "; ".join(size_of(each.cell) for each in views if each.cell.package == package)
        apart = f"{size_text(package.size_mb)}, against {size_text(package.apart_mb)} apart"
        lines = (
            ("Sizes", f"{sizes}. One loader compiles them into one binary, on a real device."),
            ("Size", f"{apart}. Weights are shared where they are equal."),
        )
        model, folder = view.cell.family or view.cell.model, str(run_folder / package.path)
        yield Answer(model, f"{advice}, for every size", folder, lines)


def _worded(
    pick: Pick, cells: Sequence[Cell], run_folder: PurePath, threshold: float, resume: str | None
) -> Answer:
    answer, (view, best) = _answer(pick.targets, run_folder), pick.targets[0]
    family = view.cell.family if pick.for_every_size else None
    cells = [c for c in cells if c.model == view.cell.model or (family and c.family == family)]
    if family:
        first = "Figures", f"at {size_of(view.cell)}, unless another size is named."
        lines = first, *answer.lines, *(("Sizes", text) for text in everywhere(pick))
        answer = Answer(family, f"{answer.advice}, for every size", answer.folder, lines)
    else:
        lines = *answer.lines, *(("Sizes", text) for text in elsewhere(pick, threshold))
        answer = replace(answer, lines=lines)
    if not (left := list(unfinished(cells, resume))):
        return answer
    has_gain = answer.folder and best.flags and best.recommended
    advice = f"{answer.advice}, the best so far" if has_gain else NO_ANSWER_YET
    return replace(answer, advice=advice, lines=(*answer.lines, *left))


def unfinished(cells: Sequence[Cell], resume: str | None) -> Iterator[Line]:
    """Nothing, unless one of these cells ended early."""
    early = [cell for cell in cells if cell.untried or cell.search not in (None, Ending.FINISHED)]
    for cell in early:
        why = _ENDINGS.get(cell.search, "The budget ended")
        where = f" for {cell.model} on {cell.target}" * (len(cells) > 1)
        more = len(cell.untried) - _MOST_UNTRIED_NAMED
        left = "; ".join(cell.untried[:_MOST_UNTRIED_NAMED]) + f"; and {more} more" * (more > 0)
        left = _OF_ONE_COMPONENT.sub(lambda flags: short_flags(flags[0].split(" + ")), left)
        yield "Untried", f"{why}{where}." + f" Left: {left}." * bool(left)
    if early:
        yield GO_ON, resume or ASK_AGAIN


def _answer(found: Sequence[Won], run_folder: PurePath) -> Answer:
    (view, best), others = found[0], found[1:]
    rate = None if best.emulated else tokens_text(view.cell, best.median_ms)
    rest = [
        *([("Rate", f"{rate}.")] if rate else []),
        *_of_a_workload(view, best),
        *_missed(view, best),
        *_looser(view, best),
        *(("Also", _other_target(other, best, view.cell.objective)) for _, other in others),
    ]
    if (count := max(len(each.cell.shortlist) for each, _ in found)) > 1:
        command = command_line(["sweep", "run", "--catalog", str(run_folder / SHORTLIST_FILE)])
        rest.append((NEXT, f"On the device, this times {count} built candidates: {command}"))
    is_new = best.flags or best.emulated or any(map(changes_graph, view.cell.baseline_flags))
    if not (is_new and best.path and view.baseline):
        advice = f"keep what you have, on {best.target}"
        advice = advice if best.recommended else f"nothing is accurate enough on {best.target}"
        return Answer(best.model, advice, None, (("Speed", _no_gain(view, best)), *rest))
    folder = folder_of(best, run_folder)
    advice = f"try this folder on a real {best.target}" if best.emulated else "ship this folder"
    if view.cell.seeded_weights and not best.emulated:
        advice = "use the flags of this folder"
    if not best.recommended:
        short = "meet the limit" if view.cell.limits else "keep the model's answers"
        advice = f"nothing is shown to {short}; this folder is the best that is left"
    return Answer(best.model, advice, str(folder), (*_gains(view, best, view.baseline), *rest))


def _of_a_workload(view: CellResult, best: Champion) -> Iterator[Line]:
    trial, usual = view.named(best.hypothesis), view.baseline
    if not (trial and usual and trial.components_ms):
        return
    is_new = trial is not usual
    if text := generation_text(trial.first_token_ms, trial.tokens_per_s):
        before = generation_text(usual.first_token_ms, usual.tokens_per_s)
        yield "Tokens", f"{text}{f' (before: {before})' * is_new}."
    before_ms = parts_of(usual) if is_new else {}
    for name, ms in parts_of(trial).items() if len(trial.components_ms) > 1 else ():
        instead = f", instead of {duration(before_ms[name])}" if name in before_ms else ""
        yield "Parts", f"{name} takes {duration(ms)}{instead}."


def _no_gain(view: CellResult, best: Champion) -> str:
    within = "within the limit" if view.cell.limits else "with the same outputs"
    median = f"{duration(best.median_ms)}. " if best.median_ms else ""
    if all(trial.hypothesis in REFERENCES for trial in view.trials):
        return f"{median}Only the baseline was timed."
    objective = view.cell.objective
    better = "be faster" if objective is Objective.LATENCY else f"cut the {objective.noun}"
    return f"{median}Nothing that was tried is confirmed to {better} {within}."


def _gains(view: CellResult, best: Champion, baseline: Trial) -> Iterator[Line]:
    trial = view.named(best.hypothesis)
    if fault := view.baseline_fault:
        yield "Why", f"The model as given does not work here. {fault.reason}"
    if best.ratio is None:
        yield "Speed", _preflight(best, trial, baseline)
    else:
        yield from _speed(view, best, baseline)
    if trial and (price := processor_price(trial, baseline)):
        yield "Load", price
    if trial and view.cell.pace_ms and trial.missed_deadlines is not None:
        missed = f"{trial.missed_deadlines:.1%} of runs take over {duration(view.cell.pace_ms)}"
        yield "Deadlines", f"{missed}, instead of {baseline.missed_deadlines or 0:.1%}."
    lossless = best.exact and (not best.accuracy or (best.accuracy.error or 0) < _ROUNDING)
    limits = f". The limit is {' and '.join(view.cell.limits)}" if view.cell.limits else ""
    same = "the same outputs, to rounding" + ", on generated inputs" * (not view.cell.inputs)
    text = same if lossless else accuracy_text(best.accuracy) + limits
    yield "Accuracy", f"{text}."
    if view.cell.seeded_weights:
        yield "Caution", "The zoo's weights are seeded, not trained: take the flags, not the file."
    elif not lossless and not view.cell.inputs:
        yield "Caution", "Real inputs can lose far more. Give some with --samples before you ship."
    if best.size_mb and baseline.size_mb:
        differs = abs(best.size_mb / baseline.size_mb - 1) > 0.01
        instead = f" instead of {size_text(baseline.size_mb)}" * differs
        yield "Size", f"{size_text(best.size_mb)}{instead}."
    yield "Flags", short_flags((*view.cell.baseline_flags, *best.flags)) or "none"


def _speed(view: CellResult, best: Champion, baseline: Trial) -> Iterator[Line]:
    emulated = " (EMULATED: not a device's time)" * best.emulated
    ours = f"{duration(best.median_ms or 0)} on {best.target}{emulated}"
    if not (best.ratio and best.ratio_ci and best.median_ms):
        yield "Speed", f"{ours}."
        return
    objective, flags = view.cell.objective, (*view.cell.baseline_flags, *baseline.flags)
    other = f"the baseline with {short_flags(flags)}" if flags else "the original"
    gain, interval = gain_text(best.ratio, objective), interval_text(best.ratio_ci)
    if objective is Objective.LATENCY:
        before = duration(best.median_ms / best.ratio)
        yield "Speed", f"{gain} as {other} {interval}: {ours}, instead of {before}."
    else:
        low, high = map(speed_up, best.ratio_ci)
        yield "Gain", f"{gain} than {other}{f' {interval}' * (low != high)}."
        yield "Speed", f"{ours}, beside about {duration(baseline.median_ms or 0)}."


def _preflight(best: Champion, trial: Trial | None, baseline: Trial) -> str:
    said = [f"It is not measured, since {best.target} is emulated here."]
    if trial and trial.estimated_ms:
        said.append(f"The estimate for an X Elite is {estimate_text(trial.estimated_ms)}.")
    if trial and trial.cycle_ratio and trial is not baseline:
        said.append(f"The estimated cycles change by {change(trial.cycle_ratio)}.")
    if trial and (placed := trial.placement):
        on_cpu = placed.fallback_nodes
        rest = f"leaves {plural(on_cpu, 'node')} to the CPU" if on_cpu else "nothing falls back"
        said.append(f"It runs in {plural(placed.partitions, 'partition')}, and {rest}.")
    return " ".join(said)


def _missed(view: CellResult, best: Champion) -> Iterator[Line]:
    if view.cell.limits and best.accuracy and not best.accuracy.meets:
        yield "Limit", f"It is not shown to be met. {best.accuracy.reason or ''}".strip()


def _looser(view: CellResult, best: Champion) -> Iterator[Line]:
    """What a limit, or a looser one, would buy."""
    seen = (t for t in view.trials if t.hypothesis in view.cell.frontier or is_sure_gain(t))
    seen = (trial for trial in seen if set(trial.flags) != set(view.flags_of(best)))
    faster = [
        (trial.ratio, trial.accuracy)
        for trial in seen
        if trial.ratio and trial.ratio < (best.ratio or 0) * _WORTH_MENTIONING
        if trial.accuracy and not trial.accuracy.ruined
    ]
    if not faster:
        return
    # The most accurate of those that gain about the most.
    near = min(ratio for ratio, _ in faster) / _WORTH_MENTIONING
    ratio, accuracy = min((p for p in faster if p[0] <= near), key=lambda pair: pair[1].error or 0)
    real = "" if view.cell.inputs else ", and real inputs with --samples"
    if not view.cell.limits:
        how = f"Add --accuracy {_limit(accuracy)}"
    elif any(_is_beyond(accuracy, *limit) for limit in view.bounds.items()):
        how = "That takes a looser limit"
    elif view.cell.seeded_weights or not view.cell.inputs:
        how, real = "That takes trained weights and --samples, to show that it meets the limit", ""
    elif view.cell.untried:
        how, real = "It is not confirmed yet", ""
    else:
        how = "The samples do not show that it meets the limit: give more"
    is_sure = any(each.ratio_ci and each.accuracy == accuracy for each in view.champions)
    objective = view.cell.objective
    verb = "is" if objective in (Objective.LATENCY, Objective.SIZE) else "takes"
    gain = f"{verb} {'perhaps ' * (not is_sure)}{gain_text(ratio, objective)}"
    by_error = accuracy.error and ERROR in view.bounds
    price = f"an error of {accuracy.error:.2g}" if by_error else brief_accuracy(accuracy)
    yield "More", f"Another choice {gain}, at {price}. {how}{real}."


def _is_beyond(accuracy: Accuracy, metric: str, bound: float) -> bool:
    mean = accuracy.mean(metric)
    return mean is not None and (mean > bound if metric in CEILINGS else mean < bound)


def _limit(accuracy: Accuracy) -> str:
    """A round limit that it meets. Cosine flatters a classifier, so top-1 goes first."""
    if accuracy.wer is not None:
        high = accuracy.intervals.get(WER, (0, accuracy.wer))[1]
        return f"{WER}={min(1, max(0.01, math.ceil(high * 100) / 100)):g}"
    for metric in (TOP1, COSINE):
        if (mean := accuracy.mean(metric)) is not None:
            low = accuracy.intervals.get(metric, (mean, mean))[0]
            return f"{metric}={min(0.99, math.floor(low * 100) / 100):g}"
    return f"{ERROR}={2 * (accuracy.error or 0):.1g}"


def _other_target(other: Champion, best: Champion, objective: Objective) -> str:
    if other.median_ms is None or other.emulated:
        return f"{other.target} is emulated here, so its speed is not known."
    if not (other.in_turns and best.in_turns):
        misses = ", but is not accurate enough" * (not other.recommended)
        takes = f"{other.target} takes {duration(other.median_ms)}"
        return f"{takes}{misses}, timed apart from this one."
    judged = (other if other.in_turns.verdict else best).in_turns
    if judged and judged.verdict not in DIFFERENT:
        return f"Timed in turns with this one, {other.target} is not shown to differ."
    gain = gain_text(best.in_turns.ratio / other.in_turns.ratio, objective)
    than = "as" if objective is Objective.LATENCY else "than"
    return f"Timed in turns, this one is {gain} {than} the best on {other.target}."
