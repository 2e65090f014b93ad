"""`int8_dynamic`, `w8` and `w4`: products become ONNX Runtime's operators for integer weights.

`int8_dynamic` writes the fused operators that a session makes of `quantize_dynamic`'s output. That
function cannot serve here: its only guard against saturation costs a whole bit of every weight.
"""

from collections import defaultdict

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import Shape, reshape_target
from sweep.transform.editor import Editor, Input
from sweep.transform.flags.fixes import FUSED
from sweep.transform.flags.quant import BLOCKS
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes, is_named
from sweep.transform.quantize.choose.rounding import round_columns, stored_parts
from sweep.transform.quantize.layers import (
    UNFUSE,
    Outcome,
    Packed,
    Use,
    bias_after,
    has_weights,
    is_product,
    listed,
    matrix_of,
    tied_uses,
    use_of,
)
from sweep.transform.quantize.prepare.products import Products
from sweep.transform.quantize.write.shortlist import for_proposing, shortlisted, write_shortlists
from sweep.transform.queries import (
    MICROSOFT,
    array,
    attribute,
    operand,
    source,
    weight,
    weight_shape,
)

_INT8_ACTIVATIONS = 4
"""The `accuracy_level` that lets the CPU round activations by block, and multiply integers."""
_LSTM_INPUTS = 8


def write_products(found: Products, recipe: Recipe) -> Outcome:
    editor, busy = found.editor, found.busy
    layers = [n for n in chosen_nodes(editor, recipe) if has_weights(n) and n not in busy]
    projections = shortlisted(editor, layers, recipe)
    layers = projections if recipe.shortlist_only else layers
    write_shortlists(editor, projections, recipe)
    tables, left = tied_uses(editor), defaultdict(list)
    packed: dict[tuple[Use, float], Packed] = {}  # Once, however many nodes read a matrix.
    kept = {use_of(n) for n in layers if is_product(n) and is_named(n, recipe.keep_8bit)}
    for node in layers:
        other = None if recipe.precision in BLOCKS else _OTHERS.get((node.domain, node.op_type))
        if node.op_type in ("MatMul", "Gemm") and is_product(node) and _are_finite(node, 1):
            if (key := (use_of(node), attribute(node, "alpha", 1.0))) not in packed:
                bits = 8 if key[0] in kept else 4 if node in projections else recipe.weight_bits
                if node in projections:
                    packed[key] = _pack_blocks(found, for_proposing(recipe, node), node, bits)
                elif recipe.precision in BLOCKS:
                    packed[key] = _pack_blocks(found, recipe, node, bits)
                else:
                    packed[key] = _pack(editor, recipe, node, matrix_of(node) * np.float32(key[1]))
            npu_shape = editor.shape(source(node)) if recipe.whole_graph else ()
            _multiply(editor, node, packed[key], npu_shape)
        elif not (other and _are_finite(node, 1, 2) and other(editor, recipe, node)):
            left[node.op_type].append(node)
    notes = [
        f"Left {len(nodes)} {kind} in float ({listed(nodes)}): {_why(kind, recipe.precision)}."
        for kind, nodes in left.items()
    ]
    if busy:
        notes.append(f"Left {listed(busy)} in float: blocks are slower on so many rows.")
    if recipe.shortlist and not projections:
        notes.append("No layer takes a shortlist: it needs an output that scores a vocabulary.")
    tied = {table: packed[use, 1] for use, table in tables.items() if (use, 1) in packed}
    return Outcome(len(layers) > sum(map(len, left.values())), (*found.notes, *notes), (), tied)


def _why(op_type: str, precision: str) -> str:
    if op_type in FUSED:
        return UNFUSE
    if op_type in ("MatMul", "Gemm"):
        return f"{precision} needs a plain activation times one matrix of finite float32 weights"
    return f"{precision} has no kernel for {'it' if 'Conv' in op_type else 'this form of it'}"


def _are_finite(node: ir.Node, *inputs: int) -> bool:
    weights = (weight(operand(node, at)) for at in inputs)
    return all(values is not None and np.isfinite(values).all() for values in weights)


def _pack(editor: Editor, recipe: Recipe, node: ir.Node, matrix: np.ndarray) -> Packed:
    integers, scales = round_columns(matrix, recipe)
    parts = stored_parts(integers, scales if recipe.per_channel else scales[..., 0], recipe)
    return Packed([editor.constant(part, node.inputs[1]) for part in parts], 1)


def _pack_blocks(found: Products, recipe: Recipe, node: ir.Node, bits: int) -> Packed:
    layout, alpha = {"bits": bits, "block_size": recipe.block_size}, attribute(node, "alpha", 1.0)
    if bits == recipe.weight_bits and (rounded := found.rounded(use_of(node))):
        steps: np.ndarray = rounded.steps.view(np.uint8) + np.uint8(2 ** (bits - 1))
        steps = steps[..., ::2] | steps[..., 1::2] << 4 if bits < 8 else steps
        arrays = [steps, rounded.scale[..., 0] * np.float32(alpha)]
    else:
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits  # It takes a second.

        config = nbits.DefaultWeightOnlyQuantConfig(is_symmetric=recipe.signed, **layout)
        matrix = np.ascontiguousarray(matrix_of(node) * np.float32(alpha))
        arrays = nbits.DefaultWeightOnlyQuantizer(config).qbits_block_quant(matrix)
        arrays = arrays[: 2 if recipe.signed else 3]
    parts = [found.editor.constant(part, node.inputs[1]) for part in arrays]
    shape, axis = weight_shape(node.inputs[1]), use_of(node)[1]
    sizes = {"K": shape[1 - axis], "N": shape[axis], "accuracy_level": _INT8_ACTIVATIONS}
    # The blocks are in order, so there is no index of groups.
    return Packed([*parts, None, None][:4], 0, sizes | layout)


def _multiply(editor: Editor, node: ir.Node, packed: Packed, npu_shape: Shape) -> None:
    """The kernel adds a bias without another pass. The NPU's takes none, and needs three axes."""
    weights, axis = use_of(node)
    width, addend = weight_shape(weights)[axis], operand(node, 2)
    is_bias = not npu_shape and (addend is None or weight_shape(addend) == (width,))
    if addend and (beta := attribute(node, "beta", 1.0)) != 1:
        addend = editor.add(node.graph, "Mul", addend, np.float32(beta))
    if addend is None and is_bias and (after := bias_after(node, width)):
        add, addend = after
        editor.absorb(node, add)
    if addend and not is_bias:
        _follow(editor, node, "Add", addend)
    rows = source(node)
    if (sizes := reshape_target(npu_shape)) and len(sizes) != 3:
        rows = editor.add(node.graph, "Reshape", rows, [1, -1, sizes[-1]])
        _follow(editor, node, "Reshape", [*sizes[:-1], width])
    op_type = "MatMulNBits" if packed.blocks else "DynamicQuantizeMatMul"
    inputs = rows, *packed.parts, addend if is_bias else None
    editor.replace(node, op_type, *inputs, domain=MICROSOFT, **packed.blocks)


def _follow(editor: Editor, node: ir.Node, op_type: str, other: Input) -> None:
    """Put an operator between the node and its readers."""
    result = editor.add(node.graph, op_type, node.outputs[0], other)
    editor.succeed(node.outputs[0], result, but=result)


def _attention(editor: Editor, recipe: Recipe, node: ir.Node) -> bool:
    """QAttention takes no additive bias, and queries, keys and values of one width."""
    if any(node.inputs[5:]) or len(set(attribute(node, "qkv_hidden_sizes", ()))) > 1:
        return False
    weights, scales, zeros = _pack(editor, recipe, node, matrix_of(node)).parts
    rounding = editor.node(node.graph, "DynamicQuantizeLinear", source(node), outputs=3)
    x, x_scale, x_zero = rounding.outputs
    bias, mask, past = (operand(node, at) for at in (2, 3, 4))
    inputs = [x, weights, bias, x_scale, scales, mask, x_zero, zeros, past]
    kept = {**node.attributes, "domain": MICROSOFT, "qkv_hidden_sizes": None}
    editor.replace(node, "QAttention", *inputs, outputs=len(node.outputs), **kept)
    return True


def _lstm(editor: Editor, recipe: Recipe, node: ir.Node) -> bool:
    if attribute(node, "layout"):
        return False
    (w, *of_w), (r, *of_r) = (
        _pack(editor, recipe, node, array(node.inputs[at]).swapaxes(1, 2)).parts for at in (1, 2)
    )
    states = (operand(node, at) for at in range(3, _LSTM_INPUTS))
    inputs = [node.inputs[0], w, r, *states, *of_w, *of_r]
    kept = {**node.attributes, "domain": MICROSOFT, "layout": None}
    editor.replace(node, "DynamicQuantizeLSTM", *inputs, outputs=len(node.outputs), **kept)
    return True


_OTHERS = {(MICROSOFT, "Attention"): _attention, ("", "LSTM"): _lstm}
