"""The harm that lowering the precision of each layer does, measured one layer at a time."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto
from scipy.special import softmax

from sweep.transform.draft import Draft
from sweep.transform.editor import Editor
from sweep.transform.flags.quant import BLOCKS
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.layers import layer_name
from sweep.transform.quantize.lower import converting, finished_state, prepare
from sweep.transform.quantize.observe.tensors import observe
from sweep.transform.quantize.probes import Probe, picking, probes_for, switch_on
from sweep.transform.quantize.write.shortlist import scores_of
from sweep.transform.queries import attribute, given, subgraphs, weight_shape
from sweep.transform.runtime import open_session
from sweep.transform.samples import Calibration
from sweep.transform.variant import Layer
from sweep.workload.npz import load_saved

_PRODUCTS_IN_ALL = 3e11
"""Multiplications for a whole ranking: about ten seconds of one core."""
_MOST_SAMPLES = 16
_PRODUCTS_AN_ELEMENT = 20
"""What an element of any other operator takes, in the time of a layer's multiplications."""


def rank(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, original: ModelProto
) -> list[Layer]:
    if finished_state(draft.model):
        return []
    with converting(draft, "Cannot rank the model's layers"):
        prepared, recipe = prepare(draft, recipe, calibration, scratch, original)
        editor, probes = probes_for(prepared.after, recipe, calibration, scratch)
        known = set(map(layer_name, Editor.of(prepared.after).nodes))
        probes = [probe for probe in probes if layer_name(probe.node) in known]
        if not probes:
            return []
        names = [(layer_name(probe.node), probe.node.op_type) for probe in probes]
        scores = {value.name for node in editor.nodes if (value := scores_of(node))}
        if scores:  # A whole text tells as much as all of its steps.
            calibration = Calibration(tuple(sorted(calibration.files, key=_integers, reverse=True)))
        judged = _judged(editor, scores)
        editor.spill(scratch, "probed.data")
        work = _arithmetic(editor, calibration)
        total = max(work.total(), 1)
        count = int(np.clip(_PRODUCTS_IN_ALL / total / len(probes), 1, _MOST_SAMPLES))
        # These save the time to load the weights, whatever the arithmetic.
        if recipe.weight_bits < 8 or recipe.precision in BLOCKS:
            work = Counter({p.node: math.prod(weight_shape(p.node.inputs[1])) for p in probes})
        samples = list(islice(calibration.samples(lambda: editor.draft().model), count))
        switch_on(editor, probes)
        harms = _harms(open_session(editor.draft()), probes, samples, judged)
    shares: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for name, probe, harm in zip(names, probes, harms, strict=True):  # Nodes may share a name.
        shares[name] += harm / (sum(harms) or 1), work[probe.node] / max(work.total(), 1)
    layers = (Layer(*name, *share.tolist()) for name, share in shares.items())
    return sorted(layers, key=lambda layer: -layer.harm)


def _arithmetic(editor: Editor, calibration: Calibration) -> Counter[ir.Node]:
    """Of each node on the first sample, in multiplications."""
    shapes = {value: shape for value in editor.values() if (shape := weight_shape(value))}
    elements: Counter[ir.Value] = Counter()
    for value, seen in observe(editor, editor.values(), calibration.first(1)):
        shapes[value] = seen.shape
        elements[value] += seen.size if seen.dtype.kind == "f" else 0
    nodes = (node for node in editor.nodes if node.outputs)
    return Counter({n: elements[n.outputs[0]] * _products_an_element(n, shapes) for n in nodes})


def _products_an_element(node: ir.Node, shapes: Mapping[ir.Value, tuple[int, ...]]) -> int:
    match node.op_type, [shapes.get(value) for value in given(node)]:
        case "Conv" | "ConvTranspose", [_, [_, *window], *_]:
            return math.prod(window)
        case "MatMul" | "Gemm", [[_, *_] as rows, *_]:
            return int(rows[0 if attribute(node, "transA") else -1])
        case "Attention", [_, [_, width], *_]:
            return int(width)
        case "LSTM", [_, [*_, width], [*_, hidden], *_]:
            return int(4 * (width + hidden))
    return _PRODUCTS_AN_ELEMENT


def _integers(sample: Path) -> int:
    return sum(array.size for array in load_saved(sample).values() if array.dtype.kind == "i")


def _judged(editor: Editor, scores: set[str | None]) -> list[str]:
    """The outputs that score a vocabulary, if any do. A cache's error shows in them."""
    names = []
    for value in editor.graph.outputs:
        branches = subgraphs(node) if (node := value.producer()) and node.op_type == "If" else ()
        if scores & {value.name, *(each.outputs[value.index() or 0].name for each in branches)}:
            names.append(str(value.name))
    return names


def _harms(
    session: Any, probes: Sequence[Probe], samples: Sequence[Any], scores: list[str]
) -> list[float]:
    error = _divergence if scores else _error
    exact = [session.run(scores or None, feeds | picking(probes, None)) for feeds in samples]
    harms = []
    for number in range(len(probes)):
        picked = picking(probes, number)
        runs = (session.run(scores or None, feeds | picked) for feeds in samples)
        harms.append(sum(sum(map(error, *pair)) for pair in zip(exact, runs, strict=True)))
    return harms


def _divergence(exact: np.ndarray, found: np.ndarray) -> float:
    """The variance of the scores' errors among the likely choices, since only those are picked."""
    shares, errors = softmax(exact, axis=-1), found - exact
    errors -= (shares * errors).sum(axis=-1, keepdims=True)
    variances = (shares * np.square(errors)).sum(axis=-1)
    return float(np.fmin(variances, 1).sum())


def _error(exact: Any, found: Any) -> float:
    """Relative and squared. No output counts for more than a total loss."""
    if not isinstance(exact, np.ndarray) or not exact.size:
        return 0.0
    if exact.shape != found.shape:
        return 1.0
    if exact.dtype.kind != "f":
        return float(np.mean(exact != found))
    finite = np.isfinite(exact)
    wanted = exact[finite].astype(np.float64)
    error = np.square(found[finite] - wanted).sum() / (np.square(wanted).sum() or 1)
    return float(error) if error < 1 else 1.0
