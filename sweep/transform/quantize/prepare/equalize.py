"""Smoothing for convolutions: a scale for each channel, so that all of them fill one range.

Before: y = Conv(Relu(Conv(x, v)), w)     After: y = Conv(Relu(Conv(x, v / s)), w * s)

A positive scale passes through Relu and pooling, and through an Add if both sides have it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.graph import walk
from sweep.transform.editor import Editor
from sweep.transform.quantize.layers import Kernel, kernel_of, layer_name
from sweep.transform.quantize.observe.tensors import observe
from sweep.transform.queries import array, attribute, given, is_op, readers, sole_reader, source
from sweep.transform.samples import Calibration

_PASS_SCALES = frozenset(
    {"Add", "AveragePool", "GlobalAveragePool", "Identity", "LeakyRelu", "MaxPool", "Relu"}
)
_FLOOR = 0.1
"""Of the largest peak. A channel that was quiet on the samples may not be so on other inputs."""


@dataclass(frozen=True)
class _Family:
    """Tensors that must share their scales."""

    tensors: list[ir.Value]
    writers: list[ir.Node]
    readers: list[ir.Node]


def equalize(editor: Editor, alpha: float, calibration: Calibration) -> tuple[str, ...]:
    """Returns the names of the layers whose inputs were rescaled.

    `alpha` weighs the activations' ranges against the weights'.
    """
    kernels = {node: kernel for node in editor.nodes if (kernel := _plain_kernel(node))}
    families = list(_families(kernels))
    peaks: dict[ir.Value, np.ndarray] = {}
    for value, seen in observe(editor, (v for each in families for v in each.tensors), calibration):
        found = np.abs(seen).max(axis=(0, *range(2, seen.ndim)), initial=0)
        peaks[value] = np.maximum(peaks.get(value, 0), found)
    writes, reads = dict[ir.Node, np.ndarray](), dict[ir.Node, np.ndarray]()
    for family in families:
        if (scales := _scales(family, kernels, peaks, alpha)) is not None:
            writes |= dict.fromkeys(family.writers, scales)
            reads |= dict.fromkeys(family.readers, scales)
    for node in (node for node in kernels if node in writes or node in reads):
        kernel, (_, weights, *bias) = kernels[node], given(node)
        matrix = kernel.matrix(array(weights))
        if node in reads:
            scales = reads[node].reshape(kernel.groups, 1, -1)
            matrix = matrix * scales.repeat(matrix.shape[2] // scales.shape[2], axis=2)
        if node in writes:
            matrix = matrix / writes[node].reshape(kernel.groups, -1, 1)
            for old in bias:
                node.replace_input_with(2, editor.constant(array(old) / writes[node], old))
        node.replace_input_with(1, editor.constant(kernel.restored(matrix), weights))
    return tuple(map(layer_name, reads))


def _plain_kernel(node: ir.Node) -> Kernel | None:
    fixed = all(value.const_value for value in given(node)[1:]) and not attribute(node, "transA")
    return kernel_of(node) if fixed and node.op_type in ("Conv", "Gemm") else None


def _families(layers: Mapping[ir.Node, Kernel]) -> Iterator[_Family]:
    def joined(value: ir.Value) -> Iterator[ir.Value]:
        for node in filter(_passes, (value.producer(), *readers(value))):
            yield from (*given(node), *node.outputs) if node else ()

    convolutions, seen = [node for node in layers if node.op_type == "Conv"], set[ir.Value]()
    for start in (node.outputs[0] for node in convolutions if node.outputs[0] not in seen):
        seen |= (values := walk.reach([start], joined))
        sources = {value.producer() for value in values if not _passes(value.producer())}
        ends = [node for value in values for node in readers(value) if not _passes(node)]
        inner = not any(value.is_graph_output() for value in values)
        if inner and ends and layers.keys() >= set(ends) and sources.issubset(convolutions):
            rounded = [v for v in values if not (n := sole_reader(v)) or n.op_type != "Relu"]
            yield _Family(rounded, [node for node in sources if node], ends)


def _passes(node: ir.Node | None) -> bool:
    if node is None or node.domain or len(node.outputs) != 1:
        return False
    if node.op_type == "Flatten" and attribute(node, "axis", 1) == 1:
        return is_op(source(node).producer(), "GlobalAveragePool")
    return node.op_type in _PASS_SCALES


def _scales(
    family: _Family,
    kernels: Mapping[ir.Node, Kernel],
    peaks: Mapping[ir.Value, np.ndarray],
    alpha: float,
) -> np.ndarray | None:
    channels = {kernels[node].dims[0] for node in family.writers}
    seen = [peaks.get(value, np.zeros(1)) for value in family.tensors]
    if len(channels) > 1 or not all(0 < found.max() < np.inf for found in seen):
        return None
    activations = np.max([found / found.max() for found in seen], axis=0)
    weights = np.max([_weight_peaks(n, kernels[n], *channels) for n in family.readers], axis=0)
    scales = activations.clip(_FLOOR) ** alpha / weights.clip(_FLOOR) ** (1 - alpha)
    return np.asarray(scales, np.float32) if np.isfinite(scales).all() else None


def _weight_peaks(node: ir.Node, kernel: Kernel, channels: int) -> np.ndarray:
    """How near each input channel's weights come, as a rule, to their output channel's largest."""
    sizes = np.abs(kernel.matrix(array(node.inputs[1])))
    by_channel = sizes.reshape(*sizes.shape[:2], channels // kernel.groups, -1).max(axis=3)
    shares = by_channel / by_channel.max(axis=2, keepdims=True).clip(1e-30)
    typical = np.sqrt(np.square(shares).mean(axis=1)).ravel()
    return np.asarray(typical / typical.max().clip(1e-30))
