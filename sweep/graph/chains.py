"""Chains of operators. Each function finds or counts one kind in one graph."""

from collections.abc import Iterator

from onnx import NodeProto

from sweep.graph import layout
from sweep.graph.operators import CONVOLUTIONS, MATRIX_PRODUCTS, RESHAPES, SOFTMAXES, TRANSPARENT
from sweep.graph.shapes import Scope
from sweep.graph.walk import attribute

# Between the Softmax and the values lie head masks, guards against NaN, and changes of layout.
_ON_THE_WAY = TRANSPARENT | RESHAPES | {"Transpose", "Where", "Mul", "QLinearMul", "Slice"}
_WEIGHING = MATRIX_PRODUCTS | {"Einsum"}


def attention_layers(scope: Scope) -> set[str]:
    """Attention is a Softmax whose result weighs values that depend on the input.

    Returns the output of each attention's Softmax, or of its fused operator.
    """
    layers: set[str] = set()
    softmax_behind: dict[str, str] = {}
    for node in scope.nodes:
        behind = next((softmax_behind[name] for name in node.input if name in softmax_behind), None)
        if node.op_type.endswith("Attention"):
            layers.add(node.output[0])
        elif node.op_type in SOFTMAXES:
            softmax_behind[node.output[0]] = node.output[0]
        elif behind and _weighs_values(node, scope):
            layers.add(behind)
        elif behind and node.op_type in _ON_THE_WAY:
            softmax_behind[node.output[0]] = behind
    return layers


def _weighs_values(node: NodeProto, scope: Scope) -> bool:
    operands = [name for name in node.input if name not in scope.constants]
    if len(operands) < 2:
        return False
    if node.op_type in _WEIGHING:
        return True
    # MobileViTv2's separable attention sums a product. Split attention in CNNs reshapes first.
    sums = any(after.op_type == "ReduceSum" for after in scope.after(node))
    sources = {before.op_type for name in operands if (before := scope.before(name))}
    return node.op_type in ("Mul", "QLinearMul") and sums and not sources.isdisjoint(SOFTMAXES)


def gemm_reshape_transpose(scope: Scope) -> int:
    """Gemm or MatMul -> Reshape -> Transpose."""
    return sum(source.op_type in MATRIX_PRODUCTS for source in _reshaped_and_transposed(scope))


def conv_gemm_reshape_transpose(scope: Scope) -> int:
    """The same, where the Gemm takes a convolution's output through reshapes alone."""
    fed = {
        after.output[0]
        for node in scope.nodes
        if node.op_type in CONVOLUTIONS
        for after in scope.after(node, through=TRANSPARENT | RESHAPES)
        if after.op_type in MATRIX_PRODUCTS
    }
    sources = (_without_bias(source, scope) for source in _reshaped_and_transposed(scope))
    return len(fed & {source.output[0] for source in sources})


def high_rank(scope: Scope) -> int:
    """Reshape -> Transpose -> Reshape, of a rank that the HTP does not take."""
    return sum(
        len(perm) > layout.MAX_LOW_RANK
        and _is(scope.before(node.input[0]), "Reshape")
        and any(_is(after, "Reshape") for after in scope.after(node))
        for node, perm in _transposes(scope)
    )


def idle_transposes(scope: Scope) -> int:
    """Transposes that move no data."""
    return sum(
        layout.is_idle(scope[node.input[0]].shape, perm) for node, perm in _transposes(scope)
    )


def transposes_beside_gemm(scope: Scope, perm: tuple[int, int]) -> int:
    """Those of that permutation, on a Gemm's A, B or output."""
    gemms = list(_nodes(scope, "Gemm"))
    operands = {name for gemm in gemms for name in gemm.input[:2]}
    products = {gemm.output[0] for gemm in gemms}
    return sum(
        found == perm and (node.output[0] in operands or node.input[0] in products)
        for node, found in _transposes(scope)
    )


def _is(node: NodeProto | None, op_type: str) -> bool:
    return node is not None and node.op_type == op_type and bool(node.input)


def _nodes(scope: Scope, op_type: str) -> Iterator[NodeProto]:
    return (node for node in scope.nodes if _is(node, op_type))


def _transposes(scope: Scope) -> Iterator[tuple[NodeProto, tuple[int, ...]]]:
    for node in _nodes(scope, "Transpose"):
        perm = layout.permutation(attribute(node, "perm"), scope[node.input[0]].shape)
        if perm is not None:
            yield node, perm


def _reshaped_and_transposed(scope: Scope) -> Iterator[NodeProto]:
    """The node before each Reshape -> Transpose."""
    for transpose in _nodes(scope, "Transpose"):
        reshape = scope.before(transpose.input[0])
        if reshape and _is(reshape, "Reshape") and (source := scope.before(reshape.input[0])):
            yield source


def _without_bias(node: NodeProto, scope: Scope) -> NodeProto:
    """MatMul and Add are how a Gemm is exported above rank 2."""
    operands = [name for name in node.input if name not in scope.constants]
    return scope.before(operands[0]) or node if _is(node, "Add") and len(operands) == 1 else node
