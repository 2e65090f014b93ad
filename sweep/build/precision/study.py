"""The slow part of a static recipe: all that it learns from the samples.

It is cached apart from the variant, so that the variants of a search can share it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto

from sweep import cache
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration, observe
from sweep.build.precision.layers import Kernel
from sweep.build.precision.moments import Layers, Moments, batches
from sweep.build.precision.prepare import graphs
from sweep.build.precision.ranges import Histogram, Range, ValueRange
from sweep.build.precision.reshaping import reshape_for_integers
from sweep.build.precision.rounding import Rounded, round_weights
from sweep.build.precision.stems import aligns
from sweep.build.precision.wiring import Wiring
from sweep.build.source import builder_key
from sweep.documents import Record, parse, read_json, write_json
from sweep.errors import ModelError
from sweep.files import writing
from sweep.flags.quant import CALIBRATIONS
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_MODEL, _FINDINGS = "model.onnx", "findings.json"
_APPLIED_LATER: dict[str, Any] = {
    "keep_float": (),
    "keep_16bit": (),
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
    wiring: Wiring
    """Of the float model that the rest describes."""
    extents: Mapping[str, ValueRange]
    """Of every float32 activation that a sample gave rise to."""
    notes: tuple[str, ...]
    folder: Path
    corrects_biases: bool

    def rounded(self, kernel: Kernel) -> Rounded | None:
        file = self.folder / _file(kernel)
        if not file.is_file():
            return None
        with np.load(file) as arrays:
            return Rounded(arrays["steps"], arrays["scale"])

    def drift(self, layer: NodeProto) -> np.ndarray | None:
        """What rounding its weights takes from each output channel, if its bias is to add that."""
        file = self.folder / _file(layer.output[0])
        if not (self.corrects_biases and file.is_file()):
            return None
        with np.load(file) as arrays:
            return np.asarray(arrays["drift"])


def study(draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path) -> Study:
    general = replace(recipe, align_channels=aligns(draft, recipe), **_APPLIED_LATER)
    key = cache.key(builder_key(), _digest(draft), asdict(general), calibration.key)
    folder = cache.entry("study", key, partial(_write, draft, general, calibration, scratch))
    found = parse(_Findings, read_json(folder / _FINDINGS), folder)
    wiring = Wiring(Draft.read(folder / _MODEL, draft.op_libraries))
    extents, notes = found.extents[recipe.calibration], found.notes
    if recipe.headroom and found.growth:
        extents |= {name: extents[name].widened(by) for name, by in found.growth.items()}
        most = max(map(max, found.growth.values()))
        notes += (
            f"{len(calibration.files)} samples calibrate, so ranges have room for inputs "
            f"{most:.2g} times as large. More samples give finer steps.",
        )
    return Study(wiring, extents, notes, folder, recipe.bias_correction)


def _write(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, folder: Path
) -> None:
    ready, notes = reshape_for_integers(draft, recipe, calibration, scratch)
    ready.save(folder / _MODEL, external_data=True)
    del ready  # Read back, its weights stay in the file.
    wiring = Wiring(Draft.read(folder / _MODEL, draft.op_libraries))
    inputs = {value.name for graph in graphs(wiring.draft.model) for value in graph.input}
    unseen = inputs | wiring.producers.keys()
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    for layers in batches(wiring):  # The first pass over the samples gives the ranges too.
        moments = Moments(layers, recipe.error_feedback)
        for name, array in observe(wiring.draft, unseen | moments.readers.keys(), calibration):
            moments.add(name, array)
            if name in unseen and array.dtype == np.float32 and array.size:
                histograms[name].add(array)
        unseen = set()
        for subject, arrays in _round(wiring, layers, moments, recipe):
            with writing(folder):
                np.savez(folder / _file(subject), allow_pickle=False, **arrays)
    extents = {
        method: {name: found.extent(method) for name, found in histograms.items()}
        for method in CALIBRATIONS
    }
    growth = _growth(wiring.draft, histograms, calibration)
    write_json(folder / _FINDINGS, _Findings(extents=extents, growth=growth, notes=notes))


def _growth(
    draft: Draft, seen: Mapping[str, Histogram], calibration: Calibration
) -> dict[str, Range]:
    """It is measured, since what follows a norm or a Sigmoid needs no room."""
    if (louder := calibration.louder()) is None:
        return {}
    growth: dict[str, Range] = {}
    with suppress(ModelError):  # Then the model takes no such inputs.
        for name, array in observe(draft, seen, louder):
            finite = array[np.isfinite(array)]
            down, up = growth.get(name, (1.0, 1.0))
            down = max(down, float(finite.min(initial=0)) / (seen[name].low or -np.inf))
            up = max(up, float(finite.max(initial=0)) / (seen[name].high or np.inf))
            growth[name] = min(down, louder.gain), min(up, louder.gain)
    return growth


def _digest(draft: Draft) -> str:
    digest = hashlib.sha256(draft.model.SerializeToString(deterministic=True))
    for tensor in walk.all_tensors(draft.model):
        digest.update(draft.content(tensor) if tensor.external_data else b"")
    return digest.hexdigest()


def _file(subject: Kernel | str) -> str:
    return f"{cache.key(subject)}.npz"


def _round(
    wiring: Wiring, layers: Layers, moments: Moments, recipe: Recipe
) -> Iterator[tuple[Kernel | str, dict[str, np.ndarray]]]:
    for kernel, nodes in layers.items():
        matrix = kernel.matrix(wiring.draft.values(wiring.stored[kernel.name]))
        if not np.isfinite(matrix).all():
            continue
        pairs = kernel.pairs if recipe.reduce_range else kernel.pairs[:, :0]
        rounded = round_weights(matrix, recipe.per_channel, pairs, moments.correlations.pop(kernel))
        yield kernel, {"steps": rounded.steps, "scale": rounded.scale}
        for node in nodes:
            if (mean := moments.mean(node)) is not None:
                drift = np.einsum("goi,gi->go", matrix - rounded.values, mean)
                yield node.output[0], {"drift": drift.ravel().astype(np.float32)}
