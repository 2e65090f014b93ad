"""`sweep explain` in the terminal: each answer in a few lines, and all of it with `-v`."""

from collections.abc import Iterator, Sequence
from functools import partial

from sweep.explanation.brief import counted, delta, kinds
from sweep.explanation.records import Change, Divergence, Explanation, Fix, Placing, Share, Time
from sweep.report import screen
from sweep.results.wording.text import duration, plural

_write = partial(screen.write, log_width=120)
_LONGEST_PATTERN = 9
_NOTABLE = 0.005
_SOURCES = {
    "device": "The device computes it so; the same graph is right on the CPU.",
    "session": "The file is right, and no optimizer is to blame: look at the session's options.",
    "precision": "That is what the lower precision costs, not a fault of the runtime.",
    "flag": "The file that the flags build is wrong already, in any session.",
    "model": "The two files differ there, in any session.",
}


def print_explanation(found: Explanation, verbose: bool) -> None:
    most = None if verbose else 5
    against = " ".join(filter(None, (found.other, *found.flags)))
    title = f"{found.model} on {found.target}" + " (emulated, so no times)" * found.emulated
    _write(title + f", then with {against}" * bool(against), style="bold")
    if found.components:
        _components(found)
    if found.time:
        _time(found, found.time, most)
    if found.placement:
        _placement(found.target, found.placement, most)
    _error(found, most)
    if found.changes is not None:
        _changes(found, found.changes, most)
    for note in found.notes:
        _write(note, "Note: ", "dim")


def _components(found: Explanation) -> None:
    _heading("Components", "the time of a sample" + ", on this CPU" * found.emulated)
    rows = [
        (f"{each.share:.1%}", duration(each.ms), f"{each.calls:.3g} calls", each.name)
        for each in found.components
    ]
    _table(rows, right=(0, 1, 2))
    sizes = ", ".join(f"{name}={size}" for name, size in found.dims.items())
    _heading(found.component or "", "a typical call" + f" ({sizes})" * bool(sizes))


def _time(found: Explanation, time: Time, most: int | None) -> None:
    _heading(
        "Time",
        f"{duration(time.profiled_ms)} in a profiled run, {found.mapped_share:.1%} of it mapped "
        f"to the model's {plural(len(found.nodes), 'node')}",
    )
    ranked = sorted(found.nodes, key=lambda node: -(node.time_share or 0))
    nodes = [
        Share(name=f"{node.name or node.outputs[0]} ({node.op})", time_share=node.time_share)
        for node in ranked
        if node.time_share
    ]
    rows = []
    for kind, shares, count in (
        ("operator", time.operators, most and most + 1),
        ("module", time.modules, most and most + 2),
        ("node", nodes, most and most - 1),
    ):
        notable = [s for s in shares if max(s.time_share, abs(s.delta_share or 0)) >= _NOTABLE]
        for number, share in enumerate(notable[:count] if most else shares):
            name = share.name + f" ({share.nodes})" * (share.nodes > 1)
            added = "" if share.delta_share is None else f"{share.delta_share:+.1%}"
            rows.append((kind * (not number), f"{share.time_share:.1%}", added, name))
    _table(rows, right=(1, 2))


def _placement(target: str, placing: Placing, most: int | None) -> None:
    partitions = plural(placing.partitions, "partition")
    if not placing.fallback_nodes:
        _heading("Placement", f"every node on {target}, in {partitions}")
        return
    _heading("Placement", f"{partitions}, and {plural(placing.fallback_nodes, 'node')} on the CPU")
    rows = [("cuts", "nodes", "cause")]
    for cause in placing.causes[:most]:
        said = f'{counted(cause.operators, most and 3)}; first {cause.first}: "{cause.why}"'
        fix = f". Fix: {', '.join(cause.fix)}" * bool(cause.fix)
        rows.append((str(cause.cuts), str(sum(cause.operators.values())), cause.summary + fix))
        rows.append(("", "", said))
    _table(rows, right=(0, 1))
    _more(placing.causes, most, "cause")
    for each in placing.fixes:
        _indented(_fix(each, placing), "green" if each.helps else "")
    if not placing.fixes:
        _indented("No flag applies to this. Change the model, or leave it to the CPU.")


def _fix(fix: Fix, before: Placing) -> str:
    lead = f"Tried {' '.join(f'--flag {flag}' for flag in fix.flags)}:"
    if fix.problem:
        return f"{lead} {fix.problem}"
    result = _placed(
        (before.partitions, fix.partitions), (before.fallback_nodes, fix.fallback_nodes)
    )
    return f"{lead} {result}" + ", which is no better" * (not fix.helps)


def _placed(partitions: Sequence[int | None], fallen: Sequence[int | None]) -> str:
    return "{} -> {} partitions, {} -> {} nodes on the CPU".format(*partitions, *fallen)


def _error(found: Explanation, most: int | None) -> None:
    size = f"off by {found.output_error:.2g} (relative error)" if found.output_error else ""
    if first := found.first_divergence:
        _heading("Error", f"the answers part at {first.name} ({first.op})")
        for line in _divergence(first, size, most):
            _indented(line)
    elif found.output_error is None:
        _heading("Error", "no output was compared")
    else:
        said = "as the precision allows" if found.losses else "which passes the check"
        _heading("Error", f"the outputs are {size}, {said}" if size else "none")
    if losses := found.losses:
        rows = [
            (f"{x.loss_share:.1%}", f"{x.work_share:.1%}", f"{x.name} ({x.op})") for x in losses
        ]
        _table([("of the loss", "of the work", "layer"), *rows[:most]], right=(0, 1))
        _indented("--flag quant.keep_float=LAYER spares one, and `sweep tune` chooses them.")


def _divergence(first: Divergence, size: str, most: int | None) -> Iterator[str]:
    before = "" if first.error_before is None else f" Just before it: {first.error_before:.2g}."
    outputs = f" The outputs are {size}." if size else ""
    yield f"There, {first.description.rstrip('.')}.{before}{outputs}"
    if first.error and 2 * (first.error_before or 0) > first.error:
        yield f"The error grows by degrees, and passes {first.tolerance:.2g} at this node."
    cure = " ".join(f"--baseline {flag}" for flag in first.cure)
    cause = " and ".join(first.culprits) or "an optimizer that has no switch"
    yield f"Caused by {cause}. It is right with {cure}." if cure else _SOURCES[first.source]
    is_long = most and len(first.pattern) > _LONGEST_PATTERN
    names = (first.pattern[0], "...", first.pattern[-1]) if is_long else first.pattern
    yield f"It shows in {plural(len(first.pattern), 'node')}: {', '.join(names)}"
    yield f"Wrote {', '.join(first.files)}." if first.files else "-o OUT.onnx cuts that piece out."


def _changes(found: Explanation, changes: Sequence[Change], most: int | None) -> None:
    whole = found.comparison
    assert whole
    said = [f"{plural(len(changes), 'group')} of nodes changed"]
    if whole.partitions and whole.fallback_nodes:
        said.append(_placed(whole.partitions, whole.fallback_nodes))
    if whole.delta_share is not None:
        said.append(f"{whole.delta_share:+.1%} of profiled time")
    _heading("Change", "; ".join(said))
    ranked = sorted(kinds(changes).items(), key=lambda pair: (-abs(delta(pair[1])), -len(pair[1])))
    rows = []
    for kind, group in ranked[:most]:
        added = "" if whole.delta_share is None else f"{delta(group):+.1%}"
        first = (group[0].before or group[0].after)[0]
        rows.append((added, f"{len(group)}x", f"{kind}, as at {first}"))
    _table(rows, right=(0, 1))
    _more(ranked, most, "kind")
    if changes and all(change.same_kernels for change in changes):
        _indented("The sessions run the same operators either way.")
    if whole.delta_share is not None:
        command = "compare" if found.other else "run"
        _indented(f"A profile is no verdict: `sweep {command}` tells a gain from noise.")


def _more(items: Sequence[object], most: int | None, noun: str) -> None:
    if left := len(items) - len(items[:most]):
        _indented(f"And {plural(left, f'more {noun}')}, which -v shows.", "dim")


def _heading(title: str, summary: str) -> None:
    _write("")
    _write(f"{title}: {summary}", style="bold")


def _indented(text: str, style: str = "") -> None:
    _write(text, "  ", style)


def _table(rows: Sequence[Sequence[str]], right: Sequence[int]) -> None:
    """The last column wraps. One that is empty takes no room."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        padded = (
            cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])
            for index, cell in enumerate(cells)
            if widths[index]
        )
        _write(last, "  ".join(("", *padded, "")))
