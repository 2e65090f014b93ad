"""References of real sessions. A fault is planted as a second model, not found in an optimizer."""

import math
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from sweep.device.job import Job
from sweep.errors import ModelError
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.outputs import first_violation, make_reference
from sweep.graph.load import read_graph
from sweep.workload.inputs import make_inputs
from tests.graph.test_load import link
from tests.lab.rig import save


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    with Inspector(tmp_path_factory.mktemp("log") / "log") as shared:
        yield shared


def job_of(path, graph, given=None, **weights):
    save(path, graph, **weights)
    make_inputs(read_graph(path), given=given or {}).save(path.with_suffix(".npz"))
    return Job(path, path.with_suffix(".npz"), threads=1)


def branch(condition, then, otherwise, out="y"):
    return f"""{out} = If({condition}) <
        then_branch = t () => (float[4, 64] {out}_t) {{ {out}_t = {then} }},
        else_branch = e () => (float[4, 64] {out}_e) {{ {out}_e = {otherwise} }}>"""


INNER = branch("other", "MatMul(x, w)", "FAULT(x)", "inner").removeprefix("inner = ")
BRANCHING = {
    "flag": branch("flag", "MatMul(x, w)", "FAULT(x)"),
    "nested": branch("flag", "Neg(x)", INNER),
    "rate": "usual = Equal(rate, high) " + branch("usual", "MatMul(x, w)", "FAULT(x)"),
    "bound": "over = Greater(rate, high) " + branch("over", "FAULT(x)", "MatMul(x, w)"),
    "loop": f"""y = Loop(two, "", x) <body = b (int64 i, bool go, float[4, 64] v)
        => (bool on, float[4, 64] r) {{
        on = Identity(go) {branch("flag", "MatMul(v, w)", "FAULT(v)", "r")} }}>""",
}
HEAD = """g (float[4, 64] x, bool flag, bool other, int64 rate) => (float[4, 64] y)
    <int64 high = {16000}, int64 two = {2}, float far = {1000}>"""


@pytest.mark.parametrize("kind", BRANCHING)
def test_a_fault_in_a_branch_that_the_inputs_skip_is_found(inspector, tmp_path, kind):
    graph = f"{HEAD} {{ {BRANCHING[kind]} }}"
    right = job_of(tmp_path / "a.onnx", graph.replace("FAULT", "Tanh"), w=(64, 64))
    wrong = job_of(tmp_path / "b.onnx", graph.replace("FAULT", "Sigmoid"), w=(64, 64))
    reference = make_reference(inspector, right, key=kind)
    assert (reference.complete, reference.notes) == (True, ())
    assert reference.violation(inspector.inspect(wrong).outputs[0]) is None
    assert first_violation(inspector, right, reference) is None
    assert ", with " in first_violation(inspector, wrong, reference).description


@pytest.mark.parametrize(
    ("measure", "skipped", "complete"),
    [
        ("m = ReduceMax<keepdims = 0>(x)", "Tanh(x)", False),
        ("m = ReduceMax<keepdims = 0>(x)", "Identity(x)", True),
        ("n = Size(x) m = Cast<to = 1>(n)", "Tanh(x)", True),
    ],
)
def test_a_branch_out_of_reach_is_named(inspector, tmp_path, measure, skipped, complete):
    graph = f"{HEAD} {{ {measure} loud = Greater(m, far) {branch('loud', skipped, 'Neg(x)')} }}"
    reference = make_reference(inspector, job_of(tmp_path / "m.onnx", graph))
    assert reference.complete is complete
    assert any("the then branch of 'y'" in note for note in reference.notes) is not complete


def test_a_length_that_does_not_repeat_gives_no_figure(inspector, tmp_path, monkeypatch):
    """As from a custom operator, whose noise cannot be fixed."""
    monkeypatch.setattr("sweep.transform.noise.with_fixed_noise", lambda model: None)
    graph = """g (float[64] x) => (float[n] y)
    <float hop = {9999}, float zero = {0}, float one = {1}> {
        noise = RandomUniformLike(x) sum = ReduceSum<keepdims = 0>(noise)
        count = Mul(sum, hop) y = Range(zero, count, one) }"""
    job = job_of(tmp_path / "m.onnx", graph)
    reference, outputs = make_reference(inspector, job), inspector.inspect(job).outputs[0]
    assert (reference.error(outputs), reference.violation(outputs)) == (None, None)
    assert reference.notes == ("Not checked, since it differs from run to run: output 'y'.",)
    assert reference.error(reference.outputs) is None


@pytest.mark.parametrize(
    ("body", "setting"),
    [
        ('y = Resize(x, "", s)', [1, 1, 2, 2]),
        ('t = Sqrt(s) y = Resize(x, "", t)', [1, 1, 4, 4]),
        ("i = Cast<to = 7>(s) y = Gather<axis = 2>(x, i)", [3, 2, 1, 3]),
        ("p = Sub(one, s) m = Mul(p, low) z = Add(x, m) y = Softmax(z)", [1, 1, 1, 0]),
    ],
)
def test_inputs_that_steer_are_not_moved(inspector, tmp_path, body, setting):
    head = "g (float[1, 1, 4, 4] x, float[4] s) => (float[a, b, c, d] y)"
    graph = f"{head} <float one = {{1}}, float low = {{-1e9}}> {{ {body} }}"
    job = job_of(tmp_path / "m.onnx", graph, {"s": np.float32(setting)})
    reference = make_reference(inspector, job)
    assert (reference.complete, reference.notes) == (True, ())
    assert reference.violation({"y": reference.outputs["y"] * 1.001})


def test_suppression_is_read_from_the_graph(inspector, tmp_path):
    graph = """g (float[1, 8, 4] corners, float[1, 1, 8] x) => (float[n, 4] boxes, float[n] scores)
    <int64[1] most = {8}, float[1] overlap = {0.9}, float[1] least = {0.5}, int64 last = {2},
     int64[1] flat = {8}, int64[2] list = {8, 4}, float shift = {SHIFT}> {
        moved = Add(x, shift) kept = NonMaxSuppression(corners, moved, most, overlap, least)
        index = Gather<axis = 1>(kept, last) b = Reshape(corners, list) s = Reshape(moved, flat)
        boxes = Gather(b, index) scores = Gather(s, index) }"""
    given = {"x": np.float32([[[0.9, 0.1, 0.499999, 0.7, 0.8, 0.2, 0.3, 0.4]]])}
    job, nudged = (
        job_of(tmp_path / f"{n}.onnx", graph.replace("SHIFT", shift), given)
        for n, shift in enumerate(("0", "0.000002"))
    )
    reference, got = make_reference(inspector, job, "nms"), inspector.inspect(nudged).outputs[0]
    assert (reference.violation(got), reference.error(got)) == (None, 0.25)
    short = {name: array[:-1] for name, array in reference.outputs.items()}
    assert reference.violation(short).error < math.inf


def test_bfloat16_outputs_are_read(inspector, tmp_path):
    graph = "g (float[3] x) => (bfloat16[3] y, float[3] z) { y = Cast<to = 16>(x) z = Neg(x) }"
    job = job_of(tmp_path / "m.onnx", graph, {"x": np.float32([1.5, -3, 2**100])})
    outputs = make_reference(inspector, job).outputs
    assert outputs["y"].tolist() == (-outputs["z"]).tolist() == [1.5, -3, 2**100]


def test_an_ort_file_is_refused_by_name(tmp_path):
    model = save(tmp_path / "m.onnx", "g (float[3] x) => (float[3] y) { y = Neg(x) }")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(model, options)
    with pytest.raises(ModelError, match=r"\.ort format.*Name the \.onnx file"):
        read_graph(tmp_path / "m.ort")


def test_ties_are_known_though_the_model_returns_no_scores(inspector, tmp_path):
    graph = "g (float[8] x) => (int64[5] y) <int64[1] k = {5}> { best, y = TopK(x, k) }"
    job = job_of(tmp_path / "m.onnx", graph, {"x": np.float32([9, 7, 7, 5, 3, 3, 1, 0])})
    reference = make_reference(inspector, job, "ties")
    assert reference.violation({"y": np.int64([0, 2, 1, 3, 5])}) is None
    assert reference.violation({"y": np.int64([3, 1, 2, 0, 4])})
    assert reference.violation({"y": np.int64([6, 1, 2, 3, 4])})


@pytest.mark.parametrize(("rest", "allowed"), [(3, True), (2, False)])
def test_most_of_a_list_may_change_if_runners_up_tie(inspector, tmp_path, rest, allowed):
    graph = "g (float[8] x) => (int64[4] y) <int64[1] k = {4}> { best, y = TopK(x, k) }"
    job = job_of(tmp_path / "m.onnx", graph, {"x": np.float32([9, 3, 3, 3, *[rest] * 4])})
    reference = replace(make_reference(inspector, job), margins={})
    assert (reference.violation({"y": np.int64([0, 7, 5, 6])}) is None) is allowed


def test_branches_are_seen_in_a_model_behind_a_link(inspector, tmp_path):
    graph = f"{HEAD} {{ {branch('flag', 'MatMul(x, w)', 'Tanh(x)')} }}"
    job = job_of(tmp_path / "blobs" / "0123.onnx", graph, w=(64, 64))
    (path := tmp_path / "snapshot" / "m.onnx").parent.mkdir()
    link(path, job.model)
    assert make_reference(inspector, replace(job, model=path)).complete
