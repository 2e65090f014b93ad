"""`conv1d_to_gemm`: a convolution along one axis, as in speech models, to a matrix product.

Before: y = Conv(x, W, b), with x of shape [batch, channels, length]
After:  y = Gemm(Concat(x', shifted once for each tap of the kernel), W', b)'

The NPU works in tiles of height and width, which a single row fills poorly.
"""

import numpy as np
import onnx_ir as ir

from sweep.graph.layout import static
from sweep.transform.rewrites.editing import (
    TOO_DYNAMIC,
    Editor,
    Rewritten,
    Writer,
    checked,
    floats,
    source,
)

_PADS_ARE_AN_INPUT_SINCE = 11
_TAPS = range(2, 6)
"""Each is a copy of the input. One alone the compiler takes for a product by itself."""
_LEAST_CHANNELS = 64
"""With fewer, the copies cost more than the product saves."""


def conv1d_to_gemm(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    convolutions = editor.find("Conv") if editor.opset >= _PADS_ARE_AN_INPUT_SINCE else []
    kernels = ((node, floats(source(node, 1))) for node in convolutions)
    matches = [(node, each) for node, each in kernels if each is not None and each.ndim == 3]
    passed, result = checked("Conv", matches, lambda match: _check(editor, *match))
    for node, kernel in passed:
        _replace(editor, node, kernel)
    return result


def _check(editor: Editor, node: ir.Node, kernel: np.ndarray) -> str | None:
    if node.attributes.get_int("group", 1) != 1 or min(kernel.shape[:2]) < _LEAST_CHANNELS:
        return f"it has groups, or fewer than {_LEAST_CHANNELS} channels"
    if kernel.shape[2] not in _TAPS:
        return f"its kernel is not {_TAPS[0]} to {_TAPS[-1]} long"
    if node.attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return "its padding is automatic"
    return None if static(editor.fact(node.outputs[0]).shape) else TOO_DYNAMIC


def _replace(editor: Editor, node: ir.Node, kernel: np.ndarray) -> None:
    write, (width, channels, taps) = Writer(editor, node), kernel.shape
    batch, _, length = static(editor.fact(node.outputs[0]).shape) or (0, 0, 0)
    (stride,), (dilation,) = (node.attributes.get_ints(n, [1]) for n in ("strides", "dilations"))
    before, after = node.attributes.get_ints("pads", [0, 0])
    rows = write.op("Transpose", source(node), perm=[0, 2, 1])
    if before or after:
        rows = write.op("Pad", rows, np.array([0, before, 0, 0, after, 0], np.int64))
    starts = range(0, taps * dilation, dilation)
    shifted = [write.slice(rows, at, at + (length - 1) * stride + 1, 1, stride) for at in starts]
    flat = write.reshape(write.op("Concat", *shifted, axis=2), [-1, taps * channels])
    weights = np.ascontiguousarray(kernel.transpose(2, 1, 0)).reshape(-1, width)
    product = write.op("Gemm", flat, weights, *filter(None, node.inputs[2:]))
    by_token = write.reshape(product, [batch, length, width])
    editor.replace(node, ir.node("Transpose", [by_token], {"perm": [0, 2, 1]}))
