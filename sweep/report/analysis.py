"""`sweep analyze` in the terminal."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from sweep.analysis.records import Analysis, FusionCandidate, Risk
from sweep.errors import printable
from sweep.report.screen import console

_STYLES = {Risk.HIGH: "bold red", Risk.MEDIUM: "yellow", Risk.LOW: "green"}


def print_analysis(model: str, analysis: Analysis, verbose: bool) -> None:
    out = console()
    out.print(Text(printable(model), "bold"), soft_wrap=True)
    rows = Table.grid(padding=(0, 2))
    rows.add_column(style="bold", no_wrap=True)
    rows.add_column(overflow="fold")
    for label, value in (*_summary(analysis, verbose), *_decisions(analysis)):
        rows.add_row(label, value)
    with out.capture() as table:
        out.print(rows)
    for line in table.get().splitlines():  # Without the padding that rich leaves on the right.
        out.print(Text.from_ansi(line.rstrip()))
    for warning in analysis.warnings:
        out.print(Text.assemble("\n", ("warning: ", "bold yellow"), printable(warning)))


def _summary(analysis: Analysis, verbose: bool) -> Iterator[tuple[str, str]]:
    counts, blocks = analysis.counts, analysis.unfold_blocks
    yield "Architecture", analysis.architecture
    yield "Unfold blocks", "cannot tell" if blocks is None else str(blocks)
    yield "Nodes", f"{counts.nodes:,}"
    yield "  Convolutions", f"{counts.convolutions:,}"
    yield "  Attention", f"{counts.attention_layers:,}"
    yield "  Transposes", f"{counts.transposes:,}"
    yield "Chains", f"{counts.gemm_reshape_transpose:,} Gemm -> Reshape -> Transpose"
    yield "", f"{counts.high_rank_rtr:,} Reshape -> Transpose -> Reshape of rank 6 or more"
    if verbose:
        yield "", f"{counts.conv_gemm_reshape_transpose:,} Conv -> Gemm -> Reshape -> Transpose"
        yield "Fingerprint", analysis.fingerprint


def _decisions(analysis: Analysis) -> Iterator[tuple[str, Text | str]]:
    yield "Candidates", Text("\n").join(map(_candidate, analysis.candidates)) or "none"
    skips = (f"{name}: {', '.join(flags) or 'none'}" for name, flags in analysis.skip_sets.items())
    yield "Skip sets", "\n".join(skips)
    yield "Advice", analysis.advice


def _candidate(candidate: FusionCandidate) -> Text:
    """The reason of a risk is among the warnings."""
    text = Text.assemble((candidate.risk, _STYLES[candidate.risk]), f" {candidate.tag}")
    text.append(f": {candidate.flag}" if candidate.flag else "")
    text.append(f"\n  on {', '.join(candidate.targets)}")
    text.append(f"\n  {candidate.reason}" if candidate.risk is Risk.LOW else "")
    return text
