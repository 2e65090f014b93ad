"""What a preflight claims, with QNN's real compiler and emulator."""

import json

import numpy as np
import pytest

import sweep
from sweep.targets.device import State
from sweep.workload.samples.store import shuffled
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")

SQUARES = "g (float[1,32] x) => (float[1,32] y) { h = MatMul(x, w) s = Mul(h, h) y = MatMul(s, v) }"


@pytest.fixture
def model(tmp_path):
    rig.require("qnn_npu", State.EMULATED)
    return rig.save(tmp_path / "m.onnx", SQUARES, w=(32, 32), v=(32, 32))


def inputs(count, scale):
    return np.random.default_rng(0).standard_normal((count, 1, 32), np.float32) * scale


def test_an_overflow_on_one_late_sample_misses_the_limit(model, tmp_path):
    x = inputs(60, 20)
    x[list(shuffled(60))[20]] *= 15
    np.savez(tmp_path / "s.npz", x=x)
    options = {"samples": tmp_path / "s.npz", "accuracy": "error=0.01", "target": "qnn_npu"}
    with pytest.raises(sweep.SweepError, match="over the limit"):
        sweep.optimize(model, **options)


def test_a_recipe_that_stands_in_for_a_wrong_baseline_needs_a_limit(model, tmp_path):
    np.savez(tmp_path / "s.npz", x=inputs(6, 300))
    options = {"samples": tmp_path / "s.npz", "targets": "qnn_npu", "hypotheses": "h_w8a16"}
    (best,) = sweep.tune(model, **options, workspace=tmp_path).champions
    assert ("precision=w8a16" in best.flags, best.recommended) == (True, False)


def test_a_shortlist_is_not_judged_on_generated_inputs_and_heeds_its_options(cli, tmp_path):
    rig.negated(tmp_path / "a.onnx"), rig.negated(tmp_path / "b.onnx", "Relu")
    text = '[[models]]\nsource = "a.onnx"\ntarget = "cpu"\n[models.rivals.b]\nsource = "b.onnx"'
    (tmp_path / "short.toml").write_text(text, encoding="utf-8")
    words = "run", "--catalog", "short.toml", "--sessions", "1", "--iterations", "5"
    status, out, _ = cli(*words, "--json")
    rival = json.loads(out)["trials"][-1]
    assert (status, rival["hypothesis"], rival["status"], rival["accuracy"]) == (
        0,
        "b",
        "timed",
        None,
    )
    for option, said in (("--target", "qnn_gpu"), "nothing built"), (("--shard", "9/2"), "not I/N"):
        status, _, err = cli(*words, *option)
        assert (status, said in err) == (2, True)
