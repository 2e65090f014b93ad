"""Where each node ran."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from sweep import cache
from sweep.device.supervisor import Worker, WorkerFault
from sweep.documents import Record
from sweep.errors import ModelError
from sweep.targets import Target
from sweep.targets.detect import detect
from sweep.targets.device import State

_COMPILE_TIMEOUT_S = 600.0
_NODES_A_PARTITION = 5


class Placement(Record):
    partitions: int = 0
    on_target: int = 0
    fallback_ops: dict[str, int] = Field(default_factory=dict)

    @property
    def fallback_nodes(self) -> int:
        return sum(self.fallback_ops.values())

    @property
    def burden(self) -> int:
        """The nodes on the CPU. Each further partition copies tensors, and counts as several."""
        return self.fallback_nodes + _NODES_A_PARTITION * max(0, self.partitions - 1)

    def falls_back_more(self, other: "Placement") -> bool:
        """Whether some operator falls back to the CPU more often than in the other."""
        return any(n > other.fallback_ops.get(op, 0) for op, n in self.fallback_ops.items())

    def describe_fallback(self) -> str:
        return ", ".join(f"{count} {operator}" for operator, count in self.fallback_ops.items())


@dataclass(frozen=True)
class Part:
    """Nodes that one provider took together, each as (name, operator)."""

    on_target: bool
    nodes: tuple[tuple[str, str], ...]


def read_parts(reported: Sequence[Any], provider: str) -> list[Part]:
    return [Part(name == provider, tuple(map(tuple, nodes))) for name, nodes in reported]


def summarize(parts: Sequence[Part], compiles: bool, inputs: int, outputs: int) -> Placement:
    """Count partitions and fallback. One Q for each input and one DQ for each output is normal."""
    fallback = Counter(op for part in parts if not part.on_target for _, op in part.nodes)
    fallback -= Counter(QuantizeLinear=inputs, DequantizeLinear=outputs)
    # A provider that compiles reports a part a partition. The others report a part a node,
    # the CPU's last, which tells nothing of how the graph is cut.
    ours = [part for part in parts if part.on_target]
    return Placement(
        partitions=len(ours) if compiles else min(len(ours), 1),
        on_target=sum(len(part.nodes) for part in ours),
        fallback_ops=dict(sorted(fallback.items())),
    )


def ask_provider(target: Target, model: Path) -> list[Part] | None:
    """Compile a model as it is with the real provider. None where that cannot be asked here."""
    connection = detect(target)
    if connection.device.state is State.ABSENT:
        return None
    job = replace(connection.job(model), opt_level="disable")
    with cache.scratch() as folder:
        try:
            with Worker(job.runtime, folder / "log") as worker:
                parts = worker.ask("load", _COMPILE_TIMEOUT_S, job=job.to_json())["parts"]
        except WorkerFault as fault:
            raise ModelError(f"{target.name} cannot compile it: {fault.reason}") from fault
    return None if parts is None else read_parts(parts, target.provider)
