"""Models that an optimizer breaks, and awkward ones that must raise no alarm."""

import numpy as np
import onnxruntime as ort
import pytest

from tests.lab import rig
from tests.workload.cases import ODD, WRONG, write_odd

pytestmark = pytest.mark.usefixtures("in_process")

BRIEF = {"sessions": 1, "iterations": 3, "hypotheses": "h_conv_fusions"}


def status_due(path):
    """What this ONNX Runtime's optimizers do to a model, found out without sweep."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain, rng = ort.InferenceSession(path, options), np.random.default_rng(0)
    feed = {port.name: rng.standard_normal(port.shape, np.float32) for port in plain.get_inputs()}
    (right,) = plain.run(None, feed)
    try:
        (found,) = ort.InferenceSession(path).run(None, feed)
    except Exception:  # noqa: BLE001 (its errors share no other base)
        return "failed"
    same = found.shape == right.shape and np.allclose(found, right, atol=1e-4)
    return "timed" if same else "wrong_output"


def test_a_broken_baseline_is_bisected_and_held_off(tmp_path):
    # Rewritten as z / x, this keeps its values and loses its rank.
    graph = """g (float[16] x, float[16] z) => (float[1, 1, 16] y) <float[1, 1, 1] one = {1}> {
        inverse = Div(one, x) y = Mul(inverse, z)
    }"""
    model = rig.save(tmp_path / "m.onnx", graph)
    results = rig.run(tmp_path, model, **BRIEF)
    first, safe = results.trials[:2]
    if first.status == "timed":
        pytest.skip("this ONNX Runtime has mended DivMulFusion")
    assert (first.hypothesis, first.status, first.confirmed) == ("baseline", "wrong_output", True)
    assert "DivMulFusion" in first.reason
    assert "DivMulFusion" in results.cells[0].warnings[0]
    assert (safe.status, safe.flags) == ("timed", ("disable=DivMulFusion",))
    assert results.champions[0].flags == safe.flags
    assert [change.status for change in results.learned] == ["confirmed"]
    assert results.cells[0].error is None


def test_a_trial_with_wrong_outputs_is_never_timed(tmp_path):
    graph = """g (float[4] x) => (float[4] y) <float[1] big = {5000}> { y = Mul(x, big) }"""
    model = rig.save(tmp_path / "m.onnx", graph)
    results = rig.run(tmp_path, model, sessions=1, flags="clamp_constant_values")
    trial = rig.by_name(results)["h_flags"]
    assert (trial.status, trial.confirmed, trial.median_ms) == ("wrong_output", True, None)
    assert trial.output_error == pytest.approx(0.8)
    assert results.champions[0].flags == ()


@pytest.mark.parametrize("name", WRONG)
def test_known_faults_are_caught_and_named(cpu, tmp_path, name):
    path = WRONG[name].write(tmp_path / "m.onnx")
    first = rig.run(tmp_path, path, **BRIEF).trials[0]
    assert first.status == status_due(path)
    guilty = () if first.status == "timed" else WRONG[name].culprits
    assert set(guilty) <= set(first.culprits)
    assert len(first.culprits) <= 2 * len(guilty)
    assert all(name in first.reason for name in guilty)


def test_awkward_models_are_timed_or_ask_for_what_they_lack(cpu, tmp_path):
    paths = write_odd(tmp_path / "odd")
    results = rig.run(tmp_path, tmp_path / "odd", sessions=1, iterations=3, flags="threads=1")
    cells = {cell.model: cell for cell in results.cells}
    baselines = {t.model: t.status for t in results.trials if t.hypothesis == "baseline"}
    for name, case in ODD.items():
        if case.asks:
            assert all(word in cells[name].error for word in case.asks)
        else:
            assert baselines[name] == "timed", cells[name]
    assert not any("'sample'" in note for note in cells["random_noise"].notes)
    sized = rig.run(tmp_path, paths["batch_of_zero"], dims={"x:0": 4}, **BRIEF)
    assert sized.trials[0].status == "timed"


def test_a_sensitive_output_does_not_loosen_the_check_of_another(cpu, tmp_path):
    graph = """g (float[64] x) => (float[64] y, float[64] z)
    <float[1] big = {1300}, float[1] k = {900}> {
        y = Mul(x, big) a = Mul(x, k) b = Mul(a, k) z = Sin(b)
    }"""
    model = rig.save(tmp_path / "m.onnx", graph)
    results = rig.run(tmp_path, model, sessions=1, flags="clamp_constant_values")
    assert rig.by_name(results)["h_flags"].status == "wrong_output"
    assert any("loosely" in note and "'z'" in note for note in results.cells[0].notes)


def test_an_option_that_acts_once_a_process_is_checked_in_a_fresh_one(real_workers, tmp_path):
    graph = """g (float[64] x) => (float[64] y) <float[1] tiny = {1e-20}, float[1] huge = {1e20}> {
        a = Mul(x, tiny) b = Mul(a, tiny) c = Mul(b, huge) y = Mul(c, huge)
    }"""
    model = rig.save(tmp_path / "m.onnx", graph)
    results = rig.run(tmp_path, model, sessions=1, flags="session.set_denormal_as_zero=1")
    assert rig.by_name(results)["h_flags"].status == "wrong_output"


def test_outputs_that_show_nothing_are_said_to(cpu, tmp_path):
    graph = "g (float[8] x) => (float[8] y) { a = Abs(x) n = Neg(a) y = Log(n) }"
    results = rig.run(tmp_path, rig.save(tmp_path / "m.onnx", graph), **BRIEF)
    assert any("--inputs" in warning for warning in results.cells[0].warnings)
