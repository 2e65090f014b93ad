"""All that the analyzer reads from a graph, before any judgement."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnx import ModelProto

from sweep.analysis.records import GraphCounts
from sweep.graph import chains, shapes, walk
from sweep.graph.operators import CONVOLUTIONS
from sweep.graph.shapes import Scope
from sweep.graph.traits import is_dynamic
from sweep.graph.unfold import count_unfold_blocks, has_private_layout
from sweep.workload.axes import axes_of
from sweep.workload.shapes import open_axes


@dataclass(frozen=True)
class Survey:
    scopes: list[Scope]
    """The main graph and every subgraph."""
    counts: GraphCounts
    unfold_blocks: int | None
    dynamic_inputs: int
    open_axes: tuple[str, ...]
    """The `--dim` names of the axes whose size is neither given nor evident."""
    unused_dims: tuple[str, ...]
    runtime_version: str

    def count(self, counter: Callable[[Scope], int]) -> int:
        return sum(map(counter, self.scopes))

    @property
    def has_private_layout(self) -> bool:
        return any(has_private_layout(node) for scope in self.scopes for node in scope.nodes)


def survey(model: ModelProto, dims: Mapping[str, int], runtime_version: str) -> Survey:
    """Changes the model: it writes the known sizes into the inputs."""
    dynamic_inputs = sum(map(is_dynamic, walk.fed_inputs(model.graph)))
    open_axes, unused = _settle_inputs(model, dims) if dynamic_inputs else ((), tuple(dims))
    scopes = list(shapes.infer(_inlined(model)).with_subgraphs())
    attention = [chains.attention_layers(scope) for scope in scopes]
    blocks = list(map(count_unfold_blocks, scopes, attention))
    return Survey(
        scopes=scopes,
        counts=_counts(scopes, attention_layers=sum(map(len, attention))),
        unfold_blocks=None if None in blocks else sum(filter(None, blocks)),
        dynamic_inputs=dynamic_inputs,
        open_axes=open_axes,
        unused_dims=unused,
        runtime_version=runtime_version,
    )


def _settle_inputs(
    model: ModelProto, dims: Mapping[str, int]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Batches and sequences take their defaults. A height or a width is never guessed."""
    sizes = open_axes(model).sizes(dims)
    for value in walk.fed_inputs(model.graph):
        for axis in axes_of(value) or ():
            dim = value.type.tensor_type.shape.dim[axis.index]
            if axis.is_open and axis.name in sizes.dims and axis.name not in sizes.guessed:
                dim.dim_value = sizes.dims[axis.name]
    return sizes.guessed, sizes.unused


def _inlined(model: ModelProto) -> ModelProto:
    """With functions expanded, and weights that are listed as inputs taken as they are."""
    inputs = walk.fed_inputs(model.graph)
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    return walk.without_functions(model)


def _counts(scopes: list[Scope], attention_layers: int) -> GraphCounts:
    operators = [node.op_type for scope in scopes for node in scope.nodes]
    return GraphCounts(
        nodes=len(operators),
        transposes=operators.count("Transpose"),
        gemm_reshape_transpose=sum(map(chains.gemm_reshape_transpose, scopes)),
        high_rank_rtr=sum(map(chains.high_rank, scopes)),
        conv_gemm_reshape_transpose=sum(map(chains.conv_gemm_reshape_transpose, scopes)),
        convolutions=sum(name in CONVOLUTIONS for name in operators),
        attention_layers=attention_layers,
    )
