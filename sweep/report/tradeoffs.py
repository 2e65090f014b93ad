"""Tables of what speed costs: a search's frontier, and the files of a comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.table import Table

from sweep.errors import printable
from sweep.evaluate.status import CONTROL, FAULTS, Status
from sweep.objective import Objective
from sweep.report.screen import new_table, span
from sweep.results.cells import CellResult
from sweep.results.records import Trial
from sweep.results.wording.accuracy import accuracy_columns, basis
from sweep.results.wording.gain import estimate_text, short_flags, size_text, speed_up
from sweep.results.wording.text import change

_OUTCOMES = {
    Status.NO_OP: "changed nothing",
    Status.SKIPPED: "skipped",
    **dict.fromkeys(FAULTS, "failed"),
    Status.WRONG_OUTPUT: "gave wrong outputs",
}


def frontier_table(view: CellResult) -> Table:
    trials, timed = view.frontier, any(trial.median_ms for trial in view.frontier)
    metrics = _metrics(trials)
    gain = "Speed" if view.cell.objective is Objective.LATENCY else "Gain"
    speed = (gain,) if timed else ("On CPU", "Cycles", "Estimate")
    table = new_table("", *speed, *metrics, "Size", "Flags")
    for trial in trials:
        figures = accuracy_columns(trial.accuracy)
        best = any(c.recommended and c.hypothesis == trial.hypothesis for c in view.champions)
        row = (
            ">" * best,
            *((_speed(view, trial),) if timed else _placed(view, trial)),
            *(figures.get(metric, "") for metric in metrics),
            size_text(trial.size_mb) if trial.size_mb else "",
            short_flags(trial.flags) or "the baseline",
        )
        table.add_row(*map(printable, row), style="bold" if best else None)
    return table


def frontier_legend(view: CellResult) -> Iterator[str]:
    trials = [trial for trial in view.trials[1:] if trial.hypothesis != CONTROL]
    outcomes = Counter(_OUTCOMES[trial.status] for trial in trials if trial.status in _OUTCOMES)
    which = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    yield (
        f"{len(trials)} configuration(s) in {span(view.cell.wall_s)}{f' ({which})' * bool(which)}. "
        "These are the best at each accuracy; > marks the one that is recommended."
    )
    if not view.cell.inputs:
        yield "Accuracy is on generated inputs."
    if any(_is_rough(view, trial) for trial in view.frontier):
        yield "~ marks figures from the search, which are not confirmed."


def _is_rough(view: CellResult, trial: Trial) -> bool:
    return trial is not view.baseline and not (trial.search and trial.search.upheld)


def _speed(view: CellResult, trial: Trial) -> str:
    return "~" * _is_rough(view, trial) + speed_up(trial.ratio or 1)


def _placed(view: CellResult, trial: Trial) -> tuple[str, ...]:
    on_cpu = sum(trial.placement.fallback_ops.values()) if trial.placement else 0
    cycles = change(trial.cycle_ratio) if trial.cycle_ratio and trial.flags else ""
    return "~" * _is_rough(view, trial) + str(on_cpu), cycles, estimate_text(trial.estimated_ms)


def costs_table(trials: Sequence[Trial]) -> Table:
    files = [trial for trial in trials if trial.hypothesis != CONTROL]
    metrics = _metrics(files)
    table = new_table("Model", "Size", "Memory", *metrics)
    for trial in files:
        figures = accuracy_columns(trial.accuracy)
        sizes = (size_text(mb) if mb else "" for mb in (trial.size_mb, trial.peak_memory_mb))
        row = trial.hypothesis, *sizes, *(figures.get(metric, "") for metric in metrics)
        table.add_row(*map(printable, row))
    return table


def costs_legend(trials: Sequence[Trial]) -> Iterator[str]:
    for text in dict.fromkeys(basis(trial.accuracy) for trial in trials if trial.accuracy):
        yield f"Accuracy is against the first model, {text}."


def _metrics(trials: Sequence[Trial]) -> list[str]:
    return list(dict.fromkeys(metric for t in trials for metric in accuracy_columns(t.accuracy)))
