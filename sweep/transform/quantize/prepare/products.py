"""The float model that `int8_dynamic`, `w8` and `w4` convert, and what the samples add to it.

What is slow is cached apart from the variant, so that those with other kept layers share it.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from sweep import cache
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor
from sweep.transform.flags.quant import BLOCKS
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.arrays import ArrayStore
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.choose.rounding import Rounded, round_blocks
from sweep.transform.quantize.layers import Use, is_product, matrix_of, use_of
from sweep.transform.quantize.observe.products import Channels, correlate, measure_channels
from sweep.transform.quantize.prepare.smooth import smooth
from sweep.transform.quantize.write.shortlist import shortlisted
from sweep.transform.queries import weight_shape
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
    arrays: ArrayStore | None
    """The weights that were rounded with error feedback."""

    def rounded(self, use: Use) -> Rounded | None:
        if self.arrays is None or _key(use) not in self.arrays:
            return None
        return Rounded(*self.arrays.load(_key(use)))


def prepare_products(draft: Draft, recipe: Recipe, calibration: Calibration) -> Products:
    editor = Editor.of(draft)
    if not recipe.calibrates:
        return Products(editor, (), [], None)
    subject = builder_key(), draft.digest, calibration.key
    seen = _channels(editor, calibration, cache.key(subject))
    busy = _busy(seen) if recipe.precision in BLOCKS and not recipe.whole_graph else []
    calm = {node: seen[node] for node in seen if node not in busy}
    divisors, notes = smooth(editor, recipe, calibration, calm)
    editor.graph.sort()
    if not recipe.error_feedback:
        return Products(editor, notes, busy, None)
    layers = [n for n in chosen_nodes(editor, recipe) if is_product(n) and n not in busy]
    layers = [n for n in layers if not shortlisted(editor, [n], recipe)]
    key = cache.key(subject, asdict(replace(recipe, keep_8bit=())))
    work = partial(_round, draft, layers, divisors, recipe, calibration)
    return Products(editor, notes, busy, ArrayStore(cache.entry("study", key, work)))


def _busy(seen: Mapping[ir.Node, Channels]) -> list[ir.Node]:
    sizes = {node: math.prod(weight_shape(node.inputs[1])) for node in seen}
    busy = [node for node in seen if seen[node].fewest_rows >= _MANY_ROWS]
    return busy if 4 * sum(sizes[node] for node in busy) < sum(sizes.values()) else []


def _channels(editor: Editor, calibration: Calibration, key: str) -> dict[ir.Node, Channels]:
    def measure(folder: Path) -> None:
        for node, found in measure_channels(editor, calibration).items():
            ArrayStore(folder).save(node.outputs[0].name, *astuple(found))

    store = ArrayStore(cache.entry("study", key, measure))
    names = {node: node.outputs[0].name for node in editor.nodes if is_product(node)}
    arrays: dict[ir.Node, Any] = {n: store.load(name) for n, name in names.items() if name in store}
    return {node: Channels(*found) for node, found in arrays.items()}


def _key(use: Use) -> object:
    weights, axis = use
    return weights and weights.name, axis


def _round(
    draft: Draft,
    layers: list[ir.Node],
    divisors: Mapping[ir.Node, np.ndarray],
    recipe: Recipe,
    calibration: Calibration,
    folder: Path,
) -> None:
    """The samples run on the model as it was, whose weights need not be held in memory."""
    plain, store = Editor.of(draft), ArrayStore(folder)
    by_name = {node.outputs[0].name: node for node in layers}
    twins = [node for node in plain.nodes if is_product(node) and node.outputs[0].name in by_name]
    for twin, inputs in correlate(plain, twins, calibration):
        key = _key(use_of(node := by_name[twin.outputs[0].name]))
        if key not in store and np.isfinite(matrix := matrix_of(node).T).all():
            seen = inputs.divided(divisors[node]) if node in divisors else inputs
            rounded = round_blocks(matrix, recipe.block_size, seen, recipe.weight_bits)
            store.save(key, rounded.steps, rounded.scale)
