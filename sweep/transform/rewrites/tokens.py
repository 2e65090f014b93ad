"""Two rewrites of how many tokens a transformer computes. A token is a row: the last axis but one.

`skip_unread_tokens`. A classifier reads one token, so its last layer needs one query.
Before: Gather(f(x), 0)      After: Reshape(f(Slice(x, 0, 1))), where f works row by row

`pad_tokens`. The NPU works on rows in eights, and rearranges any other number at every step.
Before: f(x)                 After: Slice(f(x with copies of its first rows), 0, tokens)
In attention, the copies' scores are cut off before the Softmax and their weights are zeros.
"""

import numpy as np
import onnx_ir as ir

from sweep.graph.folding import sliced
from sweep.graph.layout import static
from sweep.graph.operators import RESHAPES
from sweep.transform.editor import Editor, discard
from sweep.transform.queries import given, is_op, made_by, operand, source
from sweep.transform.rewrites.editing import Rewritten, Writer
from sweep.transform.rewrites.elementwise_rank import ELEMENTWISE
from sweep.transform.rewrites.heads import split_heads

_ELEMENTWISE = ELEMENTWISE | {"Identity", "IsNaN", "Where"}
_PRODUCTS = ("Gemm", "MatMul")
_STARTS = (*_PRODUCTS, "LayerNormalization", "ReduceMean")
"""Where padding may begin. What only computes a mask is left as it is."""
_FIRST_OPSET = 11
_TILE = 8
_FEWEST_TO_PAD = 32


def skip_unread_tokens(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    read: dict[tuple[ir.Node, int], range] = {}
    narrowed: dict[ir.Node, range] = {}
    for node in reversed(_nodes(editor)):
        asked = {read.get((use.node, use.idx)) for use in node.outputs[0].uses()}
        rows = asked.pop() if len(asked) == 1 and not node.outputs[0].is_graph_output() else None
        if picked := _picked_rows(editor, node):
            read[node, 0] = picked
        elif rows and (places := _row_inputs(editor, node)):
            narrowed[node] = rows
            read |= {(node, at): rows for at in places}
    if not any(node.op_type in _PRODUCTS for node in narrowed):
        return Rewritten(0)
    parts: dict[tuple[ir.Value, range], ir.Value] = {}
    for node, rows in reversed(narrowed.items()):
        write, inputs = Writer(editor, node), list(node.inputs)
        for at in _row_inputs(editor, node):
            if (key := (source(node, at), rows)) not in parts:
                parts[key] = write.slice(key[0], rows.start, rows.stop, -2)
            inputs[at] = parts[key]
        parts[node.outputs[0], rows] = _copy(write, inputs, len(rows))
    for (node, _), rows in read.items():
        if node not in narrowed and source(node).producer() in narrowed:
            sizes = editor.fixed_shape(node.outputs[0])
            editor.replace(node, "Reshape", parts[source(node), rows], sizes)
    return Rewritten(len(narrowed))


def pad_tokens(model: ir.Model) -> Rewritten:
    split_heads(model)  # Or the rows would be cut and filled again around each attention.
    editor = Editor(model)
    counts = {_tokens_of_head(editor, node) for node in _nodes(editor)}
    counts = {count for count in counts if count >= _FEWEST_TO_PAD and count % _TILE}
    padded: dict[ir.Value, ir.Value] = {}
    filled: dict[ir.Value, ir.Value] = {}
    for node in _nodes(editor):
        write, inputs, places = Writer(editor, node), list(node.inputs), _row_inputs(editor, node)
        tokens = editor.fixed_shape(node.outputs[0])[-2] if places else 0
        goes_on = node.op_type in _STARTS or any(inputs[at] in padded for at in places)
        if grows := tokens in counts and goes_on:
            rows = np.arange(tokens + -tokens % _TILE) % tokens  # Copies stay finite and in range.
            for at, value in ((at, source(node, at)) for at in places):
                if value not in padded and value not in filled:
                    filled[value] = write.op("Gather", value, rows.astype(np.int64), axis=-2)
                inputs[at] = padded.get(value) or filled[value]
        result = _over_padded_keys(write, inputs, padded) if places else None
        if grows:
            padded[node.outputs[0]] = result or _copy(write, inputs, len(rows))
        elif result:
            _hand_over(editor, node.outputs[0], result)
    for value, longer in reversed(padded.items()):
        if (last := value.producer()) and last.graph:  # Some reader takes no padding.
            cut = Writer(editor, last).slice(longer, 0, editor.fixed_shape(value)[-2], -2)
            _hand_over(editor, value, cut)
    return Rewritten(len(padded))


def _over_padded_keys(
    write: Writer, inputs: list[ir.Value | None], padded: dict[ir.Value, ir.Value]
) -> ir.Value | None:
    """A product with keys or values that are padded, to which the padding adds nothing."""
    editor, node, left = write.editor, write.node, inputs[0]
    if node.op_type != "MatMul" or left is None:
        return None
    right, rank = source(node, 1), len(editor.fixed_shape(source(node)))
    *leading, depth, columns = editor.fixed_shape(right)
    if right in padded:
        pads = [0] * (2 * rank - 1) + [-depth % _TILE]
        return write.op("MatMul", write.op("Pad", left, pads), padded[right])
    turn, perm = right.producer(), (*range(len(leading)), len(leading) + 1, len(leading))
    if is_op(turn, "Transpose") and source(turn) in padded and editor.perm(turn) == perm:
        keys = write.op("Transpose", padded[source(turn)], perm=perm)
        return write.slice(write.op("MatMul", left, keys), 0, columns, -1)
    return None


def _hand_over(editor: Editor, old: ir.Value, new: ir.Value) -> None:
    editor.succeed(old, new)
    discard(old)


def _nodes(editor: Editor) -> list[ir.Node]:
    nodes = editor.graph if editor.opset >= _FIRST_OPSET else ()
    return [node for node in nodes if is_op(node, node.op_type) and len(node.outputs) == 1]


def _tokens_of_head(editor: Editor, node: ir.Node) -> int:
    """Of the product of one head's weights with its slice of the values. Else 0."""
    values = made_by(source(node, 1), "Slice") if node.op_type == "MatMul" else None
    is_head = values and _row_inputs(editor, values)
    *_, queries, keys = 0, 0, *editor.fixed_shape(source(node))
    return keys if is_head and queries == keys else 0


def _row_inputs(editor: Editor, node: ir.Node) -> list[int]:
    """The places of the inputs whose rows become its own, one by one. Empty if it mixes rows."""
    shape, kind = editor.fixed_shape(node.outputs[0]), node.op_type
    first, *others = shapes = [editor.fixed_shape(v) if v else () for v in node.inputs]
    if len(shape) < 2 or any(v and static(editor.fact(v).shape) is None for v in node.inputs):
        return []
    with_rows = [at for at, each in enumerate(shapes) if each[-2:-1] == shape[-2:-1]]
    if kind in _ELEMENTWISE or (kind == "Concat" and len(with_rows) == len(shapes)):
        return with_rows
    by_row = {
        "Gemm": not node.attributes.get_int("transA") and 2 not in with_rows,
        "LayerNormalization": node.attributes.get_int("axis", -1) in (-1, len(shape) - 1)
        and with_rows == [0],
        "MatMul": all(len(each) > 1 for each in others),
        "ReduceMean": len(first) == len(shape),
        "Slice": kind == "Slice" and _sliced_axis(editor, node) not in (None, len(shape) - 2),
        "Softmax": editor.is_along_last_axis(node),
    } | dict.fromkeys(RESHAPES, first[-1:] == shape[-1:])
    return [0] if 0 in with_rows and by_row.get(kind) else []


def _sliced_axis(editor: Editor, node: ir.Node) -> int | None:
    axes = editor.fact(stated).array() if (stated := operand(node, 3)) else None
    rank = len(editor.fixed_shape(source(node)))
    return int(axes.item()) % rank if axes is not None and axes.size == 1 else None


def _picked_rows(editor: Editor, node: ir.Node) -> range | None:
    """Of a Gather or a Slice that takes some rows in their order, and all of each."""
    shape = editor.fixed_shape(source(node))
    if len(shape) < 2 or node.op_type not in ("Gather", "Slice"):
        return None
    known = (editor.fact(value).array() for value in given(node)[1:])
    controls = [control for control in known if control is not None]
    is_gather = node.op_type == "Gather"
    axis = node.attributes.get_int("axis", 0) if is_gather else _sliced_axis(editor, node)
    if axis not in (-2, len(shape) - 2) or len(controls) < len(node.inputs) - 1:
        return None
    numbers = np.arange(shape[-2]).reshape(*[1] * (len(shape) - 2), -1, 1)
    taken = np.ravel(controls[0]) % shape[-2] if is_gather else sliced(numbers, *controls).ravel()
    rows = range(taken[0], taken[-1] + 1) if taken.size else range(0)
    return rows if len(rows) < shape[-2] and list(rows) == taken.tolist() else None


def _copy(write: Writer, inputs: list[ir.Value | None], rows: int) -> ir.Value:
    """The writer's node, on inputs with another number of rows. It takes that node's name."""
    editor, node = write.editor, write.node
    if node.op_type in RESHAPES:
        *leading, _, width = editor.fixed_shape(node.outputs[0])
        copy = editor.node(node, "Reshape", inputs[0], [*leading, rows, width])
    else:
        copy = editor.node(node, node.op_type, *inputs, **node.attributes)
    copy.name, node.name = node.name, copy.name
    return copy.outputs[0]
