"""The answer for each model: which folder to ship and what that gains, or why to keep it."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath, PurePosixPath

from sweep.check.accuracy.limits import COSINE, ERROR, TOP1
from sweep.check.accuracy.record import Accuracy
from sweep.flags.parse import changes_graph
from sweep.objective import Objective
from sweep.report.accuracy import accuracy_text, brief_accuracy
from sweep.report.answer import REFERENCES, CellView
from sweep.report.families import Won, elsewhere, everywhere, for_all_sizes, size_of, tokens_text
from sweep.report.gain import amount, gain_text, processor_price, short_flags, size_text, speed_up
from sweep.report.text import change, duration
from sweep.results.records import Champion, Ending, Trial
from sweep.stats import Verdict

Line = tuple[str, str]
_WORTH_MENTIONING = 0.9
_ROUNDING = 1e-4
_UNFINISHED = {
    Ending.OUT_OF_TIME: "The budget ended before the search did. Add --resume to go on.",
    Ending.INTERRUPTED: "The search was interrupted. Add --resume to go on.",
    Ending.DEVICE_FAILED: "The device stopped working. Check `sweep doctor`, then add --resume.",
}


@dataclass(frozen=True)
class Answer:
    model: str
    advice: str
    folder: str | None
    """What to ship."""
    lines: tuple[Line, ...]


def answers(views: Sequence[CellView], run_folder: PurePath, threshold: float) -> list[Answer]:
    """For each model that has a champion; for each of its sizes, unless one folder serves all."""
    families: dict[str, dict[str, list[Won]]] = defaultdict(lambda: defaultdict(list))
    for view in views:
        sizes = families[view.cell.family or view.cell.model]
        sizes[view.cell.model] += [(view, best) for best in view.recommended]
    return [
        answer
        for sizes in families.values()
        for answer in _of_family(
            [sorted(found, key=lambda pair: _rank(*pair)) for found in sizes.values()],
            run_folder,
            threshold,
        )
    ]


def _of_family(sizes: list[list[Won]], run_folder: PurePath, threshold: float) -> Iterator[Answer]:
    """Each size has its targets, the best first."""
    ranked = [found for found in sizes if found]
    leaders = [found[0] for found in ranked]
    one_target = len({best.target for _, best in leaders}) == 1
    whole = len(ranked) == len(sizes) > 1 and one_target
    whole = whole and not any(_misses(best) for _, best in leaders)
    if whole and (common := for_all_sizes(leaders, threshold)):
        answer = _answer(ranked[leaders.index(common)], run_folder)
        yield _at_every_size(answer, common, leaders)
        return
    for found in ranked:
        answer, target = _answer(found, run_folder), found[0][1].target
        family = [won for each in ranked for won in each if won[1].target == target]
        lines = (("Sizes", text) for text in elsewhere(found[0], family, threshold))
        yield replace(answer, lines=(*answer.lines, *lines))


def _at_every_size(answer: Answer, common: Won, family: Sequence[Won]) -> Answer:
    view, best = common
    endings = (each.cell.search for each, _ in family)
    lines = [
        ("Figures", f"at {size_of(view.cell)}, unless another size is named."),
        *answer.lines,
        *(("Sizes", text) for text in everywhere(common, family)),
        *(("Note", _UNFINISHED[ending]) for ending in endings if ending in _UNFINISHED),
    ]
    advice = f"{answer.advice}, for every size"
    return Answer(view.cell.family or best.model, advice, answer.folder, (*dict.fromkeys(lines),))


def _misses(best: Champion) -> bool:
    return best.accuracy is not None and best.accuracy.meets is False


def _rank(view: CellView, best: Champion) -> tuple[bool, bool, float]:
    objective, baseline = view.cell.objective, view.baseline
    usual = amount(baseline, objective) if baseline else None
    own = best.median_ms if objective is Objective.LATENCY else usual and usual * (best.ratio or 1)
    return _misses(best), best.emulated, own or math.inf


def _answer(found: Sequence[Won], run_folder: PurePath) -> Answer:
    (view, best), others = found[0], found[1:]
    endings = dict.fromkeys(each.cell.search for each, _ in found)
    rate = None if best.emulated else tokens_text(view.cell, best.median_ms)
    rest = [
        *([("Rate", f"{rate}.")] if rate else []),
        *(("Limit", text) for text in _missed(best)),
        *(("More", text) for text in _looser(view, best)),
        *(("Also", _other_target(other)) for _, other in others),
        *(("Note", _UNFINISHED[ending]) for ending in endings if ending in _UNFINISHED),
    ]
    is_new = best.flags or best.emulated or any(map(changes_graph, view.cell.baseline_flags))
    if not (is_new and best.path and view.baseline):
        advice = f"keep what you have, on {best.target}"
        return Answer(best.model, advice, None, (("Speed", _no_gain(view, best)), *rest))
    folder = run_folder.joinpath(*PurePosixPath(best.path).parts[:2])
    advice = f"try this folder on a real {best.target}" if best.emulated else "ship this folder"
    if view.cell.seeded_weights and not best.emulated:
        advice = "use the flags of this folder"
    if _misses(best):
        advice = "nothing is shown to meet the limit; this folder is the best that is left"
    return Answer(best.model, advice, str(folder), (*_gains(view, best, view.baseline), *rest))


def _no_gain(view: CellView, best: Champion) -> str:
    within = "within the limit" if view.cell.limits else "with the same outputs"
    median = f"{duration(best.median_ms)}. " if best.median_ms else ""
    if all(trial.hypothesis in REFERENCES for trial in view.trials):
        return f"{median}Only the baseline was timed."
    objective = view.cell.objective
    better = "be faster" if objective is Objective.LATENCY else f"cut the {objective.noun}"
    return f"{median}Nothing that was tried is confirmed to {better} {within}."


def _gains(view: CellView, best: Champion, baseline: Trial) -> Iterator[Line]:
    trial = next((t for t in view.trials if t.hypothesis == best.hypothesis), None)
    if fault := view.baseline_fault:
        yield "Why", f"The model as given does not work here. {fault.reason}"
    if best.ratio is None:
        yield "Speed", _preflight(best, trial)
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


def _speed(view: CellView, best: Champion, baseline: Trial) -> Iterator[Line]:
    emulated = " (EMULATED: not a device's time)" * best.emulated
    ours = f"{duration(best.median_ms or 0)} on {best.target}{emulated}"
    if not (best.ratio and best.ratio_ci and best.median_ms):
        yield "Speed", f"{ours}."
        return
    objective, flags = view.cell.objective, (*view.cell.baseline_flags, *baseline.flags)
    other = f"the baseline ({short_flags(flags)})" if flags else "the original"
    low, high = map(speed_up, reversed(best.ratio_ci))
    gain, interval = gain_text(best.ratio, objective), f"(95% interval {low} to {high})"
    if objective is Objective.LATENCY:
        before = duration(best.median_ms / best.ratio)
        yield "Speed", f"{gain} as {other} {interval}: {ours}, instead of {before}."
    else:
        yield "Gain", f"{gain} than {other}{f' {interval}' * (low != high)}."
        yield "Speed", f"{ours}, beside about {duration(baseline.median_ms or 0)}."


def _preflight(best: Champion, trial: Trial | None) -> str:
    facts = []
    if trial and (placed := trial.placement):
        on_cpu = sum(placed.fallback_ops.values())
        facts.append(f"{placed.partitions} partition(s), {on_cpu} node(s) on the CPU")
    if trial and trial.cycle_ratio and trial.flags:
        facts.append(f"estimated cycles {change(trial.cycle_ratio)}")
    elif trial and trial.cycles is None:
        facts.append("the compiler gave no estimate of cycles")
    return f"not measured, since {best.target} is emulated here. {'; '.join(facts)}."


def _missed(best: Champion) -> Iterator[str]:
    if best.accuracy and best.accuracy.meets is False:
        yield f"It is not shown to be met. {best.accuracy.reason}"


def _looser(view: CellView, best: Champion) -> Iterator[str]:
    """What a limit, or a looser one, would buy."""
    seen = (t for t in view.trials if t.hypothesis in view.cell.frontier or _is_sure_gain(t))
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
    elif _is_beyond(accuracy, view.cell.limits):
        how = "That takes a looser limit"
    elif view.cell.search in _UNFINISHED:
        how, real = "It is not confirmed yet", ""
    else:
        how = "The samples do not show that it meets the limit: give more"
    gain = gain_text(ratio, view.cell.objective)
    yield f"Perhaps {gain} at {brief_accuracy(accuracy)}. {how}{real}."


def _is_beyond(accuracy: Accuracy, limits: Sequence[str]) -> bool:
    for metric, _, bound in (limit.rpartition("=") for limit in limits):
        mean = accuracy.mean(metric)
        if mean is not None and (mean > float(bound) if metric == ERROR else mean < float(bound)):
            return True
    return False


def _is_sure_gain(trial: Trial) -> bool:
    return trial.verdict is Verdict.FASTER and trial.confirmed


def _limit(accuracy: Accuracy) -> str:
    """A round limit that it meets. Cosine flatters a classifier, so top-1 goes first."""
    for metric in (TOP1, COSINE):
        if (mean := accuracy.mean(metric)) is not None:
            low = accuracy.intervals.get(metric, (mean, mean))[0]
            return f"{metric}={min(0.99, math.floor(low * 100) / 100):g}"
    return f"{ERROR}={2 * (accuracy.error or 0):.1g}"


def _other_target(best: Champion) -> str:
    if best.median_ms is None or best.emulated:
        return f"{best.target} is emulated here, so its speed is not known."
    misses = ", but misses the limit" * _misses(best)
    return f"{best.target} takes {duration(best.median_ms)}{misses}, timed apart from this one."
