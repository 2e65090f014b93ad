"""Findings in the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table

from sweep.errors import printable
from sweep.knowledge.matching import standing_text
from sweep.knowledge.merging import Merged
from sweep.knowledge.promotion import Proposal
from sweep.knowledge.records import Binding, Evidence, Finding, Note
from sweep.knowledge.why import Why
from sweep.report.screen import console
from sweep.results.wording.text import change_text


def say(text: str, indent: int = 0, style: str | None = None) -> None:
    console().print(Padding.indent(printable(text), indent), style=style)


def headline(finding: Finding) -> str:
    flags = " + ".join(finding.flags) or "the baseline"
    model = f" ({finding.model.name})" if finding.model else ""
    return f"{flags}: {finding.effect} on {finding.scope}{model}"


def print_findings(findings: Sequence[tuple[str, Finding]]) -> None:
    if not findings:
        say("No finding matches.")
    for target in dict.fromkeys(target for target, _ in findings):
        say(target, style="bold")
        own = [finding for name, finding in findings if name == target]
        width = min(24, max(len(finding.id) for finding in own))
        lines = (
            f"  {f.id:<{width}}  {f.status:<9}  {_consequence(f)}\n    {headline(f)}" for f in own
        )
        console().print(printable("\n".join(lines)), soft_wrap=True)


def _consequence(finding: Finding) -> str:
    does = "skips" if finding.prunes else "tries first" if finding.promises else "no action"
    where = f", on {finding.bound_to.device}" if finding.bound_to else ""
    return does + (", on an emulator" if finding.emulated else where)


def print_notes(notes: Iterable[Note]) -> None:
    for note in notes:
        say(f"{note.id}: {note.summary}")


def print_finding(target: str, finding: Finding, indent: int = 0) -> None:
    say(f"{finding.id} on {target}: {standing_text(finding)}", indent, "bold")
    rows = [
        ("claim", headline(finding)),
        ("summary", finding.summary),
        ("plans", _consequence(finding)),
        ("source", finding.source),
        ("bound to", _conditions(finding.bound_to) if finding.bound_to else ""),
        ("formerly", ", ".join(finding.former_ids or ())),
        *(("evidence", _event(event)) for event in finding.evidence),
        ("evidence", "" if finding.evidence else "None of our own."),
    ]
    console().print(Padding.indent(_fields(rows), indent + 2))


def _fields(rows: Iterable[tuple[str, str]]) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        if text:
            grid.add_row(label, printable(text))
    return grid


def _pairs(table: Mapping[str, object] | None, between: str) -> list[str]:
    return [f"{key}{between}{value}" for key, value in (table or {}).items()]


def _conditions(binding: Binding) -> str:
    parts = [
        binding.device,
        *_pairs(binding.versions, " "),
        *(f"against {pair}" for pair in _pairs(binding.other_versions, " ")),
        f"baseline {' + '.join(binding.baseline_flags) or 'without flags'}",
        *_pairs(binding.dims, "="),
        f"weights {binding.content[:12]}" if binding.content else "",
    ]
    return ", ".join(filter(None, parts))


def _event(event: Evidence) -> str:
    head = " ".join(filter(None, ((event.date or "")[:10], event.status)))
    figures = ""
    if event.ratio is not None and event.ratio_ci:
        sessions = len(event.session_medians_ms or ())
        figures = f"{change_text(event.ratio, event.ratio_ci)} in {sessions} sessions"
    origin = f"run {event.run}" + (f" on {event.machine}" if event.machine else "")
    details = ", ".join(filter(None, (figures, event.run and origin)))
    return "\n".join(filter(None, (f"{head}: {event.note}" if head else event.note, details)))


def print_proposals(proposals: Sequence[Proposal]) -> None:
    for proposal in proposals:
        wider = proposal.finding
        models = ", ".join(m.model.name for m in proposal.members if m.model)
        say(f"\nProposed for {proposal.target}: {headline(wider)}", style="bold")
        say(f"Confirmed by {models}; none contradicts it.", 2)
        say(f"Apply it with: sweep knowledge promote {wider.id}", 2)


def print_merged(outcomes: Sequence[Merged]) -> None:
    if not outcomes:
        say("There are no findings to merge.")
    for merged in outcomes:
        notes = f"; {merged.notes} notes (`sweep knowledge list --notes`)" if merged.notes else ""
        say(f"{merged.target}: {len(merged.changed)} findings added or changed{notes}.")


def print_why(explanations: Iterable[Why]) -> None:
    for explanation in explanations:
        cell = explanation.cell
        traits = ", ".join(filter(None, (cell.architecture, *cell.tags)))
        say(f"{cell.model} on {cell.target}" + (f" ({traits})" if traits else ""), style="bold")
        for warning in cell.warnings:
            say(warning, 2)
        for skip in explanation.skips:
            say(f"{skip.hypothesis} is skipped: {skip.reason}", 2)
        if not explanation.skips and not cell.warnings:
            say(cell.error or "None of its hypotheses is skipped.", 2)
        for finding in explanation.findings:
            print_finding(cell.target, finding, 2)
        say("")
