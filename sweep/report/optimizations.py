"""What flags do to a model, and the list of flags, for terminals."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from rich.text import Text

from sweep.analysis.optimization import Names, Optimization, Optimized
from sweep.errors import printable
from sweep.report.screen import console
from sweep.results.wording.accuracy import accuracy_text, taken_for
from sweep.transform.flags.listing import ListedFlag, Listing
from sweep.transform.flags.optimizers import FOLD

_SAMPLE = 2
_KINDS = ("removed", "added", "modified")
_NAME_COLUMN = 36


def print_optimizations(optimizations: Sequence[Optimization], verbose: bool) -> None:
    if not optimizations:
        _say("No flag changes this model.")
        return
    count = len(optimizations)
    _say(f"{count} flags change this model." if count > 1 else "1 flag changes this model.")
    for item in optimizations:
        _say(f"\n{item.flag}", style="bold")
        for label, text in _details(item, verbose):
            _say(text, f"  {label:<10}")
    if not verbose:
        _say("\nAdd -v to name every node and constant.")


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _say(warning, "warning: ", style="yellow")


def print_optimized(result: Optimized) -> None:
    print_warnings(result.warnings)
    if result.matched:
        _say(", ".join(result.matched), "Applied:  ")
    if result.unmatched:
        _say(", ".join(result.unmatched), "No match: ")
    if result.changed:
        _say(f"{result.nodes_before} -> {result.nodes_after}", "Nodes:    ")
        _say(f"{_size(result.size_mb_before)} -> {_size(result.size_mb)}", "Size:     ")
    elif result.written:
        _say("No flag matched, so the output is the model unchanged.")
    if result.changed and result.relative_error is None:
        _say("not checked, since nothing could be compared", "Outputs:  ")
    elif result.changed and result.relative_error != (result.accuracy and result.accuracy.error):
        _say(f"relative error {result.relative_error:.2g} against the original", "Outputs:  ")
    if result.accuracy:
        verdict = ". It meets the limit." if result.accuracy.meets else ""
        _say(
            f"{accuracy_text(result.accuracy)}, run on {result.measured_on}{verdict}", "Accuracy: "
        )
    for note in (*taken_for([result.accuracy]), *result.notes):
        _say(note, "Note:     ")
    if result.written:
        _say(f"Wrote {result.output}", wrap=False)


def _size(size_mb: float) -> str:
    return f"{size_mb:.1f} MB" if size_mb >= 1 else f"{size_mb * 1000:.1f} kB"


def print_flags(listing: Listing) -> None:
    for category, flags in groupby(listing.flags, key=lambda flag: flag.category):
        _say(category.capitalize(), style="bold")
        for flag in flags:
            label = f"  {flag.usage}  "
            if len(label) > _NAME_COLUMN:
                _say(label.rstrip(), wrap=False)
                label = ""
            _say(_about(flag), label.ljust(_NAME_COLUMN))
    _say(
        "\nNAME applies a fusion or a rewrite to the file, and no_NAME disables it. Most fold "
        f"constants first, unless given with no_{FOLD}."
    )


def _about(flag: ListedFlag) -> str:
    needs = [name for name in flag.needs if name != FOLD]
    lists = {"Needs": needs, "Default on": flag.default_on, "Keys:": flag.keys}
    extras = (f"{label} {', '.join(names)}" for label, names in lists.items() if names)
    return ". ".join((flag.description, *extras))


def _details(item: Optimization, verbose: bool) -> Iterator[tuple[str, str]]:
    for kind in _KINDS:
        groups = {operator: getattr(names, kind) for operator, names in item.operators.items()}
        groups = {operator: names for operator, names in groups.items() if names}
        if groups:
            yield kind, ", ".join(f"{len(names)} {operator}" for operator, names in groups.items())
        for operator, names in groups.items() if verbose else ():
            yield from (("", f"{operator}: {name}") for name in names)
    if item.operators and not verbose:
        yield "at", _sample(name for names in item.operators.values() for name in _all(names))
    counts = [f"{count} {kind}" for kind in _KINDS if (count := getattr(item.constants, kind))]
    if counts:
        yield "constants", ", ".join(counts)
        if verbose:
            yield from (("", f"{k}: {n}") for k in _KINDS for n in getattr(item.constant_names, k))
        elif not item.operators:
            yield "at", _sample(_all(item.constant_names))
    for target, levels in item.support.items():
        if levels:
            by_level = groupby(sorted(levels, key=levels.__getitem__), key=levels.__getitem__)
            yield target, "; ".join(f"{level}: {', '.join(names)}" for level, names in by_level)
    yield from (("note", note) for note in item.notes)


def _all(names: Names) -> tuple[str, ...]:
    return (*names.added, *names.modified, *names.removed)


def _sample(names: Iterable[str]) -> str:
    """The end of a long name says most."""
    distinct = list(dict.fromkeys(names))
    shown = [name if len(name) <= 40 else f"...{name[-37:]}" for name in distinct[:_SAMPLE]]
    more = len(distinct) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


def _say(text: str, label: str = "", *, style: str = "", wrap: bool = True) -> None:
    """Wrapped under its label. Names are never cut, so that they can be searched for."""
    out = console()
    if text.startswith("\n") and not label:
        out.print()
        text = text[1:]
    text = printable(text).replace("\n", "\\n")
    lines = textwrap.wrap(
        text, max(out.width - len(label), 20), break_long_words=False, break_on_hyphens=False
    )
    shown = f"\n{' ' * len(label)}".join(lines) if wrap else text
    out.print(Text(label + shown, style), soft_wrap=True)
