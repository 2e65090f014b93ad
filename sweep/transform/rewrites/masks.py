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

from sweep.graph.layout import static
from sweep.transform.rewrites.editing import (
    Editor,
    Rewritten,
    Writer,
    floats,
    is_op,
    only_consumer,
    scalar,
    scaling,
    source,
)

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
    where, shape = source(softmax).producer(), static(editor.fact(source(softmax)).shape)
    for at in (1, 2) if where and is_op(where, "Where") and shape else ():
        assert where is not None
        scores, condition = source(where, 3 - at), source(where)
        if (scalar(source(where, at)) or 0) > _ABSORBS_SCORES or editor.fact(scores).shape != shape:
            continue
        while (node := condition.producer()) and (is_op(node, "Expand") or is_op(node, "Cast")):
            if editor.fact(source(node)).elem_type != ir.DataType.BOOL:
                break
            condition = source(node)  # The Add repeats it for each head.
        levels = (source(where, 1), _ZERO) if at == 1 else (_ZERO, source(where, 2))
        mask = Writer(editor, where).op("Where", condition, *levels)
        editor.replace(where, ir.node("Add", [scores, mask]))
        return True
    return False


def _drop_the_guard(editor: Editor, softmax: ir.Node) -> bool:
    weights = softmax.outputs[0]
    tests = (node for node in weights.consumers() if is_op(node, "IsNaN"))
    guard = next((only_consumer(node.outputs[0]) for node in tests), None)
    if not (guard and is_op(guard, "Where") and scalar(source(guard, 1)) == 0):
        return False
    add, reader = source(softmax).producer(), only_consumer(guard.outputs[0])
    if source(guard, 2) is not weights or not reader or len(weights.uses()) > 2:
        return False
    masked = add and is_op(add, "Add") and _is_product(source(add))
    if _is_product(source(softmax)) or (add and masked and _is_finite(source(add, 1))):
        editor.redirect(guard.outputs[0], weights)
        return True
    along_keys = editor.is_along_last_axis(softmax)
    return _by_row(editor, add, guard) if add and masked and along_keys else False


def _by_row(editor: Editor, add: ir.Node, guard: ir.Node) -> bool:
    """Where the mask is of zeros and minus infinity, make it finite and clear the empty rows."""
    where = source(add, 1).producer()
    if not (where and is_op(where, "Where") and only_consumer(add.outputs[0])):
        return False
    levels = [scalar(source(where, at)) for at in (1, 2)]
    if set(levels) != {0, -np.inf}:
        return False
    write = Writer(editor, add)
    counts = write.op("Where", source(where), *(np.array([x == 0], np.float32) for x in levels))
    if editor.opset >= _AXES_ARE_AN_INPUT_SINCE:
        has_key = write.op("ReduceMax", counts, np.array([-1], np.int64))
    else:
        has_key = write.op("ReduceMax", counts, axes=[-1])
    finite = write.op("Where", source(where), *(_LOWEST if x else _ZERO for x in levels))
    editor.set_input(add, 1, finite)
    editor.replace(guard, ir.node("Mul", [source(guard, 2), has_key]))
    return True


def _is_finite(mask: ir.Value) -> bool:
    node = mask.producer()
    levels = (source(node, 1), source(node, 2)) if node and is_op(node, "Where") else (mask,)
    return all((values := floats(x)) is not None and np.isfinite(values).all() for x in levels)


def _is_product(value: ir.Value) -> bool:
    """Scores before any mask, which are taken to be finite."""
    node = value.producer()
    scaled = node and scaling(node)
    return _is_product(scaled[0]) if scaled else bool(node and is_op(node, "MatMul"))


def expand_masks(model: ir.Model) -> Rewritten:
    editor, changed = Editor(model), 0
    expanded: dict[tuple[object, ...], ir.Value] = {}
    for softmax in editor.find("Softmax") if editor.opset >= _EXPAND_SINCE else ():
        if not (match := _masking(editor, source(softmax))):
            continue
        add, at, (queries, keys) = match
        mask = source(add, at)
        if (values := floats(mask)) is not None and not values.any():
            editor.set_input(softmax, 0, source(add, 1 - at))
            changed += 1
        elif (1, *(editor.fact(mask).shape or ()))[-2:] == (1, keys) and queries > 1:
            if (key := (mask, queries, add.graph)) not in expanded:
                sizes = np.array([queries, keys], np.int64)
                expanded[key] = Writer(editor, add).op("Expand", mask, sizes)
            editor.set_input(add, at, expanded[key])
            changed += 1
    return Rewritten(changed)


def _masking(editor: Editor, value: ir.Value) -> tuple[ir.Node, int, tuple[int, ...]] | None:
    """The Add that computes it, the place of the mask there, and the queries and keys."""
    add, shape = value.producer(), static(editor.fact(value).shape) or ()
    if add is None or not is_op(add, "Add") or len(shape) < 3:
        return None
    places = (at for at in (1, 0) if editor.fact(source(add, 1 - at)).shape == shape)
    return next(((add, at, shape[-2:]) for at in places), None)
