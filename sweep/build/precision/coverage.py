"""Which nodes a static recipe quantizes, and with how many bits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto

from sweep.build.precision.choice import (
    LAYERS,
    UNFUSE,
    chosen_nodes,
    has_weights,
    is_named,
    layer_name,
)
from sweep.build.precision.layers import kernel_of
from sweep.build.precision.masks import Masks, find_masks
from sweep.build.precision.study import Study
from sweep.build.precision.wiring import MOVERS, Wiring
from sweep.flags.fixes import FUSED
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_CPU_LAYERS = frozenset({"Conv", "Gemm", "MatMul"})
_CPU_GLUE = (MOVERS - {"Expand", "GatherElements", "Tile"}) | {
    *("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid"),
}
"""The CPU has integer kernels for them, which spare a way to float and back between layers."""
_NPU_ONLY = (
    "Abs BatchNormalization Clip Cos Div Elu Erf Exp Gelu GlobalMaxPool HardSigmoid HardSwish "
    "InstanceNormalization LayerNormalization Log LogSoftmax LpNormalization LRN Max Min Neg Pad "
    "Pow PRelu ReduceMax ReduceMean ReduceMin ReduceSum Relu Sin Softmax Sqrt Sub Tanh Where"
)
_QUANTIZABLE = frozenset(_NPU_ONLY.split()) | LAYERS | MOVERS | _CPU_GLUE
_ONE_OPERAND = MOVERS | {"Clip", "Pad"}
_MIXED_SCALES = 8


@dataclass(frozen=True)
class Coverage:
    """Nodes go by their first outputs."""

    bits: dict[str, int]
    """Of each quantized node's activations."""
    float_results: frozenset[str]
    """The quantized nodes whose sums go straight to float."""
    stored_only: frozenset[str]
    """The layers that compute in float, from weights that are stored in 8 bits."""
    absorbed: dict[str, str]
    """A node's output, to that of the Relu after it, whose work the rounding does."""
    masks: Masks
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def cover(study: Study, recipe: Recipe) -> Coverage:
    wiring = study.wiring
    masks = find_masks(wiring, study.extents)
    mixed = _mixed_outputs(study)
    spared = masks.in_float | mixed
    chosen = chosen_nodes(wiring.draft.model, recipe)
    layers = [node for node in chosen if has_weights(node, wiring.stored)]
    wanted = [node for node in chosen if node.output[0] not in spared]
    nodes = [node for node in wanted if _can_quantize(study, masks, node)]
    able = {node.output[0] for node in nodes}
    missed = [n for n in wanted if n.output[0] not in able and _is_missed(study, recipe, n)]
    if not recipe.whole_graph and not recipe.ops:
        nodes = _gaining_on_cpu(wiring, nodes)
    widened = _with_outliers(study, masks, nodes) if recipe.outliers_16bit else set()
    bits = {n.output[0]: 16 if n.output[0] in widened else _bits(n, recipe) for n in nodes}
    products = () if recipe.whole_graph else (n for n in nodes if n.op_type in ("Gemm", "MatMul"))
    float_results = frozenset(node.output[0] for node in products)
    rounded = [n for n in nodes if n.output[0] not in float_results]
    absorbed = _absorbed(study, recipe, rounded, bits)
    stored_only = [n for n in layers if n.output[0] in able and n.output[0] not in bits]
    notes = []
    if stored_only:
        names = _listed([layer_name(node) for node in stored_only])
        notes.append(f"Stored in 8 bits but computed in float, for want of a CPU kernel: {names}.")
    if widened:
        notes.append(f"{len(widened)} of {len(nodes)} nodes have 16 bits, for their outliers.")
    if mixed and recipe.whole_graph:
        names = _listed(sorted(mixed & wiring.results))
        notes.append(f"{names} joins values of very different sizes, so it stays in float.")
    if any(name in bits for name in masks.spans):
        notes.append("Attention masks were left out of the scores' ranges.")
    if others := Counter(node.op_type for node in missed):
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(others.items()))
        notes.append(f"These nodes cannot be quantized, and stay in float: {kinds}.")
    warnings = _warn(study, masks, [node for node in layers if node.output[0] not in able])
    stored = frozenset(node.output[0] for node in stored_only)
    return Coverage(bits, float_results, stored, absorbed, masks, tuple(notes), warnings)


def operands(node: NodeProto) -> list[int]:
    """Which of a node's inputs are data, as opposed to indices and settings."""
    if node.op_type in _ONE_OPERAND or node.op_type.startswith("Reduce"):
        return [0]
    return [at for at, name in enumerate(node.input) if name and (at or node.op_type != "Where")]


def _bits(node: NodeProto, recipe: Recipe) -> int:
    return 16 if recipe.precision == "w8a16" or is_named(node, recipe.keep_16bit) else 8


def _with_outliers(study: Study, masks: Masks, nodes: Iterable[NodeProto]) -> set[str]:
    """The nodes that read or write such a tensor."""

    def is_coarse(name: str) -> bool:
        if name not in study.extents or name in masks.spans:
            return False
        after = study.wiring.sole_reader(name) if name in study.wiring.producers else None
        if after and _rectifies(study.wiring, after):  # Only what passes it is rounded.
            return is_coarse(after.output[0])
        return study.extents[name].has_outliers

    return {
        node.output[0]
        for node in nodes
        if any(map(is_coarse, (*(node.input[at] for at in operands(node)), *node.output)))
    }


def _can_quantize(study: Study, masks: Masks, node: NodeProto) -> bool:
    if node.op_type not in _QUANTIZABLE or walk.domain(node.domain) not in ("", "com.microsoft"):
        return False
    if node.op_type in LAYERS and not _has_plain_bias(study.wiring, node):
        return False
    names = [*(node.input[at] for at in operands(node)), *filter(None, node.output)]
    return all(name in masks.spans or _has_range(study, name) for name in names)


def _has_range(study: Study, name: str) -> bool:
    if (values := study.wiring.constant(name)) is not None:
        return bool(values.size and np.isfinite(values).all())
    extent = study.extents.get(name)
    return extent is not None and extent.finite and extent.whole != (0, 0)


def _has_plain_bias(wiring: Wiring, node: NodeProto) -> bool:
    """Integer kernels add a constant for each channel, and scale nothing."""
    if any(walk.attribute(node, factor, 1.0) != 1 for factor in ("alpha", "beta")):
        return False
    if not any(node.input[2:]):
        return True
    bias = wiring.constant(node.input[2])
    by_channel = bias is not None and all(size == 1 for size in bias.shape[:-1])
    return by_channel and kernel_of(node, wiring.stored) is not None


def _is_missed(study: Study, recipe: Recipe, node: NodeProto) -> bool:
    """Whether the user would expect it to be quantized, though it has no weights."""
    if has_weights(node, study.wiring.stored):
        return False
    computes = all(name in study.extents for name in (*node.input[:1], node.output[0]))
    return computes and (recipe.whole_graph or bool(recipe.ops))


def _warn(study: Study, masks: Masks, missed: Iterable[NodeProto]) -> tuple[str, ...]:
    causes: dict[str, list[str]] = {}
    for node in missed:
        stored = [study.wiring.stored[name] for name in node.input if name in study.wiring.stored]
        if node.op_type in FUSED:
            cause = UNFUSE
        elif all(tensor.data_type != TensorProto.FLOAT for tensor in stored):
            cause = "its weights are not float32"
        elif node.output[0] in masks.in_float:
            cause = "it reads values that hold a mask"
        elif node.op_type not in LAYERS or not _has_plain_bias(study.wiring, node):
            cause = f"this form of {node.op_type} has no static quantization"
        elif node.output[0] in study.extents:
            cause = "the samples gave only zeros there, or values that are not finite"
        else:
            cause = "calibration did not reach that part of the model"
        causes.setdefault(cause, []).append(layer_name(node))
    return tuple(f"Left in float, as {why}: {_listed(names)}." for why, names in causes.items())


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(f"'{name}'" for name in names[:3]) + more


def _gaining_on_cpu(wiring: Wiring, nodes: Collection[NodeProto]) -> list[NodeProto]:
    """The layers, and what lies on a way from a convolution to a layer."""
    layers = [n for n in nodes if n.op_type in _CPU_LAYERS and kernel_of(n, wiring.stored)]
    glue = {n.output[0] for n in nodes if n.op_type in _CPU_GLUE}

    def passes(node: NodeProto) -> bool:
        return node.output[0] in glue or _rectifies(wiring, node)

    after = {n.output[0] for n in layers if n.op_type == "Conv"}
    for node in filter(passes, wiring.nodes):
        given = [name in after for name in node.input if name not in wiring.stored]
        # A sum with a float saves no conversion, and a residual stream would lose by rounding.
        if any(given) and (all(given) or node.op_type != "Add"):
            after.update(node.output)
    between = glue & after & wiring.upstream((n.input[0] for n in layers), passes)
    return [*layers, *(node for node in nodes if node.output[0] in between)]


def _rectifies(wiring: Wiring, node: NodeProto) -> bool:
    if node.op_type != "Clip":
        return node.op_type == "Relu"
    low = wiring.constant(node.input[1]) if len(node.input) > 1 else None
    fixed = all(name in wiring.stored for name in node.input[1:] if name)
    return fixed and low is not None and not low.any()


def _absorbed(
    study: Study, recipe: Recipe, nodes: Iterable[NodeProto], bits: Mapping[str, int]
) -> dict[str, str]:
    wiring, found = study.wiring, dict[str, str]()
    for node in nodes:
        after = wiring.sole_reader(node.output[0])
        if node.op_type in MOVERS or node.output[0] in found.values() or after is None:
            continue
        if node.output[0] in wiring.measured:
            continue
        wider = bits.get(after.output[0], _bits(after, recipe)) > bits[node.output[0]]
        kept = wider or is_named(after, recipe.keep_float)
        if _rectifies(wiring, after) and not kept and _has_range(study, after.output[0]):
            found[node.output[0]] = after.output[0]
    return found


def _mixed_outputs(study: Study) -> set[str]:
    """From a Concat of unlike ranges, such as scores and pixels, to the outputs that it fills."""

    def moves(node: NodeProto) -> bool:
        return node.op_type in MOVERS or node.op_type == "Concat"

    wiring = study.wiring
    tails = wiring.upstream(wiring.results, moves)
    joins = [n for n in wiring.nodes if n.op_type == "Concat" and n.output[0] in tails]
    return tails & wiring.downstream((n.output[0] for n in joins if _mixes(study, n)), moves)


def _mixes(study: Study, concat: NodeProto) -> bool:
    spans = [study.extents[name].whole for name in concat.input if name in study.extents]
    widths = [high - low for low, high in spans if high > low]
    return bool(widths) and max(widths) > _MIXED_SCALES * min(widths)
