"""A run's results for a terminal of 80 columns."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweep.report.answer import bound
from sweep.report.text import change, console, duration, printable
from sweep.results.records import BASELINE, SAFE_BASELINE, Cell, Champion, Results, Status, Trial
from sweep.stats import DIFFERENT, Verdict
from sweep.targets.device import State

_WIDEST = 100
_STYLES = {
    Verdict.FASTER: "bold green",
    Verdict.SLOWER: "bold red",
    Status.WRONG_OUTPUT: "bold red",
    Status.FAILED: "red",
    Status.CRASHED: "red",
    Status.TIMEOUT: "red",
    Status.SKIPPED: "dim",
    Status.NO_OP: "dim",
}

Key = tuple[str, str]


def print_results(results: Results) -> None:
    out = console()
    trials: dict[Key, list[Trial]] = defaultdict(list)
    champions: dict[Key, list[Champion]] = defaultdict(list)
    for trial in results.trials:
        trials[trial.model, trial.target].append(trial)
    for champion in results.champions:
        champions[champion.model, champion.target].append(champion)
    cells = {(cell.model, cell.target): cell for cell in results.cells}
    absent: dict[str, str] = {}
    for key, own in trials.items():
        cell = cells.get(key) or Cell(model=key[0], target=key[1])
        if own[0].status is Status.UNAVAILABLE:
            absent.setdefault(f"{cell.target} is unavailable. {own[0].reason}", cell.target)
        elif cell.error is None or cell.content is not None:
            _print_cell(out, cell, own, champions[key])
    _print_overview(out, trials, champions)
    out.print()
    _say(out, (*absent, *results.run.warnings, *_closing(results)))


def _print_cell(
    out: Console, cell: Cell, trials: Sequence[Trial], champions: Sequence[Champion]
) -> None:
    out.print()
    out.print(
        Text.assemble((printable(f"{cell.model} on {cell.target}"), "bold"), _labels(cell, trials))
    )
    _say(out, (f"Warning: {warning}" for warning in cell.warnings), "yellow")
    out.print(_table(trials))
    shared = [note for note in trials[0].notes if trials[0].hypothesis == BASELINE]
    _say(out, _explanations(trials, shared), "dim")
    _say(out, (*cell.notes, *shared), "dim")
    _say(out, map(_champion, champions), "bold")


def _labels(cell: Cell, trials: Sequence[Trial]) -> str:
    labels = ["baseline " + " ".join(cell.baseline_flags)] if cell.baseline_flags else []
    if cell.device and cell.device.state is State.EMULATED:
        timed = any(trial.status is Status.TIMED for trial in trials)
        labels.append("EMULATED: not device times" if timed else "emulated preflight, no latency")
    labels += ["seeded weights"] * cell.seeded_weights
    return printable(f" ({'; '.join(labels)})") if labels else ""


def _new_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), safe_box=True)
    table.add_column(first, overflow="fold")
    for title in others:
        left = title in ("Verdict", "Status", "Flags", "Target")
        table.add_column(title, justify="left" if left else "right", overflow="fold")
    return table


def _table(trials: Sequence[Trial]) -> Table:
    statuses = {trial.status for trial in trials}
    if Status.TIMED in statuses:
        table, row = _new_table("Hypothesis", "Median", "Change", "95% interval", "Verdict"), _timed
    elif Status.ESTIMATED in statuses:
        titles = "Partitions", "On CPU", "Error", "Cycles", "Status"
        table, row = _new_table("Hypothesis", *titles), _estimated
    else:
        table, row = _new_table("Hypothesis", "Flags", "Status"), _listed
    for trial in trials:
        word = trial.verdict or trial.status
        unconfirmed = trial.verdict in DIFFERENT and not trial.confirmed
        mark = " (unconfirmed)" if unconfirmed else ""
        shown = "" if word is Status.TIMED else word + mark
        shown = bound(trial.verdict, trial.ratio_ci, trial.reason) or shown
        table.add_row(
            *map(printable, (trial.hypothesis, *row(trial))), Text(shown, _STYLES.get(word, ""))
        )
    return table


def _timed(trial: Trial) -> tuple[str, ...]:
    ratio = trial.ratio if trial.verdict else None
    return (
        duration(trial.median_ms) if trial.median_ms is not None else "",
        change(ratio) if ratio else "",
        _interval(trial.ratio_ci),
    )


def _estimated(trial: Trial) -> tuple[str, ...]:
    placed = trial.placement
    return (
        str(placed.partitions) if placed else "",
        str(sum(placed.fallback_ops.values())) if placed else "",
        f"{trial.output_error:.2g}" if trial.output_error is not None else "",
        change(trial.cycle_ratio) if trial.cycle_ratio and trial.hypothesis != BASELINE else "",
    )


def _listed(trial: Trial) -> tuple[str, ...]:
    return (" ".join(trial.flags),)


def _interval(ends: tuple[float, float] | None) -> str:
    if ends is None:
        return ""
    low, high = ends
    if high >= 1000 * low:
        return "too wide"
    return f"{low:.3g}x to {high:.3g}x" if high >= 3 else f"{change(low)} to {change(high)}"


def _explanations(trials: Sequence[Trial], shared: Sequence[str]) -> Iterator[str]:
    """Trials with the same thing to say share a line."""
    names: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        said = [trial.reason or "", *(note for note in trial.notes if note not in shared)]
        said += _facts(trial, trials[0])
        if text := " ".join(filter(None, said)):
            names[text].append(trial.hypothesis)
    return (f"{', '.join(who)}: {text}" for text, who in names.items())


def _facts(trial: Trial, baseline: Trial) -> Iterator[str]:
    if trial.forced:
        yield f"Forced against {trial.pruned_by}."
    if trial.hypothesis == SAFE_BASELINE:
        yield f"The baseline with {' '.join(trial.flags)}; the others are compared with it."
    if trial is baseline and trial.placement and trial.placement.fallback_ops and not trial.reason:
        yield f"On the CPU: {trial.placement.describe_fallback()}."
    loss, usual = trial.precision_loss, baseline.precision_loss or 0.0
    if loss is not None and (trial is baseline or abs(loss - usual) > usual / 4):
        yield f"Its precision costs a relative error of {loss:.2g}."
    if trial.ratio_to_opset:
        yield f"{change(trial.ratio_to_opset)} against its opset alone."


def _champion(champion: Champion) -> str:
    if not champion.flags:
        return "Best: the baseline."
    gain = (
        f", {change(champion.ratio)} ({_interval(champion.ratio_ci)})" if champion.ratio_ci else ""
    )
    if champion.exact:
        return f"Best: {' '.join(champion.flags)}{gain}."
    loss = champion.precision_loss
    cost = "outputs not checked" if loss is None else f"relative error {loss:.2g}"
    return f"Best if inexact ({cost}): {' '.join(champion.flags)}{gain}."


def _print_overview(
    out: Console, trials: dict[Key, list[Trial]], champions: dict[Key, list[Champion]]
) -> None:
    """Each model's targets side by side: the baseline's figures, and the champion's change."""
    table = _new_table("Model", "Target", "Median", "p90", "p99", "CPU", "Create", "MB", "Best")
    for key, own in trials.items():
        lead = next((trial for trial in own if trial.status is Status.TIMED), None)
        if lead and lead.p90_ms is not None and not lead.emulated:
            best = next((c.ratio for c in champions[key] if c.exact and c.ratio_ci), None)
            times = lead.median_ms, lead.p90_ms, lead.p99_ms, lead.cpu_ms, lead.create_ms
            table.add_row(
                *map(printable, key),
                *(f"{ms or 0:.3g}" if (ms or 0) < 1000 else f"{ms:.0f}" for ms in times),
                f"{lead.peak_memory_mb or 0:.0f}",
                change(best) if best else "-",
            )
    if table.row_count:
        out.print()
        out.print(Text("Baselines by target (times in ms)", "bold"))
        out.print(table)


def _closing(results: Results) -> Iterator[str]:
    for news in results.learned:
        yield f"Learned {news.finding} ({news.status}): {news.summary}"
    for alarm in results.alarms:
        yield f"{'ALARM' if alarm.confirmed else 'Note'}: {alarm.summary}"
    if left := sum(len(cell.left_by_budget) for cell in results.cells):
        yield f"The budget left {left} trial(s) untried."
    if estimate_s := sum(cell.estimate_s or 0 for cell in results.cells):
        yield (
            f"Estimated time: {_span(estimate_s)}, from each model's speed on this CPU. "
            "No-ops shorten it, and differences to confirm lengthen it."
        )
    if not results.run.complete:
        yield "This run is not complete. `sweep run --resume` goes on with it."


def _span(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _say(out: Console, lines: Iterable[str], style: str = "") -> None:
    for line in lines:
        wrapped = textwrap.fill(
            printable(line),
            min(out.width, _WIDEST),
            initial_indent=" ",
            subsequent_indent="   ",
            break_on_hyphens=False,
        )
        out.print(Text(wrapped, style))
