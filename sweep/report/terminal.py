"""A run's results for a terminal of 80 columns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sweep.errors import printable
from sweep.evaluate.status import BASELINE, CONTROL, FAULTS, SAFE_BASELINE, Status
from sweep.objective import Objective
from sweep.report import tradeoffs
from sweep.report.answer import bound, going_on
from sweep.report.conclusion import conclusions
from sweep.report.families import tokens_text
from sweep.report.screen import console, new_table, say, span
from sweep.report.shipping import GO_ON, NEXT, Answer
from sweep.results.cells import CellResult, cell_results
from sweep.results.records import Cell, Champion, Results, Trial
from sweep.results.wording.accuracy import accuracy_text, taken_for
from sweep.results.wording.gain import estimate_text, processor_price, short_flags
from sweep.results.wording.text import change, change_parts, duration, plural
from sweep.stats import DIFFERENT, Verdict
from sweep.targets.device import State

_LABEL_WIDTH = 10
_MOST_COMMANDS = 3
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


def print_results(results: Results, folder: PurePath | None = None) -> None:
    """With the run's `folder`, it ends with what to ship."""
    out, views = console(), [view for view in cell_results(results) if view.trials]
    absent = []
    for view in views:
        cell, first = view.cell, view.trials[0]
        if first.status is Status.UNAVAILABLE:
            absent.append(f"{cell.target} is unavailable. {first.reason}")
        elif (cell.error is None or cell.content is not None) and not view.was_not_begun:
            _print_cell(out, view, comparing=results.run.kind == "compare")
    _print_overview(out, [view for view in views if not view.frontier])
    out.print()
    say(out, (*dict.fromkeys(absent), *results.run.warnings, *_closing(results)))
    found = conclusions(results, folder) if folder else []
    if not (results.run.complete or any(GO_ON in dict(answer.lines) for answer in found)):
        out.print(printable(f" This run is not complete. {going_on(results.run)}"), soft_wrap=True)
    if folder:
        out.print(printable(f"Results and report.html: {folder}"), soft_wrap=True)
    for answer in found:
        _print_answer(out, answer)


def _print_cell(out: Console, view: CellResult, comparing: bool) -> None:
    cell, trials = view.cell, view.trials
    out.print()
    out.print(Text.assemble((printable(view.title), "bold"), _labels(cell, trials)))
    say(out, (f"Warning: {warning}" for warning in cell.warnings), "yellow")
    shared = [note for note in trials[0].notes if trials[0].hypothesis == BASELINE]
    shared += taken_for(trial.accuracy for trial in trials)
    if view.frontier:
        out.print(tradeoffs.frontier_table(view))
        say(
            out, (*tradeoffs.frontier_legend(view), *_setbacks(trials), *cell.notes, *shared), "dim"
        )
        return
    trials = tuple(trial for trial in trials if not trial.search) or trials
    out.print(_table(trials))
    say(out, _rates(cell, trials))
    if comparing:
        out.print()
        out.print(tradeoffs.costs_table(trials))
        say(out, tradeoffs.costs_legend(trials), "dim")
    say(out, (*_explanations(trials, shared), *cell.notes, *shared), "dim")
    for trial in [trial for trial in trials if trial.explain][:_MOST_COMMANDS]:
        command = printable(f" More on {trial.hypothesis}: {trial.explain}")
        out.print(Text(command, "dim"), soft_wrap=True)
    say(out, (_champion(view, each) for each in view.champions), "bold")


def _print_answer(out: Console, answer: Answer) -> None:
    out.print()
    out.print(Text(printable(f"{answer.model}: {answer.advice}"), "bold"))
    if answer.folder:  # On a line of its own, unbroken, to be copied.
        out.print(Text(printable(f" {answer.folder}"), "bold green"), soft_wrap=True)
    for label, text in answer.lines:
        if label in (GO_ON, NEXT):  # Their commands are unbroken too.
            out.print(printable(f" {label:{_LABEL_WIDTH}}{text}"), soft_wrap=True)
        else:
            say(out, [f"{label:{_LABEL_WIDTH}}{text}"], indent=_LABEL_WIDTH + 1)


def _rates(cell: Cell, trials: Sequence[Trial]) -> Iterator[str]:
    timed = (t for t in trials if t.hypothesis != CONTROL and not t.emulated)
    if rates := [
        f"{t.hypothesis} {rate}" for t in timed if (rate := tokens_text(cell, t.median_ms))
    ]:
        yield f"A run makes {plural(cell.tokens or 0, 'new token')}: {'; '.join(rates)}."


def _setbacks(trials: Sequence[Trial]) -> Iterator[str]:
    """Of a search's many trials, those that were pruned or that went wrong."""
    for trial in trials:
        if trial.pruned_by and trial.status is Status.SKIPPED:
            yield f"Skipped {trial.hypothesis}: {trial.reason}"
        elif trial.status in FAULTS and trial.flags:
            said = " ".join(filter(None, (trial.reason, trial.cause)))
            outcome = tradeoffs.OUTCOMES[trial.status]
            yield f"The trial of {short_flags(trial.flags)} {outcome}. {said}"


def _labels(cell: Cell, trials: Sequence[Trial]) -> str:
    labels = [f"baseline {short_flags(cell.baseline_flags)}"] if cell.baseline_flags else []
    if cell.device and cell.device.state is State.EMULATED:
        timed = any(trial.status is Status.TIMED for trial in trials)
        labels.append("EMULATED: not device times" if timed else "emulated preflight, no latency")
    if cell.objective is not Objective.LATENCY:
        labels.append(f"changes and verdicts are of {cell.objective.noun}")
    labels += [f"a run every {duration(cell.pace_ms)}"] if cell.pace_ms else []
    labels += ["seeded weights"] * cell.seeded_weights
    return printable(f" ({'; '.join(labels)})") if labels else ""


def _table(trials: Sequence[Trial]) -> Table:
    statuses = {trial.status for trial in trials}
    if Status.TIMED in statuses:
        table, row = new_table("Hypothesis", "Median", "Change", "95% interval", "Verdict"), _timed
    elif Status.ESTIMATED in statuses:
        titles = "Partitions", "On CPU", "Error", "Cycles", "Estimate", "Status"
        table, row = new_table("Hypothesis", *titles), _estimated
    else:
        table, row = new_table("Hypothesis", "Flags", "Status"), _listed
    for trial in trials:
        word = trial.verdict or trial.status
        unconfirmed = trial.verdict in DIFFERENT and not trial.confirmed
        mark = " (unconfirmed)" if unconfirmed else ""
        shown = "" if word is Status.TIMED else word + mark
        shown = bound(trial.verdict, trial.ratio_ci, trial.voided) or shown
        table.add_row(
            *map(printable, (trial.hypothesis, *row(trial))), Text(shown, _STYLES.get(word, ""))
        )
    return table


def _timed(trial: Trial) -> tuple[str, ...]:
    ratio = trial.ratio if trial.verdict else None
    return (
        duration(trial.median_ms) if trial.median_ms is not None else "",
        change_parts(ratio, trial.ratio_ci)[0] if ratio else "",
        _interval(trial.ratio_ci),
    )


def _estimated(trial: Trial) -> tuple[str, ...]:
    placed = trial.placement
    return (
        str(placed.partitions) if placed else "",
        str(sum(placed.fallback_ops.values())) if placed else "",
        f"{trial.output_error:.2g}" if trial.output_error is not None else "",
        change(trial.cycle_ratio) if trial.cycle_ratio and trial.hypothesis != BASELINE else "",
        estimate_text(trial.estimated_ms),
    )


def _listed(trial: Trial) -> tuple[str, ...]:
    return (short_flags(trial.flags),)


def _interval(ends: tuple[float, float] | None) -> str:
    if ends is None:
        return ""
    low, high = ends
    if high >= 1000 * low:
        return "too wide"
    return f"{low:.3g}x to {high:.3g}x" if high >= 3 else f"{change(low)} to {change(high)}"


def _explanations(trials: Sequence[Trial], shared: Sequence[str]) -> Iterator[str]:
    """Nothing is said twice: trials with the same thing to say share a line."""
    names: dict[str, list[str]] = defaultdict(list)
    for trial in trials:
        own = " ".join(filter(None, (trial.reason, *_facts(trial, trials[0]), trial.cause)))
        for text in (own, *(note for note in trial.notes if note not in shared)):
            names[text] += [trial.hypothesis] * (trial.hypothesis not in names[text])
    lines = defaultdict(list)
    for text in filter(None, names):
        lines[", ".join(names[text])].append(text)
    return (f"{who}: {' '.join(texts)}" for who, texts in lines.items())


def _facts(trial: Trial, baseline: Trial) -> Iterator[str]:
    if trial.forced:
        yield f"It was forced against {trial.pruned_by}."
    if trial.hypothesis == SAFE_BASELINE:
        yield f"The others are compared with this one, which has {short_flags(trial.flags)}."
    if (
        trial is baseline
        and trial.placement
        and trial.placement.fallback_ops
        and not (trial.reason or trial.cause)
    ):
        yield f"On the CPU: {trial.placement.describe_fallback()}."
    loss, usual = trial.precision_loss, baseline.precision_loss or 0.0
    if loss is not None and (trial is baseline or abs(loss - usual) > usual / 4):
        cost = accuracy_text(trial.accuracy) if trial.accuracy else f"error {loss:.2g}"
        yield f"It scores {cost}."
    usual_reason = baseline.accuracy.reason if baseline.accuracy else None
    if trial.accuracy and trial.accuracy.reason not in (None, usual_reason):
        yield trial.accuracy.reason or ""
    if trial.verdict and trial.flags and (price := processor_price(trial, baseline)):
        yield price
    if trial.missed_deadlines is not None:
        yield f"It missed {trial.missed_deadlines:.1%} of its deadlines."
    if trial.energy_mj is not None:
        yield f"It takes {trial.energy_mj:.3g} mJ a run, over the idle machine."
    if trial.ratio_to_opset:
        yield f"That is {change(trial.ratio_to_opset)} against its opset alone."


def _champion(view: CellResult, champion: Champion) -> str:
    if not champion.flags:
        return "Best: the baseline."
    ratio, ends = champion.ratio, champion.ratio_ci
    gain = f", {change(ratio)} ({_interval(ends)})" if ratio and ends else ""
    if champion.exact or champion is view.champions[0]:
        return f"Best: {short_flags(champion.flags)}{gain}."
    loss = champion.precision_loss
    cost = "outputs not checked" if loss is None else f"relative error {loss:.2g}"
    return f"Best if inexact ({cost}): {short_flags(champion.flags)}{gain}."


def _print_overview(out: Console, views: Sequence[CellResult]) -> None:
    """Each model's targets side by side: the baseline's figures, and the champion's change."""
    table = new_table("Model", "Target", "Median", "p90", "p99", "CPU", "Create", "MB", "Best")
    for view in views:
        lead = next((trial for trial in view.trials if trial.status is Status.TIMED), None)
        if lead and lead.p90_ms is not None and not lead.emulated:
            best = next((c.ratio for c in view.champions[:1] if c.ratio_ci), None)
            times = lead.median_ms, lead.p90_ms, lead.p99_ms, lead.cpu_ms, lead.create_ms
            table.add_row(
                *map(printable, (lead.model, lead.target)),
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
        yield f"The budget left {plural(left, 'trial')} untried."
    estimates_s: dict[str, float] = defaultdict(float)
    for cell in (cell for cell in results.cells if cell.estimate_s):
        estimates_s[cell.target] += cell.estimate_s or 0
    if estimates_s:
        each = ", ".join(f"{target} {span(seconds)}" for target, seconds in estimates_s.items())
        yield (
            f"Estimated time: {span(sum(estimates_s.values()))} ({each}), from each model's "
            "speed on this CPU. No-ops shorten it, and differences to confirm lengthen it."
        )
