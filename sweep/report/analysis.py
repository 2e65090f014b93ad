"""`sweep analyze` in the terminal."""

from collections.abc import Iterator

from sweep.analysis.records import Analysis, Risk
from sweep.report.optimizations import print_optimizations
from sweep.report.screen import print_warnings, write, write_whole

_STYLES = {Risk.HIGH: "bold red", Risk.MEDIUM: "yellow", Risk.LOW: "green"}
_LABEL_WIDTH = 16


def print_analysis(model: str, analysis: Analysis, verbose: bool) -> None:
    write_whole(model, style="bold")
    for label, text in _summary(analysis, verbose):
        _row(label, text)
    for number, found in enumerate(analysis.candidates):
        title = f"{found.risk} {found.tag}" + (f": {found.flag}" if found.flag else "")
        _row("" if number else "Candidates", title, _STYLES[found.risk])
        _row("", f"  on {', '.join(found.targets)}")
        if found.risk is Risk.LOW:  # The reason of a risk is among the warnings.
            write(found.reason, " " * (_LABEL_WIDTH + 2))
    if not analysis.candidates:
        _row("Candidates", "none")
    for number, (target, flags) in enumerate(analysis.skip_sets.items()):
        _row("" if number else "Skip sets", f"{target}: {', '.join(flags) or 'none'}")
    for number, (target, flags) in enumerate(analysis.refused.items()):
        _row("" if number else "Would fall back", f"{target}: {', '.join(flags)}")
    _row("Advice", analysis.advice)
    print_warnings(analysis.warnings)
    if analysis.optimizations is not None:
        write("")
        print_optimizations(analysis.optimizations, verbose)


def _row(label: str, text: str, style: str = "") -> None:
    write(text, label.ljust(_LABEL_WIDTH), style)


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
