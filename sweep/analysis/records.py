"""The records of `sweep analyze --json`."""

from pydantic import Field

from sweep.analysis.optimization import Optimization
from sweep.documents import Record, Word
from sweep.graph.operators import Architecture


class Risk(Word):
    HIGH = "HIGH"
    """The flag is in the skip sets of the candidate's targets."""
    MEDIUM = "MEDIUM"
    """A warning. Nothing is skipped."""
    LOW = "LOW"
    """The flag is promising on the candidate's targets, so the plan tries it first."""


class FusionCandidate(Record):
    """A pattern in the graph, and what it means for a flag."""

    flag: str | None
    """None where the pattern is a risk whatever the flags."""
    risk: Risk
    tag: str
    targets: tuple[str, ...]
    reason: str
    count: int = 1
    """How often the pattern occurs."""


class GraphCounts(Record):
    nodes: int = 0
    transposes: int = 0
    gemm_reshape_transpose: int = 0
    """Gemm or MatMul -> Reshape -> Transpose: the head split of attention. It decides nothing."""
    high_rank_rtr: int = 0
    """Reshape -> Transpose -> Reshape chains of rank 6 or more."""
    conv_gemm_reshape_transpose: int = 0
    convolutions: int = 0
    attention_layers: int = 0


class Analysis(Record):
    format: int = 1
    architecture: Architecture
    unfold_blocks: int | None
    """None where it cannot be told; a warning then says why."""
    counts: GraphCounts = GraphCounts()
    candidates: tuple[FusionCandidate, ...] = ()
    skip_sets: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For each target, the flags not to try, with their reasons."""
    refused: dict[str, dict[str, str]] = Field(default_factory=dict)
    """For a target, the flags that could only send nodes to the CPU, and the operator of each."""
    fingerprint: str = ""
    tags: tuple[str, ...] = ()
    advice: str = ""
    warnings: tuple[str, ...] = ()
    optimizations: tuple[Optimization, ...] | None = None
    """Only with `--check-optim`."""
