"""Workspaces as both releases wrote them, for a model in `tiny/onnx/model.onnx`."""

import shutil
from pathlib import Path

import pytest

import sweep
from sweep.results.store import read_results, run_folders

FORMATS = Path(__file__).parents[2] / "formats"
pytestmark = pytest.mark.parametrize("release", ["workspace-first", "workspace-tune"])


def test_it_opens_whole(cli, space, release):
    shutil.copytree(FORMATS / release, space.root, dirs_exist_ok=True)
    for command in ("results list", "results show", "knowledge list", "knowledge check"):
        assert cli(*command.split())[::2] == (0, "")
    status, report, _ = cli("report")
    assert "model: ship this folder" in Path(report.strip()).read_text(encoding="utf-8")
    quantized = sweep.load_results(workspace=space.root).query("hypothesis == 'h_int8'")
    assert (status, quantized.error.between(1e-3, 0.02).tolist()) == (0, [True])


def test_a_night_compares_with_it(lab, space, monkeypatch, release):
    shutil.copytree(FORMATS / release, space.root, dirs_exist_ok=True)
    monkeypatch.setattr("platform.node", lambda: "lab-1")
    night = read_results(run_folders(space)[-1])
    monkeypatch.setattr("sweep.lab.recorder.new_run_id", lambda: "29990101-000000-a")
    lab.device = night.cells[0].device
    lab.model(10 * night.trials[0].median_ms, "tiny/onnx/model")
    assert lab.night() == 3
    assert [(alarm["model"], alarm["against"]) for alarm in lab.alarms] == [("tiny", night.run.id)]
    assert ("its standard" in lab.alarms[0]["summary"]) == (release == "workspace-tune")
