"""`sweep bisect` with real pip, venvs and workers, on a folder of made-up releases."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from sweep.device import runtimes
from sweep.lab.bisect import main
from tests.lab import rig

# Each release is the ONNX Runtime that is here. A bad one doubles an optimized session's outputs.
PATCH = """
import onnxruntime as ort
ort.__version__, run = {version!r}, ort.InferenceSession.run
def doubled(self, *arguments):
    level = self.get_session_options().graph_optimization_level
    wrong = int(level) and self.get_inputs()[0].shape != [8, 8]
    return [each * 2 if wrong else each for each in run(self, *arguments)]
if {bad}:
    ort.InferenceSession.run = doubled
"""


def release(folder, version, bad=False, needs=""):
    info, packages = f"onnxruntime-{version}.dist-info", Path(onnxruntime.__file__).parents[1]
    with zipfile.ZipFile(folder / f"onnxruntime-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("release.pth", f"{packages}\nimport release\n")
        wheel.writestr("release.py", PATCH.format(version=version, bad=bad))
        head = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", head + f"Requires-Dist: {needs}\n" * bool(needs))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    (folder := tmp_path / "wheels").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", folder.as_uri())
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("SWEEP_DATA_DIR", str(tmp_path / "data"))
    rig.dense(tmp_path / "net.onnx")
    return folder


def test_it_resumes_names_the_release_reports_and_cleans_up(cli, wheels, tmp_path, monkeypatch):
    release(wheels, "1.9.0")
    release(wheels, "1.10.0", needs="no-such-package")
    release(wheels, "1.11.0", bad=True)
    secret = np.full((4, 16), 0.123, "f")
    np.savez(tmp_path / "mine.npz", x=secret)
    built, add = [], main.add_runtime

    def counted(name, requirements):
        built.append(requirements[0])
        if len(built) == 2:
            raise KeyboardInterrupt
        return add(name, requirements=requirements)

    monkeypatch.setattr(main, "add_runtime", counted)
    monkeypatch.setattr("sweep.evaluate.blame.OPTIMIZER_NAMES", ())
    words = "bisect net.onnx --from 1.9 --to 1.11.0 --inputs mine.npz -o report --json"
    assert cli(*words.split())[0] == 130
    status, out, _ = cli(*words.split())

    found = json.loads(out)
    assert (status, found["kind"], found["before"]) == (0, "wrong_output", "1.9.0")
    assert (found["after"], found["worse"]) == ("1.11.0", True)
    assert [each["status"] for each in found["tried"]] == ["ok", "passed_over", "wrong_output"]
    assert "may lie in 1.10.0" in found["summary"]
    assert built.count("onnxruntime==1.9.0") == 1
    assert runtimes.list_runtimes() == [runtimes.DEFAULT]
    assert not [*tmp_path.glob("data/runtimes/*"), *tmp_path.glob("data/bisections/*")]
    assert "onnxruntime 1.11.0" in cli("knowledge", "show", found["finding"])[1]

    report = tmp_path / "report"
    text = (report / "README.md").read_text(encoding="utf-8")
    assert "onnxruntime 1.11.0: relative error 1\n" in text and "weights" in text
    assert str(tmp_path) not in text
    assert not np.isin(secret, np.load(report / "inputs.npz")["x"]).any()
    assert subprocess.run([sys.executable, report / "reproduce.py"]).returncode == 0


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--from 1.0 --to latest", "'latest' is no version"),
        ("--from 1.0 --to 1.0.0", "Name two releases"),
        ("--from 1.0 --to 1.1 --package onnxruntim", "onnxruntime"),
        ("--from 1.0 --to 1.1 --package onnxruntime-qnn --target cpu", "Unknown package"),
        ("--from 1.0 --to 1.1 --flag runtime=old", "Leave out runtime"),
        ("--from 1.0 --to 1.1 -o net.onnx", "Name a new folder"),
        ("--from 1.0 --to 1.1", "pip has no onnxruntime 1.1 for this Python. It has: 1.0."),
    ],
)
def test_bad_input(cli, wheels, words, said):
    release(wheels, "1.0")
    status, _, err = cli("bisect", "net.onnx", *words.split())
    assert status == 2
    assert said in err
