"""What the samples show of the rows that weights multiply, pooled over the branches of an If."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.quantize.choose.rounding import Correlations
from sweep.transform.quantize.layers import pools, use_of
from sweep.transform.quantize.observe.inputs import some_rows
from sweep.transform.quantize.observe.tensors import batched, observe
from sweep.transform.queries import source, weight_shape
from sweep.transform.samples import Calibration

SAMPLES_FOR_PEAKS = 24
"""Scales need only be about right: the ranges are set afterwards."""
_HELD_BYTES = 384 * 2**20
"""The correlations of one pass over the samples."""


@dataclass(frozen=True)
class Channels:
    """An activation on the samples, by its last axis."""

    peaks: np.ndarray
    squares: np.ndarray
    """Their sum over all rows."""
    rows: int
    fewest_rows: int
    """Of one call."""


def measure_channels(editor: Editor, calibration: Calibration) -> dict[ir.Node, Channels]:
    seen: dict[str, Channels] = {}
    named = pools(editor)
    for pool, rows in _rows(editor, named, calibration.first(SAMPLES_FOR_PEAKS)):
        old = seen.get(pool) or Channels(np.zeros(1), np.zeros(1), 0, len(rows))
        seen[pool] = Channels(
            np.maximum(old.peaks, np.abs(rows).max(axis=0)),
            old.squares + np.square(rows, dtype=np.float64).sum(axis=0),
            old.rows + len(rows),
            min(old.fewest_rows, len(rows)),
        )
    return {node: seen[pool] for node, pool in named.items() if pool in seen}


def correlate(
    editor: Editor, products: Collection[ir.Node], calibration: Calibration
) -> Iterator[tuple[ir.Node, Correlations]]:
    named = {node: pool for node, pool in pools(editor).items() if node in products}
    widths = {pool: weight_shape(n.inputs[1])[1 - use_of(n)[1]] for n, pool in named.items()}
    sizes = {pool: Correlations.size_bytes(1, width) for pool, width in widths.items()}
    for batch in batched(sizes, _HELD_BYTES):
        found = {pool: Correlations(widths[pool]) for pool in batch}
        nodes = {node: pool for node, pool in named.items() if pool in found}
        for pool, rows in _rows(editor, nodes, calibration):
            picked = some_rows(len(rows), np.random.default_rng(found[pool].rows))
            found[pool].add(rows[None, picked])
        yield from ((node, found[pool]) for node, pool in nodes.items())


def _rows(
    editor: Editor, named: Mapping[ir.Node, str], calibration: Calibration
) -> Iterator[tuple[str, np.ndarray]]:
    read = defaultdict(set)
    for node, pool in named.items():
        read[source(node)].add(pool)
    for value, found in observe(editor, read, calibration):
        if found.size and np.isfinite(found).all():
            yield from ((pool, found.reshape(-1, found.shape[-1])) for pool in read[value])
