"""`precision=fp16`. Nodes whose values float16 cannot hold stay in float32.

The CPU computes most float16 nodes in float32, so its outputs would not show the overflow that a
GPU or an NPU has. ONNX Runtime's converter cannot serve: it passes what two float32 nodes share
through float16, and puts a subgraph's Casts into the main graph.
"""

from collections.abc import Callable, Mapping

import numpy as np
import onnx
import onnx_ir as ir

from sweep.errors import ModelError
from sweep.graph.operators import READS_SHAPE
from sweep.transform.editor import Editor
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.masks import soften_masks
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.layers import Outcome, has_weights, listed
from sweep.transform.quantize.observe.tensors import observe
from sweep.transform.queries import MICROSOFT, array, given, source, subgraphs
from sweep.transform.samples import Calibration

_HALF = np.finfo(np.float16)
_MOST = float(_HALF.max) / 2
"""Other inputs may reach further than the samples did."""
_LEAST = 16 * float(_HALF.smallest_subnormal)
"""A tensor that stays below this keeps 4 bits at most."""
_GUARDS = ("Add", "Clip", "Max")
"""A tiny constant of theirs only keeps a divisor from zero, as the least float16 does too."""
_IN_FLOAT = frozenset({"CumSum", "Range", "RoiAlign", "TopK", "Upsample"})
"""They count, rank or locate, for which 11 bits are too few."""
_Tensors = tuple[dict[int, ir.Value], list[ir.Value]]
"""A node's inputs, by their place, and its outputs that become float16."""


def write_half(editor: Editor, recipe: Recipe, calibration: Calibration) -> Outcome:
    notes = ["Attention masks were raised to fit float16."] if soften_masks(editor) else []
    peaks, warnings = _peaks(editor, calibration)

    def type_of(value: ir.Value) -> int:
        return ir.DataType.FLOAT if value in peaks else editor.fact(value).elem_type

    halved, beyond, unknown = {}, [], []
    for node in chosen_nodes(editor, recipe):
        if (tensors := _half_tensors(node, type_of, editor.opset)) is None:
            unknown += [node] if has_weights(node) else []
        elif _is_in_range(node, tensors, peaks):
            halved[node] = tensors
        else:
            beyond.append(node)
    _convert(editor, halved)
    if beyond:
        notes.append(f"Left in float32, for values beyond float16's range: {listed(beyond)}.")
    if unknown:
        notes.append(f"Left as they are, as no form in float16 is known: {listed(unknown)}.")
    return Outcome(bool(halved), tuple(notes), warnings)


def _peaks(
    editor: Editor, calibration: Calibration
) -> tuple[dict[ir.Value, float], tuple[str, ...]]:
    """The largest finite size of each float32 activation, and a warning if they are not known."""
    peaks: dict[ir.Value, float] = {}
    try:
        for value, seen in observe(editor, editor.values(), calibration):
            if seen.dtype == np.float32:
                peaks[value] = max(peaks.get(value, 0), _peak(seen))
    except ModelError as error:
        if calibration.files:
            raise
        return peaks, (f"Overflow in float16 was not ruled out; give real samples. {error}",)
    return peaks, ()


def _peak(values: np.ndarray) -> float:
    return float(np.max(np.abs(values), initial=0, where=np.isfinite(values)))


def _half_tensors(node: ir.Node, type_of: Callable[[ir.Value], int], opset: int) -> _Tensors | None:
    """None, if it cannot be converted."""
    if node.op_type in _IN_FLOAT or subgraphs(node) or node.domain not in ("", MICROSOFT):
        return None
    if not all(type_of(value) for value in (*given(node), *node.outputs) if value.name):
        return None
    inputs, outputs = (
        {at: v for at, v in enumerate(values) if v and type_of(v) == ir.DataType.FLOAT}
        for values in (node.inputs, node.outputs)
    )
    # ONNX Runtime's fused operators have no schema here, and one float type throughout.
    if outputs and not node.domain and onnx.defs.has(node.op_type, opset):
        schema = onnx.defs.get_schema(node.op_type, opset)
        results = [schema.outputs[min(at, len(schema.outputs) - 1)] for at in outputs]
        kinds = {result.type_str for result in results}
        if len(kinds) > 1 or "tensor(float16)" not in results[0].types:
            return None
        formal = [each.type_str for each in schema.inputs]
        inputs = {at: v for at, v in inputs.items() if formal[min(at, len(formal) - 1)] in kinds}
    return (inputs, list(outputs.values())) if inputs and outputs else None


def _is_in_range(node: ir.Node, tensors: _Tensors, peaks: Mapping[ir.Value, float]) -> bool:
    inputs, outputs = tensors
    least = _LEAST if node.op_type in _GUARDS else 0
    sizes = (
        max(_peak(array(value)), least) if value.const_value else peaks.get(value, 0)
        for value in (*inputs.values(), *outputs)
    )
    return all(size == 0 or _LEAST <= size <= _MOST for size in sizes)


def _convert(editor: Editor, halved: Mapping[ir.Node, _Tensors]) -> None:
    """Each tensor keeps its name in float32, and gets a twin in float16 where one is needed."""
    in_norms, twins = set(filter(_is_in_norm, editor.values())), dict[ir.Value, ir.Value]()

    def cast(value: ir.Value, to: ir.DataType) -> tuple[ir.Value, ir.Value]:
        first = editor.add(value.graph, "Cast", value, to=to)
        return first, editor.add(value.graph, "Max", first, first) if value in in_norms else first

    for node in editor.nodes:
        if node.op_type in READS_SHAPE and (twin := twins.get(source(node))):
            node.replace_input_with(0, twin)
        inputs, outputs = halved.get(node, ({}, []))
        for at, value in inputs.items():
            if value.const_value and value not in twins:
                twins[value] = editor.constant(_rounded(array(value)), value)
            elif value not in twins:
                _, twins[value] = cast(value, ir.DataType.FLOAT16)
            node.replace_input_with(at, twins[value])
        for value in outputs:
            first, wide = cast(value, ir.DataType.FLOAT)
            editor.succeed(value, wide, but=first)
            twins[value] = twins[wide] = value


def _is_in_norm(value: ir.Value) -> bool:
    """ONNX Runtime fuses a spelled-out norm with a Cast beside it, and then cannot load the mixed
    types. A Max of the result with itself keeps the two apart."""
    after, maker = {node.op_type for node in value.consumers()}, value.producer()
    divided = maker is not None and maker.op_type == "Div"
    return bool(after & {"Pow", "ReduceMean"}) or (divided and "Mul" in after)


def _rounded(values: np.ndarray) -> np.ndarray:
    """What is not zero does not become zero: it may be an epsilon."""
    half = np.array(values, np.float16)
    lost = (half == 0) & (values != 0)
    half[lost] = np.sign(values[lost]) * _HALF.smallest_subnormal
    return half
