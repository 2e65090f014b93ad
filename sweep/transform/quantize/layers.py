"""What every stage knows of layers: the nodes that multiply by weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from sweep import errors
from sweep.graph.operators import RESHAPES
from sweep.grouping import grouped
from sweep.transform.editor import Editor
from sweep.transform.queries import (
    MICROSOFT,
    array,
    attribute,
    downstream,
    given,
    is_op,
    operand,
    picks_rows,
    sole_reader,
    source,
    upstream,
    weight_shape,
)
from sweep.transform.repairs import transposed_copies

LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
"""The operators that do most of a model's arithmetic."""
MOVERS = RESHAPES | {
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "Identity", "MaxPool"),
    *("Resize", "Slice", "SpaceToDepth", "Split", "Tile", "Transpose"),
}
"""They pick, place or blend the elements of their first input, and so keep its range."""
FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE, ir.DataType.BFLOAT16)
UNFUSE = "a fused operator is quantized only with the flag unfuse_operators"

_WEIGHTED = LAYERS | {
    *("Attention", "DeformConv", "Einsum", "EmbedLayerNormalization", "FusedConv", "FusedGemm"),
    *("FusedMatMul", "GemmFastGelu", "GRU", "LSTM", "MoE", "NhwcConv", "NhwcFusedConv", "RNN"),
}
_PRODUCTS = {("", "MatMul"), ("", "Gemm"), (MICROSOFT, "Attention")}
_MOST_NAMED = 3

Use = tuple[ir.Value | None, int]
"""A float matrix, and the axis of a layer's output channels in it."""


@dataclass(frozen=True)
class Packed:
    """How a layer stores its weights."""

    parts: Sequence[ir.Value | None]
    """The integers, their scales and their zero points."""
    axis: int
    """Of the output channels in the integers."""
    blocks: Mapping[str, Any] = field(default_factory=dict)
    """MatMulNBits' attributes."""


@dataclass(frozen=True)
class Outcome:
    """What a step did to the graph."""

    changed: bool = False
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    tied: Mapping[ir.Value, Packed] = field(default_factory=dict)
    """The tables whose values it has stored as a layer's integers."""


@dataclass(frozen=True)
class Kernel:
    """A weight as one kind of layer reads it. Layers that share both share their integers."""

    name: str
    dims: tuple[int, ...]
    axis: int
    """Of the output channels."""
    groups: int = 1

    @property
    def width(self) -> int:
        """The number of inputs that make one output."""
        return math.prod(self.dims) // self.dims[self.axis]

    @property
    def pairs(self) -> np.ndarray:
        """The inputs that the CPU multiplies side by side, as [2, pair]. Channels run fastest."""
        order = np.arange(self.width).reshape(-1, math.prod(self.dims[2:])).T.ravel()
        return order[: self.width // 2 * 2].reshape(-1, 2).T

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """As [group, output channel, input]."""
        first = np.moveaxis(values, self.axis, 0)
        return first.reshape(self.groups, len(first) // self.groups, -1)

    def restored(self, matrix: np.ndarray) -> np.ndarray:
        rest = self.dims[: self.axis] + self.dims[self.axis + 1 :]
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(-1, *rest), 0, self.axis))


def kernel_of(node: ir.Node) -> Kernel | None:
    """A layer that is an activation times constant weights, as rows of inputs times a matrix."""
    if node.op_type not in LAYERS or node.domain or source(node).const_value:
        return None
    dims, name = weight_shape(node.inputs[1]), str(source(node, 1).name)
    if not dims or (node.op_type == "MatMul" and len(dims) != 2):
        return None
    if node.op_type == "Conv":
        return Kernel(name, dims, 0, attribute(node, "group", 1))
    return Kernel(name, dims, use_of(node)[1])


def paired_places(value: ir.Value) -> set[int]:
    """As which inputs its values reach a product of two activations, as keys and queries do."""
    moved = downstream([value], lambda node: node.op_type in MOVERS)
    return {at for each in moved for node, at in each.uses() if multiplies_activations(node)}


def borders_on_heads(layer: ir.Node) -> bool:
    """Whether its result is divided among attention's heads, or it reads all of theirs at once."""
    moved = upstream(given(layer)[:1], lambda node: node.op_type in MOVERS)
    joins = any(multiplies_activations(node) for each in moved if (node := each.producer()))
    return joins or bool(paired_places(layer.outputs[0]))


def multiplies_activations(node: ir.Node) -> bool:
    return node.op_type == "MatMul" and not any(value.const_value for value in given(node))


def use_of(product: ir.Node) -> Use:
    return product.inputs[1], 0 if attribute(product, "transB") else 1


def is_product(node: ir.Node) -> bool:
    """Whether it multiplies the last axis of its first input by a constant matrix."""
    plain = (node.domain, node.op_type) in _PRODUCTS and not attribute(node, "transA")
    return plain and len(weight_shape(operand(node, 1))) == 2


def matrix_of(product: ir.Node) -> np.ndarray:
    """Its weights, with a row for each input channel."""
    values = array(product.inputs[1])
    return values.T if attribute(product, "transB") else values


def bias_after(product: ir.Node, width: int) -> tuple[ir.Node, ir.Value] | None:
    """The Add that does nothing but give the product a bias, and that bias."""
    add = sole_reader(result := product.outputs[0])
    if not is_op(add, "Add") or len(result.uses()) > 1:
        return None
    bias = given(add)[add.inputs[0] is result]
    return (add, bias) if weight_shape(bias) == (width,) else None


def summed_axes(layer: ir.Node, at: int, rank: int) -> tuple[int, ...]:
    """The axes of a layer's first or second input whose values go into one output channel."""
    if layer.op_type in ("Conv", "ConvTranspose"):
        return (int(layer.op_type == "Conv" or at == 0), *range(2, rank))
    transposed = attribute(layer, "transB" if at else "transA", 0)
    return (max(rank - 1 - (at != transposed), 0),)


def has_weights(node: ir.Node) -> bool:
    """Whether it is a layer with float weights. A custom operator with a matrix counts."""
    floats = [t for value in given(node) if (t := value.const_value) and t.dtype in FLOATS]
    if node.op_type in _WEIGHTED:
        return bool(floats)
    return node.domain not in ("", MICROSOFT) and any(len(tensor.shape) > 1 for tensor in floats)


def tied_uses(editor: Editor) -> dict[Use, ir.Value]:
    """The ways for a layer to have an output channel for each row of a table, and that table."""
    tables = {source(node) for node in editor.nodes if picks_rows(node)}
    uses: dict[Use, ir.Value] = {(table, 0): table for table in tables}
    for one, other in transposed_copies(editor) if tables else ():
        uses |= {(copy, 1): of for copy, of in ((one, other), (other, one)) if of in tables}
    return uses


def pools(editor: Editor) -> dict[ir.Node, str]:
    """A name for what each product reads. Branches that apply the same weights share it."""
    groups = grouped(((n.graph, n.inputs[0]), n) for n in editor.nodes if is_product(n))
    return {
        node: repr(sorted((str(source(each, 1).name), use_of(each)[1]) for each in nodes))
        for nodes in groups.values()
        for node in nodes
    }


def layer_name(node: ir.Node) -> str:
    """What `quant.keep_float=` calls the node."""
    return (node.name or "").strip() or (node.outputs[0].name or "").strip()


def listed(nodes: Sequence[ir.Node], quote: str = "") -> str:
    return errors.listed((f"{quote}{layer_name(node)}{quote}" for node in nodes), _MOST_NAMED)
