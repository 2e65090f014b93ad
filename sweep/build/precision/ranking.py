"""The layers of a model, by the harm that lowering the precision of each one does."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from sweep import cache
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration, observe
from sweep.build.precision.choice import LAYERS, layer_name
from sweep.build.precision.lowering import prepare_for, reason_to_keep
from sweep.build.precision.prepare import converting, weights
from sweep.build.precision.probes import probes_for
from sweep.build.precision.probing import Probe, picking, with_probes
from sweep.build.runtime import open_session, refusing
from sweep.build.variant import build_variant, builder_key
from sweep.documents import Record, parse, read_json, write_json
from sweep.errors import SweepError
from sweep.flags.parse import is_of_recipe
from sweep.flags.recipe import Recipe, recipe_of
from sweep.graph import walk
from sweep.graph.load import read_graph
from sweep.targets import get_target

_RANKING = "ranking.json"
_PRODUCTS_IN_ALL = 3e11
"""Multiplications for a whole ranking: about ten seconds of one core."""
_MOST_SAMPLES = 16
_PRODUCTS_AN_ELEMENT = 20
"""What an element of any other operator takes, in the time of a layer's multiplications."""


@dataclass(frozen=True)
class Layer:
    name: str
    """What `quant.keep_float=` and `quant.keep_16bit=` take."""
    operator: str
    harm: float
    """Its share of the outputs' squared error, measured with it alone quantized. They sum to 1."""
    cost: float
    """Its share of the model's arithmetic."""


class _Ranking(Record):
    layers: tuple[Layer, ...]


def rank_layers(
    model: Path,
    flags: Sequence[str],
    *,
    content: str,
    shapes: Mapping[str, Sequence[int]] | None = None,
    calibration: Sequence[Path] = (),
    target: str | None = None,
    own_inputs: bool = False,
    op_libraries: Sequence[str] = (),
) -> list[Layer]:
    """The layers that `build_variant` converts with the same arguments, most harmful first."""
    recipe = recipe_of(flags, get_target(target) if target else None)
    if recipe is None:
        raise SweepError("Layers are ranked for a precision. Add a flag such as precision=w8a8.")
    exact = [flag for flag in flags if not is_of_recipe(flag)]
    source = build_variant(model, exact, content=content, shapes=shapes, op_libraries=op_libraries)
    samples = Calibration(tuple(calibration))

    def make(folder: Path) -> None:
        layers = _rank(Draft.read(source.path, op_libraries), model, recipe, samples)
        write_json(folder / _RANKING, _Ranking(layers=tuple(layers)))

    subject = content, source.path != model and source.path, op_libraries
    key = cache.key(builder_key(), subject, asdict(recipe), samples.key)
    folder = cache.entry("ranking", key, make)
    return list(parse(_Ranking, read_json(folder / _RANKING), folder).layers)


def _rank(draft: Draft, original: Path, recipe: Recipe, calibration: Calibration) -> list[Layer]:
    if reason_to_keep(draft.model):
        return []
    with cache.scratch() as scratch, converting(), refusing("Cannot rank the model's layers"):
        prepared, recipe = prepare_for(draft, recipe, calibration, scratch, read_graph(original))
        ready, probes = probes_for(prepared.after, recipe, calibration, scratch)
        known = set(map(layer_name, walk.all_nodes(prepared.after.model)))
        probes = [probe for probe in probes if layer_name(probe.node) in known]
        if not probes:
            return []
        work = _arithmetic(ready, calibration)
        total = max(work.total(), 1)
        count = int(np.clip(_PRODUCTS_IN_ALL / total / len(probes), 1, _MOST_SAMPLES))
        harms = _harms(ready, probes, calibration, count)
    shares: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for probe, harm in zip(probes, harms, strict=True):  # Several nodes may have one name.
        share = harm / (sum(harms) or 1), work[probe.node.output[0]] / total
        shares[layer_name(probe.node), probe.node.op_type] += share
    layers = (Layer(*node, *share.tolist()) for node, share in shares.items())
    return sorted(layers, key=lambda layer: -layer.harm)


def _arithmetic(draft: Draft, calibration: Calibration) -> Counter[str]:
    """Of each node on the first sample, by its first output, in multiplications."""
    nodes = {node.output[0]: node for node in walk.all_nodes(draft.model)}
    wanted = {*nodes, *(node.input[0] for node in nodes.values() if node.op_type in LAYERS)}
    shapes = {name: tuple(tensor.dims) for name, tensor in weights(draft.model).items()}
    elements: Counter[str] = Counter()
    for name, array in observe(draft, wanted, calibration.first(1)):
        shapes[name] = array.shape
        elements[name] += array.size if array.dtype.kind == "f" else 0
    work: Counter[str] = Counter()
    for name in elements.keys() & nodes.keys():
        work[name] = elements[name] * _products_an_element(nodes[name], shapes)
    return work


def _products_an_element(node: Any, shapes: Mapping[str, tuple[int, ...]]) -> int:
    match node.op_type:
        case "Conv" | "ConvTranspose" if node.input[1] in shapes:
            return math.prod(shapes[node.input[1]][1:])
        case "MatMul" | "Gemm" if node.input[0] in shapes:
            return shapes[node.input[0]][0 if walk.attribute(node, "transA") else -1]
        case "Attention" if len(shapes.get(node.input[1], ())) == 2:
            return shapes[node.input[1]][1]
        case "LSTM" if shapes.keys() >= {*node.input[1:3]}:
            return 4 * sum(shapes[name][-1] for name in node.input[1:3])
    return _PRODUCTS_AN_ELEMENT


def _harms(
    draft: Draft, probes: Sequence[Probe], calibration: Calibration, count: int
) -> list[float]:
    session = open_session(with_probes(draft, probes))
    samples = list(islice(calibration.samples(draft), count))
    exact = [session.run(None, feeds | picking(probes, None)) for feeds in samples]
    harms = []
    for number in range(len(probes)):
        picked = picking(probes, number)
        runs = (session.run(None, feeds | picked) for feeds in samples)
        harms.append(sum(sum(map(_error, *pair)) for pair in zip(exact, runs, strict=True)))
    return harms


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
