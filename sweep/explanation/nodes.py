"""All that was found, on the nodes of the model as given. Pure."""

import math
from collections.abc import Iterator, Mapping

from onnx import GraphProto

from sweep.explanation.placement import Placed
from sweep.explanation.profile import Profile
from sweep.explanation.records import Node
from sweep.explanation.shares import by_node

_DOES_NOT_RUN = "It does not run: it is folded into a constant, or nothing needs it."


def node_records(
    given: GraphProto,
    placed: Placed | None,
    profile: Profile | None,
    cures: Mapping[int, tuple[str, ...]],
    errors: Mapping[str, float],
) -> Iterator[Node]:
    """`placed` is None on the CPU. `errors` are by tensor."""
    lineage = profile.lineage if profile else placed.lineage if placed else None
    families = dict(lineage.members()) if lineage else {}
    offered = dict(placed.lineage.members()) if placed else families
    times_us, total_us = (by_node(profile), profile.total_us) if profile else ({}, 0)
    for index, node in enumerate(given.node):
        why = placed.given_why.get(index) if placed else None
        runs, family = index in offered, families.get(index)
        inside = offered[index].derived if runs else ()
        partitions = [placed.partition_of.get(each) for each in inside] if placed else []
        found = [errors[name] for name in node.output if name in errors]
        yield Node(
            name=node.name,
            op=node.op_type,
            outputs=tuple(node.output),
            on_target=why is None if runs else None,
            partition=None if why else next((n for n in partitions if n is not None), None),
            why=_DOES_NOT_RUN if placed and not runs else why,
            fix=cures.get(index),
            runs_as=lineage.operators(family) if lineage and family else (),
            time_share=times_us.get(index, 0) / (total_us or 1) if profile else None,
            error=max(found) if found and math.isfinite(max(found)) else None,
        )
