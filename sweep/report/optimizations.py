"""What flags do to a model, and the list of flags, for terminals."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from sweep.analysis.optimization import Names, Optimization, Optimized
from sweep.errors import listed
from sweep.report.screen import print_warnings, write, write_whole
from sweep.results.wording.accuracy import accuracy_text, taken_for
from sweep.results.wording.gain import size_text
from sweep.transform.flags.listing import ListedFlag, Listing
from sweep.transform.flags.optimizers import FOLD

_SAMPLE = 2
_KINDS = ("removed", "added", "modified")
_NAME_COLUMN = 36


def print_optimizations(optimizations: Sequence[Optimization], verbose: bool) -> None:
    if not optimizations:
        write("No flag changes this model.")
        return
    count = len(optimizations)
    write(f"{count} flags change this model." if count > 1 else "1 flag changes this model.")
    for item in optimizations:
        write_whole("", item.flag, style="bold")
        for label, text in _details(item, verbose):
            write(text, f"  {label:<10}")
    if not verbose:
        write_whole("", "Add -v to name every node and constant.")


def print_optimized(result: Optimized) -> None:
    print_warnings(result.warnings)
    if result.matched:
        write(", ".join(result.matched), "Applied:  ")
    if result.unmatched:
        write(", ".join(result.unmatched), "No match: ")
    if result.changed:
        write(f"{result.nodes_before} -> {result.nodes_after}", "Nodes:    ")
        write(f"{size_text(result.size_mb_before)} -> {size_text(result.size_mb)}", "Size:     ")
    elif result.written:
        write("No flag matched, so the output is the model unchanged.")
    if result.changed and result.relative_error is None:
        write("not checked, since nothing could be compared", "Outputs:  ")
    elif result.changed and result.relative_error != (result.accuracy and result.accuracy.error):
        write(f"relative error {result.relative_error:.2g} against the original", "Outputs:  ")
    if result.accuracy:
        verdict = ". It meets the limit." if result.accuracy.meets else ""
        write(
            f"{accuracy_text(result.accuracy)}, run on {result.measured_on}{verdict}", "Accuracy: "
        )
    for note in (*taken_for([result.accuracy]), *result.notes):
        write(note, "Note:     ")
    if result.written:
        write_whole(f"Wrote {result.output}")


def print_flags(listing: Listing) -> None:
    for category, flags in groupby(listing.flags, key=lambda flag: flag.category):
        write(category.capitalize(), style="bold")
        for flag in flags:
            label = f"  {flag.usage}  "
            if len(label) > _NAME_COLUMN:
                write_whole(label.rstrip())
                label = ""
            write(_about(flag), label.ljust(_NAME_COLUMN))
    write("")
    write(
        "NAME applies a fusion or a rewrite to the file, and no_NAME disables it. Most fold "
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
    return listed((n if len(n) <= 40 else f"...{n[-37:]}" for n in dict.fromkeys(names)), _SAMPLE)
