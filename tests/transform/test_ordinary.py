"""Everyday graphs on which a recipe could do nothing, or harm, without saying so."""

import numpy as np
import onnx
import pytest

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.targets import CPU, TARGETS
from sweep.targets.device import processor_here
from sweep.transform.flags.advice import recipes_for
from sweep.transform.flags.recipe import recipe_of
from tests.graph.build import operators, parse, run, save
from tests.transform.lowering import error, lower, normal
from tests.transform.test_static import IMAGES, default_session, float_weights
from tests.transform.test_variant import build

W8A8, DYNAMIC = "precision=w8a8", "precision=int8_dynamic"


@pytest.mark.parametrize("flag", [W8A8, DYNAMIC])
def test_weights_from_a_processor_with_vnni_saturate_on_no_other(flag):
    if processor_here() != "x86":
        pytest.skip("only x86 saturates")
    model = parse("g (float[2,64] x) => (float[2,4] y) { y = MatMul(x, w) }", w=normal(64, 4) + 3)
    (steps,) = (t for t in lower(model, flag)[0].graph.initializer if t.dims == [64, 4])
    steps = onnx.numpy_helper.to_array(steps).astype(int)
    assert 255 * np.abs(steps[::2] + steps[1::2]).max() < 2**15
    assert not recipe_of([flag, "quant.reduce_range=0"], CPU).reduce_range


FLOAT_MODELS = {
    "cast-output": "(float[4,32] x) => (float16[4,32] y) { m = MatMul(x, w) y = Cast<to=10>(m) }",
    "cast-weights": "(float[4,32] x) => (float[4,32] y) { c = Cast<to=1>(half) y = MatMul(x, c) }",
    "one-pair": """(float[4,32] x) => (float[4,32] y) {
        q = QuantizeLinear(x, step) d = DequantizeLinear(q, step) y = MatMul(d, w) }""",
    "quantized-table": """(float[4,32] x) => (float[4,32] y) { rows = Gather(table, ids)
        d = DequantizeLinear(rows, step) a = Add(x, d) y = MatMul(a, w) }""",
}


@pytest.mark.parametrize("flag", [W8A8, DYNAMIC])
@pytest.mark.parametrize("text", FLOAT_MODELS.values(), ids=FLOAT_MODELS)
def test_one_node_makes_no_model_quantized(text, flag):
    w, feeds = normal(32, 32) / 6, {"x": normal(4, 32, seed=3)}
    known = {"w": w, "half": w.astype("f2"), "step": np.float32(0.02), "ids": [0, 1, 2, 3]}
    known["table"] = np.ones((99, 32), np.int8)
    model = parse(
        f"g {text}", **{k: v for k, v in known.items() if f"{k})" in text or f"({k}," in text}
    )
    lowered, _ = lower(model, flag, samples=[feeds])
    assert "MatMul" not in operators(lowered)
    assert error(model, lowered, **feeds) < 0.03


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = ConvTranspose<strides=[2,2]>(x, w)", (4, 6, 2, 2)),
        ("y = ConvTranspose<group=2>(x, w)", (4, 3, 2, 2)),
        ("y = MatMul(w, x)", (24, 8)),
        ("y = MatMul(x, w)", (4, 8, 24)),
    ],
)
def test_a_layer_without_an_integer_kernel_is_stored_in_8_bits(body, shape, tmp_path):
    model = parse(f"g (float[1,4,8,8] x) => (float[A,B,C,D] y) {{ [it] {body} }}", w=shape)
    lowered, said = lower(model, W8A8, samples=IMAGES)
    (stored,) = (t for t in lowered.graph.initializer if tuple(t.dims) == shape)
    assert stored.data_type == stored.INT8
    assert "computed in float, for want of a CPU kernel: 'it'" in said
    assert default_session(lowered, tmp_path)[1].total() == 1
    assert error(model, lowered) < 0.01


@pytest.mark.parametrize("flag", [W8A8, DYNAMIC, "precision=w8a16", "precision=w4"])
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('[it] y = com.microsoft.FusedGemm<activation="Relu">(x, w)', "unfuse_operators"),
        ("u = Unsqueeze(x, zero) [it] s = RNN<hidden_size=8>(u, r, r) y = Flatten(s)", "this form"),
    ],
)
def test_a_layer_left_in_float_is_named_with_the_reason(body, reason, flag):
    text = f"g (float[8,8] x) => (float[A,B] y) {{ {body} }}"
    _, said = lower(parse(text, w=(8, 8), r=(1, 8, 8), zero=[0]), flag)
    assert reason in said
    assert "'it'" in said or "(it)" in said


def test_a_layer_that_reads_a_mask_is_named():
    text = """g (float[8,8] x) => (float[8,8] y) {
        up = Greater(x, zero) kept = Where(up, x, low) [it] y = MatMul(kept, w) }"""
    model = parse(text, w=(8, 8), zero=np.float32(0), low=np.float32(-1e9))
    assert "hold a mask: 'it'" in lower(model, W8A8)[1]


TIES = {
    "transposed": "t = Transpose(table) y = MatMul(h, t)",
    "gemm": "y = Gemm<transB=1>(h, table)",
}
IDS = {"ids": np.arange(0, 500, 25)}


def tied(head, rows=20):
    text = f"""g (int64[{rows}] ids) => (float[{rows},500] y) {{
        e = Gather(table, ids) h = Mul(e, gain) {head} }}"""
    return parse(text, table=(500, 56), gain=np.geomspace(1, 3, 56, dtype="f"))


@pytest.mark.parametrize("head", TIES.values(), ids=TIES)
@pytest.mark.parametrize(
    ("flags", "share", "most_error"),
    [
        ("precision=fp16", 0.55, 0.002),
        (DYNAMIC, 0.32, 0.03),
        (f"{DYNAMIC} quant.signed=0 quant.per_channel=0 quant.smooth=0.8", 0.32, 0.03),
        (W8A8, 0.38, 0.03),
        ("precision=w8", 0.35, 0.03),
        ("precision=w4 quant.signed=0", 0.22, 0.15),
    ],
)
def test_tied_weights_are_stored_once(head, flags, share, most_error, tmp_path):
    lowered, _ = lower(model := tied(head), *flags.split(), samples=[IDS])
    assert lowered.ByteSize() < share * model.ByteSize()
    assert error(model, lowered, **IDS) < most_error
    assert default_session(lowered, tmp_path)[1]["Transpose"] == 0


def test_pinning_copies_no_tied_weight(tmp_path):
    path = save(model := tied(TIES["transposed"], "N"), tmp_path / "m.onnx")
    pinned = onnx.load(build(path, shapes={"ids": [20]}).path)
    assert len(float_weights(pinned)) == 1
    assert error(model, pinned, **IDS) < 1e-6


@pytest.mark.parametrize("scales", [(0.6, 0.6), (0.6, 1.7), (1.7, 1.7)])
@pytest.mark.parametrize("given", ["s", "computed"])
def test_a_newer_opset_keeps_the_pixels_of_a_nearest_resize(scales, given, tmp_path):
    text = f"""g (float[1,4,8,8] x) => (float[1,4,A,B] y) {{
        computed = Abs(s) r = Resize(x, {given}) y = Conv(r, w) }}"""
    model = parse(text, 10, s=np.float32([1, 1, *scales]), w=(4, 4, 1, 1))
    converted = onnx.load(build(save(model, tmp_path / "m.onnx"), "opset=13").path)
    np.testing.assert_array_equal(run(converted)[0], run(model)[0])
    assert error(model, lower(model, W8A8, samples=IMAGES[:1])[0], **IMAGES[0]) < 0.03


def test_an_opset_that_changes_the_outputs_is_refused_by_name(monkeypatch):
    def faulty(model, opset, convert=onnx.version_converter.convert_version):
        converted = convert(model, opset)
        next(n for n in walk.all_nodes(converted) if n.op_type == "Relu").op_type = "Abs"
        return converted

    monkeypatch.setattr(onnx.version_converter, "convert_version", faulty)
    text = "g (float[4,8] x) => (float[4,8] y) { r = Relu(x) y = MatMul(r, w) }"
    with pytest.raises(ModelError, match="from opset 11 changes its outputs"):
        lower(parse(text, 11, w=(8, 8)), W8A8)


@pytest.mark.parametrize("target", ["cpu", "qnn_npu"])
def test_fused_layers_are_taken_apart_for_the_recipes(target):
    first, *_ = recipes_for(TARGETS[target], {"FusedConv", "Flatten"})
    assert first == ("unfuse_operators", W8A8)


def test_an_output_that_numpy_cannot_hold_stops_no_calibration():
    text = "g (float[4,8] x) => (bfloat16[4,8] y) { m = MatMul(x, w) y = Cast<to=16>(m) }"
    assert "MatMulIntegerToFloat" in operators(lower(parse(text, w=(8, 8)), W8A8)[0])


def test_a_generated_sample_suits_the_graph_that_reads_it():
    text = """g (float[1,4,8,8] x, float[4] scales) => (float[A,B,C,D] y) {
        c = Conv(x, w) y = Resize<mode="linear">(c, , scales) }"""
    assert not float_weights(lower(parse(text, w=(4, 4, 1, 1)), W8A8)[0])


def two_convolutions():
    text = """g (float[1,4,8,8] x) => (float[1,8,8,8] y) {
        a = Conv(x, v) r = Relu(a) y = Conv(r, w) }"""
    return parse(text, v=(8, 4, 1, 1), w=(8, 8, 1, 1))


@pytest.mark.parametrize("flag", [W8A8, "precision=w8a16"])
def test_few_samples_leave_room_for_a_louder_input(flag):
    quiet = [{"x": normal(1, 4, 8, 8, seed=seed)} for seed in range(9)]
    lowered, said = lower(model := two_convolutions(), flag, samples=quiet)
    assert error(model, lowered, x=5 * normal(1, 4, 8, 8, seed=99)) < 0.06
    assert error(model, lowered, x=normal(1, 4, 8, 8, seed=99)) < 0.1
    assert "4 times as large" in said


@pytest.mark.parametrize(("count", "limit"), [(20, np.inf), (9, 1.5)], ids=["many", "bounded"])
def test_no_room_is_left_where_the_samples_show_the_range(count, limit):
    samples = [{"x": normal(1, 4, 8, 8, seed=seed).clip(-limit, limit)} for seed in range(count)]
    default, _ = lower(two_convolutions(), W8A8, samples=samples)
    assert default == lower(two_convolutions(), W8A8, "quant.headroom=0", samples=samples)[0]
