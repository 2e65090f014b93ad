"""`expand_masks`: give a mask a row for each query, and drop one that masks nothing.

Before: Softmax(Add(scores, mask)), with a mask of shape [1, 1, 1, keys]
After:  Softmax(Add(scores, Expand(mask, [1, 1, queries, keys]))), with one Expand for all layers

In integers, the NPU adds a whole matrix much faster than it repeats one row.
"""

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import static
from sweep.transform.rewrites.editing import Editor, Rewritten, Writer, floats, is_op, source

_EXPAND_SINCE = 8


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
