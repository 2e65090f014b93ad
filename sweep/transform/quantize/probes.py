"""A float model in which an input picks one node, and that node alone computes as if quantized."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from sweep.transform.draft import Draft
from sweep.transform.editor import Editor
from sweep.transform.flags.quant import STATIC
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes, follow_names
from sweep.transform.quantize.choose.plan import Plan, choose
from sweep.transform.quantize.choose.rounding import round_blocks, round_channels, round_columns
from sweep.transform.quantize.layers import MOVERS, Use, kernel_of, summed_axes, tied_uses, use_of
from sweep.transform.quantize.observe.ranges import Grid
from sweep.transform.quantize.observe.study import Study, study
from sweep.transform.quantize.prepare.products import Products, prepare_products
from sweep.transform.quantize.write.shortlist import shortlisted
from sweep.transform.quantize.write.tables import is_table_lookup
from sweep.transform.queries import array, operand, source, weight, weight_shape
from sweep.transform.samples import Calibration, Feeds

_Rounding = Grid | ir.DataType
"""To a grid, to float16, or to uint8 in the tensor's own range."""
_PICK, _SLOTS = "sweep/pick", ("sweep/constant_0", "sweep/constant_1")
_FUSED_WEIGHTS = {"Attention": (1,), "LSTM": (1, 2)}
"""The inputs that are weights. Each has its output channels along axis 1."""


@dataclass(frozen=True)
class Probe:
    """What a recipe does to one node."""

    node: ir.Node
    constants: Mapping[int, Callable[[], np.ndarray]] = field(default_factory=dict)
    """Its rounded weights, by input. They are fed, so that only one node's are ever held."""
    inputs: Mapping[int, _Rounding] = field(default_factory=dict)
    result: _Rounding | None = None


def probes_for(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path
) -> tuple[Editor, list[Probe]]:
    """The float model that the recipe converts, and a probe for each node worth keeping from it."""
    halved: set[ir.Value | None] = set()
    if recipe.precision in STATIC:
        found = study(draft, recipe, calibration, scratch)
        editor, choice = found.editor, choose(found, follow_names(recipe, draft, found.draft))
        probes = {node: _static(found, recipe, node, plan) for node, plan in choice.plans.items()}
        probes |= {node: _stored_only(node) for node in choice.stored_only}
    else:
        ready = prepare_products(draft, recipe, calibration)
        editor, nodes = ready.editor, chosen_nodes(ready.editor, recipe)
        projections, tied = shortlisted(editor, nodes, recipe), tied_uses(editor)
        exact, halved = {*ready.busy, *projections}, {tied.get(use_of(n)) for n in projections}
        probes = {node: _weighted(ready, recipe, node) for node in nodes if node not in exact}
    for node in chosen_nodes(editor, recipe) if recipe.precision != "w4" else ():
        if is_table_lookup(node, recipe) and not probes.get(node) and node.inputs[0] not in halved:
            probes[node] = Probe(node, {0: partial(_by_channel, node.inputs[0], (1,))})
    return editor, list(filter(None, probes.values()))


def _static(found: Study, recipe: Recipe, node: ir.Node, plan: Plan) -> Probe | None:
    if plan.weight_bits > recipe.weight_bits:  # It cannot be given more than it has.
        return None
    if kernel := kernel_of(node):
        constants = {1: lambda: kernel.restored(found.rounded(kernel, plan.weight_bits).values)}
        bias, drift = weight(operand(node, 2)), found.drift(node, plan.weight_bits)
        if bias is not None and drift is not None:
            constants[2] = partial(np.add, bias, drift)
        return Probe(node, constants, plan.inputs, plan.results.get(0))
    if node.op_type in MOVERS:  # Rounding what it picks from a table is as good, and far quicker.
        return Probe(node, result=plan.results[0]) if source(node).const_value else None
    # On the CPU, the layers would round what lies between them all the same.
    return Probe(node, {}, plan.inputs, plan.results.get(0)) if recipe.whole_graph else None


def _stored_only(node: ir.Node) -> Probe:
    ranks = {at: len(shape) for at in (0, 1) if (shape := weight_shape(node.inputs[at]))}
    axes = {at: summed_axes(node, at, rank) for at, rank in ranks.items()}
    return Probe(node, {at: partial(_by_channel, node.inputs[at], axes[at]) for at in axes})


def _weighted(ready: Products, recipe: Recipe, node: ir.Node) -> Probe | None:
    kernel, stored, half = kernel_of(node), operand(node, 1), ir.DataType.FLOAT16
    if recipe.precision == "fp16":
        halved = Probe(node, {1: lambda: array(stored).astype(np.float16)}, {0: half}, half)
        return halved if kernel else None
    axis = kernel.axis if kernel and node.op_type in ("Gemm", "MatMul") else None
    if recipe.precision != "int8_dynamic":
        if axis is None:
            return None
        return Probe(node, {1: partial(_in_blocks, ready, (stored, axis), recipe)})
    axes = dict.fromkeys(_FUSED_WEIGHTS.get(node.op_type, ()), 1) if axis is None else {1: axis}
    if not axes or not all(weight_shape(operand(node, at)) for at in axes):
        return None
    constants = {at: partial(_by_column, node.inputs[at], axes[at], recipe) for at in axes}
    return Probe(node, constants, {0: ir.DataType.UINT8})


def _by_channel(stored: ir.Value | None, axes: tuple[int, ...]) -> np.ndarray:
    return np.asarray(np.multiply(*round_channels(array(stored), axes)))


def _by_column(stored: ir.Value | None, axis: int, recipe: Recipe) -> np.ndarray:
    integers, scales = round_columns(array(stored).swapaxes(axis, -1), recipe)
    return np.asarray((integers * scales[..., None, :]).swapaxes(axis, -1))


def _in_blocks(ready: Products, use: Use, recipe: Recipe) -> np.ndarray:
    matrix, size = array(use[0]).swapaxes(use[1], 0), recipe.block_size
    rounded = ready.rounded(use) or round_blocks(matrix, size, None, recipe.weight_bits)
    values = rounded.values.reshape(len(matrix), -1)[:, : matrix.shape[1]]
    return values.swapaxes(use[1], 0)


def switch_on(editor: Editor, probes: Sequence[Probe]) -> None:
    """Put an If in the place of each probe's node."""
    pick = ir.Value(name=_PICK, type=ir.TensorType(ir.DataType.INT64))
    slots = [ir.Value(name=name, type=ir.TensorType(ir.DataType.FLOAT)) for name in _SLOTS]
    editor.graph.inputs.extend([pick, *slots])
    for number, probe in enumerate(probes):
        picked = editor.add(probe.node.graph, "Equal", pick, np.int64(number))
        rounded, plain = (_branch(editor, each, slots) for each in (probe, Probe(probe.node)))
        for value in probe.node.outputs:  # An If leaves out none of its outputs.
            value.name = value.name or editor.new_name(None, "unused")
        branches = {"then_branch": rounded, "else_branch": plain}
        editor.replace(probe.node, "If", picked, outputs=len(probe.node.outputs), **branches)


def picking(probes: Sequence[Probe], number: int | None) -> Feeds:
    """The further inputs that pick a probe, or none."""
    feeds: Feeds = dict.fromkeys(_SLOTS, np.zeros(1, np.float32))
    makers = () if number is None else probes[number].constants.values()
    for slot, make in zip(_SLOTS, makers, strict=False):
        feeds[slot] = np.array(make(), np.float32, order="C")
    return feeds | {_PICK: np.array(-1 if number is None else number, np.int64)}


def _branch(editor: Editor, probe: Probe, slots: Sequence[ir.Value]) -> ir.Graph:
    graph, node = ir.Graph([], [], nodes=[], name="probe"), probe.node
    fed = dict(zip(probe.constants, slots, strict=False))
    inputs = [
        _rounded(editor, graph, fed.get(at, value), probe.inputs.get(at)) if value else None
        for at, value in enumerate(node.inputs)
    ]
    more = {"domain": node.domain, "outputs": len(node.outputs), **node.attributes}
    first, *others = editor.node(graph, node.op_type, *inputs, **more).outputs
    graph.outputs.extend([_rounded(editor, graph, first, probe.result), *others])
    return graph


def _rounded(editor: Editor, graph: ir.Graph, value: ir.Value, to: _Rounding | None) -> ir.Value:
    add = partial(editor.add, graph)
    if isinstance(to, Grid):
        scale, low, high = (editor.constant(np.float32(x)) for x in (to.scale, *to.span))
        return add("Mul", add("Round", add("Div", add("Clip", value, low, high), scale)), scale)
    if to == ir.DataType.UINT8:
        parts = editor.node(graph, "DynamicQuantizeLinear", value, outputs=3).outputs
        return add("DequantizeLinear", *parts)
    return add("Cast", add("Cast", value, to=to), to=ir.DataType.FLOAT) if to else value
