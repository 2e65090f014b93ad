"""w8a8 and w8a16 on the kinds of graph that break quantizers."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.transform.quantize.observe import tensors as observed
from sweep.transform.samples import Calibration
from tests.graph.build import parse, run
from tests.transform.lowering import branch_feeds, error, lower, nested_weights, normal

CPU = ("precision=w8a8",)
NPU = ("precision=w8a8", "quant.whole_graph=1", "quant.reduce_range=0")
everywhere = pytest.mark.parametrize(
    "flags", [CPU, NPU, ("precision=w8a16",)], ids=["cpu", "npu", "16"]
)
IMAGES = [{"x": normal(1, 4, 8, 8, seed=seed)} for seed in range(4)]


def residual():
    return parse(
        """g (float[1,4,8,8] x) => (float[1,5] y) {
            [first] a = Conv<pads=[1,1,1,1]>(x, w1, b) ar = Relu(a)
            ["second, too=2"] c = Conv<pads=[1,1,1,1]>(ar, w2, b) cr = Relu(c)
            d = Conv<pads=[1,1,1,1]>(cr, w3) s = Add(d, ar) sr = Relu(s)
            p = GlobalAveragePool(sr) f = Flatten(p) y = Gemm<transB=1>(f, w4) }""",
        w1=normal(8, 4, 3, 3) / 6,
        w2=normal(8, 8, 3, 3) / 8,
        w3=normal(8, 8, 3, 3, seed=3) / 8,
        w4=normal(5, 8),
        b=normal(8),
    )


def attention(masking, **constants):
    return parse(
        f"""g (float[16,32] x, int64[16] keep) => (float[16,32] y) {{
            q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) kt = Transpose(k)
            scores = MatMul(q, kt) {masking} shares = Softmax(masked) y = MatMul(shares, v) }}""",
        **{name: normal(32, 32, seed=n) / 12 for n, name in enumerate(("wq", "wk", "wv"))},
        **{name: np.float32(value) for name, value in constants.items()},
    )


def float_weights(model):
    tensors = walk.all_tensors(model)
    return [t.name for t in tensors if t.data_type == onnx.TensorProto.FLOAT and len(t.dims) > 1]


def default_session(model, folder):
    """A session with every optimizer, and the operators that it runs."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    session = ort.InferenceSession(model.SerializeToString(), options)
    return session, Counter(n.op_type for n in onnx.load(folder / "optimized.onnx").graph.node)


def test_a_cnn_runs_on_integer_kernels_from_end_to_end(tmp_path):
    lowered, _ = lower(residual(), *CPU, samples=IMAGES)
    onnx.checker.check_model(lowered, full_check=True)
    session, kernels = default_session(lowered, tmp_path)
    assert (kernels["QLinearConv"], kernels["QLinearAdd"], kernels["QGemm"]) == (3, 1, 1)
    assert (kernels["QuantizeLinear"], kernels["DequantizeLinear"]) == (1, 0)
    np.testing.assert_allclose(session.run(None, IMAGES[0]), run(residual(), **IMAGES[0]), atol=0.1)


@pytest.mark.parametrize("name", ["second, too=2", "d"])
def test_a_kept_layer_stays_float_in_a_default_session(name, tmp_path):
    lowered, _ = lower(residual(), *CPU, f"quant.keep_float={name}", samples=IMAGES)
    assert len(float_weights(lowered)) == 1
    assert default_session(lowered, tmp_path)[1]["QLinearConv"] == 2


def test_an_unknown_layer_is_refused_with_the_nearest():
    with pytest.raises(ModelError, match=r"'frist'\. Did you mean 'first'"):
        lower(residual(), *CPU, "quant.keep_float=frist")


def test_a_kept_function_is_kept_once_inlined():
    lowered, _ = lower(nested_weights(), *CPU, "quant.keep_float=Block", samples=branch_feeds())
    assert len(float_weights(lowered)) == 1


def test_16_bits_for_some_nodes_lie_between_8_and_16_for_all():
    errors = [
        error(residual(), lower(residual(), *NPU, *kept, samples=IMAGES)[0], **IMAGES[0])
        for kept in ([], [f"quant.keep_16bit={op}" for op in ("Gemm", "Flatten", "Conv", "Add")])
    ]
    lowered, _ = lower(residual(), *NPU, "quant.keep_16bit=first", samples=IMAGES)
    types = {tensor.data_type for tensor in lowered.graph.initializer}
    assert {onnx.TensorProto.UINT8, onnx.TensorProto.UINT16} <= types
    assert not float_weights(lowered)
    assert errors[1] < errors[0] < 0.05


@pytest.mark.parametrize(
    "option",
    ["per_channel=0", "signed=0", "ops=Conv", "error_feedback=0"],
)
def test_an_option_changes_the_model_and_keeps_its_answers(option, tmp_path):
    lowered, _ = lower(residual(), *CPU, f"quant.{option}", samples=IMAGES)
    assert lowered != lower(residual(), *CPU, samples=IMAGES)[0]
    assert error(residual(), lowered, **IMAGES[0]) < 0.05
    assert default_session(lowered, tmp_path)[1]["QLinearConv"] == 3


def test_the_bytes_depend_on_neither_the_cache_nor_the_memory_at_hand(tmp_path, monkeypatch):
    first, _ = lower(residual(), *NPU, "quant.error_feedback=0", samples=IMAGES)
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "other"))
    monkeypatch.setattr(observed, "HELD_BYTES", 3000)
    second, _ = lower(residual(), *NPU, "quant.error_feedback=0", samples=IMAGES)
    assert first.SerializeToString() == second.SerializeToString()


@pytest.mark.parametrize("option", ["keep_float=first", "signed=0", "bias_correction=0"])
def test_a_neighbouring_recipe_runs_no_sample_again(option, monkeypatch):
    first, _ = lower(residual(), *CPU, samples=IMAGES)
    monkeypatch.delattr(Calibration, "samples")
    assert lower(residual(), *CPU, f"quant.{option}", samples=IMAGES)[0] != first


@everywhere
@pytest.mark.parametrize("taken", [1, 2], ids=["one-branch-taken", "both-taken"])
def test_weights_in_functions_loops_and_branches(flags, taken):
    lowered, _ = lower(nested_weights(), *flags, samples=branch_feeds()[:taken])
    assert not float_weights(lowered)
    assert max(error(nested_weights(), lowered, **feeds) for feeds in branch_feeds()) < 0.08


def test_a_branch_that_no_sample_can_run_is_named():
    model = parse(
        """g (float[N,4] x, bool flag) => (float[M,4] y) {
            y = If(flag) <then_branch = a () => (float[M,4] t) { t = MatMul(x, w) },
                else_branch = b () => (float[M,4] e) {
                    r = Reshape(x, three) [late] e = MatMul(r, w) }> }""",
        w=normal(4, 4),
        three=np.int64([3, 4]),
    )
    lowered, said = lower(model, *CPU, samples=[{"x": normal(2, 4), "flag": np.array(True)}])
    assert "did not reach that part of the model: 'late'" in said
    assert error(model, lowered, x=normal(3, 4), flag=np.array(False)) < 1e-6


@everywhere
def test_scores_survive_beside_boxes(flags):
    model = parse(
        """g (float[1,4,8,8] x) => (float[1,12,64] y) {
            o = Conv(x, w1) s = Sigmoid(o) boxes = Mul(s, side) l = Conv(x, w2) scores = Sigmoid(l)
            both = Concat<axis=1>(boxes, scores) y = Reshape(both, rows) }""",
        w1=normal(4, 4, 1, 1) / 2,
        w2=normal(8, 4, 1, 1) / 2,
        side=np.float32(640),
        rows=np.int64([1, 12, 64]),
    )
    lowered, _ = lower(model, *flags, samples=IMAGES)
    exact, found = (run(each, **IMAGES[0])[0][:, 4:] for each in (model, lowered))
    np.testing.assert_allclose(found, exact, atol=0.03)


@everywhere
def test_sizes_worked_out_in_floats_hold_for_other_sizes(flags):
    model = parse(
        """g (float[1,4,H,W] x) => (float[1,4,A,B] y) {
            maps = Conv(x, w) size = Shape<start=2>(maps) real = Cast<to=1>(size)
            grown = Mul(real, factor) floored = Floor(grown) whole = Cast<to=7>(floored)
            sizes = Concat<axis=0>(leading, whole) y = Resize<mode="linear">(maps, , , sizes) }""",
        w=normal(4, 4, 1, 1),
        factor=np.float32(1.5),
        leading=np.int64([1, 4]),
    )
    samples = [*IMAGES, {"x": normal(1, 4, 30, 52)}]
    lowered, _ = lower(model, *flags, "quant.headroom=0", samples=samples)
    assert error(model, lowered, x=normal(1, 4, 60, 80)) < 0.05


@everywhere
def test_layers_that_share_a_bias_each_get_their_own(flags, tmp_path):
    model = parse(
        """g (float[8,32] a, float[8,32] b) => (float[8,16] near, float[8,16] far) {
            near = Gemm(a, w, bias) far = Gemm(b, w, bias) }""",
        w=normal(32, 16) / 6,
        bias=normal(16),
    )
    feeds = {"a": normal(8, 32), "b": normal(8, 32, seed=3) * 20}
    lowered, _ = lower(model, *flags, "quant.reduce_range=0", "quant.signed=0", samples=[feeds])
    near = default_session(lowered, tmp_path)[0].run(None, feeds)[0]
    np.testing.assert_allclose(near, run(model, **feeds)[0], atol=0.1)


@everywhere
def test_a_bias_far_above_its_weights_does_not_overflow(flags):
    model = parse(
        "g (float[1,4,8,8] x) => (float[1,2,8,8] y) { y = Conv(x, w, b) }",
        w=normal(2, 4, 1, 1) * np.float32([1, 0]).reshape(2, 1, 1, 1),
        b=np.float32([1, 9]),
    )
    assert error(model, lower(model, *flags, samples=IMAGES)[0], **IMAGES[0]) < 0.02


ADDED = "k1 = Cast<to=1>(keep) pad = Sub(one, k1) m = Mul(pad, low) masked = Add(scores, m)"
PICKED = "k1 = Cast<to=9>(keep) masked = Where(k1, scores, low)"


@pytest.mark.parametrize("padded", [True, False], ids=["padded", "no-sample-padded"])
@pytest.mark.parametrize(
    ("masking", "low"),
    [
        pytest.param(ADDED, -1e4, id="added"),
        pytest.param(ADDED, -3.4e38, id="least-float"),
        pytest.param(ADDED.replace("one, k1", "k1, one"), 1e4, id="positive"),
        pytest.param(PICKED, -np.inf, id="where"),
    ],
)
def test_a_mask_takes_none_of_the_scores_range(masking, low, padded):
    model = attention(masking, one=1, low=low)
    feeds = {"x": normal(16, 32), "keep": np.int64([1] * 12 + [0] * 4)}
    seen = feeds if padded else feeds | {"keep": np.ones(16, np.int64)}
    lowered, _ = lower(model, *NPU, samples=[seen])
    assert error(model, lowered, **feeds) < 0.06


def test_what_has_no_quantized_form_is_named():
    model = parse(
        """g (float[4,8] x) => (float[4,8] y) {
            a = MatMul(x, w) s = Softplus(a) [scaled] y = Gemm<alpha=2.0>(s, w) }""",
        w=normal(8, 8),
    )
    _, said = lower(model, "precision=w8a16")
    assert "1 Softplus" in said
    assert "this form of Gemm has no static quantization: 'scaled'" in said


@pytest.mark.parametrize("option", ["signed=1", "signed=0", "per_channel=0"])
@pytest.mark.parametrize("shape", [(2, 4, 32), (8, 32)])
def test_a_product_with_a_bias_runs_on_integers_when_its_shapes_are_known(shape, option, tmp_path):
    model = parse(
        f"""g (float{list(shape)} x) => (float{list(shape)} y) {{
            a = MatMul(x, w1) b = Add(bias, a) t = Tanh(b) c = MatMul(t, w2) y = Add(c, bias) }}""",
        w1=normal(32, 32) / 6,
        w2=normal(32, 32, seed=3) / 6,
        bias=normal(32),
    )
    feeds = {"x": normal(*shape)}
    lowered, _ = lower(model, *CPU, f"quant.{option}", samples=[feeds])
    kernels = default_session(lowered, tmp_path)[1]
    assert kernels == {"QuantizeLinear": 2, "MatMulIntegerToFloat": 2, "Tanh": 1}
    assert error(model, lowered, **feeds) < 0.03


def test_a_sum_with_a_float_stays_in_float_on_the_cpu(tmp_path):
    lowered, _ = lower(residual(), *CPU, "quant.keep_float=first", samples=IMAGES)
    kernels = default_session(lowered, tmp_path)[1]
    assert (kernels["QLinearConv"], kernels["QLinearAdd"]) == (2, 0)


@pytest.mark.parametrize("method", ["mse", "percentile"])
def test_calibration_can_leave_out_a_rare_outlier(method):
    model = parse("g (float[N,32] x) => (float[N,8] y) { y = MatMul(x, w) }", w=normal(32, 8))
    seen = normal(2**16, 32)
    seen[0, 0] = 100
    whole, clipped = (
        error(model, lower(model, *CPU, *flags, samples=[{"x": seen}])[0], x=normal(64, 32))
        for flags in (["quant.smooth=0", f"quant.calibration={m}"] for m in ("minmax", method))
    )
    assert clipped < whole / 2


def test_a_model_that_draws_noise_is_built_the_same_each_time(tmp_path, monkeypatch):
    model = parse(
        "g (float[4,8] x) => (float[4,8] y) { n = RandomNormalLike(x) y = MatMul(n, w) }",
        w=normal(8, 8),
    )
    first, _ = lower(model, *CPU)
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "other"))
    ort.set_seed(7)
    assert lower(model, *CPU)[0] == first
    assert not first.graph.node[0].attribute


def test_on_the_npu_only_the_nodes_that_meet_an_outlier_get_16_bits():
    model = parse(
        """g (float[16,128] x) => (float[16,128] y) {
            a = MatMul(x, w) up = Add(a, shift) down = Sub(up, shift) y = MatMul(down, w) }""",
        w=normal(128, 128) / 11,
        shift=np.float32([900] + [0] * 127),
    )
    feeds = {"x": normal(16, 128)}
    lowered, said = lower(model, *NPU, "no_matmul_add_fusion", samples=[feeds])
    plain, _ = lower(model, *NPU, "quant.outliers_16bit=0", samples=[feeds])
    assert "2 of 4 nodes have 16 bits" in said
    assert error(model, lowered, **feeds) < 0.05 < error(model, plain, **feeds)


@pytest.mark.parametrize("size", [1, 1e-4])
def test_a_norm_has_a_gain_of_8_bits_and_a_bias_of_32_that_does_not_overflow(size):
    text = "g (float[4,64] x) => (float[4,64] y) { y = LayerNormalization<epsilon=1e-20>(x, w, b) }"
    model, x = parse(text, w=(64,), b=(64,)), normal(4, 64) * np.float32(size)
    edited, _ = lower(model, "precision=w8a16", samples=[{"x": x}])
    stored = {tensor.data_type for tensor in edited.graph.initializer if tensor.dims == [64]}
    assert stored == {onnx.TensorProto.UINT8, onnx.TensorProto.INT32}
    assert error(model, edited, x=x) < 0.01


def stored_as(model, op_type, at):
    """The integers, scale and zero point of that input of each such node. None if computed."""
    makers = {name: node for node in model.graph.node for name in node.output}
    stored = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    nodes = (node for node in model.graph.node if node.op_type == op_type)
    return [[stored.get(name) for name in makers[node.input[at]].input] for node in nodes]


def test_attention_gets_the_forms_that_the_npu_runs_quickly():
    model = parse(
        """g (float[1,6,32] x) => (float[1,6,32] y) {
            m = MatMul(x, v) k = Add(m, b) t = Transpose<perm=[0,2,1]>(k) s = MatMul(x, t)
            p = Softmax(s) c = MatMul(p, x) o = MatMul(c, w) e = Add(o, b) l = Mul(e, b)
            y = Add(l, x) }""",
        v=normal(32, 32) / 30,
        w=(32, 32),
        b=(32,),
    )
    edited, _ = lower(model, "precision=w8a16", samples=[feeds := {"x": normal(1, 6, 32)}])
    assert [scale.size for _, scale, _ in stored_as(edited, "Gemm", 1)] == [1, 1]
    assert [zero for *_, zero in stored_as(edited, "MatMul", 1)] == [2**7, 2**7]
    assert "Mul" not in {node.op_type for node in edited.graph.node}
    assert error(model, edited, **feeds) < 0.02


def test_a_layer_that_is_kept_has_8_bits_beside_others_of_4():
    text = "g (float[64,32] x) => (float[64,32] y) { a = MatMul(x, v) y = MatMul(a, w) }"
    model, feeds = parse(text, v=(32, 32), w=(32, 32)), {"x": normal(64, 32)}
    plain, _ = lower(model, "precision=w4a16", samples=[feeds])
    kept, _ = lower(model, "precision=w4a16", "quant.keep_8bit=a", samples=[feeds])
    assert [steps.dtype.name for steps, *_ in stored_as(kept, "MatMul", 1)] == ["int8", "int4"]
    assert error(model, kept, **feeds) < 0.8 * error(model, plain, **feeds) < 0.11


@pytest.mark.parametrize(("exponent", "left"), [(2, [True]), (3, []), (1.5, [False])])
def test_the_npu_raises_integers_to_no_power_but_the_second(exponent, left):
    text = "g (float[4,8] x) => (float[4,8] y) { a = Abs(x) p = Pow(a, e) y = Add(p, a) }"
    model, feeds = parse(text, e=np.float32(exponent)), {"x": normal(4, 8)}
    edited, _ = lower(model, "precision=w8a16", samples=[feeds])
    powers = (node for node in edited.graph.node if node.op_type == "Pow")
    assert [node.input[1] != "e" for node in powers] == left
    assert error(model, edited, **feeds) < 0.001
