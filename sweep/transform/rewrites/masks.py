"""Attention masks in the form that the NPU is quickest at: one matrix, added to the scores.

`additive_masks`. In integers, a Where over the scores costs more than the rest of the layer.
Before: Softmax(Where(hidden, -3e38, scores))
After:  Softmax(Add(scores, Where(hidden, -3e38, 0)))
Before: Where(IsNaN(p), 0, p), as SDPA's exports guard p = Softmax(...) against empty rows
After:  p where the mask is finite, or else p times whether its row has a key

`expand_masks`. In integers, adding a matrix is quicker than repeating a row. One of zeros goes.
Before: Softmax(Add(scores, mask)), with a mask of shape [1, 1, 1, keys]
After:  Softmax(Add(scores, Expand(mask, [1, 1, queries, keys]))), with one Expand for all layers
"""

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor, redirect
from sweep.transform.queries import is_op, made_by, only_consumer, scalar, scaling, source, weight
from sweep.transform.rewrites.editing import Rewritten, Writer

_EXPAND_SINCE = 8
_AXES_ARE_AN_INPUT_SINCE = 18
_ABSORBS_SCORES = -1e9
"""In float32, a score added to this is lost, just as if it had been replaced."""
_LOWEST = np.array(np.finfo(np.float32).min)
_ZERO = np.array(0, np.float32)


def additive_masks(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    steps = (_add_the_mask, _drop_the_guard)
    return Rewritten(sum(step(editor, node) for node in editor.find("Softmax") for step in steps))


def _add_the_mask(editor: Editor, softmax: ir.Node) -> bool:
    where, shape = made_by(source(softmax), "Where"), editor.fixed_shape(source(softmax))
    if not (where and shape):
        return False
    for at in (1, 2):
        scores, condition = source(where, 3 - at), source(where)
        if (scalar(source(where, at)) or 0) > _ABSORBS_SCORES or editor.shape(scores) != shape:
            continue
        while node := made_by(condition, "Expand", "Cast"):
            if editor.fact(source(node)).elem_type != ir.DataType.BOOL:
                break
            condition = source(node)  # The Add repeats it for each head.
        levels = (source(where, 1), _ZERO) if at == 1 else (_ZERO, source(where, 2))
        editor.replace(where, "Add", scores, editor.add(where, "Where", condition, *levels))
        return True
    return False


def _drop_the_guard(editor: Editor, softmax: ir.Node) -> bool:
    weights = softmax.outputs[0]
    tests = (node for node in weights.consumers() if is_op(node, "IsNaN"))
    guard = next((only_consumer(node.outputs[0]) for node in tests), None)
    if not (is_op(guard, "Where") and scalar(source(guard, 1)) == 0):
        return False
    add, reader = made_by(source(softmax), "Add"), only_consumer(guard.outputs[0])
    if source(guard, 2) is not weights or not reader or len(weights.uses()) > 2:
        return False
    masking = add if add and _is_product(source(add)) else None
    if _is_product(source(softmax)) or (masking and _is_finite(source(masking, 1))):
        redirect(guard.outputs[0], weights)
        return True
    return bool(masking and editor.is_along_last_axis(softmax) and _by_row(editor, masking, guard))


def _by_row(editor: Editor, add: ir.Node, guard: ir.Node) -> bool:
    """Where the mask is of zeros and minus infinity, make it finite and clear the empty rows."""
    where = made_by(source(add, 1), "Where")
    if not (where and only_consumer(add.outputs[0])):
        return False
    levels = [scalar(source(where, at)) for at in (1, 2)]
    if set(levels) != {0, -np.inf}:
        return False
    write = Writer(editor, add)
    counts = write.op("Where", source(where), *(np.array([x == 0], np.float32) for x in levels))
    if editor.opset >= _AXES_ARE_AN_INPUT_SINCE:
        has_key = write.op("ReduceMax", counts, [-1])
    else:
        has_key = write.op("ReduceMax", counts, axes=[-1])
    finite = write.op("Where", source(where), *(_LOWEST if x else _ZERO for x in levels))
    editor.set_input(add, 1, finite)
    editor.replace(guard, "Mul", source(guard, 2), has_key)
    return True


def _is_finite(mask: ir.Value) -> bool:
    levels = node.inputs[1:] if (node := made_by(mask, "Where")) else (mask,)
    return all((values := weight(x)) is not None and np.isfinite(values).all() for x in levels)


def _is_product(value: ir.Value) -> bool:
    """Scores before any mask, which are taken to be finite."""
    scaled = scaling(node := value.producer())
    return _is_product(scaled[0]) if scaled else is_op(node, "MatMul")


def expand_masks(model: ir.Model) -> Rewritten:
    editor, changed = Editor(model), 0
    expanded: dict[tuple[object, ...], ir.Value] = {}
    for softmax in editor.find("Softmax", _EXPAND_SINCE):
        if not (match := _masking(editor, source(softmax))):
            continue
        add, at, (queries, keys) = match
        mask = source(add, at)
        if (values := weight(mask)) is not None and not values.any():
            editor.set_input(softmax, 0, source(add, 1 - at))
            changed += 1
        elif (1, *editor.shape(mask))[-2:] == (1, keys) and queries > 1:
            if (key := (mask, queries, add.graph)) not in expanded:
                expanded[key] = editor.add(add, "Expand", mask, [queries, keys])
            editor.set_input(add, at, expanded[key])
            changed += 1
    return Rewritten(changed)


def _masking(editor: Editor, value: ir.Value) -> tuple[ir.Node, int, tuple[int, ...]] | None:
    """The Add that computes it, the place of the mask there, and the queries and keys."""
    add, shape = made_by(value, "Add"), editor.fixed_shape(value)
    if add is None or len(shape) < 3:
        return None
    places = (at for at in (1, 0) if editor.fact(source(add, 1 - at)).shape == shape)
    return next(((add, at, shape[-2:]) for at in places), None)
