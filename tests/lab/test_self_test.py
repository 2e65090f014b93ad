import json
import sys
from pathlib import Path

import pytest

from sweep.lab.selftest import expectations, main, processes
from sweep.lab.selftest.records import judged
from sweep.privacy import anonymous
from sweep.targets import TARGETS
from sweep.targets.device import Device
from sweep.workspace import Workspace
from tests.lab import rig
from tests.lab.snapdragon import Snapdragon, on_npu


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (r"Cannot load C:\Users\Zoë Li\work\m.onnx: gone", "Cannot load <path>/m.onnx: gone"),
        ("in c:/users/zoë li/x.log", "in <path>/x.log"),
        (r"'C:\\Users\\Zoë Li\\a\\b.bin'", "'<path>/b.bin'"),
        (r"D:\secret\ep.dll and \\server\share\f", "<path>/ep.dll and <path>/f"),
        ('File "/opt/client/lib/run.py", line 3', 'File "<path>/run.py", line 3'),
        ("Zoë Li on ZL-LAPTOP", "<name> on <name>"),
        ("Q/DQ in model/m.onnx, 1/2", "Q/DQ in model/m.onnx, 1/2"),
    ],
)
def test_paths_and_names_are_taken_out(text, left):
    folders, names = [r"C:\Users\Zoë Li", "/", "C:\\"], ["Zoë Li", "zl-laptop", ""]
    assert anonymous({"a": [text, 1]}, folders, names) == {"a": [left, 1]}


@pytest.mark.parametrize(
    ("target", "device", "processor", "outcome"),
    [
        ("qnn_npu", {"state": "real", "versions": {"driver": "30.0"}}, "Snapdragon(R) X", "passed"),
        ("qnn_npu", {"state": "real"}, "Snapdragon(R) X", "failed"),
        ("qnn_npu", {"state": "absent"}, "Snapdragon(R) X", "failed"),
        ("dml_gpu", {"state": "absent"}, "Snapdragon(R) X", "not_run"),
        ("qnn_npu", {"state": "emulated"}, "AMD EPYC", "not_run"),
    ],
)
def test_a_missing_device_fails_only_where_it_belongs(target, device, processor, outcome):
    assert expectations.of_device(TARGETS[target], Device(**device), processor).outcome == outcome


def test_an_npu_that_differs_fails_the_self_test(cli, tmp_path, monkeypatch):
    """The simulated NPU has a partition a node, and takes FusedConv. No program can start on it."""
    Snapdragon(monkeypatch, tmp_path).latency_ms = lambda job: 2.0 if on_npu(job) else 10.0
    monkeypatch.setattr(main, "MODEL", str(rig.convolutions(tmp_path / "secret" / "m.onnx")))
    for name in ("of_champion", "of_kill"):
        monkeypatch.setattr(processes, name, lambda *_: judged("cpu", "program", True, ""))
    status, out, _ = cli("doctor", "--self-test", "--workspace", tmp_path / "w")
    (file,) = (tmp_path / "w").iterdir()
    text = file.read_text(encoding="utf-8")
    outcomes = {(c["target"], c["name"]): c["outcome"] for c in json.loads(text)["checks"]}
    assert (status, file.name in out) == (1, True)
    failed = {key for key, outcome in outcomes.items() if outcome == "failed"}
    assert failed - {("qnn_npu", "device")} == {("qnn_npu", "baseline"), ("qnn_npu", "fallback")}
    assert outcomes["qnn_npu", "control"] == outcomes["cpu", "baseline"] == "passed"
    assert not any(word in text for word in ("secret", tmp_path.name, str(Path.home())))


def test_a_champion_is_held_to_the_median_of_its_sweep(cpu, tmp_path):
    cpu.latency_ms = lambda job: 500.0
    results = cpu.run(tmp_path, rig.dense(tmp_path / "m.onnx"), hypotheses="h_gelu")
    folder = tmp_path / "results" / results.run.id
    check = processes.of_champion(results.champions[0], folder, sys.executable)
    assert (check.outcome, check.seen[:12]) == ("failed", "run.py takes")


def test_a_killed_run_passes(in_process, tmp_path):
    check = processes.of_kill("cpu", str(rig.dense(tmp_path / "m.onnx")), Workspace(tmp_path))
    assert check.outcome == "passed", check.seen


def test_a_users_file_under_the_reports_name_is_kept(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(main, "_of_target", lambda *_: ())
    (file := tmp_path / "sweep-self-test.json").write_text("my notes", encoding="utf-8")
    assert cli("doctor", "--self-test")[0] == 2
    assert file.read_text(encoding="utf-8") == "my notes"
    file.unlink()
    assert [cli("doctor", "--self-test")[0] for _ in range(2)] == [0, 0]
