"""Findings in the terminal."""

from collections.abc import Iterable, Mapping, Sequence

from sweep.grouping import grouped
from sweep.knowledge.matching import standing_text
from sweep.knowledge.merging import Merged
from sweep.knowledge.promotion import Proposal
from sweep.knowledge.records import Binding, Evidence, Finding, Note
from sweep.knowledge.why import Why
from sweep.report.screen import write, write_whole
from sweep.results.wording.text import change_text, plural


def headline(finding: Finding) -> str:
    flags = " + ".join(finding.flags) or "the baseline"
    model = f" ({finding.model.name})" if finding.model else ""
    return f"{flags}: {finding.effect} on {finding.scope}{model}"


def print_findings(findings: Sequence[tuple[str, Finding]], notes: Iterable[Note]) -> None:
    if not findings:
        write("No finding matches.")
    for target, own in grouped(findings).items():
        write(target, style="bold")
        width = min(24, max(len(finding.id) for finding in own))
        for finding in own:
            head = f"{finding.id:<{width}}  {finding.status:<9}  {_consequence(finding)}"
            write_whole(f"  {head}", f"    {headline(finding)}")
    for note in notes:
        write(f"{note.id}: {note.summary}")


def _consequence(finding: Finding) -> str:
    does = "skips" if finding.prunes else "tries first" if finding.promises else "no action"
    where = f", on {finding.bound_to.device}" if finding.bound_to else ""
    return does + (", on an emulator" if finding.emulated else where)


def print_finding(target: str, finding: Finding, margin: str = "") -> None:
    write(f"{finding.id} on {target}: {standing_text(finding)}", margin, "bold")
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
    for label, text in rows:
        if text:
            write(text, f"{margin}  {label:10}")


def _pairs(table: Mapping[str, object] | None, between: str) -> list[str]:
    return [f"{key}{between}{value}" for key, value in (table or {}).items()]


def _conditions(binding: Binding) -> str:
    parts = [
        binding.device,
        str(binding.releases or ""),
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
        figures = f"{change_text(event.ratio, event.ratio_ci)} in {plural(sessions, 'session')}"
    origin = f"run {event.run}" + (f" on {event.machine}" if event.machine else "")
    details = ", ".join(filter(None, (figures, event.run and origin)))
    return (f"{head}: {event.note}" if head else event.note) + f" ({details})" * bool(details)


def print_proposals(proposals: Sequence[Proposal]) -> None:
    for proposal in proposals:
        wider = proposal.finding
        models = ", ".join(m.model.name for m in proposal.members if m.model)
        write("")
        write(f"Proposed for {proposal.target}: {headline(wider)}", style="bold")
        write(f"Confirmed by {models}; none contradicts it.", "  ")
        write_whole(f"  Apply it with: sweep knowledge promote {wider.id}")


def print_merged(outcomes: Sequence[Merged]) -> None:
    if not outcomes:
        write("There are no findings to merge.")
    for merged in outcomes:
        notes = f"; {plural(merged.notes, 'note')} (`sweep knowledge list --notes`)"
        changed = f"{plural(len(merged.changed), 'finding')} added or changed"
        write(f"{merged.target}: {changed}{notes if merged.notes else ''}.")


def print_why(explanations: Iterable[Why]) -> None:
    for explanation in explanations:
        cell = explanation.cell
        traits = ", ".join(filter(None, (cell.architecture, *cell.tags)))
        write(f"{cell.model} on {cell.target}" + (f" ({traits})" if traits else ""), style="bold")
        for warning in cell.warnings:
            write(warning, "  ")
        for skip in explanation.skips:
            write(f"{skip.hypothesis} is skipped: {skip.reason}", "  ")
        if not explanation.skips and not cell.warnings:
            write(cell.error or "None of its hypotheses is skipped.", "  ")
        for finding in explanation.findings:
            print_finding(cell.target, finding, "  ")
        write("")
