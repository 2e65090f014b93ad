"""`split_heads`: attention as one small attention for each head, without the Transposes.

Before: merged(Softmax(heads(q) heads(k)' + mask) heads(v))
After:  Concat(Softmax(q[h] k[h]' + mask) v[h] for each head h), where q[h] is a Slice of q

Exporters spell `heads` and `merged` in many ways. So the spelling is not matched: the number of
each element is sent through those nodes, and shows where the element goes.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.graph.folding import sliced
from sweep.graph.layout import static
from sweep.graph.operators import RESHAPES
from sweep.transform.editor import Editor
from sweep.transform.queries import (
    downstream,
    given,
    is_op,
    only_consumer,
    scaling,
    source,
)
from sweep.transform.rewrites.editing import (
    TOO_DYNAMIC,
    MismatchError,
    Rewritten,
    Writer,
    left_alone,
    require,
)
from sweep.transform.rewrites.linear import part_of_layer

_KEEP_THE_ORDER = RESHAPES | {"Identity"}
_MOVERS = _KEEP_THE_ORDER | {"Gather", "Slice", "Split", "Transpose"}
_BY_SCORE = _KEEP_THE_ORDER | {
    *("Add", "Cast", "Div", "IsNaN", "Mul", "Softmax", "Sub", "Tanh", "Where")
}
_FIRST_OPSET = 11
_MOST_ELEMENTS = 2**26
_NOT_ATTENTION = "it does not lie between the two products of attention"
_NOT_SLICES = "its heads are not slices of projections, as after a rotation or a cache"


@dataclass(frozen=True)
class _Operand:
    """The queries, the keys or the values, as [batch, tokens, channels] of a tensor."""

    tensor: ir.Value
    shape: tuple[int, int, int]
    starts: list[int]
    """The first channel of each head."""
    width: int
    factor: float


@dataclass(frozen=True)
class _Attention:
    operands: list[_Operand]
    scores: ir.Node
    between: list[ir.Node]
    weighing: ir.Node
    merged: ir.Value
    """The value after it that has each token's heads side by side."""


def split_heads(model: ir.Model) -> Rewritten:
    editor, changed, obstacles = Editor(model), 0, []
    for softmax in editor.find("Softmax", _FIRST_OPSET):
        if len(editor.shape(source(softmax))) > 2:
            try:
                _replace(editor, _match(editor, softmax))
                changed += 1
            except MismatchError as mismatch:
                obstacles.append(str(mismatch))
    return Rewritten(changed, left_alone("Softmax node", obstacles))


def _match(editor: Editor, softmax: ir.Node) -> _Attention:
    shape = _shape(editor, source(softmax))
    scores = _scores(editor, source(softmax), shape)
    between, weighing = _between(editor, scores, shape)
    require(softmax in between, _NOT_ATTENTION)
    groups = math.prod(shape[:-2])
    sides = source(scores, 0), source(scores, 1), source(weighing, 1)
    leading = {_shape(editor, value)[:-2] for value in (*sides[:2], scores.outputs[0])}
    require(len(leading) == 1, _NOT_SLICES)
    require(_shape(editor, sides[2])[:-2] == _shape(editor, source(weighing))[:-2], _NOT_SLICES)
    merged, heads = _merged(editor, weighing.outputs[0], groups)
    operands = [_operand(editor, side, heads, swapped=at == 1) for at, side in enumerate(sides)]
    require(all(node.graph is merged.graph for node in (scores, *between)), _NOT_ATTENTION)
    return _Attention(operands, scores, between, weighing, merged)


def _shape(editor: Editor, value: ir.Value) -> tuple[int, ...]:
    shape = static(editor.fact(value).shape)
    if shape is None or 0 in shape:
        raise MismatchError(TOO_DYNAMIC)
    return shape


def _is_like(editor: Editor, value: ir.Value, scores: tuple[int, ...]) -> bool:
    shape = editor.fixed_shape(value)
    return shape[-2:] == scores[-2:] and math.prod(shape) == math.prod(scores)


def _scores(editor: Editor, value: ir.Value, shape: tuple[int, ...]) -> ir.Node:
    pending = [value]
    while pending:
        node = pending.pop(0).producer()
        if is_op(node, "MatMul"):
            return node
        if is_op(node, *_BY_SCORE):
            pending += [each for each in given(node) if _is_like(editor, each, shape)]
    raise MismatchError(_NOT_ATTENTION)


def _between(
    editor: Editor, scores: ir.Node, shape: tuple[int, ...]
) -> tuple[list[ir.Node], ir.Node]:
    """The nodes that work on the scores, in order, and the one product that reads their result."""
    assert scores.graph is not None
    inner, between = {scores.outputs[0]}, list[ir.Node]()
    for node in (node for node in scores.graph if not inner.isdisjoint(node.inputs)):
        if is_op(node, "MatMul") and source(node, 1) not in inner:
            consumers = {reader for value in inner for reader in value.consumers()}
            private = consumers <= {*between, node} and not any(v.is_graph_output() for v in inner)
            require(private, "other nodes read its scores")
            return between, node
        works = is_op(node, *_BY_SCORE) and _is_like(editor, node.outputs[0], shape)
        require(works, _NOT_ATTENTION)
        require(node.op_type != "Softmax" or editor.is_along_last_axis(node), _NOT_ATTENTION)
        for value in given(node):
            _shape(editor, value)
        inner.add(node.outputs[0])
        between.append(node)
    raise MismatchError(_NOT_ATTENTION)


def _numbered(shape: tuple[int, ...]) -> np.ndarray:
    require(math.prod(shape) <= _MOST_ELEMENTS, "its tensors are too large to follow")
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def _moved(editor: Editor, numbers: np.ndarray, result: ir.Value) -> np.ndarray:
    """What the node that computes the result makes of them."""
    node, shape = result.producer(), _shape(editor, result)
    assert node is not None
    axis = node.attributes.get_int("axis", 0)
    if node.op_type == "Transpose":
        return numbers.transpose(editor.perm(node))
    if node.op_type == "Split":
        start = sum(_shape(editor, part)[axis] for part in node.outputs[: result.index()])
        return numbers.take(range(start, start + shape[axis]), axis)
    if node.op_type not in ("Gather", "Slice"):
        return numbers.reshape(shape)
    controls = [editor.fact(value).array() for value in given(node)[1:]]
    require(all(control is not None for control in controls), _NOT_SLICES)
    if node.op_type == "Gather":
        return numbers.take(np.asarray(controls[0]), axis, mode="wrap")
    require(None not in node.inputs, _NOT_SLICES)
    return sliced(numbers, *controls)


def _merged(editor: Editor, value: ir.Value, groups: int) -> tuple[ir.Value, int]:
    """Also the number of heads, which attention in three axes does not show by itself."""
    tokens, width = _shape(editor, value)[-2:]
    numbers = _numbered(_shape(editor, value))
    while is_op(node := only_consumer(value), *_KEEP_THE_ORDER, "Transpose"):
        numbers = _moved(editor, numbers, value := node.outputs[0])
        for heads in (count for count in range(groups, 1, -1) if groups % count == 0):
            by_token = _numbered((groups // heads, heads, tokens, width)).swapaxes(1, 2)
            if tokens > 1 and np.array_equal(numbers.ravel(), by_token.ravel()):
                return _last_reshaped(editor, value), heads
    raise MismatchError("it has one head or one token, or its heads are not joined by token")


def _last_reshaped(editor: Editor, value: ir.Value) -> ir.Value:
    node = only_consumer(value)
    if is_op(node, *RESHAPES) and editor.fixed_shape(node.outputs[0]):
        return _last_reshaped(editor, node.outputs[0]) if node.graph is value.graph else value
    return value


def _operand(editor: Editor, value: ir.Value, heads: int, *, swapped: bool) -> _Operand:
    """Of the earliest tensor whose slices the heads are."""
    steps: list[ir.Value] = []
    factor, found = 1.0, None
    while node := value.producer():
        scaled = scaling(node)
        if scaled and scaled[1].size == 1:
            factor *= scaled[1].item()
        elif not is_op(node, *_MOVERS):
            break
        steps.insert(0, value)
        value = scaled[0] if scaled else source(node)
        numbers = _numbered(_shape(editor, value))
        for step in steps:
            numbers = _moved(editor, numbers, step)
        numbers = numbers.swapaxes(-1, -2) if swapped else numbers
        by_head = numbers.reshape(-1, heads, *numbers.shape[-2:])
        found = _slices(value, math.prod(_shape(editor, value)), by_head, factor) or found
    if found is None:
        raise MismatchError(_NOT_SLICES)
    return found


def _slices(tensor: ir.Value, size: int, numbers: np.ndarray, factor: float) -> _Operand | None:
    batch, _, tokens, width = numbers.shape
    channels, rest = divmod(size, batch * tokens)
    starts = numbers[0, :, 0, 0]
    if rest or starts.max() + width > channels:
        return None
    rows = _numbered((batch, 1, tokens, 1)) * channels
    if not np.array_equal(numbers, rows + starts[:, None, None] + np.arange(width)):
        return None
    return _Operand(tensor, (batch, tokens, channels), starts.tolist(), width, factor)


def _replace(editor: Editor, found: _Attention) -> None:
    last = found.merged.producer()
    assert last is not None
    write = Writer(editor, last)
    q, k, v = found.operands
    queries, keys = _heads(write, found, q, q.factor * k.factor), _heads(write, found, k, 1)
    values = _heads(write, found, v, v.factor)
    heads = len(queries)
    turned = [write.op("Transpose", key, perm=[0, 1, 3, 2]) for key in keys]
    parts = {
        found.scores.outputs[0]: [write.op("MatMul", *x) for x in zip(queries, turned, strict=True)]
    }
    for node in found.between:
        if node.op_type in _KEEP_THE_ORDER:
            parts[node.outputs[0]] = parts[source(node)]
            continue
        shape = _shape(editor, node.outputs[0])
        inputs = [parts.get(v) or _by_head(write, v, shape, heads) for v in node.inputs if v]
        attributes = {"axis": -1} if node.op_type == "Softmax" else node.attributes
        parts[node.outputs[0]] = [
            write.op(node.op_type, *of_head, **attributes) for of_head in zip(*inputs, strict=True)
        ]
    weighed = zip(parts[source(found.weighing)], values, strict=True)
    joined = write.op("Concat", *(write.op("MatMul", *pair) for pair in weighed), axis=3)
    write.replace("Reshape", joined, _shape(editor, found.merged))


def _heads(write: Writer, found: _Attention, operand: _Operand, factor: float) -> list[ir.Value]:
    batch, tokens, channels = operand.shape
    first, end = min(operand.starts), max(operand.starts) + operand.width
    is_block = end - first == len(operand.starts) * operand.width
    own = None
    if is_block and (factor != 1 or end - first < channels) and _is_private(found, operand.tensor):
        # A fused projection is cut in three, which saves a Slice and a Mul.
        own = part_of_layer(write, operand.tensor, channels, slice(first, end), factor)
    if own:
        whole = write.reshape(own, [batch, 1, tokens, end - first])
    else:
        whole = write.reshape(operand.tensor, [batch, 1, tokens, channels])
        whole = whole if end - first == channels else write.slice(whole, first, end, 3)
        whole = whole if factor == 1 else write.op("Mul", whole, np.array(factor, np.float32))
    return [write.slice(whole, at - first, at - first + operand.width, 3) for at in operand.starts]


def _is_private(found: _Attention, tensor: ir.Value) -> bool:
    """Whether it serves nothing but this attention, so that it goes with it."""

    def passes(node: ir.Node) -> bool:
        return is_op(node, *_MOVERS) or bool(scaling(node))

    values = downstream([tensor], passes)
    ends = {node for value in values for node in value.consumers() if not passes(node)}
    return ends <= {found.scores, found.weighing} and not any(v.is_graph_output() for v in values)


def _by_head(write: Writer, value: ir.Value, scores: tuple[int, ...], heads: int) -> list[ir.Value]:
    """Each head's part of a mask, a bias or a scale that meets scores of this shape."""
    own = _shape(write.editor, value)
    *leading, rows, columns = (1,) * (len(scores) - len(own)) + own
    if math.prod(leading) == 1 and len(own) <= 4:
        return [value] * heads
    by_group = np.broadcast_to(_numbered(tuple(leading)), scores[:-2]).reshape(-1, heads)
    by_group = by_group[:1] if (by_group == by_group[:1]).all() else by_group
    by_group = by_group[:, :1] if (by_group == by_group[:, :1]).all() else by_group
    batch, count = by_group.shape
    if by_group.size != math.prod(leading):  # Rare: it varies along a part of the batch.
        value, (batch, count) = write.op("Expand", value, scores), (-1, heads)
        rows, columns = scores[-2:]
    whole = write.reshape(value, [batch, count, rows, columns])
    return (
        [write.slice(whole, at, at + 1, 1) for at in range(count)] if count > 1 else [whole] * heads
    )
