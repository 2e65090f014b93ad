"""All that the analyzer reads from a graph, before any judgement."""

from collections import Counter
from collections.abc import Callable, Mapping

from onnx import ModelProto

from sweep.analysis.records import GraphCounts
from sweep.graph import chains, shapes, walk
from sweep.graph.operators import CONVOLUTIONS
from sweep.graph.shapes import Scope
from sweep.graph.traits import is_dynamic
from sweep.graph.unfold import count_unfold_blocks
from sweep.transform.draft import unlist_weights
from sweep.workload.axes import axes_of
from sweep.workload.shapes import open_axes


class Survey:
    def __init__(self, model: ModelProto, dims: Mapping[str, int], runtime_version: str) -> None:
        """Changes the model: its inputs get the known sizes, and its weights become constants."""
        self.runtime_version = runtime_version
        self.dynamic_inputs = sum(map(is_dynamic, walk.fed_inputs(model.graph)))
        settled = _settle_inputs(model, dims) if self.dynamic_inputs else ((), tuple(dims))
        self.open_axes, self.unused_dims = settled
        unlist_weights(model)
        self.scopes = list(shapes.infer(walk.without_functions(model)).with_subgraphs())
        self.operators = Counter(node.op_type for scope in self.scopes for node in scope.nodes)
        attention = [chains.attention_layers(scope) for scope in self.scopes]
        blocks = list(map(count_unfold_blocks, self.scopes, attention))
        self.unfold_blocks = None if None in blocks else sum(filter(None, blocks))
        self.counts = GraphCounts(
            nodes=self.operators.total(),
            transposes=self.operators["Transpose"],
            gemm_reshape_transpose=self.count(chains.gemm_reshape_transpose),
            high_rank_rtr=self.count(chains.high_rank),
            conv_gemm_reshape_transpose=self.count(chains.conv_gemm_reshape_transpose),
            convolutions=sum(self.operators[name] for name in CONVOLUTIONS),
            attention_layers=sum(map(len, attention)),
        )

    def count(self, counter: Callable[[Scope], int]) -> int:
        """In the main graph and every subgraph."""
        return sum(map(counter, self.scopes))


def _settle_inputs(
    model: ModelProto, dims: Mapping[str, int]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Batches and sequences take their defaults. A height or a width is never guessed.

    Returns the `--dim` names of the axes that stay open, and the given names that no axis has.
    """
    sizes = open_axes(model).sizes(dims)
    for value in walk.fed_inputs(model.graph):
        for axis in axes_of(value) or ():
            dim = value.type.tensor_type.shape.dim[axis.index]
            if axis.is_open and axis.name in sizes.dims and axis.name not in sizes.guessed:
                dim.dim_value = sizes.dims[axis.name]
    return sizes.guessed, sizes.unused
