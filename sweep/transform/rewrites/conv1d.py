"""`conv1d_to_gemm`: a convolution along one axis, as in speech models, to a matrix product.

Before: y = Conv(x, W, b), with x of shape [batch, channels, length]
After:  y = Gemm(Concat(x', shifted once for each tap of the kernel), W', b)'

The NPU works in tiles of height and width, which a single row fills poorly.
"""

from functools import partial

import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import array, given, source, weight_shape
from sweep.transform.rewrites.editing import TOO_DYNAMIC, Rewritten, Writer, rewrite_each

_PADS_ARE_AN_INPUT_SINCE = 11
_TAPS = range(2, 6)
"""Each is a copy of the input. One alone the compiler takes for a product by itself."""
_LEAST_CHANNELS = 64
"""With fewer, the copies cost more than the product saves."""


def conv1d_to_gemm(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    convolutions = editor.find("Conv", _PADS_ARE_AN_INPUT_SINCE)
    matches = (node for node in convolutions if len(weight_shape(source(node, 1))) == 3)
    return rewrite_each("Conv", matches, partial(_check, editor), partial(_replace, editor))


def _check(editor: Editor, node: ir.Node) -> str | None:
    *channels, taps = weight_shape(source(node, 1))
    if node.attributes.get_int("group", 1) != 1 or min(channels) < _LEAST_CHANNELS:
        return f"it has groups, or fewer than {_LEAST_CHANNELS} channels"
    if taps not in _TAPS:
        return f"its kernel is not {_TAPS[0]} to {_TAPS[-1]} long"
    if node.attributes.get_string("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return "its padding is automatic"
    return None if editor.fixed_shape(node.outputs[0]) else TOO_DYNAMIC


def _replace(editor: Editor, node: ir.Node) -> None:
    write, kernel = Writer(editor, node), array(source(node, 1))
    (width, channels, taps), (batch, _, length) = kernel.shape, editor.fixed_shape(node.outputs[0])
    (stride,), (dilation,) = (node.attributes.get_ints(n, [1]) for n in ("strides", "dilations"))
    before, after = node.attributes.get_ints("pads", [0, 0])
    rows = write.op("Transpose", source(node), perm=[0, 2, 1])
    if before or after:
        rows = write.op("Pad", rows, [0, before, 0, 0, after, 0])
    starts = range(0, taps * dilation, dilation)
    shifted = [write.slice(rows, at, at + (length - 1) * stride + 1, 1, stride) for at in starts]
    flat = write.reshape(write.op("Concat", *shifted, axis=2), [-1, taps * channels])
    weights = kernel.transpose(2, 1, 0).reshape(-1, width)
    product = write.op("Gemm", flat, weights, *given(node)[2:])
    write.replace("Transpose", write.reshape(product, [batch, length, width]), perm=[0, 2, 1])
