"""Models that draw random numbers are compared with fixed noise."""

import numpy as np
import onnx
import onnxruntime
import pytest

import sweep
from sweep.device.job import Job
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.outputs import make_reference
from sweep.graph.shapes import infer
from sweep.targets.device import State
from sweep.transform.noise import with_fixed_noise
from tests.evaluate.test_reference import job_of
from tests.lab import rig

X = np.tile(np.float32([0.1, 0.3, 0.6]), (30_000, 1))
NOISY = """g (float[4, 64] x) => (float[4, 64] y) {{
    a = RandomNormalLike(x) b = RandomNormal<shape = [4, 64]>() h = MatMul(x, w)
    d = Sub(a, b) n = Mul(h, d) y = {}(n) }}"""


def parse(body, opset=17, functions=""):
    head = f'<ir_version: 8, opset_import: ["" : {opset}, "mine" : 1]>'
    return onnx.parser.parse_model(f"{head} g (float[n, 3] x) => (y) {{ {body} }} {functions}")


def run(model, x=X):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [session.run(None, {"x": x})[0] for _ in range(2)]


TRAINS = "r = Constant<value_float = 0.25>() t = Constant<value = bool {1}>()"


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("y = RandomNormalLike<mean = 2.0, scale = 3.0>(x)", 7),
        ("y = RandomNormal<shape = [30000, 3], dtype = 11>()", 17),
        ("y = RandomUniform<shape = [30000, 3], low = -4.0, high = 2.0>()", 10),
        ("d = Cast<to = 11>(x) y = RandomUniformLike<seed = 1.0>(d)", 13),
        ("y = Bernoulli<dtype = 7>(x)", 17),
        ("l = Log(x) y = Multinomial<sample_size = 2>(l)", 9),
        (TRAINS + " y = Dropout(x, r, t)", 17),
        (TRAINS + " z, y = Dropout(x, r, t)", 12),
        ("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)", 17),
        ("d = Cast<to = 11>(x) a = RandomNormalLike(d) y = RandomNormalLike(a)", 10),
    ],
)
def test_fixed_noise_repeats_and_is_distributed_as_the_real(body, opset):
    onnxruntime.set_seed(7)
    real, (first, second) = run(parse(body, opset))[0], run(with_fixed_noise(parse(body, opset)))
    assert (first.shape, first.dtype) == (real.shape, real.dtype)
    assert np.array_equal(first, second)
    for moment in (np.mean, np.std):
        assert moment(first, axis=0) == pytest.approx(
            moment(real, axis=0), abs=float(real.std()) / 25
        )


def test_noise_is_the_same_in_functions_branches_and_any_order():
    function = """<domain: "mine", opset_import: ["" : 17]>
        Draw (v) => (r) { r = RandomNormalLike(v) }"""
    branch = "b () => (float[n, 3] r{0}) {{ r{0} = RandomNormalLike(x) }}"
    models = [
        parse("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)"),
        parse(
            "z = RandomNormalLike(x) q = RandomNormalLike(x) p = RandomNormalLike(x) y = Sub(p, q)"
        ),
        parse("a = mine.Draw(x) b = mine.Draw(x) y = Sub(a, b)", functions=function),
        parse(
            f"""t = Constant<value = bool {{1}}>() a = RandomNormalLike(x)
            b = If<then_branch = {branch.format(1)}, else_branch = {branch.format(2)}>(t)
            y = Sub(a, b)"""
        ),
    ]
    first, *others = (run(with_fixed_noise(model), X[:5])[0] for model in models)
    assert first.all()
    assert all(np.array_equal(first, other) for other in others)
    assert run(with_fixed_noise(models[0]), X[:0])[0].shape == (0, 3)


def test_a_dropout_that_does_not_train_is_left():
    assert with_fixed_noise(parse(TRAINS.replace("{1}", "{0}") + " y = Dropout(x, r, t)")) is None


def test_noise_is_no_constant():
    scope = infer(parse("r = RandomNormal<shape = [3]>() n = Neg(r) y = Add(x, n)"))
    assert scope.constants.isdisjoint({"r", "n"})


def test_a_fault_behind_noise_shows_and_the_real_model_is_placed(tmp_path):
    job = job_of(tmp_path / "m.onnx", NOISY.format("Identity"), w=(64, 64))
    wrong = rig.save(tmp_path / "wrong.onnx", NOISY.format("Neg"), w=(64, 64))
    with Inspector(tmp_path / "log") as inspector:
        reference, seen = make_reference(inspector, job), inspector.inspect(job)
        assert reference.violation(inspector.inspect(Job(wrong, job.inputs)).outputs[0])
        again = list(inspector.outputs_on(job, [job.inputs] * 2))
    assert reference.complete
    assert [reference.violation(outputs) for outputs in (*seen.outputs, *again)] == [None] * 3
    operators = {operator for part in seen.parts for _, operator in part.nodes}
    assert ("RandomNormal" in operators, "Gather" in operators) == (True, False)


def test_what_quantizing_costs_a_noisy_model_is_measured(tmp_path, cpu):
    model = rig.save(tmp_path / "m.onnx", NOISY.format("Identity"), w=(64, 64))
    assert 1e-4 < sweep.optimize(model, flags=["precision=w8"]).accuracy.error < 0.05


def test_a_saved_context_is_checked_with_the_same_noise(tmp_path):
    rig.require("qnn_npu", State.EMULATED, State.REAL)
    graph = """g (float[4, 8] x) => (float[4, 8] y) {
        h = Relu(x) n = RandomUniformLike(h) y = Add(h, n) }"""
    results = rig.run(
        tmp_path,
        rig.save(tmp_path / "m.onnx", graph),
        targets="qnn_npu",
        baseline=(),
        flags="threads=1",
    )
    assert results.trials[0].output_error < 0.01


def test_draws_keep_their_noise_where_a_fusion_swaps_operands(tmp_path, cpu):
    graph = """g (float[4, 64] x) => (float[4, 64] y) {
        a = RandomNormal<shape = [4, 64]>() b = RandomNormal<shape = [4, 64]>()
        z = Mul(b, x) h = MatMul(z, w) y = Add(a, h) }"""
    result = sweep.optimize(
        rig.save(tmp_path / "m.onnx", graph, w=(64, 64)), flags=["matmul_add_fusion"]
    )
    assert result.changed
    assert result.relative_error < 1e-5
