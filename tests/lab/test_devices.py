"""Against QNN's real compiler and emulator, and real DirectML, where they are."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import sweep
from sweep import cache
from sweep.targets import TARGETS
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def npu():
    rig.require("qnn_npu", "emulated")
    return {"targets": "qnn_npu", "baseline": ()}


def test_the_preflight_shows_fallback_and_no_latency(npu, tmp_path):
    model = rig.convolutions(tmp_path / "m.onnx")
    names = ["h_conv_fusions", "h_w8a16", "h_gelu_fusion"]
    results = rig.run(tmp_path, model, hypotheses=names, force=True, **npu)
    trials = rig.by_name(results)
    baseline, fused = trials["baseline"], trials["h_conv_fusions"]
    assert (baseline.status, baseline.emulated, baseline.median_ms) == ("estimated", True, None)
    assert (baseline.placement.partitions, baseline.placement.fallback_ops) == (1, {})
    assert fused.placement.fallback_ops == {"FusedConv": 2}
    assert fused.cycle_ratio is None
    assert "FusedConv" in fused.reason
    assert trials["h_w8a16"].placement.fallback_ops == {}
    cycles = trials["h_w8a16"].cycle_ratio
    assert cycles > 0 if rig.ESTIMATES else cycles is None
    assert trials["h_gelu_fusion"].status == "no_op"
    exact = results.champions[0]
    assert (exact.flags, exact.ratio, exact.recommended, exact.emulated) == ((), None, True, True)
    assert len(results.champions) == 1 + ((cycles or 1) < 1)
    assert (tmp_path / "results" / results.run.id / exact.path).is_file()
    assert all(trial.ratio is None for trial in results.trials)


def test_a_model_that_the_npu_does_not_take_is_failed(npu, tmp_path):
    model = rig.save(tmp_path / "m.onnx", "g (float[2, 4] x) => (float[2, 4] y) { y = Hardmax(x) }")
    first = rig.run(tmp_path, model, hypotheses="h_no_opt", time_emulated=True, **npu).trials[0]
    assert (first.status, first.median_ms) == ("failed", None)
    assert "Hardmax" in first.reason


def test_dynamic_shapes_are_pinned_for_the_npu(npu, tmp_path):
    graph = "g (float[batch, 16] x) => (float[batch, 16] y) { y = MatMul(x, w) }"
    model = rig.save(tmp_path / "m.onnx", graph, w=(16, 16))
    results = rig.run(tmp_path, model, hypotheses="h_no_opt", dims={"batch": 2}, **npu)
    assert results.trials[0].placement.on_target == 1
    assert any("pinned" in note for note in results.cells[0].notes)


def test_require_device_refuses_the_emulator(npu, cli, tmp_path):
    model = rig.dense(tmp_path / "m.onnx")
    status, out, _ = cli("run", "-m", model, "--target", "qnn_npu", "--require-device", "--json")
    assert status == 1
    assert {trial["status"] for trial in json.loads(out)["trials"]} == {"unavailable"}


def test_emulated_times_are_labelled_and_a_context_is_compiled_once(npu, tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "cache"))
    quick = {"sessions": 1, "iterations": 2, "time_emulated": True, **npu}
    results = rig.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses="h_sustained", **quick)
    assert {(trial.status, trial.emulated) for trial in results.trials} == {("timed", True)}
    assert "whole device" in rig.by_name(results)["h_sustained"].notes[-1]
    assert results.learned == ()
    model = tmp_path / "results" / results.run.id / results.champions[0].path
    snippet = [sys.executable, model.parents[1] / "run.py"]
    assert "finds no NPU" in subprocess.run(snippet, capture_output=True, text=True).stderr
    check_an_app_compiles_once(model.parents[1])
    (context,) = cache.root().glob("entries/context-*")

    shutil.copytree(context, tmp_path / "compiled")
    names = ["h_sustained", "h_opset21"]
    compiled = rig.run(tmp_path, tmp_path / "compiled" / "context.onnx", hypotheses=names, **npu)
    statuses = {name: trial.status for name, trial in rig.by_name(compiled).items()}
    assert statuses == {"baseline": "estimated", "h_sustained": "estimated", "h_opset21": "skipped"}


@pytest.mark.parametrize("chip", [(), ("ep.soc_model=88",)])
def test_a_champion_names_a_chip_only_if_asked_and_says_what_an_app_needs(npu, tmp_path, chip):
    given = npu | {"baseline": chip}
    results = rig.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses="h_gelu", **given)
    folder = (tmp_path / "results" / results.run.id / results.champions[0].path).parents[1]
    for name in ("settings.json", "run.py", "Run.cs", "run.cpp"):
        assert ("soc_model" in (folder / name).read_text(encoding="utf-8")) == bool(chip)
    readme = (folder / "README.md").read_text(encoding="utf-8")
    assert re.search(r"That took \d+\.\d s on the build machine", readme)
    assert "onnxruntime-qnn`" in readme and "Qualcomm.ML.OnnxRuntime.QNN" in readme


def test_a_fusion_that_could_only_fall_back_is_skipped_and_teaches_nothing(npu, tmp_path):
    graph = "g (float[2, 4] x) => (float[2, 4] y) { g = Gemm(x, w) r = Relu(g) y = Tanh(r) }"
    model, name = rig.save(tmp_path / "m.onnx", graph, w=(4, 4)), "h_gemm_activation_fusion"
    results = rig.run(tmp_path, model, hypotheses=name, **npu)
    trial = rig.by_name(results)[name]
    assert (trial.status, trial.pruned_by) == ("skipped", "refused_operator")
    assert "makes FusedGemm, which qnn_npu leaves to the CPU" in trial.reason
    assert results.learned == ()
    forced = rig.by_name(rig.run(tmp_path, model, hypotheses=name, force=True, **npu))[name]
    assert forced.forced and forced.placement.fallback_ops == {"FusedGemm": 1}


APP = """
import run
for _ in range(2):
    print(run.create_session().get_providers()[0], run.CONTEXT.stat().st_mtime_ns)
next(run.CONTEXT.parent.glob("*.bin")).write_bytes(b"of an older driver")
print(run.create_session().get_providers()[0], run.CONTEXT.stat().st_mtime_ns)
"""


def check_an_app_compiles_once(folder):
    """And again once its context is refused. The emulator is listed as a CPU."""
    code = (folder / "run.py").read_text(encoding="utf-8")
    (folder / "run.py").write_text(code.replace("Type.NPU", "Type.CPU"), encoding="utf-8")
    shipped, user = set(folder.glob("model/*")), folder.with_name("José")
    env = os.environ | {"LOCALAPPDATA": str(user)}
    out = subprocess.check_output([sys.executable, "-c", APP], cwd=folder, env=env, text=True)
    assert set(folder.glob("model/*")) == shipped and any(user.glob("onnx-contexts/*.onnx"))
    first, second, third = (line for line in out.splitlines() if line.startswith("QNNExec"))
    assert first == second != third


def test_another_build_of_the_plugin_has_other_versions(npu, tmp_path):
    import onnxruntime_qnn

    model = rig.dense(tmp_path / "m.onnx")
    library = onnxruntime_qnn.get_library_path()
    results = rig.run(tmp_path, model, hypotheses="h_no_opt", ep_library=library, **npu)
    assert results.trials[0].status == "estimated"
    assert results.cells[0].device.versions["sdk"].startswith("sha256:")


def test_a_hazard_is_guarded_by_content_not_by_flag(tmp_path, monkeypatch):
    from dataclasses import replace

    guarded = replace(TARGETS["cpu"], hazard=TARGETS["qnn_gpu"].hazard)
    monkeypatch.setitem(TARGETS.by_name, "cpu", guarded)
    graph = """g (float[4] x) => (float[4] y) <float s = {0.1}, uint8 z = {128}> {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)
    }"""
    results = rig.run(tmp_path, rig.save(tmp_path / "m.onnx", graph), hypotheses="h_no_opt")
    assert {trial.status for trial in results.trials} == {"skipped"}
    assert "gpu-004" in results.trials[0].reason


def test_directml_takes_the_nodes_and_computes_the_reference(cli, tmp_path, monkeypatch):
    if python := os.environ.get("SWEEP_TEST_DML_PYTHON"):
        monkeypatch.setenv("SWEEP_DATA_DIR", str(tmp_path / "data"))
        assert cli("runtime", "add", "dml", "--python", python)[0] == 0
    rig.require("dml_gpu", "real", "emulated")
    results = sweep.run(
        models=rig.convolutions(tmp_path / "m.onnx"),
        targets="dml_gpu",
        hypotheses="h_gelu_fusion",
        sessions=1,
        iterations=2,
        warmup=1,
        threshold=0.9,
        time_emulated=True,
        workspace=tmp_path,
    )
    first = results.trials[0]
    assert (first.status, first.placement.fallback_ops) == ("timed", {})
    assert first.placement.on_target >= 3
    assert first.output_error < 1e-4
    assert first.emulated == (results.cells[0].device.state == "emulated")


def test_the_chip_keys_the_device_and_the_context(npu, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "Zoë"))
    model = rig.dense(tmp_path / "m.onnx")
    asked = "run", "-m", model, "--target", "qnn_npu", "--flag", "ep.htp_bf16_enable=1", "--json"
    found = json.loads(cli(*asked, "--chip", "x2-elite")[1])
    assert found["cells"][0]["device"]["name"] == "HTP emulator (Snapdragon X2 Elite)"
    assert [(t["status"], t["notes"]) for t in found["trials"]] == [("estimated", [])] * 2
    before = len(list(cache.root().glob("entries/context-*")))
    rig.run(tmp_path, model, hypotheses="h_gelu", **npu)
    assert len(list(cache.root().glob("entries/context-*"))) == before + 1
