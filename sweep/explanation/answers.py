"""The four answers for one model on one target: placement, time, error and change."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx import GraphProto

from sweep.device.job import Job
from sweep.evaluate.checks import job_for
from sweep.evaluate.outputs import arithmetic_of
from sweep.evaluate.setup import Setup, Workers, connect
from sweep.explanation.bisection import first_parting
from sweep.explanation.changes import Form, find_changes, touched
from sweep.explanation.error import (
    Suspect,
    as_written,
    divergence_at,
    first_fault,
    in_full,
    pair_for,
    suspects,
)
from sweep.explanation.placement import Placed
from sweep.explanation.profile import Profile
from sweep.explanation.records import Change, Comparison, Divergence, Loss
from sweep.explanation.shares import by_node
from sweep.explanation.subject import Lineage, label, working_copy
from sweep.graph.load import read_graph
from sweep.transform.draft import Draft
from sweep.transform.flags.parse import is_precision
from sweep.transform.variant import Variant


@dataclass(frozen=True)
class Configuration:
    """A model with flags, built."""

    setup: Setup
    flags: tuple[str, ...]
    variant: Variant
    job: Job
    copy: Job
    """The same session on a working copy."""

    @classmethod
    def build(
        cls, setup: Setup, workers: Workers, flags: tuple[str, ...], folder: Path
    ) -> "Configuration":
        variant = workers.build(setup.model, flags, setup.target)
        job = job_for(setup, connect(setup.target, flags, setup.ep_library), variant, flags)
        return cls(setup, flags, variant, job, working_copy(job, folder))


@dataclass(frozen=True)
class Errors:
    output_error: float | None = None
    divergence: Divergence | None = None
    losses: tuple[Loss, ...] | None = None
    by_tensor: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def find_errors(
    setup: Setup,
    workers: Workers,
    subject: Configuration,
    given: GraphProto,
    folder: Path,
    output: Path | None,
) -> Errors:
    """`setup` is that of the model as given, which the subject's may be a rival of."""
    assert setup.original
    inspector, original, own = workers.inspector, setup.original.reference, subject.setup
    if original.checks_nothing:
        return Errors()
    steps = suspects(own, inspector, subject.variant, subject.flags, subject.job)
    seen, fault = first_fault(inspector, [*_as_a_rival(setup, own), *steps])
    error = original.error(seen) if seen else None
    error = error if error is not None and math.isfinite(error) else None
    losses = _losses(workers, subject) if own is setup else None
    found = Errors(error, losses=losses, by_tensor=_by_layer(given, losses or (), error))
    if fault is None:
        return found
    pair = pair_for(inspector, fault, folder)
    if (parting := first_parting(pair)) is None:
        note = f"It is wrong, but no piece of it shows that: {fault.difference.description}."
        return replace(found, notes=(note,))
    first = divergence_at(pair, parting, given, fault)
    at_the_cut = {name: each.error for name, each in parting.outcome.differences.items()}
    first = in_full(first, pair, parting, fault, output)
    return replace(found, divergence=first, by_tensor=found.by_tensor or at_the_cut)


def first_divergence(
    subject: Configuration, workers: Workers, given: GraphProto, folder: Path
) -> Divergence | None:
    """The node alone, which takes the fewest sessions."""
    inspector = workers.inspector
    steps = suspects(subject.setup, inspector, subject.variant, subject.flags, subject.job)
    if fault := first_fault(inspector, steps)[1]:
        pair = pair_for(inspector, fault, folder)
        if parting := first_parting(pair):
            return divergence_at(pair, parting, given, fault)
    return None


def _as_a_rival(setup: Setup, rival: Setup) -> list[Suspect]:
    if rival is setup:
        return []
    assert setup.original
    assert rival.original
    model, reference = rival.original.job.model, setup.original.reference
    loose = replace(reference, tolerance=max(reference.tolerance, arithmetic_of(model).tolerance))
    file, smoothed = as_written(setup, model), rival.model.traits.quantized
    return [Suspect("model", file, setup.original.job.model, loose, rescaled=smoothed)]


def _losses(workers: Workers, subject: Configuration) -> tuple[Loss, ...] | None:
    if not any(map(is_precision, subject.variant.matched)):
        return None
    layers = workers.rank(subject.setup.model, subject.flags, subject.setup.target)
    return tuple(
        Loss(name=each.name, op=each.operator, loss_share=each.harm, work_share=each.cost)
        for each in layers
    )


def _by_layer(given: GraphProto, losses: Sequence[Loss], error: float | None) -> dict[str, float]:
    shares = {loss.name: loss.loss_share for loss in losses}
    named = ((node, shares.get(label(node))) for node in given.node)
    return {n.output[0]: error * math.sqrt(s) for n, s in named if s is not None and error}


def compare(
    given: GraphProto,
    pair: Sequence[Configuration],
    places: Sequence[Placed],
    profiles: Sequence[Profile],
) -> tuple[list[Change], Comparison]:
    """Each sequence is a before and an after; `places` and `profiles` may be empty."""
    files = [Lineage(given, read_graph(each.copy.model)) for each in pair]
    sessions = [each.lineage for each in profiles] or [each.lineage for each in places] or files
    times: Sequence[Mapping[int | None, float] | None] = [*map(by_node, profiles)] or [None] * 2
    before, after = map(Form, files, sessions, times)
    old, new = (Draft.read(each.variant.path) for each in pair)
    changes = find_changes(before, after, touched(old.changes_to(new), new.model.graph.node))

    def both(figure: Callable[[Placed], int]) -> tuple[int, int] | None:
        return (figure(places[0]), figure(places[1])) if places else None

    totals_us = [each.total_us for each in profiles]
    return changes, Comparison(
        delta_share=totals_us[1] / totals_us[0] - 1 if totals_us and totals_us[0] else None,
        partitions=both(lambda placed: placed.placement.partitions),
        fallback_nodes=both(lambda placed: placed.fallback_nodes),
    )
