"""What each recipe does to a node, imitated in float for the ranking."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto

from sweep.build.draft import Draft
from sweep.build.precision import dynamic
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.choice import chosen_nodes, follow_names
from sweep.build.precision.coverage import Coverage, cover, operands
from sweep.build.precision.grids import grid_of
from sweep.build.precision.layers import Kernel, kernel_of, summed_axes
from sweep.build.precision.probing import Probe, on_grid, to_half, to_own_range
from sweep.build.precision.smooth import smooth
from sweep.build.precision.study import Study, study
from sweep.build.precision.tables import is_table_lookup, round_channels
from sweep.build.precision.wiring import MOVERS, Wiring
from sweep.flags.quant import STATIC
from sweep.flags.recipe import Recipe

_FUSED_WEIGHTS = {"Attention": (1,), "LSTM": (1, 2)}
"""The inputs that are weights. Each has its output channels along axis 1."""


def probes_for(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path
) -> tuple[Draft, list[Probe]]:
    """The float model that the recipe converts, and a probe for each node worth keeping from it."""
    if recipe.precision in STATIC:
        found = study(draft, recipe, calibration, scratch)
        ready = found.wiring.draft
        coverage = cover(found, follow_names(recipe, draft.model, ready.model))
        nodes = [n for n in found.wiring.nodes if _rounds_anew(found, coverage, recipe, n)]
        probes = [_static(found, coverage, node) for node in nodes]
        stored = (found.wiring.producers[name] for name in sorted(coverage.stored_only))
        probes += [_stored_only(found.wiring, node) for node in stored]
        return ready, probes + _tables(found.wiring, recipe, coverage.bits)
    if recipe.precision == "int8_dynamic":
        draft = smooth(draft, recipe, calibration, mul_gain=dynamic.MUL_GAIN).after
    wiring = Wiring(draft)
    weighted = (_weighted(wiring, recipe, node) for node in chosen_nodes(draft.model, recipe))
    return draft, [*filter(None, weighted), *_tables(wiring, recipe)]


def _tables(wiring: Wiring, recipe: Recipe, quantized: Collection[str] = ()) -> list[Probe]:
    def rounded(name: str) -> np.ndarray:
        return np.asarray(np.multiply(*round_channels(wiring.draft.values(wiring.stored[name]))))

    return [
        Probe(node, constants={0: partial(rounded, node.input[0])})
        for node in chosen_nodes(wiring.draft.model, recipe)
        if is_table_lookup(node, wiring.stored, recipe) and node.output[0] not in quantized
    ]


def _stored_only(wiring: Wiring, node: NodeProto) -> Probe:
    def rounded(at: int) -> np.ndarray:
        values = wiring.draft.values(wiring.stored[node.input[at]])
        return np.asarray(np.multiply(*round_channels(values, summed_axes(node, at, values.ndim))))

    inputs = (at for at in (0, 1) if node.input[at] in wiring.stored)
    return Probe(node, constants={at: partial(rounded, at) for at in inputs})


def _rounds_anew(found: Study, coverage: Coverage, recipe: Recipe, node: NodeProto) -> bool:
    """On the CPU, the layers would round what lies between them all the same."""
    if node.output[0] not in coverage.bits or node.output[0] in coverage.absorbed.values():
        return False
    if node.op_type in MOVERS:
        return node.input[0] in found.wiring.stored
    return recipe.whole_graph or kernel_of(node, found.wiring.stored) is not None


def _static(found: Study, coverage: Coverage, node: NodeProto) -> Probe:
    name = node.output[0]
    grid = partial(grid_of, found, coverage, bits=coverage.bits[name])
    result = None
    if name not in coverage.float_results:
        result = on_grid(grid(coverage.absorbed.get(name, name)))
    kernel = kernel_of(node, found.wiring.stored)
    if kernel and found.rounded(kernel):
        constants = _static_weights(found, node, kernel)
        return Probe(node, {0: on_grid(grid(node.input[0]))}, result, constants)
    if node.op_type in MOVERS:  # Rounding what it picks from a table is as good, and far quicker.
        return Probe(node, result=result)
    return Probe(node, {at: on_grid(grid(node.input[at])) for at in operands(node)}, result)


def _static_weights(
    found: Study, node: NodeProto, kernel: Kernel
) -> dict[int, Callable[[], np.ndarray]]:
    def weights() -> np.ndarray:
        rounded = found.rounded(kernel)
        assert rounded
        return kernel.restored(rounded.values)

    bias, drift = found.wiring.constant("".join(node.input[2:])), found.drift(node)
    if bias is None or drift is None:
        return {1: weights}
    return {1: weights, 2: partial(np.add, bias, drift)}


def _weighted(wiring: Wiring, recipe: Recipe, node: NodeProto) -> Probe | None:
    if recipe.precision == "int8_dynamic" and node.op_type in _FUSED_WEIGHTS:
        return _fused(wiring, recipe, node)
    if (kernel := kernel_of(node, wiring.stored)) is None:
        return None

    def weights() -> np.ndarray:
        values = wiring.draft.values(wiring.stored[kernel.name])
        if recipe.precision == "fp16":
            return values.astype(np.float16)
        return kernel.restored(_rounded(kernel.matrix(values)[0], recipe))

    probe = Probe(node, constants={1: weights})
    if recipe.precision == "fp16":
        return replace(probe, inputs={0: to_half}, result=to_half)
    if node.op_type not in ("Gemm", "MatMul"):
        return None
    return replace(probe, inputs={0: to_own_range}) if recipe.precision == "int8_dynamic" else probe


def _fused(wiring: Wiring, recipe: Recipe, node: NodeProto) -> Probe | None:
    inputs = _FUSED_WEIGHTS[node.op_type]

    def weights(name: str) -> np.ndarray:
        matrix = wiring.draft.values(wiring.stored[name]).swapaxes(1, -1)
        integers, scales = dynamic.round_weights(matrix, recipe)
        return np.asarray((integers * scales[..., None, :]).swapaxes(1, -1))

    if any(wiring.constant("".join(node.input[at : at + 1])) is None for at in inputs):
        return None
    constants = {at: partial(weights, node.input[at]) for at in inputs}
    return Probe(node, {0: to_own_range}, constants=constants)


def _rounded(matrix: np.ndarray, recipe: Recipe) -> np.ndarray:
    """[output channel, input], as the dynamic and the block recipes round it."""
    if recipe.precision == "int8_dynamic":
        integers, scales = dynamic.round_weights(matrix.T, recipe)
        return np.asarray((integers * scales).T)
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % recipe.block_size)])
    blocks = padded.reshape(len(matrix), -1, recipe.block_size)
    levels = 2 ** (int(recipe.precision.removeprefix("w")) - 1)
    step = np.maximum(np.abs(blocks).max(axis=2, keepdims=True), 1e-30) / levels
    return np.asarray((np.rint(blocks / step) * step).reshape(padded.shape)[:, : matrix.shape[1]])
