"""`quant.align_channels`: the convolution that reads a colour image gets 4 or 12 channels.

The quick integer kernel of x86 takes channels four at a time, and with three a slower one runs.
At a stride of 2, each 2×2 block of pixels becomes one pixel. Otherwise a channel of zeros is added.
"""

import math

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import chosen_nodes
from sweep.transform.quantize.layers import kernel_of
from sweep.transform.queries import array, attribute, downstream, given, source

_COLOURS = 3
_MOST_TAPS = 49
"""For a larger window, such as a vision transformer's patch, the usual kernel is the quicker."""
_FEWEST_FILTERS, _FILTERS_AT_A_TIME = 16, 8


def stems(editor: Editor, recipe: Recipe) -> list[ir.Node]:
    """Such convolutions that the recipe quantizes."""
    maps = (node.outputs[0] for node in editor.nodes if node.op_type == "Conv")
    inner = downstream(maps, lambda _node: True)
    return [n for n in chosen_nodes(editor, recipe) if _gains(n) and n.inputs[0] not in inner]


def align_channels(editor: Editor, recipe: Recipe) -> None:
    """The model computes the same."""
    for conv in stems(editor, recipe):
        sides = editor.shape(source(conv))[2:]
        even = bool(sides) and all(isinstance(side, int) and side % 2 == 0 for side in sides)
        (_fold_pixels if even and _halves(conv) else _add_channel)(editor, conv)


def _gains(node: ir.Node) -> bool:
    kernel = kernel_of(node) if node.op_type == "Conv" else None
    if kernel is None or len(kernel.dims) != 4 or kernel.groups != 1:
        return False
    filters, channels, *window = kernel.dims
    fills = filters >= _FEWEST_FILTERS and filters % _FILTERS_AT_A_TIME == 0
    return fills and channels == _COLOURS and 1 < math.prod(window) <= _MOST_TAPS


def _halves(conv: ir.Node) -> bool:
    return bool(
        list(attribute(conv, "strides", ())) == [2, 2]
        and set(attribute(conv, "dilations", ())) <= {1}
        and attribute(conv, "auto_pad", "NOTSET") == "NOTSET"
    )


def _add_channel(editor: Editor, conv: ir.Node) -> None:
    image, weights, *_ = given(conv)
    widths = np.array([(0, 0), (0, 1), (0, 0), (0, 0)], np.int64)
    conv.replace_input_with(0, editor.add(conv.graph, "Pad", image, widths.T.ravel()))
    conv.replace_input_with(1, editor.constant(np.pad(array(weights), widths), weights))


def _fold_pixels(editor: Editor, conv: ir.Node) -> None:
    image, stored, *bias = given(conv)
    weights = array(stored)
    window = np.array(weights.shape[2:])
    before, after = np.reshape(attribute(conv, "pads", [0] * 4), (2, 2))
    lead = before % 2  # Taps of zero make the window start and end at the edge of a block.
    blocks = (lead + window + 1) // 2
    widths = [(0, 0), (0, 0), *zip(lead, 2 * blocks - lead - window, strict=True)]
    split = np.pad(weights, widths).reshape(len(weights), _COLOURS, blocks[0], 2, blocks[1], 2)
    folded = split.transpose(0, 3, 5, 1, 2, 4).reshape(len(weights), -1, *blocks)
    pads = np.concatenate([(before + lead) // 2, (after - lead - window) // 2 + blocks])
    pixels = editor.add(conv.graph, "SpaceToDepth", image, blocksize=2)
    editor.replace(conv, "Conv", pixels, editor.constant(folded, stored), *bias, pads=pads.tolist())
