import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from sweep.workload.axes import evaluate
from sweep.workload.shapes import open_axes, pin_shapes
from tests.workload.graphs import declared, parse


def input_shapes(model, dims):
    return open_axes(model).sizes(dims).shapes


def shapes(dims, **inputs):
    model = declared(*((name, TensorProto.FLOAT, shape) for name, shape in inputs.items()))
    return list(input_shapes(model, dims).values())


@pytest.mark.parametrize(
    ("shape", "dims", "expected"),
    [
        (["batch_size", "sequence_length"], {}, (1, 128)),
        (["batch_size", "sequence_length"], {"batch": 4, "Sequence-Length": 9}, (4, 9)),
        (["batch_size", 3], {"batch": 4, "batch_size": 2}, (2, 3)),
        (["n", "N"], {"n": 2, "N": 3}, (2, 3)),
        ([None, "?", -1], {"x:0": 2, "x:1": 3, "x:2": 4}, (2, 3, 4)),
        (["n", "num_channels", "h", "w"], {}, (1, 3, 224, 224)),
        (["n", "frames / 2"], {"frames": 30}, (1, 15)),
        ([0, 16], {}, (0, 16)),
        ([0, 16], {"x": 4}, (4, 16)),
        ([2, 16], {"x:0": 4, "batch": 4}, (2, 16)),
        ([], {}, ()),
    ],
)
def test_sizes(shape, dims, expected):
    assert shapes(dims, x=shape) == [expected]


@pytest.mark.parametrize("total", ["past_len + seq", "total_sequence_length", None])
@pytest.mark.parametrize(
    ("dims", "new", "past"),
    [({}, 1, 127), ({"past_len": 0}, 1, 0), ({"seq": 8}, 8, 120), ({"seq": 8, "past": 2}, 8, 2)],
)
def test_a_mask_spans_the_cache_and_the_new_tokens(total, dims, new, past):
    found = shapes(dims, ids=["b", "seq"], key=["b", 2, "past_len", 4], mask=["b", total])
    assert found == [(1, new), (1, 2, past, 4), (1, past + new)]


def test_weights_settle_the_axes_that_they_touch():
    text = "g (float[N, C, 9, 9] x, float[N, F] v) => (float y) { a = Conv(x, k) y = MatMul(v, w) }"
    found = input_shapes(parse(text, k=(4, 5, 1, 1), w=(7, 2)), {})
    assert found == {"x": (1, 5, 9, 9), "v": (1, 7)}


def test_a_position_table_caps_the_default_sequence():
    text = "g (int64[1, L] position_ids) => (float y) { y = Gather(table, position_ids) }"
    assert input_shapes(parse(text, table=(77, 4)), {}) == {"position_ids": (1, 77)}


def test_pinning_fixes_inputs_and_inner_values():
    model = parse("g (float[N, 2] x) => (float[N, 2] y) <float[N, 2] a> { a = Relu(x) y = Abs(a) }")
    pin_shapes(model, {"x": (3, 2)})
    for value in (model.graph.input[0], model.graph.value_info[0]):
        assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == [3, 2]


@given(st.text("ab019+-*/() .'\\\0"))
def test_any_label_gives_a_size_or_none(label):
    size = evaluate(label, {"a": 3})
    assert size is None or size >= 0


@pytest.mark.parametrize("past", ["past_sequence_length", "p"])
def test_the_last_axis_of_an_attention_cache_is_its_head_size(past):
    cache = f"float[b, 2, {past}, kv_cache_dim]"
    model = parse(
        f"""g (float[b, seq, 80] x, {cache} k, {cache} v, int32[b] lengths, int32 total)
        => (float[] y) {{
        a, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 6, kv_num_heads = 2>(
            x, , , k, v, lengths, total)
        y = MatMul(a, w) }}""",
        w=(48, 5),
    )
    assert input_shapes(model, {"past": 3})["k"] == (1, 2, 3, 8)


def test_a_cache_grows_along_the_axis_that_the_graph_appends_to():
    model = parse(
        """g (float[b, 2, 4, seq] new, float[b, 2, cache_dim, n] k) => (float[] y, float[] k2) {
        k2 = Concat<axis = -1>(k, new) y = Relu(k2) }"""
    )
    assert input_shapes(model, {})["k"] == (1, 2, 4, 127)
