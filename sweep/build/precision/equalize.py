"""Smoothing for convolutions: a scale for each channel, so that all of them fill one range.

Before: y = Conv(Relu(Conv(x, v)), w)     After: y = Conv(Relu(Conv(x, v / s)), w * s)

A positive scale passes through Relu and pooling, and through an Add if both sides have it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, numpy_helper

from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration, observe
from sweep.build.precision.choice import layer_name
from sweep.build.precision.layers import kernel_of
from sweep.build.precision.prepare import drop_unused_weights
from sweep.build.precision.wiring import Wiring
from sweep.graph import walk

_PASS_SCALES = frozenset(
    {"Add", "AveragePool", "GlobalAveragePool", "Identity", "LeakyRelu", "MaxPool", "Relu"}
)
_FLOOR = 0.1
"""Of the largest peak. A channel that was quiet on the samples may not be so on other inputs."""


@dataclass(frozen=True)
class _Family:
    """Tensors that must share their scales."""

    tensors: list[str]
    writers: list[NodeProto]
    readers: list[NodeProto]


def equalize(draft: Draft, alpha: float, calibration: Calibration) -> tuple[Draft, list[str]]:
    """The model, and the names of the layers whose inputs were rescaled.

    `alpha` weighs the activations' ranges against the weights'.
    """
    wiring = Wiring(draft)
    families = list(_families(wiring))
    peaks = _peaks(draft, {name for family in families for name in family.tensors}, calibration)
    writes, reads = dict[str, np.ndarray](), dict[str, np.ndarray]()
    for family in families:
        if (scales := _scales(wiring, family, peaks, alpha)) is not None:
            writes |= {node.output[0]: scales for node in family.writers}
            reads |= {node.output[0]: scales for node in family.readers}
    names = [layer_name(wiring.producers[output]) for output in reads]
    return _rescaled(wiring, writes, reads) if writes else draft, names


def _families(wiring: Wiring) -> Iterator[_Family]:
    family_of: dict[str, tuple[str, ...]] = {
        name: (name,) for node in wiring.nodes for name in (*node.input, *node.output)
    }
    for node in (node for node in wiring.nodes if _passes(wiring, node)):
        joined = dict.fromkeys(n for name in (*node.input, *node.output) for n in family_of[name])
        family_of |= dict.fromkeys(joined, tuple(joined))
    for names in {names[0]: names for names in family_of.values()}.values():
        if not wiring.results.isdisjoint(names) or not all(n in wiring.producers for n in names):
            continue
        writers = [wiring.producers[n] for n in names if not _passes(wiring, wiring.producers[n])]
        readers = [node for n in names for node in wiring.readers[n] if not _passes(wiring, node)]
        takes = all(_is_layer(wiring, node, "Conv", "Gemm") for node in readers)
        if readers and takes and all(_is_layer(wiring, node, "Conv") for node in writers):
            rounded = [name for name in names if not _only_rectified(wiring, name)]
            yield _Family(rounded, writers, readers)


def _passes(wiring: Wiring, node: NodeProto) -> bool:
    if node.op_type == "Flatten" and walk.attribute(node, "axis", 1) == 1:
        before = wiring.producers.get(node.input[0])
        return before is not None and before.op_type == "GlobalAveragePool"
    return node.op_type in _PASS_SCALES and len(node.output) == 1 and not walk.domain(node.domain)


def _is_layer(wiring: Wiring, node: NodeProto, *kinds: str) -> bool:
    fixed = all(name in wiring.stored for name in node.input[1:] if name)
    plain = fixed and not walk.attribute(node, "transA")
    return node.op_type in kinds and plain and kernel_of(node, wiring.stored) is not None


def _only_rectified(wiring: Wiring, name: str) -> bool:
    reader = wiring.sole_reader(name)
    return reader is not None and reader.op_type == "Relu"


def _peaks(draft: Draft, names: set[str], calibration: Calibration) -> dict[str, np.ndarray]:
    peaks: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1, np.float32))
    for name, array in observe(draft, names, calibration):
        found = np.abs(array).max(axis=(0, *range(2, array.ndim)), initial=0)
        peaks[name] = np.maximum(peaks[name], found)
    return dict(peaks)


def _scales(
    wiring: Wiring, family: _Family, peaks: Mapping[str, np.ndarray], alpha: float
) -> np.ndarray | None:
    channels = {wiring.stored[node.input[1]].dims[0] for node in family.writers}
    seen = [peaks.get(name, np.zeros(1)) for name in family.tensors]
    if len(channels) > 1 or not all(0 < found.max() < np.inf for found in seen):
        return None
    activations = np.max([found / found.max() for found in seen], axis=0)
    weights = np.max([_weight_peaks(wiring, n, *channels) for n in family.readers], axis=0)
    scales = activations.clip(_FLOOR) ** alpha / weights.clip(_FLOOR) ** (1 - alpha)
    return np.asarray(scales, np.float32) if np.isfinite(scales).all() else None


def _weight_peaks(wiring: Wiring, node: NodeProto, channels: int) -> np.ndarray:
    """How near each input channel's weights come, as a rule, to their output channel's largest."""
    kernel = kernel_of(node, wiring.stored)
    assert kernel
    sizes = np.abs(kernel.matrix(wiring.draft.values(wiring.stored[kernel.name])))
    by_channel = sizes.reshape(*sizes.shape[:2], channels // kernel.groups, -1).max(axis=3)
    shares = by_channel / by_channel.max(axis=2, keepdims=True).clip(1e-30)
    typical = np.sqrt(np.square(shares).mean(axis=1)).ravel()
    return np.asarray(typical / typical.max().clip(1e-30))


def _rescaled(
    wiring: Wiring, writes: Mapping[str, np.ndarray], reads: Mapping[str, np.ndarray]
) -> Draft:
    model = wiring.draft.copy()

    def store(node: NodeProto, at: int, values: np.ndarray) -> None:
        node.input[at] = f"{node.output[0]}/sweep_equalized_{at}"  # Others may read the old one.
        model.graph.initializer.append(numpy_helper.from_array(values, node.input[at]))

    for node in walk.all_nodes(model):
        kernel, name = kernel_of(node, wiring.stored), node.output[0]
        if kernel is None or not (name in writes or name in reads):
            continue
        values = wiring.draft.values(wiring.stored[kernel.name])
        matrix = kernel.matrix(values)
        if name in reads:
            scales = reads[name].reshape(kernel.groups, 1, -1)
            matrix = matrix * scales.repeat(matrix.shape[2] // scales.shape[2], axis=2)
        if name in writes:
            matrix = matrix / writes[name].reshape(kernel.groups, -1, 1)
            if (bias := wiring.constant("".join(node.input[2:]))) is not None:
                store(node, 2, bias / writes[name])
        store(node, 1, kernel.restored(matrix))
    drop_unused_weights(model)
    return wiring.draft.with_model(model)
