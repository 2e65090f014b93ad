from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.printer import to_text

from sweep.transform.bake import Edit
from sweep.transform.editor import Editor
from sweep.transform.quantize.prepare.smooth import smooth
from tests.graph.build import operators, parse
from tests.transform.lowering import error, lower, normal

OUTLIER = np.where(np.arange(16) == 3, 60, 1).astype(np.float32)
FEEDS = {"x": normal(24, 16)}


def model_of(body, outputs="float[24,16] y"):
    square = dict.fromkeys(("w", "v"), (16, 16))
    constants = {"gain": OUTLIER, "bias": (16,), "loud": normal(16, 16) * OUTLIER, **square}
    constants |= {"loud_t": constants["loud"].T.copy(), "half": np.float32(0.5)}
    return parse(f"g (float[24,16] x) => ({outputs}) {{ {body} }}", **constants)


def smoothed(model, *flags, alpha=0.5, feeds=FEEDS):
    def step(draft, recipe, calibration, scratch):
        editor = Editor.of(draft)
        _, notes = smooth(editor, replace(recipe, precision="w8a8"), calibration)
        return Edit(draft, editor.draft(), (), notes)

    flags = "precision=int8_dynamic", f"quant.smooth={alpha}", *flags
    return lower(model, *flags, samples=[feeds], step=step)


NORM = "h = LayerNormalization(x, gain, bias)"
CASES = {
    "fused-norm": (f"{NORM} y = MatMul(h, w)", 0),
    "spelled-out-norm": ("m = Mul(x, gain) h = Add(bias, m) y = MatMul(h, w)", 0),
    "matmul": ("m = MatMul(x, loud) a = Add(m, bias) h = Relu(a) y = MatMul(h, w)", 0),
    "gemm": ("h = Gemm<transB=1>(x, loud_t, bias) y = Gemm<transB=1>(h, w, bias)", 0),
    "gate": ("m = MatMul(x, loud) s = Sigmoid(x) h = Mul(s, m) y = MatMul(h, w)", 0),
    "two-products": (f"{NORM} a = MatMul(h, w) b = MatMul(h, v) y = Add(a, b)", 0),
    "shared-constants": (f"{NORM} a = MatMul(h, w) b = Mul(a, gain) y = Add(b, bias)", 0),
    "residual": (f"{NORM} a = MatMul(h, w) b = MatMul(h, v) y = Sum(a, b, h)", 1),
    "own-addend": (f"{NORM} y = Gemm(h, w, h)", 1),
    "not-linear": ("m = Mul(x, gain) h = Softplus(m) y = MatMul(h, w)", 1),
    "scalar-bias": ("m = Mul(x, gain) h = Add(m, half) y = MatMul(h, w)", 1),
    "read-on-the-way": ("m = Mul(x, gain) h = Add(m, bias) a = MatMul(h, w) y = Add(a, m)", 1),
}


@pytest.mark.parametrize(("body", "muls"), CASES.values(), ids=CASES)
def test_scales_fold_into_the_producer_where_that_is_exact(body, muls):
    model = model_of(body)
    edited, notes = smoothed(model)
    assert "rescaled 0" not in notes
    assert len(operators(edited)) == len(operators(model)) + muls
    assert error(model, edited) < 1e-5


def test_an_output_of_the_graph_keeps_its_values():
    model = model_of(f"{NORM} y = MatMul(h, w)", "float[24,16] y, float[24,16] h")
    edited, _ = smoothed(model)
    assert "Mul" in operators(edited)
    assert error(model, edited) < 1e-5


def test_a_layer_that_stays_in_float_is_not_smoothed():
    model = model_of(f"{NORM} y = MatMul(h, w)")
    edited, _ = smoothed(model, "quant.keep_float=y")
    assert list(map(to_text, edited.graph.node)) == list(map(to_text, model.graph.node))


def test_smoothing_lowers_the_loss_of_an_outlier_channel():
    model = parse(
        f"g (float[24,16] x) => (float[24,16] y) {{ {NORM} y = MatMul(h, w) }}",
        gain=OUTLIER,
        bias=(16,),
        w=normal(16, 16) / OUTLIER[:, None],
    )
    plain, _ = lower(model, "precision=int8_dynamic")
    better, _ = lower(model, "precision=int8_dynamic", "quant.smooth=0.5", samples=[FEEDS])
    assert error(model, better) < error(model, plain) / 4


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([0.1, 0.5, 1]),
    st.lists(st.sampled_from([0, 1e-20, 1, 1e6]), min_size=16, max_size=16),
)
def test_any_channels_on_the_samples_leave_the_model_exact_on_other_inputs(alpha, sizes):
    model = model_of("y = MatMul(x, w)")
    edited, _ = smoothed(model, alpha=alpha, feeds={"x": FEEDS["x"] * np.float32(sizes)})
    assert error(model, edited) < 1e-5
