import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sweep.targets import CPU
from sweep.transform.flags.advice import recipes_for
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.rounding import round_columns
from tests.graph.build import operators, parse
from tests.transform.lowering import branch_feeds, error, lower, nested_weights, normal

DYNAMIC, KERNEL = "precision=int8_dynamic", "DynamicQuantizeMatMul"
LINEAR = {
    "bias": ("m = MatMul(x, w) y = Add(b, m)", []),
    "gemm": ("y = Gemm<alpha=0.5, transB=1>(x, wt, b)", []),
    "beta": ("y = Gemm<beta=3.0>(x, w, b)", ["Mul"]),
    "matrix-addend": ("y = Gemm(x, w, c)", ["Add"]),
    "two-biases": ("m = Gemm(x, w, b) y = Add(m, b)", ["Add"]),
    "not-a-bias": ("m = MatMul(x, w) y = Add(m, c)", ["Add"]),
    "read-twice": ("m = MatMul(x, w) a = Add(m, b) y = Add(a, m)", ["Add", "Add"]),
}


def linear(body):
    text = f"g (float[5,33] x) => (float[5,8] y) {{ {body} }}"
    return parse(text, w=(33, 8), wt=(8, 33), b=normal(8) * 5, c=(5, 8))


@pytest.mark.parametrize(("body", "others"), LINEAR.values(), ids=LINEAR)
def test_matmul_and_gemm_become_one_kernel_with_their_bias(body, others):
    edited, notes = lower(model := linear(body), DYNAMIC)
    assert sorted(operators(edited)) == sorted([KERNEL, *others])
    assert error(model, edited) < 0.02
    assert not notes


@pytest.mark.parametrize("options", ["per_channel=0", "signed=0", "signed=0 per_channel=0"])
def test_weight_options(options):
    model = linear("y = MatMul(x, w)")
    edited, _ = lower(model, DYNAMIC, *(f"quant.{option}" for option in options.split()))
    stored = {tensor.name: tensor for tensor in edited.graph.initializer}
    weights, scales = (stored[name] for name in edited.graph.node[0].input[1:3])
    assert weights.data_type == (weights.UINT8 if "signed" in options else weights.INT8)
    assert scales.dims == ([] if "per_channel" in options else [8])
    assert error(model, edited) < 0.02


def test_the_default_does_not_saturate_on_this_processor():
    model = parse(
        "g (float[2,64] x) => (float[2,4] y) { y = MatMul(x, w) }", w=np.ones((64, 4), "f")
    )
    assert error(model, lower(model, DYNAMIC)[0], x=np.ones((2, 64), "f")) < 0.01


@settings(max_examples=60, deadline=None, derandomize=True)
@given(arrays("f4", array_shapes(min_dims=2, max_dims=3), elements=st.floats(-1e6, 1e6, width=32)))
def test_a_reduced_range_bounds_each_pair_and_rounds_to_the_nearest(matrix):
    integers, scales = round_columns(matrix, Recipe("int8_dynamic", reduce_range=True))
    wide, steps = integers.astype(int), scales[..., None, :]
    assert (np.abs(wide[..., :-1:2, :] + wide[..., 1::2, :]) <= 128).all()
    assert (np.abs(wide * steps - matrix) <= 0.501 * steps).all()


@pytest.mark.parametrize("options", [(), ("quant.smooth=0.5",)])
def test_weights_in_functions_loops_and_branches(options):
    edited, _ = lower(model := nested_weights(), DYNAMIC, *options, samples=branch_feeds())
    assert operators(edited).count(KERNEL) == 4
    assert all(error(model, edited, **feeds) < 0.05 for feeds in branch_feeds())


def test_a_shared_weight_is_stored_once_and_kept_for_a_layer_in_float():
    model = linear("a = MatMul(x, w) n = Neg(x) d = MatMul(n, w) e = MatMul(x, w) y = Sum(a, d, e)")
    edited, _ = lower(model, DYNAMIC, "quant.keep_float=e")
    assert [operators(edited).count(name) for name in (KERNEL, "MatMul")] == [2, 1]
    assert sum(tensor.dims == [33, 8] for tensor in edited.graph.initializer) == 2


def test_what_stays_in_float_is_named():
    text = """g (float[1,4,4,4] x) => (float[1,4,4,4] y) {
        c = Conv(x, k) stacked = MatMul(c, batch) y = MatMul(stacked, w) }"""
    _, notes = lower(parse(text, k=(4, 4, 1, 1), batch=(4, 4, 4), w=(4, 4)), DYNAMIC)
    assert "1 Conv in float (c)" in notes
    assert "1 MatMul in float (stacked)" in notes


def test_a_small_table_is_quantized_only_on_request():
    text = "g (int64[2,3] ids) => (float[2,3,8] y) { e = Gather(table, ids) y = MatMul(e, w) }"
    model, ids = parse(text, table=(50, 16), w=(16, 8)), np.array([[0, 7, 49], [-1, 3, 3]])
    for flags, in_float in ((), True), (("quant.ops=Gather,MatMul",), False):
        edited, _ = lower(model, DYNAMIC, *flags)
        (table,) = (tensor for tensor in edited.graph.initializer if tensor.dims == [50, 16])
        assert (table.data_type == table.FLOAT) == in_float
        assert error(model, edited, ids=ids) < 0.02


@pytest.mark.parametrize("option", ["per_channel=1", "per_channel=0", "signed=0"])
def test_lstm(option):
    text = """g (float[5,2,12] x) => (float[5,2,2,8] y) {
        y = LSTM<hidden_size=8, direction="bidirectional">(x, w, r, b) }"""
    model = parse(text, w=normal(2, 32, 12) / 3, r=normal(2, 32, 8) / 3, b=(2, 64))
    edited, _ = lower(model, DYNAMIC, f"quant.{option}")
    assert operators(edited) == ["DynamicQuantizeLSTM"]
    assert error(model, edited) < 0.03


def test_fused_attention_keeps_its_mask():
    text = """g (float[2,4,16] x, int32[2,4] mask) => (float[2,4,16] y) {
        y = com.microsoft.Attention<num_heads=2, scale=0.1>(x, w, b, mask) }"""
    model = parse(text, w=normal(16, 48) / 4, b=(48,))
    edited, _ = lower(model, DYNAMIC)
    assert operators(edited) == ["DynamicQuantizeLinear", "QAttention"]
    assert error(model, edited, mask=np.int32([[1, 1, 0, 0], [1, 1, 1, 0]])) < 0.02


def test_a_transformer_is_first_tried_with_the_flags_that_speed_up_its_other_nodes():
    transformer = {"Add", "Erf", "LayerNormalization", "MatMul", "Reshape", "Softmax", "Transpose"}
    first, second, *_ = recipes_for(CPU, transformer)
    beside = {"gelu_approximation", "no_skip_layer_norm_fusion", "self_attention_fusion"}
    assert (set(first), second) == ({DYNAMIC, *beside}, (DYNAMIC,))
    assert recipes_for(CPU, {"Gemm", "Relu"})[0] == (DYNAMIC,)
