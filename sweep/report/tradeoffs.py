"""Tables of what speed costs: a search's frontier, and the files of a comparison."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.table import Table

from sweep.evaluate.status import CONTROL, FAULTS, Status
from sweep.objective import Objective
from sweep.report.answer import flags_text
from sweep.report.screen import span, table_of
from sweep.results.cells import CellResult
from sweep.results.records import Trial
from sweep.results.wording.accuracy import accuracy_columns, basis
from sweep.results.wording.gain import estimate_text, size_text, speed_up
from sweep.results.wording.text import change, plural

OUTCOMES = {
    Status.NO_OP: "changed nothing",
    Status.SKIPPED: "skipped",
    **dict.fromkeys(FAULTS, "failed"),
    Status.WRONG_OUTPUT: "gave wrong outputs",
}


def frontier_table(view: CellResult) -> Table:
    """Without the columns that say nothing, to leave room for the flags."""
    metrics = {metric: "" for trial in view.frontier for metric in accuracy_columns(trial.accuracy)}
    recommended = {best.hypothesis for best in view.champions if best.recommended}
    rows = [
        {
            "": ">" * (t.hypothesis in recommended) + "~" * _is_rough(view, t),
            **_speed(view, t),
            **metrics | accuracy_columns(t.accuracy),
            "Size": _size(t.size_mb),
            "Flags": flags_text(view.fewest_flags(t)),
        }
        for t in view.frontier
    ]
    titles = [title for title in rows[0] if not title or any(row[title] for row in rows)]
    table = table_of([{title: row[title] for title in titles} for row in rows])
    for column in table.columns[:-1]:
        column.no_wrap = True
    for row, trial in zip(table.rows, view.frontier, strict=True):
        row.style = "bold" if trial.hypothesis in recommended else None
    return table


def frontier_legend(view: CellResult) -> Iterator[str]:
    trials = [trial for trial in view.trials[1:] if trial.hypothesis != CONTROL]
    outcomes = Counter(OUTCOMES[trial.status] for trial in trials if trial.status in OUTCOMES)
    which = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items())
    yield (
        f"It took {span(view.cell.wall_s)} to look at {plural(len(trials), 'configuration')}"
        f"{f' ({which})' * bool(which)}. "
        "These are the best at each accuracy; > marks the one that is recommended."
    )
    if not view.cell.inputs:
        yield "Accuracy is on generated inputs."
    if any(_is_rough(view, trial) for trial in view.frontier):
        yield "~ marks figures from the search, which are not confirmed."


def _is_rough(view: CellResult, trial: Trial) -> bool:
    return trial is not view.baseline and not (trial.search and trial.search.upheld)


def _speed(view: CellResult, trial: Trial) -> dict[str, str]:
    if any(each.median_ms for each in view.frontier):
        title = "Speed" if view.cell.objective is Objective.LATENCY else "Gain"
        return {title: speed_up(trial.ratio or 1)}
    on_cpu = trial.placement.fallback_nodes if trial.placement else 0
    return {
        "On CPU": str(on_cpu or ""),
        "Cycles": change(trial.cycle_ratio) if trial.cycle_ratio and trial.flags else "",
        "Estimate": estimate_text(trial.estimated_ms),
    }


def costs_table(trials: Sequence[Trial]) -> Table:
    rows = [
        {"Model": t.hypothesis, "Size": _size(t.size_mb), "Memory": _size(t.peak_memory_mb)}
        | accuracy_columns(t.accuracy)
        for t in trials
        if t.hypothesis != CONTROL
    ]
    return table_of(rows)


def costs_legend(trials: Sequence[Trial]) -> Iterator[str]:
    for text in dict.fromkeys(basis(trial.accuracy) for trial in trials if trial.accuracy):
        yield f"Accuracy is against the first model, {text}."


def _size(size_mb: float | None) -> str:
    return size_text(size_mb) if size_mb else ""
