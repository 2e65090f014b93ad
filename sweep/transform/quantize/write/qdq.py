"""The static recipes: QuantizeLinear and DequantizeLinear around the nodes that have a plan.

ONNX Runtime's own writer enters no subgraph, takes no weights that are rounded already, and gives
one scale to a bias that two layers share.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.plan import Choice, Plan
from sweep.transform.quantize.choose.rounding import Rounded, round_channels, stored_parts
from sweep.transform.quantize.layers import (
    Kernel,
    Outcome,
    Packed,
    Use,
    bias_after,
    kernel_of,
    summed_axes,
    tied_uses,
    use_of,
)
from sweep.transform.quantize.observe.ranges import LARGEST_BIAS, Grid
from sweep.transform.quantize.observe.study import Study
from sweep.transform.queries import MICROSOFT, array, is_op, operand, readers, source, weight

_FIRST_OPSET_WITH_16_BITS = 21
_LEAST_STEP = 2**-21
"""Of a layer's sums, in steps of its result. The HTP overflows on those of a dead channel."""
_INT4 = ir.DataType.INT4.numpy()
_QUANTIZED_ON_LOADING = ("Conv", "ConvTranspose", "Gemm")


def write_qdq(study: Study, choice: Choice, recipe: Recipe) -> Outcome:
    if not choice.plans and not choice.stored_only:
        return Outcome(False, choice.notes, choice.warnings)
    writer, tables = _Writer(study, choice, recipe), tied_uses(study.editor)
    for node in study.editor.nodes:
        if node.graph is not None:  # Or the node before has taken over its work.
            writer.write(node)
    tied = {table: writer.packed[use] for use, table in tables.items() if use in writer.packed}
    return Outcome(True, study.notes + choice.notes, choice.warnings, tied)


def _forms(value: ir.Value, choice: Choice) -> set[Grid | None]:
    """The grids on which it is read. None is for float."""
    plans = ((choice.plans.get(node), at) for node, at in value.uses() if node in readers(value))
    return {plan.inputs.get(at) if plan else None for plan, at in plans}


class _Writer:
    def __init__(self, study: Study, choice: Choice, recipe: Recipe) -> None:
        self.study, self.editor, self.choice, self.recipe = study, study.editor, choice, recipe
        self.packed: dict[Use, Packed] = {}
        wide = any(g.bits == 16 for plan in choice.plans.values() for g in plan.inputs.values())
        self._domain = MICROSOFT if wide and self.editor.opset < _FIRST_OPSET_WITH_16_BITS else ""
        fed = self.editor.graph.inputs
        self._read_in_two_forms = {value for value in fed if len(_forms(value, choice)) > 1}
        """QNN would round such an input on the CPU, and take the two forms for one tensor."""
        self._graph: ir.Graph | None = None
        self._constants: dict[object, ir.Value] = {}
        self._integers: dict[tuple[object, ir.Value, Grid], ir.Value] = {}
        """Within a graph, the integers of a tensor on a grid."""
        self._floats: dict[tuple[object, ir.Value, Grid], ir.Value] = {}
        """Within a graph, what integers stand for."""
        self._rounded: dict[tuple[object, ir.Value | None], Grid] = {}

    def write(self, node: ir.Node) -> None:
        self._graph, plan, kernel = node.graph, self.choice.plans.get(node), kernel_of(node)
        if plan is None:
            self._keep_float(node)
        elif kernel and node.op_type == "MatMul" and not plan.results and plan.inputs[0].bits == 8:
            self._multiply_integers(node, kernel, plan.inputs[0])
        else:
            if kernel:
                self._give_weights(node, kernel, plan)
            self._quantize(node, plan)

    def _keep_float(self, node: ir.Node) -> None:
        for at in (0, 1) if node in self.choice.stored_only else ():
            # A session folds the Cast and the Mul on loading. It would dequantize on every run.
            if (values := weight(node.inputs[at])) is not None:
                parts = round_channels(values, summed_axes(node, at, values.ndim))
                steps, scales = self._stored(parts, node.inputs[at])
                cast = self._add("Cast", steps, to=ir.DataType.FLOAT)
                node.replace_input_with(at, self._add("Mul", cast, scales))
        # ONNX Runtime quantizes the weights of a layer between DQ and Q. A Clip stops it.
        grid = self._rounded.get((self._graph, operand(node, 0)))
        if grid and node.op_type in _QUANTIZED_ON_LOADING:
            node.replace_input_with(0, self._clipped(source(node), grid))

    def _multiply_integers(self, node: ir.Node, kernel: Kernel, grid: Grid) -> None:
        """As Q/DQ, a product of known shapes would be fused with its bias into a float Gemm."""
        integers, (scale, zero) = self._integers_of(source(node), grid), self._parameters(grid)
        weights, scales, zeros = self._weights(node, kernel, self.study.rounded(kernel, 8), 8)
        bias, after = self.study.drift(node, 8), bias_after(node, kernel.dims[1])
        if after and after[0] not in self.choice.plans:
            bias = array(after[1]) if bias is None else array(after[1]) + bias
            self.editor.absorb(node, after[0])
        inputs = [integers, weights, scale, scales, zero, zeros]
        inputs += self._stored([] if bias is None else [bias])
        self.editor.replace(node, "MatMulIntegerToFloat", *inputs, domain=MICROSOFT)

    def _quantize(self, node: ir.Node, plan: Plan) -> None:
        for at, grid in plan.inputs.items():
            integers = self._integers_of(source(node, at), grid)
            node.replace_input_with(at, self._floats_of(integers, grid))
        if plan.relu:
            self.editor.absorb(node, plan.relu)
        for at, grid in plan.results.items():
            integers = self._convert("QuantizeLinear", node.outputs[at], *self._parameters(grid))
            result = self._floats_of(integers, grid)
            self.editor.succeed(node.outputs[at], result, but=integers)
            self._integers[self._graph, result, grid] = integers
            self._rounded[self._graph, result] = grid

    def _integers_of(self, value: ir.Value, grid: Grid) -> ir.Value:
        if (values := weight(value)) is not None:
            return self._stored([grid.integers(values)], value)[0]
        if (key := (self._graph, value, grid)) not in self._integers:
            floats = self._clipped(value, grid) if self._needs_clip(value) else value
            self._integers[key] = self._convert("QuantizeLinear", floats, *self._parameters(grid))
        return self._integers[key]

    def _needs_clip(self, value: ir.Value) -> bool:
        """A Clip keeps a provider from moving the rounding to where it harms."""
        if self.recipe.whole_graph:
            return value in self._read_in_two_forms
        # The CPU would round first and pool bytes, in its slowest layout.
        return is_op(value.producer(), "MaxPool")

    def _floats_of(self, integers: ir.Value, grid: Grid) -> ir.Value:
        if (key := (self._graph, integers, grid)) not in self._floats:
            self._floats[key] = self._convert("DequantizeLinear", integers, *self._parameters(grid))
        return self._floats[key]

    def _give_weights(self, node: ir.Node, kernel: Kernel, plan: Plan) -> None:
        grid, bits = plan.inputs[0], plan.weight_bits
        rounded, bias = self.study.rounded(kernel, bits), weight(operand(node, 2))
        if node.op_type != "MatMul" and (drift := self.study.drift(node, bits)) is not None:
            bias = drift if bias is None else bias + drift
        if self.recipe.whole_graph:
            least = np.array(_LEAST_STEP * plan.results[0].scale / grid.scale)
            rounded = rounded.no_finer_than(least)
        if bias is not None:
            bias = np.broadcast_to(bias.ravel(), max(kernel.dims[kernel.axis], bias.size))
            least = np.abs(bias) / (grid.scale * LARGEST_BIAS)
            rounded = rounded.no_finer_than(least)
        parts = self._weights(node, kernel, rounded, bits)
        axes = (kernel.axis, 0) if rounded.scale.size > 1 else (None, None)
        node.replace_input_with(1, self._convert("DequantizeLinear", *parts, axis=axes[0]))
        if bias is not None:
            scale = np.float32(grid.scale) * array(parts[1])
            steps = np.rint(bias.astype(np.float64) / scale).astype(np.int32)
            parts = self._stored([steps, scale, np.zeros(scale.shape, np.int32)], parts[0])
            node.resize_inputs(3)
            node.replace_input_with(2, self._convert("DequantizeLinear", *parts, axis=axes[1]))

    def _weights(
        self, node: ir.Node, kernel: Kernel, rounded: Rounded, bits: int
    ) -> list[ir.Value]:
        steps, scales = kernel.restored(rounded.steps), rounded.scale.ravel()
        scales = scales if scales.size > 1 else scales[0]
        if bits == 4:
            arrays = [steps.astype(_INT4), scales, np.zeros(scales.shape, _INT4)]
            return self._stored(arrays, node.inputs[1])
        parts = self._stored(stored_parts(steps, scales, self.recipe), node.inputs[1])
        self.packed[use_of(node)] = Packed(parts, kernel.axis)
        return parts

    def _clipped(self, value: ir.Value, grid: Grid) -> ir.Value:
        return self._add("Clip", value, *self._stored([np.float32(end) for end in grid.span]))

    def _parameters(self, grid: Grid) -> list[ir.Value]:
        return self._stored([np.float32(grid.scale), np.array(grid.zero, grid.dtype)])

    def _convert(self, op_type: str, *inputs: ir.Value, axis: int | None = None) -> ir.Value:
        return self._add(op_type, *inputs, domain=self._domain, axis=axis)

    def _add(self, op_type: str, *inputs: ir.Value, **more: Any) -> ir.Value:
        return self.editor.add(self._graph, op_type, *inputs, **more)

    def _stored(self, arrays: Sequence[Any], like: ir.Value | None = None) -> list[ir.Value]:
        """By their content, so that branches and layers which share a weight store it once."""
        keys = [(a.dtype, a.shape, hashlib.sha256(a.tobytes()).digest()) for a in arrays]
        for key, values in zip(keys, arrays, strict=True):
            if key not in self._constants:
                self._constants[key] = self.editor.constant(values, like)
        return [self._constants[key] for key in keys]
