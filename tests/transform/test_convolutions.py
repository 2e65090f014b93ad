"""What is done to convolutions before they are quantized must keep their outputs."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.transform.draft import Draft
from sweep.transform.editor import Editor
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.rounding import Correlations, round_weights
from sweep.transform.quantize.layers import Kernel
from sweep.transform.quantize.prepare.stems import align_channels
from tests.graph.build import parse
from tests.transform.lowering import error, lower, normal
from tests.transform.test_static import CPU, IMAGES, default_session

ALIGNED = (*CPU, "quant.align_channels=1")


def pairs_of(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


def stem():
    return parse(
        """g (float[1,3,16,16] x) => (float[1,16,4,4] y) {
            [stem] a = Conv<strides=[2,2], pads=[3,3,3,3]>(x, w1) r = Relu(a)
            p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r) y = Conv(p, w2) }""",
        w1=normal(16, 3, 7, 7) / 12,
        w2=normal(16, 16, 1, 1) / 4,
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    window=pairs_of(2, 7),
    pads=st.lists(st.integers(0, 3), min_size=4, max_size=4),
    strides=st.sampled_from([[2, 2], [2, 2], [1, 1], [2, 1]]),
    sides=st.sampled_from([(8, 12), (10, 8), (9, 8)]),
    fixed=st.sampled_from([True, True, False]),
)
def test_an_aligned_image_gives_the_same_maps(window, pads, strides, sides, fixed):
    declared = "{},{}".format(*sides) if fixed else "H,W"
    model = parse(
        f"""g (float[2,3,{declared}] x) => (float[2,16,A,B] y) {{
            y = Conv<strides={strides}, pads={pads}>(x, w, b) }}""",
        w=normal(16, 3, *window),
        b=normal(16),
    )
    align_channels(editor := Editor.of(Draft(model, Path())), Recipe("w8a8"))
    aligned = editor.draft().model
    folds = fixed and strides == [2, 2] and sides != (9, 8)
    assert aligned.graph.node[0].op_type == ("SpaceToDepth" if folds else "Pad")
    assert error(model, aligned, x=normal(2, 3, *sides)) < 1e-5


def test_an_aligned_convolution_runs_on_integers(tmp_path):
    feeds = {"x": normal(1, 3, 16, 16)}
    lowered, _ = lower(stem(), *ALIGNED, samples=[feeds])
    kernels = default_session(lowered, tmp_path)[1]
    assert (kernels["SpaceToDepth"], kernels["QLinearConv"]) == (1, 2)
    assert error(stem(), lowered, **feeds) < 0.05


def test_a_kept_first_layer_is_not_aligned_and_is_pooled_in_float(tmp_path):
    lowered, _ = lower(stem(), *ALIGNED, "quant.keep_float=stem")
    kernels = default_session(lowered, tmp_path)[1]
    order = list(kernels)
    assert "SpaceToDepth" not in kernels
    assert order.index("MaxPool") < order.index("QuantizeLinear")


def test_channels_of_unlike_sizes_are_rescaled_through_a_residual_sum():
    sizes = np.float32([1, 1, 1, 1, 1, 1, 1, 30])
    model = parse(
        """g (float[1,4,8,8] x) => (float[1,8,8,8] y) {
            a = Conv(x, w1, b) ar = Relu(a) c = Conv<group=8, pads=[1,1,1,1]>(ar, w2)
            s = Add(c, ar) y = Conv(s, w3) }""",
        w1=normal(8, 4, 1, 1) * sizes.reshape(8, 1, 1, 1),
        b=normal(8) * sizes,
        w2=normal(8, 1, 3, 3) / 3,
        w3=normal(8, 8, 1, 1) / sizes.reshape(8, 1, 1),
    )
    plain, smoothed = (
        error(model, lower(model, *CPU, f"quant.smooth={alpha}", samples=IMAGES)[0], **IMAGES[0])
        for alpha in (0, 0.5)
    )
    assert smoothed < plain / 2


@pytest.mark.parametrize("dims", [(8, 4, 3, 3), (8, 3, 3, 3), (8, 33)])
@pytest.mark.parametrize("feedback", [False, True])
def test_no_pair_of_weights_can_saturate_16_bits(dims, feedback):
    kernel, weights = Kernel("w", dims, 0), normal(*dims) + 2
    inputs = Correlations(kernel.width)
    if feedback:
        inputs.add(normal(1, 200, kernel.width) + normal(1, 200, 1))
    rounded = round_weights(kernel.matrix(weights), True, kernel.pairs, inputs)
    in_memory = np.moveaxis(kernel.restored(rounded.steps), 1, -1).reshape(8, -1).astype(int)
    assert 255 * np.abs(in_memory[:, :-1:2] + in_memory[:, 1::2]).max() < 2**15
    assert np.abs(kernel.restored(rounded.values) - weights).mean() < 0.03
