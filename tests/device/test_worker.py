import ast
import json
import sys
from pathlib import Path

import pytest

from sweep.device import counters, host, runtimes, standalone, system
from sweep.device.job import Job
from sweep.device.runtimes import DEFAULT
from sweep.device.supervisor import Worker, WorkerFault
from tests.lab import rig


def test_the_worker_imports_nothing_that_a_runtime_may_lack():
    tree = ast.parse(Path(standalone.__file__).read_text(encoding="utf-8"))
    names = {alias.name for n in ast.walk(tree) if isinstance(n, ast.Import) for alias in n.names}
    names |= {n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)}
    outside = {name.split(".")[0] for name in names} - sys.stdlib_module_names
    assert outside == {"numpy", "onnxruntime", "windowsml"}


def test_an_error_is_a_reply_and_the_worker_goes_on(tmp_path):
    model = rig.dense(tmp_path / ("long name " * 12).strip() / "模型 é.onnx")
    with Worker(DEFAULT, tmp_path / "log") as worker:
        with pytest.raises(WorkerFault, match="gone") as caught:
            worker.ask("load", 60, job=Job(tmp_path / "gone.onnx").to_json())
        assert (caught.value.kind, caught.value.loading) == ("failed", True)
        assert worker.ask("load", 60, job=Job(model).to_json())["parts"]
        process = worker.ready()
    assert not rig.alive(process)


def test_a_suspended_worker_does_not_answer(tmp_path):
    with Worker(DEFAULT, tmp_path / "log") as worker:
        worker.suspend()
        with pytest.raises(WorkerFault, match="No answer"):
            worker.ask("describe", 1, provider="CPUExecutionProvider", plugin=None)


def test_low_disk_is_warned_of(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_LOW_DISK_GB", 10**9)
    (warning,) = host.disk_warnings(tmp_path / "not" / "there" / "yet")
    assert "GB free" in warning


def test_runtimes_are_added_listed_used_and_removed(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_DATA_DIR", str(tmp_path / "data"))
    assert cli("runtime", "add", "Twin", "--python", sys.executable)[0] == 0
    assert "exists" in cli("runtime", "add", "twin", "--python", sys.executable)[2]
    listed = json.loads(cli("runtime", "list", "--json")[1])["runtimes"]
    assert [row["name"] for row in listed] == ["default", "Twin"]
    results = rig.run(tmp_path, rig.dense(tmp_path / "m.onnx"), flags="runtime=twin", sessions=1)
    trial = rig.by_name(results)["h_flags"]
    assert (trial.status, trial.versions) == ("timed", {"onnxruntime": listed[1]["onnxruntime"]})
    assert cli("runtime", "remove", "twin")[0] == 0
    assert Path(sys.executable).exists()
    assert cli("runtime", "remove", "twin")[0] == 2


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["add", "../x", "--python", sys.executable], "cannot name"),
        (["add", "x", "--python", "no-such-python"], "Cannot find"),
        (["add", "x"], "--requirement"),
        (["remove", "default"], "cannot be removed"),
    ],
)
def test_bad_runtimes_are_refused(cli, arguments, said):
    status, _, err = cli("runtime", *arguments)
    assert status == 2
    assert said in err


def test_doctor_gives_each_target_a_state_and_each_lack_a_fix(cli):
    status, out, _ = cli("doctor", "--json")
    targets = json.loads(out)["targets"]
    assert status == 0
    assert list(targets) == ["qnn_npu", "qnn_gpu", "dml_gpu", "cpu"]
    assert all((found["state"] == "real") == (not found["reason"]) for found in targets.values())
    assert "onnxruntime" in cli("doctor")[1]


def test_doctor_warns_of_the_lock_screen(cli, monkeypatch):
    monkeypatch.setattr(counters, "lock_screen_timeout_s", lambda: 60)
    assert any(
        "VIDEOCONLOCK 0" in text for text in json.loads(cli("doctor", "--json")[1])["warnings"]
    )


def test_a_provider_gets_no_folder_in_the_paths_that_it_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "Zoë").mkdir()
    config = {"ep.context_file_path": str(folder / "c.onnx"), "other": str(folder)}
    job = standalone._with_relative_paths(Job(folder / "m.onnx", config=config).to_json())
    assert job["config"] == config | {"ep.context_file_path": "c.onnx"}
    assert Path.cwd().samefile(folder)


def test_a_plugin_loads_its_model_by_a_relative_name(tmp_path, monkeypatch):
    """On Windows, QNN crashes on a context in a folder whose name is not ASCII."""
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "Zoë 李").mkdir()
    asked = Job(Path(folder.name, "context.onnx"), Path("inputs.npz"), plugin="package:qnn")
    job = standalone._with_relative_paths(asked.to_json())
    assert (job["model"], job["inputs"]) == ("context.onnx", str(tmp_path / "inputs.npz"))
    assert Path.cwd().samefile(folder)


@pytest.mark.skipif(not system.IS_WINDOWS, reason="needs Windows' short names")
def test_a_plugin_is_registered_by_a_short_name(tmp_path):
    (folder := tmp_path / "Zoë 李").mkdir()
    (library := folder / "onnxruntime_providers_qnn.dll").touch()
    short = Path(standalone._in_short_folder(str(library)))
    assert short.samefile(library)
    assert (short.name, short.parent.name.isascii()) == (library.name, True)


def test_a_venv_is_started_where_it_really_is(tmp_path, monkeypatch):
    """The Microsoft Store's Python redirects a folder, which shows only once that exists."""
    real = tmp_path / "LocalCache"
    monkeypatch.setenv("SWEEP_DATA_DIR", str(tmp_path / "AppData"))
    monkeypatch.setattr(Path, "resolve", lambda path: real if path.exists() else path)
    monkeypatch.setattr(runtimes.subprocess, "check_output", lambda *_, **__: "")
    assert Path(runtimes.build_environment("x", "python", ["numpy"])).is_relative_to(real)
