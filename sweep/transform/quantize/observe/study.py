"""The slow part of a static recipe: all that it learns from the samples.

It is cached apart from the variant, so that the variants of a search can share it.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from sweep import cache
from sweep.documents import Record, parse, read_json, write_json
from sweep.errors import ModelError
from sweep.grouping import grouped
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor, release
from sweep.transform.flags.quant import CALIBRATIONS
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.arrays import ArrayStore
from sweep.transform.quantize.choose.rounding import Correlations, Rounded, round_weights
from sweep.transform.quantize.layers import Kernel, borders_on_heads, kernel_of
from sweep.transform.quantize.observe.inputs import Moments
from sweep.transform.quantize.observe.ranges import Histogram, Range, ValueRange
from sweep.transform.quantize.observe.tensors import batched, observe
from sweep.transform.quantize.prepare.static import prepare_for_integers
from sweep.transform.quantize.prepare.stems import stems
from sweep.transform.queries import array, attribute
from sweep.transform.samples import Calibration
from sweep.transform.variant import builder_key

_MODEL, _FINDINGS = "model.onnx", "findings.json"
_HELD_BYTES = 320 * 2**20
"""The correlations of one pass over the samples."""
_APPLIED_LATER: dict[str, Any] = {
    "keep_float": (),
    "keep_16bit": (),
    "keep_8bit": (),
    "outliers_16bit": False,
    "calibration": "",
    "headroom": True,
    "signed": True,
    "bias_correction": True,
    "embeddings": False,
}
"""Recipes that differ in these options alone share a study."""


class _Findings(Record):
    extents: dict[str, dict[str, ValueRange]]
    """By calibration method."""
    growth: dict[str, Range]
    """The factors by which louder inputs move the two ends of a range."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Study:
    draft: Draft
    """The float model that the rest describes."""
    editor: Editor
    extents: Mapping[ir.Value, ValueRange]
    """Of every float32 activation that a sample gave rise to."""
    notes: tuple[str, ...]
    arrays: ArrayStore
    corrects_biases: bool

    def rounded(self, kernel: Kernel, bits: int) -> Rounded:
        return Rounded(*self.arrays.load((kernel, bits)))

    def has(self, kernel: Kernel, bits: int) -> bool:
        return (kernel, bits) in self.arrays

    def drift(self, layer: ir.Node, bits: int) -> np.ndarray | None:
        """What rounding its weights takes from each output channel, if its bias is to add that."""
        key = layer.outputs[0].name, bits
        return self.arrays.load(key)[0] if self.corrects_biases and key in self.arrays else None


def study(draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path) -> Study:
    # An aligned convolution that stayed in float would only be slower.
    aligns = recipe.align_channels and bool(stems(Editor.of(draft), recipe))
    general = replace(recipe, align_channels=aligns, **_APPLIED_LATER)
    key = cache.key(builder_key(), draft.digest, asdict(general), calibration.key)
    folder = cache.entry("study", key, partial(_write, draft, general, calibration, scratch))
    found = parse(_Findings, read_json(folder / _FINDINGS), folder)
    extents, notes = found.extents[recipe.calibration], found.notes
    if recipe.headroom and found.growth:
        extents |= {name: extents[name].widened(by) for name, by in found.growth.items()}
        most = max(map(max, found.growth.values()))
        notes += (
            f"{len(calibration.files)} samples calibrate, so ranges have room for inputs "
            f"{most:.2g} times as large. More samples give finer steps.",
        )
    editor = Editor.of(ready := Draft.read(folder / _MODEL, draft.op_libraries))
    by_value = {value: extents[value.name] for value in editor.values() if value.name in extents}
    return Study(ready, editor, by_value, notes, ArrayStore(folder), recipe.bias_correction)


def _write(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, folder: Path
) -> None:
    ready, notes = prepare_for_integers(draft, recipe, calibration, scratch)
    release(draft)
    ready.save(folder / _MODEL, external_data=True)
    del ready  # Read back, its weights stay in the file.
    editor = Editor.of(Draft.read(folder / _MODEL, draft.op_libraries))
    layers = grouped((kernel, node) for node in editor.nodes if (kernel := kernel_of(node)))
    sizes = {kernel: Correlations.size_bytes(kernel.groups, kernel.width) for kernel in layers}
    unseen = {value for value in editor.values() if not value.const_value}
    histograms: dict[ir.Value, Histogram] = defaultdict(Histogram)
    for kernels in batched(sizes, _HELD_BYTES) or [[]]:  # The first pass gives the ranges too.
        moments = Moments({kernel: layers[kernel] for kernel in kernels}, recipe.error_feedback)
        for value, seen in observe(editor, unseen | moments.readers.keys(), calibration):
            moments.add(value, seen)
            if value in unseen and seen.dtype == np.float32 and seen.size:
                histograms[value].add(seen)
        unseen = set()
        for kernel in kernels:
            _round(kernel, layers[kernel], moments, recipe, ArrayStore(folder))
    extents = {
        method: {str(value.name): found.extent(method) for value, found in histograms.items()}
        for method in CALIBRATIONS
    }
    growth = _growth(editor, histograms, calibration)
    write_json(folder / _FINDINGS, _Findings(extents=extents, growth=growth, notes=notes))


def _growth(
    editor: Editor, seen: Mapping[ir.Value, Histogram], calibration: Calibration
) -> dict[str, Range]:
    """It is measured, since what follows a norm or a Sigmoid needs no room."""
    if (louder := calibration.louder()) is None:
        return {}
    growth: dict[str, Range] = {}
    with suppress(ModelError):  # Then the model takes no such inputs.
        for value, loud in observe(editor, seen, louder):
            finite = loud[np.isfinite(loud)]
            down, up = growth.get(name := str(value.name), (1.0, 1.0))
            down = max(down, float(finite.min(initial=0)) / (seen[value].low or -np.inf))
            up = max(up, float(finite.max(initial=0)) / (seen[value].high or np.inf))
            growth[name] = min(down, louder.gain), min(up, louder.gain)
    return growth


def _scales_channels(layer: ir.Node, recipe: Recipe) -> bool:
    if layer.op_type == "ConvTranspose" and attribute(layer, "group", 1) > 1:
        return False  # Its axis of channels has those of every group.
    # There, and only there, the HTP takes longer for scales that differ.
    return recipe.per_channel and not (recipe.whole_graph and borders_on_heads(layer))


def _round(
    kernel: Kernel, nodes: list[ir.Node], moments: Moments, recipe: Recipe, store: ArrayStore
) -> None:
    matrix = kernel.matrix(array(nodes[0].inputs[1]))
    if not np.isfinite(matrix).all():
        return
    pairs = kernel.pairs if recipe.reduce_range else kernel.pairs[:, :0]
    per_channel = all(_scales_channels(node, recipe) for node in nodes)
    inputs = moments.correlations.pop(kernel)
    for bits in {8, recipe.weight_bits if per_channel else 8}:
        rounded = round_weights(matrix, per_channel, pairs, inputs, bits)
        store.save((kernel, bits), rounded.steps, rounded.scale)
        for node in nodes:
            if (mean := moments.mean(node)) is not None:
                drift = np.einsum("goi,gi->go", matrix - rounded.values, mean)
                store.save((node.outputs[0].name, bits), drift.ravel().astype(np.float32))
