"""Samples that cannot show that a limit is met say so."""

import numpy as np
import pytest

from sweep.workload.samples.load import load_samples
from sweep.workload.sources import ModelFile
from tests.workload.graphs import parse
from tests.workload.samples.reading import FLOAT, INT64, feeds, load

STREAM = "g (float[1,4] x, float[1,8] s) => (float[?,?] t) { u = MatMul(x, w) t = Add(s, u) }"
CELL = "g (float[1,8] x, float[1,8] s) => (float[1,8] y) { y = Add(x, s) }"
IMAGES = "g (float[1,3,4,4] x, float[1,3,4,4] s) => (float[1,3,4,4] y) { y = Mul(x, s) }"
UNRELATED = """g (float[1,4] x, float[1,8] s) => (float[1,8] y, float z) {
    u = MatMul(x, w) k = Shape(s) y = Reshape(u, k) z = ReduceSum<keepdims=0>(s) }"""
SETTING = "g (float[4] x, float[1] s) => (float[1] y) { u = ReduceSum(x) y = Div(u, s) }"


def doubt(text, folder, state, count=5):
    model, rng = parse(text, w=(4, 8)), np.random.default_rng(0)
    x, s = ([d.dim_value for d in v.type.tensor_type.shape.dim] for v in model.graph.input)
    samples = [{"x": rng.random(x), "s": np.full(s, state(n))} for n in range(count)]
    file = ModelFile(folder / "m.onnx", "m.onnx", seeded=False)
    return load_samples(model, file, dims={}, samples=samples)[1].doubt


@pytest.mark.parametrize(("text", "value"), [(STREAM, 0), (STREAM, 1), (CELL, 0)])
def test_a_state_that_never_changes_is_a_doubt(text, value, tmp_path):
    assert "hands 's' back as its state" in doubt(text, tmp_path, lambda n: value)
    assert doubt(text, tmp_path, lambda n: n) is None


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(("text", "value"), [(IMAGES, 1), (UNRELATED, 0), (SETTING, 2)])
def test_other_inputs_that_never_change_are_none(text, value, count, tmp_path):
    assert doubt(text, tmp_path, lambda n: value, count) is None


@pytest.mark.parametrize("option", ["samples", "inputs", None])
def test_generated_data_is_a_doubt(option, tmp_path):
    np.savez(tmp_path / "s.npz", x=np.ones((1, 8)))
    given = {option: tmp_path / "s.npz"} if option else {}
    inputs = ("x", FLOAT, [1, 8]), ("y", FLOAT, [1, 8])
    _, samples = load(tmp_path, *inputs, **given)
    assert "'y' were generated" in samples.doubt
    assert ("'x'" in samples.doubt) == (option is None)
    assert load(tmp_path, *inputs, samples=samples.folder)[1].doubt == samples.doubt


def test_inputs_that_follow_from_the_others_are_no_doubt(tmp_path):
    names = "input_ids", "attention_mask", "token_type_ids", "position_ids"
    inputs = [(name, INT64, [1, "t"]) for name in names]
    _, samples = load(tmp_path, *inputs, samples=[{"input_ids": np.full((1, 9), 7)}])
    found = [feeds(samples)[0][name][0].tolist() for name in names]
    assert found == [[7] * 9, [1] * 9, [0] * 9, list(range(9))]
    assert (samples.doubt, samples.notes) == (None, ())
