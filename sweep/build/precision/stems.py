"""`quant.align_channels`: the convolution that reads a colour image gets 4 or 12 channels.

The quick integer kernel of x86 takes channels four at a time, and with three a slower one runs.
At a stride of 2, each 2×2 block of pixels becomes one pixel. Otherwise a channel of zeros is added.
"""

import math

import numpy as np
from onnx import NodeProto, helper

from sweep.build.draft import Draft
from sweep.build.precision.products import Site, WeightEditor
from sweep.build.precision.wiring import Wiring
from sweep.flags.recipe import Recipe
from sweep.graph import shapes, walk

_COLOURS = 3
_MOST_TAPS = 49
"""For a larger window, such as a vision transformer's patch, the usual kernel is the quicker."""
_FEWEST_FILTERS, _FILTERS_AT_A_TIME = 16, 8


def aligns(draft: Draft, recipe: Recipe) -> bool:
    """Whether the recipe quantizes such a convolution. In float, it would only be slower."""
    return recipe.align_channels and bool(_stems(WeightEditor(draft), recipe))


def align_channels(draft: Draft, recipe: Recipe) -> Draft:
    """The model computes the same."""
    editor, facts = WeightEditor(draft), shapes.infer(draft.model).facts
    for site in _stems(editor, recipe):
        fact = facts.get(site.input(0))
        sides = (fact.shape or ())[2:] if fact else ()
        even = bool(sides) and all(isinstance(side, int) and side % 2 == 0 for side in sides)
        (_fold_pixels if even and _halves(site.node) else _add_channel)(editor, site)
    return editor.finish()


def _stems(editor: WeightEditor, recipe: Recipe) -> list[Site]:
    maps = (site.node.output[0] for site in editor.sites if site.node.op_type == "Conv")
    inner = Wiring(editor.draft).downstream(maps, lambda node: True)
    return [s for s in editor.chosen(recipe) if _gains(editor, s) and s.input(0) not in inner]


def _gains(editor: WeightEditor, site: Site) -> bool:
    weight = editor.weight(site, 1) if site.operator == ("", "Conv") else None
    if weight is None or len(weight.dims) != 4 or walk.attribute(site.node, "group", 1) != 1:
        return False
    filters, channels, *window = weight.dims
    fills = filters >= _FEWEST_FILTERS and filters % _FILTERS_AT_A_TIME == 0
    return fills and channels == _COLOURS and 1 < math.prod(window) <= _MOST_TAPS


def _halves(conv: NodeProto) -> bool:
    return bool(
        walk.attribute(conv, "strides") == [2, 2]
        and walk.attribute(conv, "dilations", [1, 1]) == [1, 1]
        and walk.attribute(conv, "auto_pad", b"NOTSET") == b"NOTSET"
    )


def _add_channel(editor: WeightEditor, site: Site) -> None:
    image, widths = site.input(0), np.array([(0, 0), (0, 1), (0, 0), (0, 0)], np.int64)
    pads = editor.constant(f"{image}_pads", widths.T.ravel())
    weights = np.pad(editor.values(site, 1), widths)
    site.node.input[0] = editor.append(site, "Pad", [image, pads], f"{image}_aligned")
    site.node.input[1] = editor.constant(f"{site.input(1)}_aligned", weights)


def _fold_pixels(editor: WeightEditor, site: Site) -> None:
    weights, image = editor.values(site, 1), site.input(0)
    window = np.array(weights.shape[2:])
    before, after = np.reshape(walk.attribute(site.node, "pads", [0] * 4), (2, 2))
    lead = before % 2  # Taps of zero make the window start and end at the edge of a block.
    blocks = (lead + window + 1) // 2
    widths = [(0, 0), (0, 0), *zip(lead, 2 * blocks - lead - window, strict=True)]
    split = np.pad(weights, widths).reshape(len(weights), _COLOURS, blocks[0], 2, blocks[1], 2)
    folded = split.transpose(0, 3, 5, 1, 2, 4).reshape(len(weights), -1, *blocks)
    pads = np.concatenate([(before + lead) // 2, (after - lead - window) // 2 + blocks])
    site.node.ClearField("attribute")
    site.node.attribute.append(helper.make_attribute("pads", pads.tolist()))
    site.node.input[0] = editor.append(
        site, "SpaceToDepth", [image], f"{image}_aligned", blocksize=2
    )
    site.node.input[1] = editor.constant(f"{site.input(1)}_aligned", folded)
