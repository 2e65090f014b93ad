"""Generated values for inputs that steer a model."""

import numpy as np
import onnx
import pytest

from sweep.workload.inputs import make_inputs
from tests.workload.graphs import parse

HEAD = """g (float[1, T, 200] x, int64[1] n) => (float y) <int64 zero = {0}, int64 one = {1},
    int64 two = {2}, int64 hop = {160}, int64 low = {8000}, int64 high = {16000},
    int64[1] start = {0}, int64[1] axis = {1}>"""
STEPS = "s = Shape(x) t = Gather(s, one) r = Range(zero, t, one)"


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("y = Equal(n, high)", 16000),
        ("a = Equal(low, n) c = Cast<to = 7>(n) y = Equal(c, high)", 16000),
        ("y = Equal(n, zero)", 1),
        ("f = Div(n, hop) y = Less(stored, f)", 160 * 300),
        (f"{STEPS} y = GreaterOrEqual(r, n)", 40),
        (f"{STEPS} a = Sub(n, one) b = Div(a, two) c = Add(b, one) y = Less(r, c)", 79),
        ("m = ReduceMax<keepdims = 0>(n) r = Range(zero, m, one) y = Less(r, n)", 40),
        ("y = Slice(x, start, n, axis)", 40),
        ('t = Transpose<perm = [1, 0, 2]>(x) y = GRU(t, w, w, "", n)', 40),
        (f"{STEPS} a = Less(r, n) e = Add(n, one) y = Slice(x, n, e, axis)", 1),
        ("y = Less(n, hop)", 1),
        ("c = CumSum(x, one) f = Cast<to = 1>(n) y = Less(c, f)", 1),
        ("f = Cast<to = 1>(n) y = Less(w, f)", 1),
    ],
)
def test_a_setting_follows_from_its_use(body, value):
    model = parse(f"{HEAD} {{ {body} }}", w=(1, 3, 200))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(300), "stored"))
    inputs = make_inputs(model, {"T": 40})
    assert inputs.arrays["n"].tolist() == [value]
    assert any(f"n={value}" in note for note in inputs.notes) == (value > 1)


def test_scales_leave_the_batch_and_the_channels():
    model = parse('g (float[1, 3, 8, 8] x, float[4] s) => (float y) { y = Resize(x, "", s) }')
    assert make_inputs(model).arrays["s"].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("count", "sizes", "values"),
    [(4, "Cast<to = 7>(s)", [1, 3, 16, 10]), (2, "Concat<axis = 0>(lead, s)", [16, 10])],
)
def test_sizes_double_the_image(count, sizes, values):
    head = f"g (float[1, 3, 8, 5] x, int64[{count}] s) => (float y) <int64[2] lead = {{1, 3}}>"
    model = parse(f'{head} {{ t = {sizes} y = Resize(x, "", "", t) }}')
    assert make_inputs(model).arrays["s"].tolist() == values


def test_a_guessed_count_is_named():
    model = parse("g (float[8] x, int64[1] k) => (float y) { y, i = TopK(x, k) }")
    assert "steer the model: 'k'" in make_inputs(model).notes[0]
