import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import sweep
from sweep.workload.npz import load_saved
from sweep.workload.samples.load import load_samples
from sweep.workload.sources import fetch
from tests.lab import rig
from tests.transform.flags.graphs import CONV_RELU, GRAPHS, operators, run, save

pytestmark = pytest.mark.usefixtures("in_process")


def test_winmls_spellings_write_a_checked_model(real_workers, cli, tmp_path):
    path = save(tmp_path, CONV_RELU)
    arguments = "--enable-conv-activation-fusion", "--ep", "QNN", "--device", "NPU", "--json"
    status, out, err = cli("optimize", "-m", path, *arguments)
    assert (status, err) == (0, "")
    result = json.loads(out)
    assert (result["target"], result["matched"]) == ("qnn_npu", ["conv_activation_fusion"])
    assert result["relative_error"] < 1e-5
    assert operators(tmp_path / "m_opt.onnx") == ["FusedConv"]


def test_external_data_goes_with_the_output(tmp_path):
    path = save(tmp_path / "in", CONV_RELU, save_as_external_data=True, location="w")
    sweep.optimize(path, flags=["gelu_fusion"], output=tmp_path / "out" / "o.onnx")
    expected = run(path)[0]
    shutil.rmtree(path.parent)
    assert sorted(os.listdir(tmp_path / "out")) == ["o.onnx", "o.onnx.data"]  # noqa: PTH208
    np.testing.assert_array_equal(run(tmp_path / "out" / "o.onnx")[0], expected)


def test_without_a_match_it_still_writes_and_says_so(cli, tmp_path):
    path = save(tmp_path, CONV_RELU)
    status, out, _ = cli(
        "optimize", path, "--flag", "gelu_fusion", "--flag", "threads=2", "-o", "o"
    )
    assert status == 0
    assert "No flag matched" in out
    assert "threads=2" in out
    assert Path("o").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("output", ["m.onnx", "./x/../m.onnx", "o.onnx.data", "o.onnx"])
def test_it_never_overwrites_its_input(output, cli, tmp_path):
    path = save(tmp_path, CONV_RELU, save_as_external_data=True, location="o.onnx.data")
    (tmp_path / "x").mkdir()
    status, _, err = cli("optimize", path, "--flag", "conv_activation_fusion", "-o", output)
    assert status == 2
    assert "would overwrite the input" in err


def test_other_outputs_are_refused(cli, tmp_path):
    path = save(tmp_path, "(float[4] x) => (float[4] y) <float k = {5000}> { y = Mul(x, k) }")
    status, _, err = cli("optimize", path, "--flag", "clamp_constant_values")
    assert status == 1
    assert "Nothing was written" in err
    assert not Path("m_opt.onnx").exists()
    assert "No flag matched" in cli("optimize", path, "--flag", "clamp_constant_values=6000")[1]


def test_a_loss_of_precision_is_reported(tmp_path):
    result = sweep.optimize(save(tmp_path, CONV_RELU), flags=["precision=w8a8"])
    assert 1e-4 < result.relative_error < 0.1
    assert any("generated inputs" in note for note in result.notes)


def test_the_targets_defaults_apply_unless_held_off(tmp_path):
    path = save(tmp_path, GRAPHS["transpose_to_reshape"])
    assert sweep.optimize(path, target="cpu").matched == ("transpose_to_reshape",)
    assert not sweep.optimize(path, target="cpu", flags=["no_transpose_to_reshape"]).changed
    assert not sweep.optimize(path, target="qnn_npu").changed


def test_a_risky_flag_gets_the_analyzers_warning(cli):
    hybrid = "zoo:mobilevit-demo"
    assert "npu-010" in cli("optimize", hybrid, "--flag", "highdimRTR_lowdimRTR")[1]
    assert "npu-010" in cli("optimize", hybrid, "--check-optim", "--enable-highdimrtr-lowdimrtr")[1]
    by_default = json.loads(cli("optimize", hybrid, "--target", "qnn_npu", "--json")[1])
    assert "highdimRTR_lowdimRTR" not in by_default["flags"]


def test_check_optim_writes_nothing_and_names_stay_text(cli, tmp_path):
    text = (
        """(float[4] x) => (float[4] y) { "[red]\x1b[2J" = Identity(x) y = Neg("[red]\x1b[2J") }"""
    )
    path = save(tmp_path, text)
    (item,) = json.loads(cli("optimize", path, "--check-optim", "--json")[1])["optimizations"]
    assert item["nodes"] == {"added": 0, "removed": 1, "modified": 1}
    assert "support" not in item
    assert "Identity: [red]\\x1b[2J" in cli("optimize", path, "--check-optim", "-v")[1]
    assert list(tmp_path.iterdir()) == [path]


def test_list_flags(cli):
    status, out, _ = cli("optimize", "--list-flags")
    assert status == 0
    assert "conv_bn_fusion" in out
    assert max(map(len, out.splitlines())) <= 80
    assert json.loads(cli("optimize", "--list-flags", "--json")[1])["flags"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--enable-gelu-fusoin"], "Did you mean 'gelu_fusion'"),
        (["--chek-optim"], "Unexpected option"),
        (["second.onnx"], "Unexpected argument"),
        (["--ep", "qnn"], "one target"),
        (["-o", "."], "is a folder"),
        (["--check-optim", "--flag", "opset=21"], "Leave out opset=21"),
    ],
)
def test_bad_usage(arguments, message, cli, tmp_path):
    status, out, err = cli("optimize", save(tmp_path, CONV_RELU), *arguments)
    assert (status, out) == (2, "")
    assert message in err


@pytest.fixture
def classifier(tmp_path):
    """A model, and 20 samples for it in s.npz."""
    text = "(float[1,16] x, float[16,8] W) => (float[1,8] y) { y = MatMul(x, W) }"
    np.savez(tmp_path / "s.npz", np.random.default_rng(0).standard_normal((20, 16)))
    return save(tmp_path, text)


def test_the_loss_is_that_of_the_written_model_on_held_out_samples(classifier, cli):
    arguments = "--flag", "precision=w8a8", "--samples", "s.npz", "--accuracy", "cosine=0.9"
    status, out, _ = cli("optimize", classifier, *arguments, "--json")
    result = json.loads(out)
    accuracy = result["accuracy"]
    assert (status, accuracy["meets"], accuracy["samples"]) == (0, True, 8)
    assert accuracy["held_out"]
    stored = load_samples(onnx.load(classifier), fetch(str(classifier)), dims={}, samples="s.npz")
    sessions = [onnxruntime.InferenceSession(path) for path in (classifier, result["output"])]
    pairs = [[s.run(None, load_saved(file))[0] for s in sessions] for file in stored[1].held_out]
    error = np.mean([np.linalg.norm(got - want) / np.linalg.norm(want) for want, got in pairs])
    assert result["relative_error"] == accuracy["error"] == pytest.approx(error, rel=1e-3)


def test_a_missed_limit_writes_nothing(classifier, cli):
    arguments = "--flag", "precision=w8a8", "--samples", "s.npz", "--accuracy", "error=1e-6"
    status, out, err = cli("optimize", classifier, *arguments)
    assert status == 4
    assert "over the limit of 1e-06" in err
    assert "8 held-out samples" in " ".join(out.split())
    assert "Wrote" not in out
    assert not Path("m_opt.onnx").exists()


def test_a_lossy_flag_does_not_excuse_a_wrong_exact_one(tmp_path):
    text = """(float[4] x) => (float[4] y) <float k = {5000}> {
        a = Cast<to=11>(x) b = Cast<to=1>(a) y = Mul(b, k) }"""
    flags = ["cast_chain_elimination", "clamp_constant_values"]
    with pytest.raises(sweep.SweepError, match="computes something else"):
        sweep.optimize(save(tmp_path, text), flags=flags)


def test_random_outputs_are_compared(tmp_path):
    text = "(float[4] x) => (float[4] y) { i = Identity(x) r = RandomNormalLike(i) y = Add(i, r) }"
    result = sweep.optimize(save(tmp_path, text), flags=["identity_elimination"])
    assert (result.changed, result.relative_error, result.accuracy.error) == (True, 0, 0)
    assert not any("'y'" in note for note in result.notes)
    assert "RandomNormalLike" in {node.op_type for node in onnx.load(result.output).graph.node}


def test_a_model_for_the_npu_gets_static_shapes(cli, tmp_path):
    rig.save(tmp_path / "free.onnx", "g (float[n, 8] x) => (float[n, 8] y) { y = Relu(x) }")
    status, out, _ = cli("optimize", "free.onnx", "--target", "qnn_npu", "-o", "fixed.onnx")
    (value,) = onnx.load(tmp_path / "fixed.onnx").graph.input
    assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == [1, 8]
    assert (status, "pinned to n=1" in " ".join(out.split())) == (0, True)
