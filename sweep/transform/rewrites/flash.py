"""`flash_attention_fusion`: attention without a mask to MultiHeadAttention.

Before: Softmax(scale * heads(q) heads(k)') heads(v)     After: MultiHeadAttention(q, k, v)

The CPU then works through the scores in tiles that fit its cache. The projections stay apart, so
that a recipe can give each its own precision.
"""

from dataclasses import dataclass

import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import MICROSOFT, is_op, made_by, only_consumer, source, unscaled
from sweep.transform.rewrites.editing import Rewritten, Writer

_BY_HEAD, _KEYS_BY_HEAD = (0, 2, 1, 3), (0, 2, 3, 1)
_FEWEST_KEYS = 256
"""The scores of fewer fit the cache as they are."""


@dataclass(frozen=True)
class _Attention:
    last: ir.Node
    parts: list[ir.Value]
    """Queries, keys and values, as [batch, token, head, channel]."""
    heads: int
    scale: float


def fuse_flash_attention(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    layers = list(filter(None, (_match(editor, node) for node in editor.find("Softmax"))))
    for layer in layers:
        write = Writer(editor, layer.last)
        joined = [write.reshape(part, [0, 0, -1]) for part in layer.parts]
        attributes = {"num_heads": layer.heads, "scale": layer.scale}
        fused = write.op("MultiHeadAttention", *joined, domain=MICROSOFT, **attributes)
        write.replace("Reshape", fused, [0, 0, layer.heads, -1])
    return Rewritten(len(layers))


def _match(editor: Editor, softmax: ir.Node) -> _Attention | None:
    scores, scale = unscaled(source(softmax))
    product, weighing = made_by(scores, "MatMul"), only_consumer(softmax.outputs[0])
    if not (product and is_op(weighing, "MatMul") and only_consumer(scores)):
        return None
    last = only_consumer(weighing.outputs[0])
    if not (is_op(last, "Transpose") and editor.perm(last) == _BY_HEAD):
        return None
    (queries, of_queries), (keys, of_keys) = (unscaled(source(product, at)) for at in (0, 1))
    orders = (queries, _BY_HEAD), (keys, _KEYS_BY_HEAD), (source(weighing, 1), _BY_HEAD)
    parts = [part for value, order in orders if (part := _by_token(editor, value, order))]
    scale *= of_queries * of_keys
    if len(parts) != len(orders) or not scale or not editor.is_along_last_axis(softmax):
        return None
    # The kernel broadcasts nothing, so all three need the same batch and heads.
    sizes = [_sizes(editor, part) for part in parts]
    batch, length, heads, _ = sizes[1]
    alike = all((each[0], each[2]) == (batch, heads) for each in sizes)
    short = isinstance(length, int) and length < _FEWEST_KEYS
    if not alike or short or not isinstance(heads, int):
        return None
    is_float = editor.fact(queries).elem_type == ir.DataType.FLOAT
    return _Attention(last, parts, heads, scale) if is_float else None


def _by_token(editor: Editor, value: ir.Value, order: tuple[int, ...]) -> ir.Value | None:
    """What is transposed into that order for this attention alone, and not for a cache too."""
    axes: tuple[int, ...] = (0, 1, 2, 3)
    while (node := made_by(value, "Transpose")) and len(perm := editor.perm(node) or ()) == 4:
        if not only_consumer(value):
            return None
        axes, value = tuple(perm[axis] for axis in axes), source(node)
    return value if axes == order else None


def _sizes(editor: Editor, part: ir.Value) -> list[object]:
    """Of four axes. Where a Reshape's -1 stands for the heads, the widths tell their number."""
    sizes: list[object] = list(editor.symbols.get(part) or (object() for _ in range(4)))
    split = made_by(part, "Reshape")
    match split and editor.symbols.get(source(split)), sizes:
        case [*leading, int(width)], [batch, length, _, int(size)] if leading == [batch, length]:
            sizes[2] = width // size
    return sizes
