"""The slow part of a static recipe: all that it learns from the samples.

None of it depends on which nodes are kept, so it is cached apart from the variant.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto

from sweep import cache
from sweep.build.draft import Draft
from sweep.build.precision.calibration import HELD_BYTES, Calibration, observe
from sweep.build.precision.layers import Kernel, input_rows, kernel_of
from sweep.build.precision.prepare import graphs, values_of
from sweep.build.precision.ranges import Extent, Histogram
from sweep.build.precision.reshaping import reshape_for_integers
from sweep.build.precision.rounding import (
    Correlations,
    Rounded,
    round_nearest,
    round_with_feedback,
)
from sweep.build.precision.wiring import Wiring
from sweep.build.source import builder_key
from sweep.documents import Record, parse, read_json, write_json
from sweep.files import writing
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_MODEL, _FINDINGS = "model.onnx", "findings.json"
_ROWS_A_SAMPLE = 256


class _Findings(Record):
    extents: dict[str, Extent]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    wiring: Wiring
    """Of the float model that the rest describes."""
    extents: Mapping[str, Extent]
    """Of every float32 activation that a sample gave rise to."""
    notes: tuple[str, ...]
    folder: Path

    def rounded(self, kernel: Kernel) -> Rounded | None:
        file = self.folder / _file(kernel)
        if not file.is_file():
            return None
        with np.load(file) as arrays:
            return Rounded(arrays["steps"], arrays["scale"])

    def drift(self, layer: NodeProto) -> np.ndarray | None:
        """What rounding its weights takes from each output channel, on average."""
        file = self.folder / _file(layer.output[0])
        if not file.is_file():
            return None
        with np.load(file) as arrays:
            return np.asarray(arrays["drift"])


def study(draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path) -> Study:
    general = replace(recipe, keep_float=(), keep_16bit=())
    key = cache.key(builder_key(), _digest(draft), asdict(general), calibration.key)
    folder = cache.entry("study", key, partial(_write, draft, general, calibration, scratch))
    found = parse(_Findings, read_json(folder / _FINDINGS), folder)
    wiring = Wiring(Draft.read(folder / _MODEL, draft.op_libraries))
    return Study(wiring, found.extents, found.notes, folder)


def _write(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, folder: Path
) -> None:
    ready, notes = reshape_for_integers(draft, recipe, calibration, scratch)
    ready.save(folder / _MODEL, external_data=True)
    del ready  # Read back, its weights stay in the file.
    wiring = Wiring(Draft.read(folder / _MODEL, draft.op_libraries))
    extents = _extents(wiring, recipe, calibration)
    write_json(folder / _FINDINGS, _Findings(extents=extents, notes=notes))
    for layers in _batches(wiring):
        for subject, arrays in _round(wiring, layers, recipe, calibration):
            with writing(folder):
                np.savez(folder / _file(subject), allow_pickle=False, **arrays)


def _digest(draft: Draft) -> str:
    digest = hashlib.sha256(draft.model.SerializeToString(deterministic=True))
    for tensor in walk.all_tensors(draft.model):
        digest.update(draft.content(tensor) if tensor.external_data else b"")
    return digest.hexdigest()


def _file(subject: Kernel | str) -> str:
    return f"{cache.key(subject)}.npz"


def _extents(wiring: Wiring, recipe: Recipe, calibration: Calibration) -> dict[str, Extent]:
    inputs = {value.name for graph in graphs(wiring.draft.model) for value in graph.input}
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    for name, array in observe(wiring.draft, inputs | wiring.producers.keys(), calibration):
        if array.dtype == np.float32 and array.size:
            histograms[name].add(array)
    return {name: found.extent(recipe.calibration) for name, found in histograms.items()}


def _batches(wiring: Wiring) -> Iterator[dict[Kernel, list[NodeProto]]]:
    """As many kernels at a time as there is room for their inputs' correlations."""
    layers = defaultdict(list)
    for node in wiring.nodes:
        if kernel := kernel_of(node, wiring.stored):
            layers[kernel].append(node)
    batch: dict[Kernel, list[NodeProto]] = {}
    held = 0
    for kernel, nodes in layers.items():
        size = Correlations.size_bytes(kernel.groups, _width(wiring, kernel))
        if batch and held + size > HELD_BYTES:
            yield batch
            batch, held = {}, 0
        batch[kernel] = nodes
        held += size
    yield batch


def _width(wiring: Wiring, kernel: Kernel) -> int:
    dims = wiring.stored[kernel.name].dims
    return int(np.prod(dims)) // dims[kernel.axis]


def _round(
    wiring: Wiring,
    layers: Mapping[Kernel, list[NodeProto]],
    recipe: Recipe,
    calibration: Calibration,
) -> Iterator[tuple[Kernel | str, dict[str, np.ndarray]]]:
    correlations, means = _moments(wiring, layers, recipe, calibration)
    top = 63 if recipe.reduce_range else 127
    for kernel, nodes in layers.items():
        matrix = kernel.matrix(values_of(wiring.draft, wiring.stored[kernel.name]))
        if not np.isfinite(matrix).all():
            continue
        inputs = correlations.pop(kernel)
        if inputs.rows and all(np.isfinite(sums).all() for sums in inputs.sums()):
            rounded = round_with_feedback(matrix, top, recipe.per_channel, inputs)
        else:
            rounded = round_nearest(matrix, top, recipe.per_channel)
        yield kernel, {"steps": rounded.steps, "scale": rounded.scale}
        for name in (node.output[0] for node in nodes if node.output[0] in means):
            drift = np.einsum("goi,gi->go", matrix - rounded.values, means[name])
            yield name, {"drift": drift.ravel().astype(np.float32)}


def _moments(
    wiring: Wiring,
    layers: Mapping[Kernel, list[NodeProto]],
    recipe: Recipe,
    calibration: Calibration,
) -> tuple[dict[Kernel, Correlations], dict[str, np.ndarray]]:
    """The correlations of each kernel's inputs and each layer's mean input, if they are wanted."""
    readers = defaultdict(list)
    for kernel, nodes in layers.items() if recipe.error_feedback or recipe.bias_correction else ():
        for node in (node for node in nodes if node.op_type != "ConvTranspose"):
            readers[node.input[0]].append((kernel, node))
    correlations = {kernel: Correlations(_width(wiring, kernel)) for kernel in layers}
    sums: dict[str, np.ndarray] = {}
    counts: dict[str, int] = defaultdict(int)
    rng = np.random.default_rng(0)
    for name, array in observe(wiring.draft, readers, calibration):
        for kernel, node in readers[name] if array.size and np.isfinite(array).all() else ():
            dims = tuple(wiring.stored[kernel.name].dims)
            rows = input_rows(node, dims, array, _ROWS_A_SAMPLE, rng)
            if recipe.error_feedback:
                correlations[kernel].add(rows)
            if recipe.bias_correction:
                sums[node.output[0]] = sums.get(node.output[0], 0) + rows.sum(axis=1)
                counts[node.output[0]] += rows.shape[1]
    return correlations, {name: total / counts[name] for name, total in sums.items()}
