"""Session settings from the flag to the champion, and what a real device does differently."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import sweep
from sweep.device import counters
from tests.lab import rig
from tests.lab.snapdragon import SSR, Snapdragon, is_timing, on_npu

DYNAMIC = "g (float[batch, 16] x) => (float[batch, 16] y) { y = MatMul(x, w) }"
SETTINGS = (
    "mem_arena=0",
    "mem_pattern=0",
    "io_binding=host",
    "pin_shapes=1",
    "run.memory.enable_memory_arena_shrinkage=cpu:0",
    'raw.run.new.Key=a "b"',
    "raw.session.new.key=1",
    "session.intra_op.spin_duration_us=50",
)


@pytest.fixture
def npu(monkeypatch, tmp_path):
    return Snapdragon(monkeypatch, tmp_path)


def folder_of(results, workspace):
    return (workspace / "results" / results.run.id / results.champions[0].path).parents[1]


def loads_context(job):
    return Path(job["model"]).name == "context.onnx"


def test_each_setting_is_a_trial_of_its_own_and_a_default_is_none(cpu, tmp_path):
    model = rig.save(tmp_path / "m.onnx", DYNAMIC, w=(16, 16))
    defaults = ["mem_arena=1", "mem_pattern=1", "pin_shapes=0"]
    names = [f"h_{flag}" for flag in (*SETTINGS, *defaults)]
    trials = cpu.run(tmp_path, model, hypotheses=names, sessions=1).trials[2:]
    expected = dict.fromkeys(SETTINGS, "timed") | dict.fromkeys(defaults, "no_op")
    assert {trial.flags[0]: trial.status for trial in trials} == expected
    assert all("unchecked" in t.notes[0] for t in trials if t.flags[0].startswith("raw."))


def test_settings_reach_the_champion_and_its_snippets(cpu, tmp_path):
    model = rig.save(tmp_path / "m.onnx", DYNAMIC, w=(16, 16))
    flags = [flag for flag in SETTINGS if "shrinkage" not in flag]  # That needs the arena.
    results = cpu.run(tmp_path, model, baseline=flags, hypotheses="h_threads=1", dims={"batch": 3})
    folder = folder_of(results, tmp_path)
    settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    assert settings["pinned_shapes"] == {"x": [3, 16]}
    expected = {"enable_cpu_mem_arena": False, "enable_mem_pattern": False, "io_binding": "host"}
    assert settings["session"].items() >= expected.items()
    assert settings["session"]["run_options"] == {"new.Key": 'a "b"'}
    for name in ("run.py", "run.cpp", "Run.cs"):
        code = (folder / name).read_text(encoding="utf-8").replace("_", "").lower()
        for word in ("memarena", "pattern", "binding", r'"a \"b\""', "spinduration", "[3, 16]"):
            assert word in code, (name, word)
    snippet = runpy.run_path(str(folder / "run.py"))
    feed = {"x": np.ones((3, 16), np.float32)}
    run = snippet["create_runner"](snippet["create_session"](), feed)
    weights = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])
    for x in (feed["x"], feed["x"] * 2):
        np.testing.assert_allclose(run({"x": x})[0], x @ weights, atol=1e-5)


def test_optimize_pins_shapes_by_the_flag(in_process, tmp_path):
    model = rig.save(tmp_path / "m.onnx", DYNAMIC, w=(16, 16))
    result = sweep.optimize(model, flags=["pin_shapes=1"], output=tmp_path / "o.onnx")
    assert result.matched == ("pin_shapes=1",)
    assert (
        onnx.load(tmp_path / "o.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    )


def test_a_flag_that_cannot_help_runs_and_says_why(npu, tmp_path):
    names = ["h_sustained", "h_ep.enable_htp_fp16_precision=0", "h_ep.extended_udma=1"]
    trials = npu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses=names).trials[2:]
    assert [(t.status, "cannot help" in t.notes[0]) for t in trials] == [("timed", True)] * 3


def test_a_power_vote_of_a_run_is_timed_alone(npu, tmp_path):
    model, flag = rig.dense(tmp_path / "m.onnx"), "run.qnn.htp_perf_mode=power_saver"
    assert "whole device" in npu.run(tmp_path, model, flags=flag).trials[-1].notes[-1]


@pytest.mark.parametrize(
    ("fails", "note", "has_context", "unmapped"),
    [
        (
            lambda job: loads_context(job) and len(job["provider_options"]) == 3,
            "loaded with ep.disable_file_mapped_weights=1",
            True,
            True,
        ),
        (loads_context, "context was refused. Each session compiles", False, False),
        (lambda job: "ep.context_enable" in job["config"], "be saved: NPU crashed", False, False),
    ],
)
def test_a_context_that_fails_is_worked_around(npu, tmp_path, fails, note, has_context, unmapped):
    npu.harm = lambda job: "restart" if fails(job) else None
    results = npu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses="h_threads=1")
    assert results.trials[0].status == "timed"
    assert note in results.trials[0].notes[0]
    settings = json.loads((folder_of(results, tmp_path) / "settings.json").read_text("utf-8"))
    assert bool(settings["context"]) == has_context
    assert ("disable_file_mapped_weights" in settings["provider"]["options"]) == unmapped


def test_a_context_that_is_refused_by_chance_changes_no_setting(npu, tmp_path):
    npu.once(lambda _, job: job and loads_context(job), lambda: npu.strike("restart", 0.6))
    results = npu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses="h_threads=1")
    assert npu.struck == ["restart"]
    assert (results.trials[0].status, results.trials[0].notes) == ("timed", ())


def test_the_qnn_gpu_loads_a_context_too(npu, tmp_path):
    npu.adapters, timed = [{"kind": "gpu"}], []
    npu.before = lambda operation, job: operation == "time" and timed.append(job)
    npu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), targets="qnn_gpu", hypotheses="h_threads=1")
    assert {on_npu(job) and loads_context(job) for job in timed if not job["profile"]} == {True}


def test_what_a_provider_only_logs_is_heard(npu, tmp_path):
    refusal = "Unable to set HTP power configurations."
    npu.before = lambda operation, job: is_timing(2)(operation, job) and npu.log(refusal)
    npu.once(is_timing(1), lambda: npu.log(SSR))
    names = ["h_threads=1", "h_threads=2"]
    results = npu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses=names)
    trials = rig.by_name(results)
    assert any(
        "h_threads=1 was tried again" in n and "restarted" in n for n in results.cells[0].notes
    )
    assert (trials["h_threads=1"].status, trials["h_threads=1"].notes) == ("timed", ())
    assert ["power mode" in note for note in trials["h_threads=2"].notes] == [True]


def test_another_program_on_the_npu_is_a_warning(npu, tmp_path, monkeypatch):
    engine = "luid_0x00000000_0x0000C1A2_phys_0_eng_0_engtype_Compute"
    loads = {f"pid_7_{engine}": 20.2, f"pid_812_{engine}": 41.0, "pid_7_luid_0x0_0x1_eng_0": 9.0}
    monkeypatch.setattr(counters, "engine_loads", lambda _interval_s: loads)
    (cell,) = npu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses="h_threads=1").cells
    assert cell.disturbed
    assert any("61% of a GPU or an NPU" in text and "812" in text for text in cell.warnings)
