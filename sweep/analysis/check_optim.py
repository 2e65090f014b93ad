"""Which flags change a model, and how. Nothing is written, and hardly a weight is read."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.analysis.optimization import Counts, Names, Optimization
from sweep.analysis.support import NodeSpecimens
from sweep.errors import ModelError
from sweep.graph.diff import Changes, Diff
from sweep.targets import Target
from sweep.transform.bake import Baker, Edit, run_optimizers
from sweep.transform.draft import Draft
from sweep.transform.exact import pin
from sweep.transform.flags.flag import GraphFlag, Optimizer, Rewrite
from sweep.transform.flags.optimizers import FOLD, OPTIMIZERS
from sweep.transform.flags.registry import GRAPH_FLAGS, NPU, OFF, REWRITES
from sweep.transform.rewrite import rewrite
from sweep.workload.shapes import open_axes

_log = logging.getLogger(__name__)


def check_optim(
    path: Path,
    *,
    targets: Sequence[Target] = (),
    dims: Mapping[str, int] | None = None,
    only: Collection[str] = (),
) -> tuple[Optimization, ...]:
    """The flags that change the model, each applied alone with what it needs.

    `targets` are asked whether they run what the flags produce. `dims` pins the shapes first.
    `only` limits the flags tried.
    """
    rows = [row for row in GRAPH_FLAGS.values() if not only or row.name in only]
    found, samples = [], NodeSpecimens()
    with cache.scratch() as scratch:
        for row, step in _probes(_baker(Draft.read(path), dims or None, scratch), rows):
            changes = step.before.changes_to(step.after)
            found.append(_describe(row.name, changes, step.notes))
            if targets:
                samples.add(row.name, step.after, changes, scratch)
    answers = {target.name: samples.ask(target) for target in targets}
    return tuple(
        item.replace(support={name: levels[item.flag] for name, levels in answers.items()})
        for item in found
    )


def applicable_flags(
    path: Path,
    target: Target,
    dims: Mapping[str, int] | None = None,
    op_libraries: Sequence[str] = (),
    only: Collection[str] = GRAPH_FLAGS,
) -> list[str]:
    """The exact flags worth timing on the target: those that change what its session runs."""
    fusions = [row for row in OPTIMIZERS if row.name in only and _serves(row, target)]
    rewrites = [row for row in REWRITES if row.name in only and _serves(row, target)]
    flags = []
    draft = Draft.read(path, op_libraries)
    # A model that cannot be loaded has no flags to try. Its baseline's trial will say why.
    with cache.scratch() as scratch, suppress(ModelError):
        pinned = (dims or {}) if target.needs_static_shapes else None
        baker = _baker(draft, pinned, scratch)
        if target.bakes_fusions:
            flags += [row.name for row, _ in _probes(baker, fusions)]
        else:
            flags += [OFF + name for name in _at_work(baker.draft, fusions, scratch)]
        flags += [row.name for row, _ in _probes(baker, rewrites)]
    return flags


def _serves(row: Optimizer | Rewrite, target: Target) -> bool:
    if isinstance(row, Optimizer):
        return row.exact and (row.portable or not target.accelerator)
    if row.category == NPU:
        return row.name in target.own_rewrites
    return target.accelerator or not row.cures_fallback


def _baker(draft: Draft, dims: Mapping[str, int] | None, scratch: Path) -> Baker:
    if dims is not None:
        draft = pin(draft, open_axes(draft.model).sizes(dims).shapes, scratch)
    return Baker(draft, scratch)


def _probes(baker: Baker, rows: Sequence[GraphFlag]) -> Iterator[tuple[GraphFlag, Edit]]:
    """One at a time, so that memory stays near one model."""
    prepared = baker.folded  # A model that cannot be loaded is one error, not one for each flag.
    for row in rows:
        try:
            if isinstance(row, Rewrite):
                step: Edit | None = rewrite(prepared if FOLD in row.needs else baker.draft, row)
            else:
                step = baker.bake([row.name])
        except ModelError as error:
            _log.warning("Skipped %s. %s", row.name, ascii(str(error))[1:-1])
            continue
        if step and step.matched:
            yield row, step


def _at_work(draft: Draft, rows: Sequence[GraphFlag], scratch: Path) -> Iterator[str]:
    """The optimizers without which a default session's graph would be another."""
    everything = {row.name for row in rows}
    default = run_optimizers(draft, everything, scratch)
    for row in (row for row in rows if row.may_match(draft.operators | default.operators)):
        try:
            other = run_optimizers(draft, everything - {row.name}, scratch)
        except ModelError:
            continue
        if other.model != default.model and default.changes_to(other):
            yield row.name


def _describe(flag: str, changes: Diff, notes: tuple[str, ...]) -> Optimization:
    operators: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, nodes in vars(changes.nodes).items():
        for name, node in nodes:
            operators[node.op_type][kind].append(name)
    constants = {kind: [name for name, _ in each] for kind, each in vars(changes.constants).items()}
    return Optimization(
        flag=flag,
        nodes=_counts(changes.nodes),
        constants=_counts(changes.constants),
        operators={name: Names.model_validate(operators[name]) for name in sorted(operators)},
        constant_names=Names.model_validate(constants),
        notes=notes,
    )


def _counts(changes: Changes[Any]) -> Counts:
    return Counts(**{kind: len(each) for kind, each in vars(changes).items()})
