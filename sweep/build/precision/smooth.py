"""SmoothQuant (Xiao et al., 2023): move an activation's outlier channels into the weights.

Before: y = MatMul(x, w)     After: y = MatMul(x / s, s * w), with a scale for each channel of x

The model stays in float and computes the same, but x / s rounds to 8 bits with less loss.
"""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration, observe
from sweep.build.precision.products import Site, WeightEditor, as_stored
from sweep.build.precision.tables import tied_uses
from sweep.flags.recipe import Recipe
from sweep.graph import walk

SAMPLES_FOR_PEAKS = 24
"""Scales need only be about right: the ranges are set afterwards."""
_FLOOR = 1e-3
"""Of the largest peak. A channel that was silent on the samples may not be so on other inputs."""
_GAINS_AND_BIASES = {
    "LayerNormalization": (1, 2),
    "RMSNormalization": (1,),
    "SimplifiedLayerNormalization": (1,),
    "SkipLayerNormalization": (2, 3),
    "SkipSimplifiedLayerNormalization": (2,),
    "MatMul": (1,),
    "Gemm": (1, 2),
}
"""The inputs whose scaling by channel scales the node's first output alike."""

_Input = tuple[Site, int]


@dataclass(frozen=True)
class _Channels:
    """An activation on the samples, by its last axis."""

    peaks: np.ndarray
    squares: np.ndarray
    """Their sum over all rows."""
    rows: int


def smooth(
    draft: Draft, recipe: Recipe, calibration: Calibration, *, mul_gain: float = 1.5
) -> Edit:
    """Rescale the inputs of the products that the recipe converts, by its `smooth`.

    A tensor is rescaled only where that lowers the expected rounding noise; by the factor
    `mul_gain` at least, where it takes a Mul, which costs time.
    """
    if not recipe.smooth:
        return Edit(draft, draft, ())
    editor = WeightEditor(draft)
    groups: dict[tuple[int, str], list[Site]] = defaultdict(list)
    tied = {} if recipe.whole_graph else tied_uses(draft)  # Rescaled, they would be stored twice.
    for site in filter(editor.is_product, editor.chosen(recipe)):
        if (site.input(1), 1 - walk.attribute(site.node, "transB", 0)) not in tied:
            groups[id(site.graph), site.input(0)].append(site)
    seen = _measure(draft, {name for _, name in groups}, calibration.first(SAMPLES_FOR_PEAKS))
    count = 0
    for (_, name), sites in groups.items():
        if channels := seen.get((name, len(editor.matrix(sites[0])))):
            count += _rescale(editor, sites, channels, recipe.smooth, mul_gain)
    note = (
        f"Smoothing rescaled {count} of the {len(groups)} tensors that are multiplied by weights."
    )
    return Edit(draft, editor.finish(), ("quant.smooth",) if count else (), (note,))


def _measure(
    draft: Draft, names: Collection[str], calibration: Calibration
) -> dict[tuple[str, int], _Channels]:
    """By name and width."""
    seen: dict[tuple[str, int], _Channels] = {}
    for name, array in observe(draft, names, calibration):
        if array.size and np.isfinite(array).all():
            rows = array.reshape(-1, width := array.shape[-1])
            old = seen.get((name, width)) or _Channels(np.zeros(width), np.zeros(width), 0)
            seen[name, width] = _Channels(
                np.maximum(old.peaks, np.abs(rows).max(axis=0)),
                old.squares + np.square(rows, dtype=np.float64).sum(axis=0),
                old.rows + len(rows),
            )
    return seen


def _rescale(
    editor: WeightEditor, sites: list[Site], channels: _Channels, alpha: float, mul_gain: float
) -> bool:
    matrix = np.hstack([editor.matrix(site) for site in sites])
    if not (channels.peaks.any() and matrix.any() and np.isfinite(matrix).all()):
        return False
    scales = _scales(channels.peaks, np.abs(matrix).max(axis=1), alpha)
    name = sites[0].input(0)
    folds = _folds(editor, name, sites, len(scales))
    gain = _noise(channels, matrix, np.ones_like(scales)) / _noise(channels, matrix, scales)
    if gain <= (1 if folds else mul_gain):
        return False
    for site, index in folds:
        values = editor.matrix(site) if index == 1 else editor.values(site, index)
        _store(editor, site, index, values / scales)
    if not folds:
        inverse = editor.constant(f"{name}_smoothing", 1 / scales)
        name = editor.append(sites[0], "Mul", [name, inverse], f"{name}_smoothed")
    for site in sites:
        site.node.input[0] = name
        _store(editor, site, 1, editor.matrix(site) * scales[:, None])
    return True


def _scales(peaks: np.ndarray, weight_peaks: np.ndarray, alpha: float) -> np.ndarray:
    peaks, weight_peaks = (np.maximum(p, _FLOOR * p.max()) for p in (peaks, weight_peaks))
    scales = peaks**alpha / weight_peaks ** (1 - alpha)
    return np.asarray(scales / np.median(scales), np.float32)


def _noise(channels: _Channels, matrix: np.ndarray, scales: np.ndarray) -> float:
    """The product's squared error, up to a factor, once both sides are rounded to like steps."""
    scaled = matrix * scales[:, None]
    energy = (channels.squares / channels.rows / scales**2).sum()
    of_activations = (channels.peaks / scales).max() ** 2 * np.square(scaled).sum()
    of_weights = energy * np.square(np.abs(scaled).max(axis=0)).sum()
    return float(of_activations + of_weights)


def _store(editor: WeightEditor, site: Site, index: int, values: np.ndarray) -> None:
    """Under a new name, as other nodes may read the old weight."""
    stored = as_stored(site, values) if index == 1 else values
    site.node.input[index] = editor.constant(f"{site.input(index)}_smoothed", stored)


def _folds(editor: WeightEditor, name: str, readers: list[Site], width: int) -> list[_Input]:
    """The constants whose division by channel divides this tensor, and changes nothing else."""
    others = (site for site in editor.readers[name] if site not in readers)
    if name in editor.outputs or any(site.node.op_type != "Shape" for site in others):
        return []
    if any(list(site.node.input).count(name) > 1 for site in readers):
        return []
    makers = (site for site in editor.makers[name] if site.node.output[0] == name)
    site = next((site for site in makers if site.graph is readers[0].graph), None)
    return _folds_of_node(editor, site, width) if site else []


def _folds_of_node(editor: WeightEditor, site: Site, width: int) -> list[_Input]:
    def fold(index: int) -> list[_Input]:
        if _has_channels(editor, site, index, width):
            return [(site, index)]
        return _folds(editor, site.input(index), [site], width)

    match site.operator:
        case "", "Mul":
            return fold(1) or fold(0)
        case "", "Add":
            left, right = fold(0), fold(1)
            return left + right if left and right else []
        case "", "Relu":
            return fold(0)
    given = [i for i in _GAINS_AND_BIASES.get(site.node.op_type, ()) if site.input(i)]
    foldable = all(_has_channels(editor, site, index, width) for index in given)
    return [(site, index) for index in given] if foldable else []


def _has_channels(editor: WeightEditor, site: Site, index: int, width: int) -> bool:
    """A scalar does not count: as a vector, it would keep a GELU from being fused."""
    if editor.weight(site, index) is None:
        return False
    if site.node.op_type in ("MatMul", "Gemm") and index == 1:
        return editor.is_product(site) and editor.matrix(site).shape[1] == width
    return editor.values(site, index).shape[-1:] == (width,)
