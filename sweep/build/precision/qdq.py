"""Writing QuantizeLinear and DequantizeLinear around the nodes that a recipe covers.

ONNX Runtime's own writer enters no subgraph, takes no weights that are rounded already, and gives
one scale to a bias that two layers share.
"""

import hashlib
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, numpy_helper

from sweep.build.precision.coverage import Coverage, operands
from sweep.build.precision.grids import grid_of
from sweep.build.precision.layers import Kernel, kernel_of, summed_axes
from sweep.build.precision.prepare import drop_unused_weights, graphs
from sweep.build.precision.ranges import Grid
from sweep.build.precision.rounding import Rounded
from sweep.build.precision.study import Study
from sweep.build.precision.tables import Packed, Use, round_channels
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_CONTRIB = "com.microsoft"
_FIRST_OPSET_WITH_16_BITS = 21
_LARGEST_BIAS = 2**30
_QUANTIZED_ON_LOADING = ("Conv", "ConvTranspose", "Gemm")


def write_qdq(
    study: Study, coverage: Coverage, recipe: Recipe, packed: dict[Use, Packed]
) -> ModelProto:
    writer = _Writer(study, coverage, recipe)
    for graph in reversed(graphs(writer.model)):  # Rewriting a graph copies those within it.
        writer.rewrite(graph)
    _drop_unread_floats(writer.model)
    domains = {node.domain for node in walk.all_nodes(writer.model)}
    if _CONTRIB in domains - walk.opsets(writer.model).keys():
        writer.model.opset_import.add(domain=_CONTRIB, version=1)
    writer.model.graph.initializer.extend(writer.constants.values())
    drop_unused_weights(writer.model)
    packed |= writer.packed
    return writer.model


def _drop_unread_floats(model: ModelProto) -> None:
    """A product of integers reads what lies before a DequantizeLinear."""
    read = {name for node in walk.all_nodes(model) for name in node.input}
    read.update(value.name for graph in graphs(model) for value in graph.output)
    for graph in graphs(model):
        for index, node in reversed(list(enumerate(graph.node))):
            if node.op_type == "DequantizeLinear" and node.output[0] not in read:
                del graph.node[index]


class _Writer:
    def __init__(self, study: Study, coverage: Coverage, recipe: Recipe) -> None:
        self.study, self.coverage, self.recipe = study, coverage, recipe
        self.wiring = study.wiring
        self.model = self.wiring.draft.copy()
        self.constants: dict[str, onnx.TensorProto] = {}
        old = walk.opsets(self.model).get("", 0) < _FIRST_OPSET_WITH_16_BITS
        self.domain = _CONTRIB if old and 16 in coverage.bits.values() else ""
        self.packed: dict[Use, Packed] = {}
        self._numbers = count()
        self._nodes: list[NodeProto] = []
        self._on_grid: dict[tuple[str, Grid], str] = {}
        """Within the graph at hand, the tensor that holds another's values on a grid."""
        self._rounded: dict[str, Grid] = {}
        self._integers: dict[tuple[str, Grid], str] = {}
        self._biased: set[str] = set()
        """The outputs of the Adds whose work a product does."""

    def rewrite(self, graph: GraphProto) -> None:
        self._nodes, self._on_grid, self._rounded, self._integers = [], {}, {}, {}
        for node in graph.node:
            if node.output[0] in self._rounded or node.output[0] in self._biased:  # Absorbed.
                continue
            if kernel := self._plain_product(node):
                self._multiply_integers(node, kernel)
            elif bits := self.coverage.bits.get(node.output[0]):
                self._quantize(node, bits)
            else:
                if node.output[0] in self.coverage.stored_only:
                    self._store_in_8_bits(node)
                self._keep_float(node)
        nodes = [NodeProto.FromString(node.SerializeToString()) for node in self._nodes]
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _plain_product(self, node: NodeProto) -> Kernel | None:
        name = node.output[0]
        plain = name in self.coverage.float_results and self.coverage.bits[name] == 8
        return kernel_of(node, self.wiring.stored) if plain and node.op_type == "MatMul" else None

    def _multiply_integers(self, node: NodeProto, kernel: Kernel) -> None:
        """As Q/DQ, a product of known shapes would be fused with its bias into a float Gemm."""
        grid, rounded = self._grid(node.input[0], 8), self.study.rounded(kernel)
        assert rounded
        integers, (scale, zero) = self._integers_of(node.input[0], grid), self._parameters(grid)
        weights, scales, zeros = self._parts(kernel.name, *self._steps(kernel, rounded))
        self.packed[kernel.name, kernel.axis] = Packed((weights, scales, zeros), kernel.axis)
        bias = self.study.drift(node)
        if found := self._bias_after(node, kernel):
            node.output[0], added = found
            bias = added if bias is None else added + bias
            self._biased.add(node.output[0])
        node.op_type, node.domain = "MatMulIntegerToFloat", _CONTRIB
        node.input[:] = [integers, weights, scale, scales, zero, zeros]
        node.input.extend([] if bias is None else [self._constant(bias, f"{kernel.name}/bias")])
        self._nodes.append(node)

    def _bias_after(self, product: NodeProto, kernel: Kernel) -> tuple[str, np.ndarray] | None:
        """The output and the constant of a float Add that does nothing but give it a bias."""
        name = product.output[0]
        add = None if name in self.wiring.measured else self.wiring.sole_reader(name)
        if add is None or add.op_type != "Add" or add.output[0] in self.coverage.bits:
            return None
        bias = self.wiring.constant(add.input[add.input[0] == name])
        return None if bias is None or bias.shape != kernel.dims[1:] else (add.output[0], bias)

    def _quantize(self, node: NodeProto, bits: int) -> None:
        grids = {at: self._grid(node.input[at], bits) for at in operands(node)}
        kernel = kernel_of(node, self.wiring.stored)
        if kernel and (rounded := self.study.rounded(kernel)):
            self._give_weights(node, kernel, rounded, grids[0])
            grids = {0: grids[0]}
        for at, grid in grids.items():
            node.input[at] = self._operand(node.input[at], grid)
        self._nodes.append(node)
        if node.output[0] not in self.coverage.float_results:
            for at, name in enumerate(node.output):
                if name:
                    self._round_result(node, at, bits)

    def _round_result(self, node: NodeProto, at: int, bits: int) -> None:
        name = self.coverage.absorbed.get(node.output[at], node.output[at])
        grid = self._grid(name, bits)
        node.output[at] = self._fresh(name, "float")
        self._integers[name, grid] = self._add("QuantizeLinear", node.output[at], grid)
        self._dequantize(self._integers[name, grid], grid, name)
        self._on_grid[name, grid], self._rounded[name] = name, grid

    def _store_in_8_bits(self, node: NodeProto) -> None:
        """A session folds the Cast and the Mul on loading. It would dequantize on every run."""
        for at, name in enumerate(node.input[:2]):
            if (values := self.wiring.constant(name)) is not None:
                steps, scales = round_channels(values, summed_axes(node, at, values.ndim))
                cast = self._node("Cast", [self._constant(steps, name)], to=onnx.TensorProto.FLOAT)
                node.input[at] = self._node("Mul", [cast, self._constant(scales)])

    def _keep_float(self, node: NodeProto) -> None:
        """ONNX Runtime quantizes the weights of a layer between DQ and Q. A Clip stops it."""
        if node.op_type in _QUANTIZED_ON_LOADING and (grid := self._rounded.get(node.input[0])):
            node.input[0] = self._clipped(node.input[0], grid)
        self._nodes.append(node)

    def _clipped(self, name: str, grid: Grid) -> str:
        return self._node("Clip", [name, *(self._constant(np.float32(end)) for end in grid.span)])

    def _operand(self, name: str, grid: Grid) -> str:
        if (name, grid) not in self._on_grid:
            self._on_grid[name, grid] = self._dequantize(self._integers_of(name, grid), grid)
        return self._on_grid[name, grid]

    def _integers_of(self, name: str, grid: Grid) -> str:
        if (values := self.wiring.constant(name)) is not None:
            return self._constant(grid.integers(values), name)
        if (name, grid) not in self._integers:
            source = self._clipped(name, grid) if self._is_pooled_in_float(name) else name
            self._integers[name, grid] = self._add("QuantizeLinear", source, grid)
        return self._integers[name, grid]

    def _is_pooled_in_float(self, name: str) -> bool:
        """Without a Clip, the CPU would round first and pool bytes, in its slowest layout."""
        pool = self.wiring.producers.get(name)
        in_float = name not in self.coverage.bits and not self.recipe.whole_graph
        return in_float and pool is not None and pool.op_type == "MaxPool"

    def _give_weights(self, node: NodeProto, kernel: Kernel, rounded: Rounded, grid: Grid) -> None:
        repeats = walk.attribute(node, "group", 1) if node.op_type == "ConvTranspose" else 1
        bias = self._bias(node, kernel.dims[kernel.axis] * repeats)
        by_channel = self.recipe.per_channel
        if bias is not None:
            peaks = np.abs(bias).reshape(repeats, -1).max(axis=0)
            least = peaks / (grid.scale * _LARGEST_BIAS)
            rounded = rounded.no_finer_than(least if by_channel else least.max())
        steps, scale = self._steps(kernel, rounded)
        node.input[1] = self._stored(kernel.name, steps, scale, kernel.axis)
        self.packed[kernel.name, kernel.axis] = Packed(tuple(self._nodes[-1].input), kernel.axis)
        if bias is not None:
            scale = np.float32(grid.scale) * (np.tile(scale, repeats) if by_channel else scale)
            steps = np.rint(bias.astype(np.float64) / scale).astype(np.int32)
            node.input[2:] = [self._stored(f"{kernel.name}/bias", steps, scale, 0)]

    def _steps(self, kernel: Kernel, rounded: Rounded) -> tuple[np.ndarray, np.ndarray]:
        """The integers and their scales, as they are stored."""
        steps, scales = kernel.restored(rounded.steps), rounded.scale.ravel()
        if not self.recipe.signed:
            steps = steps.view(np.uint8) ^ np.uint8(128)
        return steps, scales if self.recipe.per_channel else scales[0]

    def _bias(self, node: NodeProto, channels: int) -> np.ndarray | None:
        bias = self.wiring.constant(node.input[2]) if len(node.input) > 2 else None
        if node.op_type != "MatMul" and (drift := self.study.drift(node)) is not None:
            bias = drift if bias is None else bias + drift
        return None if bias is None else np.broadcast_to(bias.ravel(), channels)

    def _stored(self, name: str, steps: np.ndarray, scale: np.ndarray, axis: int) -> str:
        inputs = self._parts(name, steps, scale)
        return self._node("DequantizeLinear", inputs, axis=axis if scale.ndim else None)

    def _parts(self, name: str, steps: np.ndarray, scale: np.ndarray) -> list[str]:
        zero = np.full(scale.shape, 128 if steps.dtype == np.uint8 else 0, steps.dtype)
        return [self._constant(steps, name), self._constant(scale), self._constant(zero)]

    def _grid(self, name: str, bits: int) -> Grid:
        return grid_of(self.study, self.coverage, name, bits)

    def _dequantize(self, name: str, grid: Grid, output: str = "") -> str:
        return self._add("DequantizeLinear", name, grid, output)

    def _add(self, kind: str, name: str, grid: Grid, output: str = "") -> str:
        return self._node(kind, [name, *self._parameters(grid)], output)

    def _parameters(self, grid: Grid) -> tuple[str, str]:
        scale, zero = np.float32(grid.scale), np.array(grid.zero, grid.dtype)
        return self._constant(scale), self._constant(zero)

    def _node(self, kind: str, inputs: list[str], output: str = "", **more: Any) -> str:
        name = self._fresh(inputs[0].partition("/sweep_")[0], kind)
        domain = self.domain if kind.endswith("Linear") else ""
        node = onnx.helper.make_node(kind, inputs, [output or name], name, domain=domain, **more)
        self._nodes.append(node)
        return output or name

    def _constant(self, values: np.ndarray | np.generic, label: str = "q") -> str:
        """Named by its content, so that branches and layers which share a weight store it once."""
        tensor = numpy_helper.from_array(np.asarray(values))
        tensor.name = f"{label}/sweep_{hashlib.sha256(tensor.SerializeToString()).hexdigest()[:12]}"
        self.constants.setdefault(tensor.name, tensor)
        return tensor.name

    def _fresh(self, name: str, role: str) -> str:
        return f"{name}/sweep_{role}_{next(self._numbers)}"
