"""The float model that `int8_dynamic`, `w8` and `w4` convert, and what the samples add to it.

What is slow is cached apart from the variant, so that those with other kept layers share it.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from sweep import cache
from sweep.files import writing
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor, weight_shape
from sweep.transform.flags.quant import BLOCKS
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.choose.rounding import Rounded, round_blocks
from sweep.transform.quantize.layers import Use, is_product, matrix_of, use_of
from sweep.transform.quantize.observe.products import Channels, correlate, measure_channels
from sweep.transform.quantize.prepare.smooth import smooth
from sweep.transform.quantize.write.shortlist import shortlisted
from sweep.transform.samples import Calibration
from sweep.transform.variant import builder_key

_MANY_ROWS = 256
"""From here on, a product of blocks is slower than one of floats."""


@dataclass(frozen=True)
class Products:
    editor: Editor
    notes: tuple[str, ...]
    busy: list[ir.Node]
    """The few layers that always multiply many rows, as a decoder's do with an encoder's states."""
    folder: Path | None
    """Of the weights that were rounded with error feedback."""

    def rounded(self, use: Use) -> Rounded | None:
        if self.folder is None or not (file := self.folder / _file(use)).is_file():
            return None
        with np.load(file) as arrays:
            return Rounded(arrays["steps"], arrays["scale"])


def prepare_products(draft: Draft, recipe: Recipe, calibration: Calibration) -> Products:
    editor = Editor(draft)
    if not recipe.calibrates:
        return Products(editor, (), [], None)
    subject = builder_key(), draft.digest, calibration.key
    seen = _channels(editor, calibration, cache.key(subject))
    busy = _busy(seen) if recipe.precision in BLOCKS and not recipe.whole_graph else []
    smoothed = smooth(editor, recipe, calibration, {n: seen[n] for n in seen if n not in busy})
    editor.graph.sort()
    folder = None
    if recipe.error_feedback:
        layers = [n for n in chosen_nodes(editor, recipe) if is_product(n) and n not in busy]
        layers = [n for n in layers if not shortlisted(editor, [n], recipe)]
        work = partial(_round, draft, layers, smoothed.divisors, recipe, calibration)
        folder = cache.entry(
            "study", cache.key(subject, asdict(replace(recipe, keep_8bit=()))), work
        )
    return Products(editor, smoothed.notes, busy, folder)


def _busy(seen: Mapping[ir.Node, Channels]) -> list[ir.Node]:
    sizes = {node: math.prod(weight_shape(node.inputs[1]) or ()) for node in seen}
    busy = [node for node in seen if seen[node].fewest_rows >= _MANY_ROWS]
    return busy if 4 * sum(sizes[node] for node in busy) < sum(sizes.values()) else []


def _channels(editor: Editor, calibration: Calibration, key: str) -> dict[ir.Node, Channels]:
    def measure(folder: Path) -> None:
        for node, found in measure_channels(editor, calibration).items():
            with writing(folder):
                np.savez(folder / f"{cache.key(node.outputs[0].name)}.npz", *astuple(found))

    folder, seen = cache.entry("study", key, measure), {}
    for node in filter(is_product, editor.nodes):
        if (file := folder / f"{cache.key(node.outputs[0].name)}.npz").is_file():
            with np.load(file) as arrays:
                seen[node] = Channels(*arrays.values())
    return seen


def _file(use: Use) -> str:
    weights, axis = use
    return f"{cache.key(weights and weights.name, axis)}.npz"


def _round(
    draft: Draft,
    layers: list[ir.Node],
    divisors: Mapping[ir.Node, np.ndarray],
    recipe: Recipe,
    calibration: Calibration,
    folder: Path,
) -> None:
    """The samples run on the model as it was, whose weights need not be held in memory."""
    plain = Editor(draft)
    by_name = {node.outputs[0].name: node for node in layers}
    twins = {
        n: by_name[n.outputs[0].name]
        for n in plain.nodes
        if is_product(n) and n.outputs[0].name in by_name
    }
    for twin, inputs in correlate(plain, twins, calibration):
        file = folder / _file(use_of(node := twins[twin]))
        if not file.exists() and np.isfinite(matrix := matrix_of(node).T).all():
            seen = inputs.divided(divisors[node]) if node in divisors else inputs
            rounded = round_blocks(matrix, recipe.block_size, seen, recipe.weight_bits)
            with writing(folder):
                np.savez(file, steps=rounded.steps, scale=rounded.scale)
