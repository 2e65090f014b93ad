"""`precision=fp16`. Nodes whose values float16 cannot hold stay in float32.

The CPU computes most float16 nodes in float32, so its outputs would not show the overflow that a
GPU or an NPU has. ONNX Runtime's converter cannot serve: it passes what two float32 nodes share
through float16, and puts a subgraph's Casts into the main graph.
"""

from collections import ChainMap, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration, observe
from sweep.build.precision.choice import has_weights, layer_name
from sweep.build.precision.linear import listed
from sweep.build.precision.masks import soften_masks
from sweep.build.precision.prepare import graphs
from sweep.build.precision.products import MICROSOFT, Site, WeightEditor
from sweep.build.precision.tables import Packed, Use
from sweep.errors import ModelError
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe
from sweep.graph import shapes, walk

_HALF = np.finfo(np.float16)
_MOST = float(_HALF.max) / 2
"""Other inputs may reach further than the samples did."""
_LEAST = 16 * float(_HALF.smallest_subnormal)
"""A tensor that stays below this keeps 4 bits at most."""
_GUARDS = ("Add", "Clip", "Max")
"""A tiny constant of theirs only keeps a divisor from zero, as the least float16 does too."""
_IN_FLOAT = frozenset({"CumSum", "Range", "RoiAlign", "TopK", "Upsample"})
"""They count, rank or locate, for which 11 bits are too few."""


def lower(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, packed: dict[Use, Packed]
) -> Edit:
    softened = soften_masks(draft)
    editor = WeightEditor(softened)
    peaks, warnings = _peaks(softened, calibration)
    types = _types(softened) | dict.fromkeys(peaks, TensorProto.FLOAT)
    opset = walk.opsets(draft.model).get("", 0)
    halved, unfit, unknown = {}, [], []
    for site in editor.chosen(recipe):
        if inputs := _half_inputs(site, types, opset):
            if _fits(editor, site, inputs, peaks):
                halved[site] = inputs
            else:
                unfit.append(layer_name(site.node))
        elif has_weights(site.node, site.constants):
            unknown.append(layer_name(site.node))
    _convert(editor, halved, types)
    notes = ["Attention masks were raised to fit float16."] if softened is not draft else []
    if unfit:
        notes.append(f"Left in float32, for values beyond float16's range: {listed(unfit)}.")
    if unknown:
        notes.append(f"Left as they are, as no form in float16 is known: {listed(unknown)}.")
    matched = (PRECISION.name,) if halved else ()
    return Edit(draft, editor.finish(), matched, tuple(notes), warnings)


def _peaks(draft: Draft, calibration: Calibration) -> tuple[dict[str, float], tuple[str, ...]]:
    """The largest finite size of each float32 activation, and a warning if they are not known."""
    names = {name for node in walk.all_nodes(draft.model) for name in node.output}
    names.update(value.name for graph in graphs(draft.model) for value in graph.input)
    peaks: dict[str, float] = {}
    try:
        for name, array in observe(draft, names, calibration):
            if array.dtype == np.float32:
                peaks[name] = max(peaks.get(name, 0), _peak(array))
    except ModelError as error:
        if calibration.files:
            raise
        return peaks, (f"Overflow in float16 was not ruled out; give real samples. {error}",)
    return peaks, ()


def _peak(array: np.ndarray) -> float:
    return float(np.max(np.abs(array), initial=0, where=np.isfinite(array)))


def _types(draft: Draft) -> dict[str, int]:
    """Undefined for what is no tensor, and for a name that two branches give different types."""
    found = defaultdict(set)
    for scope in shapes.infer(draft.model).with_subgraphs():
        for name, fact in scope.facts.maps[0].items():
            found[name].add(fact.elem_type)
    return {name: kinds.pop() if len(kinds) == 1 else 0 for name, kinds in found.items()}


def _half_inputs(site: Site, types: Mapping[str, int], opset: int) -> list[int]:
    """The inputs that become float16 with the node's outputs. None, if it cannot be converted."""
    node = site.node
    if node.op_type in _IN_FLOAT or any(walk.subgraphs(node)):
        return []
    if not all(types.get(name) for name in (*node.input, *node.output) if name):
        return []
    inputs, outputs = (
        [index for index, name in enumerate(names) if types.get(name) == TensorProto.FLOAT]
        for names in (node.input, node.output)
    )
    if not outputs or site.operator[0] not in ("", MICROSOFT):
        return []
    if site.operator[0] or not onnx.defs.has(node.op_type, opset):
        return inputs  # ONNX Runtime's fused operators have one float type throughout.
    schema = onnx.defs.get_schema(node.op_type, opset)
    results = [schema.outputs[min(index, len(schema.outputs) - 1)] for index in outputs]
    kinds = {result.type_str for result in results}
    if len(kinds) > 1 or "tensor(float16)" not in results[0].types:
        return []
    return [i for i in inputs if schema.inputs[min(i, len(schema.inputs) - 1)].type_str in kinds]


def _fits(editor: WeightEditor, site: Site, inputs: list[int], peaks: Mapping[str, float]) -> bool:
    sizes = [peaks.get(name, 0) for name in (*map(site.input, inputs), *site.node.output)]
    for index in (index for index in inputs if site.input(index) in site.constants):
        peak = _peak(editor.values(site, index))
        sizes.append(max(peak, _LEAST) if site.node.op_type in _GUARDS else peak)
    return all(size == 0 or _LEAST <= size <= _MOST for size in sizes)


def _convert(
    editor: WeightEditor, halved: Mapping[Site, list[int]], types: Mapping[str, int]
) -> None:
    """Each tensor keeps its name in float32, and gets a twin in float16 where one is needed."""
    twins: dict[int, dict[str, str]] = defaultdict(dict)  # By graph.
    stored: dict[int, str] = {}  # By weight.
    results: list[tuple[Site, str, str]] = []
    for site in editor.sites:
        visible = ChainMap(*(twins[id(graph)] for graph in (site.graph, *site.outer_graphs)))
        if site.node.op_type in ("Shape", "Size"):
            site.node.input[0] = visible.get(site.input(0), site.input(0))
        for index in halved.get(site, ()):
            site.node.input[index] = _twin(editor, site, index, visible, stored)
        for index, name in enumerate(site.node.output if site in halved else ()):
            if types.get(name) == TensorProto.FLOAT:
                site.node.output[index] = visible[name] = editor.new_name(f"{name}_fp16")
                results.append((site, visible[name], name))
    needed = editor.outputs.union(*(site.node.input for site in editor.sites))
    for site, twin, name in results:
        if name in needed:
            _cast(editor, site, name, twin, name, TensorProto.FLOAT)


def _twin(
    editor: WeightEditor, site: Site, index: int, twins: ChainMap[str, str], stored: dict[int, str]
) -> str:
    name = site.input(index)
    if name in site.constants:
        if (key := id(site.constants[name])) not in stored:
            stored[key] = editor.constant(f"{name}_fp16", _rounded(editor.values(site, index)))
        return stored[key]
    if name not in twins:
        twins[name] = editor.new_name(f"{name}_fp16")
        _cast(editor, site, name, name, twins[name], TensorProto.FLOAT16)
    return twins[name]


def _cast(editor: WeightEditor, site: Site, tensor: str, given: str, result: str, to: int) -> None:
    """ONNX Runtime fuses a spelled-out norm with a Cast beside it, and then cannot load the mixed
    types. A Max of the result with itself keeps the two apart."""
    readers = {reader.node.op_type for reader in editor.readers[tensor]}
    makers = {maker.node.op_type for maker in editor.makers[tensor]}
    if readers & {"Pow", "ReduceMean"} or ("Mul" in readers and "Div" in makers):
        cast = editor.append(site, "Cast", [given], f"{result}_cast", to=to)
        site.graph.node.append(helper.make_node("Max", [cast, cast], [result]))
    else:
        site.graph.node.append(helper.make_node("Cast", [given], [result], to=to))


def _rounded(values: np.ndarray) -> np.ndarray:
    """What is not zero does not become zero: it may be an epsilon."""
    half = np.array(values, np.float16)
    lost = (half == 0) & (values != 0)
    half[lost] = np.sign(values[lost]) * _HALF.smallest_subnormal
    return half
