import numpy as np
import onnx
import onnxruntime as ort
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from sweep.graph import walk
from tests.graph.build import operators, parse, run
from tests.transform.lowering import branch_feeds, error, lower, nested_weights, normal

FP16 = "precision=fp16"


def true_half_error(model, edited, **feeds):
    """The reference evaluator computes in float16, as a GPU does and the CPU provider does not."""
    (got,), (want,) = ReferenceEvaluator(edited).run(None, feeds), run(model, **feeds)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def in_half(model):
    """The operators whose first output is float16."""
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    half = {v.name for v in graph.value_info if v.type.tensor_type.elem_type == 10}
    return [n.op_type for n in graph.node if n.output[0] in half and n.op_type != "Cast"]


def test_nodes_that_would_overflow_stay_in_float32_and_are_named():
    text = """g (float[8,32] x) => (float[8,32] y) {
        hidden = MatMul(x, w) squares = Mul(hidden, hidden) energy = ReduceMean(squares, axes)
        rms = Sqrt(energy) y = Div(hidden, rms) }"""
    model, x = parse(text, w=normal(32, 32, seed=5) * 60, axes=[-1]), normal(8, 32)
    edited, notes = lower(model, FP16, samples=[{"x": x / 1000}, {"x": x}])
    assert in_half(edited) == ["MatMul", "Div"]
    assert "squares, energy, rms" in notes
    assert true_half_error(model, edited, x=x) < 2e-3


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_a_constant_beyond_the_range_is_not_clamped(factor):
    text = "g (float[4,8] x) => (float[4,8] y) { m = MatMul(x, w) y = Mul(m, c) }"
    model = parse(text, w=(8, 8), c=np.float32(factor))
    assert true_half_error(model, lower(model, FP16)[0], x=normal(4, 8)) < 2e-3


def test_an_epsilon_does_not_become_zero():
    text = "g (float[4] x) => (float[4] y) { a = Abs(x) d = Add(a, tiny) y = Div(x, d) }"
    edited, _ = lower(model := parse(text, tiny=np.float32(1e-12)), FP16)
    assert in_half(edited) == ["Abs", "Add", "Div"]
    assert true_half_error(model, edited, x=np.float32([0, 1, -2, 3])) < 1e-3


@pytest.mark.parametrize("low", [-1e4, -1e9, np.finfo(np.float32).min])
def test_a_mask_stays_a_mask_though_no_sample_had_padding(low):
    text = """g (float[2,4] x, float[2,4] keep) => (float[2,4] y) {
        drop = Sub(one, keep) mask = Mul(drop, low) scores = Add(x, mask) y = Softmax(scores) }"""
    model, x = parse(text, one=np.float32(1), low=np.float32(low)), normal(2, 4)
    edited, _ = lower(model, FP16, samples=[{"x": x, "keep": np.ones((2, 4), "f")}])
    assert "Softmax" in in_half(edited)
    assert true_half_error(model, edited, x=x, keep=np.float32([[1, 1, 0, 0], [1, 0, 1, 1]])) < 2e-3


def test_weights_in_functions_loops_and_branches():
    edited, _ = lower(model := nested_weights(), FP16, samples=branch_feeds())
    matrices = [tensor for tensor in walk.all_tensors(edited) if len(tensor.dims) == 2]
    assert [tensor.data_type for tensor in matrices] == [onnx.TensorProto.FLOAT16] * 4
    assert all(error(model, edited, **feeds) < 3e-3 for feeds in branch_feeds())


def test_kept_nodes_hand_their_values_on_in_float32():
    text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
    model = parse(text, w=(8, 8))
    edited, _ = lower(model, FP16, "quant.keep_float=a", "quant.keep_float=Tanh")
    assert operators(edited) == ["MatMul", "Tanh", "Cast", "MatMul", "Cast"]
    assert error(model, edited) < 2e-3


def test_sizes_that_are_computed_in_float_stay_exact():
    text = """g (float[N] x) => (float[M] y) {
        n = Shape(x) f = Cast<to=1>(n) g = Mul(f, one) size = Cast<to=7>(g)
        r = Relu(x) y = Reshape(r, size) }"""
    model = parse(text, one=np.float32(1))
    assert true_half_error(model, lower(model, FP16)[0], x=normal(2049)) < 1e-3


def test_resize_keeps_its_scales_and_a_sequence_its_type():
    text = """g (float[1,1,4,4] x) => (float[1,1,8,8] y) {
        big = Resize(x, , scales) list = SequenceConstruct(big, big)
        item = SequenceAt(list, at) y = Relu(item) }"""
    model = parse(text, scales=np.float32([1, 1, 2, 2]), at=np.int64(1))
    edited, _ = lower(model, FP16)
    assert in_half(edited) == ["Resize", "Relu"]
    assert error(model, edited) < 1e-3


NORMS = "mean = ReduceMean<axes=[-1]>(h) c = Sub(h, mean)", "c = Neg(h)"


def check_norm(start, kept, opset=17):
    text = f"""g (float[2,4,8] x) => (float[2,4,8] y) {{ h = Add(x, x) {start}
        p = Pow(c, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, tiny) r = Sqrt(e) d = Div(c, r)
        m = Mul(d, gain) a = Add(m, bias) y = Tanh(a) }}"""
    model = parse(text, opset, two=np.float32(2), tiny=np.float32(1e-5), gain=(8,), bias=(8,))
    edited, _ = lower(model, FP16, *(f"quant.keep_float={name}" for name in kept))
    feeds = {"x": normal(2, 4, 8)}
    (got,) = ort.InferenceSession(edited.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(got, run(model, **feeds)[0], atol=0.01)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(NORMS), st.integers(0, 9), st.integers(0, 9))
def test_a_default_session_loads_a_norm_of_which_any_part_is_in_float32(start, first, last):
    check_norm(start, "hcpverdma"[first:last])
