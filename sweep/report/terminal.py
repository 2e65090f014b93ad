"""A run's results for a terminal of 80 columns."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from rich.table import Table
from rich.text import Text

from sweep.errors import printable
from sweep.evaluate.status import BASELINE, CONTROL, FAULTS, SAFE_BASELINE, Status
from sweep.grouping import grouped
from sweep.objective import Objective
from sweep.report import tradeoffs
from sweep.report.answer import bound, going_on, is_unconfirmed
from sweep.report.conclusion import conclusions
from sweep.report.families import tokens_text
from sweep.report.screen import Row, console, say, span, table_of, write_whole
from sweep.report.shipping import GO_ON, NEXT, Answer
from sweep.results.cells import CellResult, cell_results
from sweep.results.records import Cell, Champion, Results, Trial
from sweep.results.wording.accuracy import accuracy_text, taken_for
from sweep.results.wording.gain import estimate_text, processor_price, short_flags
from sweep.results.wording.text import change, change_parts, duration, plural
from sweep.stats import Verdict
from sweep.targets.device import State

_LABEL_WIDTH = 10
_MOST_COMMANDS = 3
_STYLES: dict[str, str] = {
    Verdict.FASTER: "bold green",
    Verdict.SLOWER: "bold red",
    **dict.fromkeys(FAULTS, "red"),
    Status.WRONG_OUTPUT: "bold red",
    Status.SKIPPED: "dim",
    Status.NO_OP: "dim",
}


def print_results(results: Results, folder: PurePath | None = None) -> None:
    """With the run's `folder`, it ends with what to ship."""
    views = [view for view in cell_results(results) if view.trials]
    absent = []
    for view in views:
        cell, first = view.cell, view.trials[0]
        if first.status is Status.UNAVAILABLE:
            absent.append(f"{cell.target} is unavailable. {first.reason}")
        elif (cell.error is None or cell.content is not None) and not view.was_not_begun:
            _print_cell(view, comparing=results.run.kind == "compare")
    if rows := [row for view in views if not view.frontier and (row := _overview(view))]:
        write_whole("", "Baselines by target (times in ms)", style="bold")
        console().print(table_of(rows))
    write_whole("")
    say((*dict.fromkeys(absent), *results.run.warnings, *_closing(results)))
    found = conclusions(results, folder) if folder else []
    if not (results.run.complete or any(GO_ON in dict(answer.lines) for answer in found)):
        write_whole(f" This run is not complete. {going_on(results.run)}")
    if folder:
        write_whole(f"Results and report.html: {folder}")
    for answer in found:
        _print_answer(answer)


def _print_cell(view: CellResult, comparing: bool) -> None:
    out, cell, trials = console(), view.cell, view.trials
    out.print(Text.assemble("\n", (printable(view.title), "bold"), _labels(cell, trials)))
    say((f"Warning: {warning}" for warning in cell.warnings), "yellow")
    shared = [note for note in trials[0].notes if trials[0].hypothesis == BASELINE]
    shared += taken_for(trial.accuracy for trial in trials)
    if view.frontier:
        out.print(tradeoffs.frontier_table(view))
        say((*tradeoffs.frontier_legend(view), *_setbacks(trials), *cell.notes, *shared), "dim")
        return
    trials = tuple(trial for trial in trials if not trial.search) or trials
    out.print(_table(trials))
    say(_rates(cell, trials))
    if comparing:
        out.print("", tradeoffs.costs_table(trials))
        say(tradeoffs.costs_legend(trials), "dim")
    say((*_explanations(trials, shared), *cell.notes, *shared), "dim")
    for trial in [trial for trial in trials if trial.explain][:_MOST_COMMANDS]:
        write_whole(f" More on {trial.hypothesis}: {trial.explain}", style="dim")
    say((_champion(view, each) for each in view.champions), "bold")


def _print_answer(answer: Answer) -> None:
    console().print(Text(printable(f"\n{answer.model}: {answer.advice}"), "bold"))
    if answer.folder:  # On a line of its own, unbroken, to be copied.
        write_whole(f" {answer.folder}", style="bold green")
    for label, text in answer.lines:
        if label in (GO_ON, NEXT):  # Their commands are unbroken too.
            write_whole(f" {label:{_LABEL_WIDTH}}{text}")
        else:
            say([f"{label:{_LABEL_WIDTH}}{text}"], indent=_LABEL_WIDTH + 1)


def _rates(cell: Cell, trials: Sequence[Trial]) -> Iterator[str]:
    timed = (t for t in trials if t.hypothesis != CONTROL and not t.emulated)
    rates = [f"{t.hypothesis} {rate}" for t in timed if (rate := tokens_text(cell, t.median_ms))]
    if rates:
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
    untimed = _estimated if Status.ESTIMATED in statuses else _listed
    row = _timed if Status.TIMED in statuses else untimed
    return table_of([{"Hypothesis": trial.hypothesis, **row(trial)} for trial in trials])


def _timed(trial: Trial) -> Row:
    ratio = trial.ratio if trial.verdict else None
    return {
        "Median": duration(trial.median_ms) if trial.median_ms is not None else "",
        "Change": change_parts(ratio, trial.ratio_ci)[0] if ratio else "",
        "95% interval": _interval(trial.ratio_ci),
        "Verdict": _verdict(trial),
    }


def _estimated(trial: Trial) -> Row:
    placed, cycles = trial.placement, trial.cycle_ratio
    return {
        "Partitions": str(placed.partitions) if placed else "",
        "On CPU": str(placed.fallback_nodes) if placed else "",
        "Error": f"{trial.output_error:.2g}" if trial.output_error is not None else "",
        "Cycles": change(cycles) if cycles and trial.hypothesis != BASELINE else "",
        "Estimate": estimate_text(trial.estimated_ms),
        "Status": _verdict(trial),
    }


def _listed(trial: Trial) -> Row:
    return {"Flags": short_flags(trial.flags), "Status": _verdict(trial)}


def _verdict(trial: Trial) -> Text:
    word = trial.verdict or trial.status
    plain = "" if word is Status.TIMED else word + " (unconfirmed)" * is_unconfirmed(trial)
    return Text(bound(trial.verdict, trial.ratio_ci, trial.voided) or plain, _STYLES.get(word, ""))


def _interval(ends: tuple[float, float] | None) -> str:
    if ends is None:
        return ""
    low, high = ends
    if high >= 1000 * low:
        return "too wide"
    return f"{low:.3g}x to {high:.3g}x" if high >= 3 else f"{change(low)} to {change(high)}"


def _explanations(trials: Sequence[Trial], shared: Sequence[str]) -> Iterator[str]:
    """Nothing is said twice: trials with the same thing to say share a line."""
    said = []
    for trial in trials:
        texts = " ".join(_facts(trial, trials[0])), *(n for n in trial.notes if n not in shared)
        said += [(text, trial.hypothesis) for text in texts if text]
    lines = grouped((", ".join(dict.fromkeys(who)), text) for text, who in grouped(said).items())
    return (f"{who}: {' '.join(texts)}" for who, texts in lines.items())


def _facts(trial: Trial, baseline: Trial) -> Iterator[str]:
    if trial.reason:
        yield trial.reason
    if trial.forced:
        yield f"It was forced against {trial.pruned_by}."
    if trial.hypothesis == SAFE_BASELINE:
        yield f"The others are compared with this one, which has {short_flags(trial.flags)}."
    placed = trial.placement
    if trial is baseline and placed and placed.fallback_ops and not (trial.reason or trial.cause):
        yield f"On the CPU: {placed.describe_fallback()}."
    loss, usual = trial.precision_loss, baseline.precision_loss or 0.0
    if loss is not None and (trial is baseline or abs(loss - usual) > usual / 4):
        cost = accuracy_text(trial.accuracy) if trial.accuracy else f"error {loss:.2g}"
        yield f"It scores {cost}."
    usual_reason = baseline.accuracy.reason if baseline.accuracy else None
    if trial.accuracy and (reason := trial.accuracy.reason) and reason != usual_reason:
        yield reason
    if trial.verdict and trial.flags and (price := processor_price(trial, baseline)):
        yield price
    if trial.missed_deadlines is not None:
        yield f"It missed {trial.missed_deadlines:.1%} of its deadlines."
    if trial.energy_mj is not None:
        yield f"It takes {trial.energy_mj:.3g} mJ a run, over the idle machine."
    if trial.ratio_to_opset:
        yield f"That is {change(trial.ratio_to_opset)} against its opset alone."
    if trial.cause:
        yield trial.cause


def _champion(view: CellResult, champion: Champion) -> str:
    is_rivalled = champion is view.champions[0] and len(view.champions) > 1
    best = "Best at the baseline's accuracy" if is_rivalled else "Best"
    if not champion.flags:
        return f"{best}: the baseline."
    ratio, ends = champion.ratio, champion.ratio_ci
    gain = f", {change(ratio)} ({_interval(ends)})" if ratio and ends else ""
    if champion.exact or champion is view.champions[0]:
        return f"{best}: {short_flags(champion.flags)}{gain}."
    loss = champion.precision_loss
    cost = "outputs not checked" if loss is None else f"relative error {loss:.2g}"
    return f"Best with a loss ({cost}): {short_flags(champion.flags)}{gain}."


def _overview(view: CellResult) -> Row | None:
    """To set a model's targets side by side: the baseline's figures, and the champion's change."""
    lead = next((trial for trial in view.trials if trial.status is Status.TIMED), None)
    if not lead or lead.p90_ms is None or lead.emulated:
        return None
    best = next((c.ratio for c in view.champions[:1] if c.ratio_ci), None)
    titles = "Median", "p90", "p99", "CPU", "Create"
    times = lead.median_ms, lead.p90_ms, lead.p99_ms, lead.cpu_ms, lead.create_ms
    figures = (f"{ms or 0:.3g}" if (ms or 0) < 1000 else f"{ms:.0f}" for ms in times)
    return {
        "Model": lead.model,
        "Target": lead.target,
        **dict(zip(titles, figures, strict=True)),
        "MB": f"{lead.peak_memory_mb or 0:.0f}",
        "Best": change(best) if best else "-",
    }


def _closing(results: Results) -> Iterator[str]:
    for news in results.learned:
        yield f"Learned {news.finding} ({news.status}): {news.summary}"
    for alarm in results.alarms:
        yield f"{'ALARM' if alarm.confirmed else 'Note'}: {alarm.summary}"
    if left := sum(len(cell.left_by_budget) for cell in results.cells):
        yield f"The budget left {plural(left, 'trial')} untried."
    by_target = grouped((cell.target, cell.estimate_s) for cell in results.cells if cell.estimate_s)
    if estimates_s := {target: sum(seconds) for target, seconds in by_target.items()}:
        each = ", ".join(f"{target} {span(seconds)}" for target, seconds in estimates_s.items())
        yield (
            f"Estimated time: {span(sum(estimates_s.values()))} ({each}), from each model's "
            "speed on this CPU. No-ops shorten it, and differences to confirm lengthen it."
        )
