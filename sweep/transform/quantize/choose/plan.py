"""What a static recipe does to each node: the integers of each of its inputs and outputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from sweep.grouping import grouped
from sweep.transform.flags.fixes import FUSED
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.masks import find_masks
from sweep.transform.quantize.choose.nodes import chosen_nodes, is_named
from sweep.transform.quantize.layers import (
    LAYERS,
    MOVERS,
    UNFUSE,
    has_weights,
    kernel_of,
    listed,
    multiplies_activations,
    paired_places,
)
from sweep.transform.quantize.observe.ranges import BIAS_BITS, LARGEST_BIAS, Grid
from sweep.transform.quantize.observe.study import Study
from sweep.transform.queries import (
    MICROSOFT,
    attribute,
    downstream,
    given,
    is_weight,
    operand,
    scalar,
    sole_reader,
    source,
    upstream,
    weight,
    weight_shape,
)

_CPU_LAYERS = frozenset({"Conv", "Gemm", "MatMul"})
_CPU_GLUE = (MOVERS - {"Expand", "GatherElements", "Tile"}) | {
    *("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid"),
}
"""The CPU has integer kernels for them, which spare a way to float and back between layers."""
_NPU_ONLY = (
    "Abs Clip Cos Div Elu Erf Exp Gelu GlobalMaxPool HardSigmoid HardSwish "
    "InstanceNormalization LayerNormalization Log LogSoftmax LpNormalization LRN Max Min Neg Pad "
    "Pow PRelu ReduceMax ReduceMean ReduceMin ReduceSum Relu Sin Softmax Sqrt Sub Tanh Where"
)
_QUANTIZABLE = frozenset(_NPU_ONLY.split()) | LAYERS | MOVERS | _CPU_GLUE
_ONE_OPERAND = MOVERS | {"Clip", "Pad"}
_WITH_WEIGHTS = LAYERS | {"InstanceNormalization", "LayerNormalization", "PRelu"}
_MIXED_SCALES = 8
_FIXED = {("Sigmoid", 16): Grid(2**-16, 0, 16), ("Tanh", 16): Grid(2**-15, 2**15, 16)}
"""The HTP takes no others."""
_FAULTY = {("Log", 16), ("LRN", 16)}
"""The HTP gives zeros for the first and cannot compile the second. It runs both in float."""


@dataclass(frozen=True)
class Plan:
    """The writer and the ranking both follow it, so an operator's types are decided here alone."""

    inputs: Mapping[int, Grid]
    """By their place. A layer's weights and bias are not among them: the study rounds those."""
    results: Mapping[int, Grid]
    """Empty where its sums go straight to float."""
    relu: ir.Node | None
    """The one after it, whose work the rounding does."""
    weight_bits: int


@dataclass(frozen=True)
class Choice:
    plans: Mapping[ir.Node, Plan]
    stored_only: list[ir.Node]
    """The layers that compute in float, from weights that are stored in 8 bits."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def choose(study: Study, recipe: Recipe) -> Choice:
    planner, chosen = _Planner(study, recipe), chosen_nodes(study.editor, recipe)
    mixed = _mixed_outputs(study)
    wanted = [n for n in chosen if n not in planner.masks.in_float and n.outputs[0] not in mixed]
    able = list(filter(planner.can_quantize, wanted))
    on_cpu = not recipe.whole_graph and not recipe.ops
    nodes = _gaining_on_cpu(study, able) if on_cpu else able
    widened = set(filter(planner.meets_outliers, nodes)) if recipe.outliers_16bit else set()
    bits = {node: 16 if node in widened else _bits(node, recipe) for node in nodes}
    plans = planner.plans({n: b for n, b in bits.items() if (n.op_type, b) not in _FAULTY})
    stored_only = [node for node in able if has_weights(node) and node not in nodes]
    unable = set(chosen).difference(able)
    notes, quoted = [], partial(listed, quote="'")
    if stored_only:
        names = quoted(stored_only)
        notes.append(f"Stored in 8 bits but computed in float, for want of a CPU kernel: {names}.")
    if widened:
        notes.append(f"{len(widened)} of {len(nodes)} nodes have 16 bits, for their outliers.")
    if mixed and recipe.whole_graph:
        names = ", ".join(sorted(f"'{value.name}'" for value in mixed if value.is_graph_output()))
        notes.append(f"{names} joins values of very different sizes, so it stays in float.")
    if any(node.outputs[0] in planner.masks.spans for node in nodes):
        notes.append("Attention masks were left out of the scores' ranges.")
    missed = Counter(n.op_type for n in wanted if n in unable and _only_computes(study, n))
    if missed and not on_cpu:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(missed.items()))
        notes.append(f"These nodes cannot be quantized, and stay in float: {kinds}.")
    layers = [node for node in chosen if node in unable and has_weights(node)]
    left = grouped((planner.obstacle(node), node) for node in layers).items()
    warnings = (f"Left in float, as {why}: {quoted(nodes)}." for why, nodes in left)
    return Choice(plans, stored_only, tuple(notes), tuple(warnings))


class _Planner:
    def __init__(self, study: Study, recipe: Recipe) -> None:
        self.study, self.extents, self.recipe = study, study.extents, recipe
        self.masks = find_masks(study.editor, study.extents)

    def can_quantize(self, node: ir.Node) -> bool:
        if node.op_type not in _QUANTIZABLE or node.domain not in ("", MICROSOFT):
            return False
        if node.op_type in LAYERS and not _has_plain_bias(node):
            return False
        if node.op_type == "Pow" and scalar(source(node, 1)) != 2:
            return False  # In integers, the HTP takes nine times as long for it.
        return all(value in self.masks.spans or self._has_range(value) for value in _tensors(node))

    def obstacle(self, layer: ir.Node) -> str:
        if layer.op_type in FUSED:
            return UNFUSE
        if not any(map(is_weight, layer.inputs)):
            return "its weights are not float32"
        if layer in self.masks.in_float:
            return "it reads values that hold a mask"
        if layer.op_type not in LAYERS or not _has_plain_bias(layer):
            return f"this form of {layer.op_type} has no static quantization"
        if layer.outputs[0] in self.extents:
            return "the samples gave only zeros there, or values that are not finite"
        return "calibration did not reach that part of the model"

    def meets_outliers(self, node: ir.Node) -> bool:
        return any(map(self._is_coarse, _tensors(node)))

    def plans(self, bits: Mapping[ir.Node, int]) -> dict[ir.Node, Plan]:
        """From the bits of each quantized node's activations."""
        plans, absorbed = {}, set[ir.Node | None]()
        for node in (node for node in bits if node not in absorbed):
            in_float = not self.recipe.whole_graph and node.op_type in ("Gemm", "MatMul")
            absorbed.add(relu := None if in_float else self._relu_after(node, bits))
            grid = partial(self._grid, width=bits[node], bits=bits)
            operands = {0: source(node)} if (kernel := kernel_of(node)) else _operands(node)
            outputs = () if in_float else (relu or node).outputs
            results = {at: grid(value) for at, value in enumerate(outputs) if value.name}
            inputs = {at: grid(value) for at, value in operands.items()}
            if node.op_type == "Pad":  # The HTP rounds the filling on the grid of the input.
                inputs = {0: results[0]}
            inputs |= _constant_grids(node, inputs)
            if self.recipe.whole_graph and multiplies_activations(node) and bits[node] == 16:
                # QNN narrows keys and values unasked. Written out, that loss is simulated too.
                inputs[1] = Grid.over(inputs[1].span, 8)
            narrow = kernel and self.study.has(kernel, 4)
            kept = not narrow or is_named(node, self.recipe.keep_8bit)
            plans[node] = Plan(inputs, results, relu, 8 if kept else 4)
        return plans

    def _has_range(self, value: ir.Value) -> bool:
        if (values := weight(value)) is not None:
            return bool(np.isfinite(values).all())
        extent = self.extents.get(value)
        return extent is not None and extent.finite and extent.whole != (0, 0)

    def _is_coarse(self, value: ir.Value) -> bool:
        if value not in self.extents or value in self.masks.spans:
            return False
        after = sole_reader(value) if value.producer() else None
        if after and _rectifies(after):  # Only what passes it is rounded.
            return self._is_coarse(after.outputs[0])
        return self.extents[value].has_outliers

    def _relu_after(self, node: ir.Node, bits: Mapping[ir.Node, int]) -> ir.Node | None:
        after = sole_reader(node.outputs[0])
        if node.op_type in MOVERS or after is None or len(node.outputs[0].uses()) > 1:
            return None
        wider = bits.get(after, _bits(after, self.recipe)) > bits[node]
        kept = wider or is_named(after, self.recipe.keep_float)
        absorbs = _rectifies(after) and not kept and self._has_range(after.outputs[0])
        return after if absorbs else None

    def _grid(self, value: ir.Value, width: int, bits: Mapping[ir.Node, int]) -> Grid:
        while (node := value.producer()) and bits.get(node) == width and _keeps_grid(node):
            value = source(node)
        if value in self.masks.spans:
            return Grid.over(self.masks.spans[value], width)
        if (values := weight(value)) is not None:
            return Grid.over((float(values.min()), float(values.max())), width)
        kind = node.op_type if node else ""
        if kind == "Softmax":  # A sample that is surer than those seen must not be clipped.
            return Grid.over((0, 1), width)
        extent = self.extents[value]
        # Clipping an output would flatten the very scores that decide the answer.
        span = extent.whole if value.is_graph_output() or width > 8 else extent.clipped
        if width == 16 and (kind, width) not in _FIXED and 1 in paired_places(value):
            # The HTP is quicker with keys and values that are symmetric about zero.
            return Grid(Grid.over((0, max(map(abs, span))), 15).scale, 2**15, 16)
        return _FIXED.get((kind, width)) or Grid.over(span, width)


def _constant_grids(node: ir.Node, inputs: Mapping[int, Grid]) -> dict[int, Grid]:
    """The HTP multiplies by 8 bits and adds 32. With 16, it is slow or refuses the node."""
    if node.op_type not in _WITH_WEIGHTS:
        return {}
    constants = {at: values for at in inputs if (values := weight(node.inputs[at])) is not None}
    grids = {at: Grid.over((float(v.min()), float(v.max())), 8) for at, v in constants.items()}
    if grids.keys() >= {1, 2}:
        least = np.abs(constants[2]).max() / LARGEST_BIAS
        scale = max(np.float32(inputs[0].scale) * np.float32(grids[1].scale), least)
        grids[2] = Grid(float(scale), 0, BIAS_BITS)
    return grids


def _bits(node: ir.Node, recipe: Recipe) -> int:
    return 16 if recipe.precision != "w8a8" or is_named(node, recipe.keep_16bit) else 8


def _operands(node: ir.Node) -> dict[int, ir.Value]:
    """The inputs that are data, as opposed to indices and settings, by their place."""
    if node.op_type in _ONE_OPERAND or node.op_type.startswith("Reduce"):
        return {0: source(node)}
    return {at: v for at, v in enumerate(node.inputs) if v and (at or node.op_type != "Where")}


def _tensors(node: ir.Node) -> list[ir.Value]:
    return [*_operands(node).values(), *(value for value in node.outputs if value.name)]


def _only_computes(study: Study, node: ir.Node) -> bool:
    seen = all(value in study.extents for value in (*node.inputs[:1], node.outputs[0]))
    return seen and not has_weights(node)


def _keeps_grid(node: ir.Node) -> bool:
    """Whether it hands integers on as they are."""
    return node.op_type in MOVERS and attribute(node, "mode") != "cubic"


def _has_plain_bias(node: ir.Node) -> bool:
    """Integer kernels add a constant for each channel, and scale nothing."""
    if any(attribute(node, factor, 1.0) != 1 for factor in ("alpha", "beta")):
        return False
    if (bias := operand(node, 2)) is None:
        return True
    return is_weight(bias) and set(weight_shape(bias)[:-1]) <= {1} and kernel_of(node) is not None


def _rectifies(node: ir.Node) -> bool:
    if node.op_type != "Clip":
        return node.op_type == "Relu"
    low = weight(operand(node, 1))
    return low is not None and not low.any() and all(v.const_value for v in given(node)[1:])


def _gaining_on_cpu(study: Study, nodes: list[ir.Node]) -> list[ir.Node]:
    """The layers, and what lies on a way from a convolution to a layer."""
    layers = [node for node in nodes if node.op_type in _CPU_LAYERS and kernel_of(node)]
    glue = {node for node in nodes if node.op_type in _CPU_GLUE}

    def passes(node: ir.Node) -> bool:
        return node in glue or _rectifies(node)

    after = {node.outputs[0] for node in layers if node.op_type == "Conv"}
    for node in filter(passes, study.editor.nodes):
        rounded = [value in after for value in node.inputs if not (value and value.const_value)]
        # A sum with a float saves no conversion, and a residual stream would lose by rounding.
        if any(rounded) and (all(rounded) or node.op_type != "Add"):
            after.update(node.outputs)
    between = after & upstream((source(node) for node in layers), passes)
    return [n for n in nodes if n in layers or (n in glue and n.outputs[0] in between)]


def _mixed_outputs(study: Study) -> set[ir.Value]:
    """From a Concat of unlike ranges, such as scores and pixels, to the outputs that it fills."""

    def moves(node: ir.Node) -> bool:
        return node.op_type in MOVERS or node.op_type == "Concat"

    def mixes(node: ir.Node) -> bool:
        spans = [study.extents[value].whole for value in given(node) if value in study.extents]
        widths = [high - low for low, high in spans if high > low]
        return bool(widths) and max(widths) > _MIXED_SCALES * min(widths)

    tails = upstream((value for g in study.editor.model.graphs() for value in g.outputs), moves)
    joins = (n.outputs[0] for n in study.editor.nodes if n.op_type == "Concat" and mixes(n))
    return tails & downstream(tails.intersection(joins), moves)
