"""The folder to ship tells nothing of its user, and shares its bytes with no other."""

import os
import runpy
import subprocess
import sys

import numpy as np
import onnx

from sweep.workload.npz import load_saved
from tests.lab import rig

URL = "https://example.com/home/page/1"


def shipped(results, workspace):
    return (workspace / "results" / results.run.id / results.champions[-1].path).parents[1]


def run_py(folder, *arguments):
    command = [sys.executable, folder / "run.py", *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8")


def test_it_holds_no_sample_and_no_path_and_says_that_a_limit_is_not_met(cpu, tmp_path):
    home = tmp_path / "alice smith"
    graph = "g (float[n, 16] x) => (float[n, 16] y) { v = Neg(w) y = MatMul(x, v) }"
    model = rig.save(home / "m.onnx", graph, w=(16, 16))
    exported = onnx.load(model)
    exported.graph.node[1].doc_string = f'File "{home / "net.py"}", line 3'
    onnx.helper.set_model_props(exported, {"data": r"C:\Users\alice\d.yaml", "url": URL})
    onnx.save(exported, model)
    samples = rig.samples(home / "s.npz", rows=3)
    flags = ["constant_folding", "precision=w8a8", f"raw.session.log={home / 'log'}"]
    options = {"samples": samples, "accuracy": "error=1e-9", "baseline": flags, "sessions": 1}
    folder = shipped(cpu.run(tmp_path, model, hypotheses="baseline", **options), tmp_path)

    (values,) = load_saved(folder / "inputs.npz").values()
    assert values.shape == (3, 16)
    assert not np.isin(values, np.load(samples)["x"]).any()
    for file in filter(os.path.isfile, folder.rglob("*")):
        for secret in ("alice", tmp_path.parent.name):
            assert secret.encode() not in file.read_bytes(), file
        assert (file.stat().st_mode, file.stat().st_nlink) == (model.stat().st_mode, 1)
    metadata = onnx.load(next(folder.glob("model/*.onnx"))).metadata_props
    assert {entry.value for entry in metadata} >= {r"~\d.yaml", URL}
    readme = (folder / "README.md").read_text(encoding="utf-8")
    assert "not shown to meet the accuracy limit" in readme
    assert "sweep optimize m.onnx" in readme
    assert run_py(folder).stdout.startswith("median ")


def test_run_py_asks_for_inputs_where_generated_ones_fail(cpu, tmp_path):
    graph = """g (float[35] x, float[2] s) => (float[a, b] y) <int64 two = {2}> {
        t = Cast<to=7>(s) u = Add(t, two) y = Reshape(x, u)
    }"""
    np.savez(real := tmp_path / "i.npz", x=np.ones(35, np.float32), s=np.float32([3, 5]))
    model = rig.save(tmp_path / "m.onnx", graph)
    results = cpu.run(tmp_path, model, hypotheses="baseline", inputs=real, sessions=1)
    folder = shipped(results, tmp_path)
    asked = run_py(folder)
    assert (asked.returncode, "--inputs FILE.npz" in asked.stderr) == (1, True)
    assert "Traceback" not in asked.stderr
    assert run_py(folder, "--inputs", real).stdout.startswith("median ")


def test_a_library_of_operators_travels_with_it(cpu, tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr(
        "onnxruntime.SessionOptions.register_custom_ops_library", lambda _, p: loaded.append(p)
    )
    (library := tmp_path / "ops.dll").write_bytes(b"code")
    model = rig.dense(tmp_path / "m.onnx")
    results = cpu.run(tmp_path, model, hypotheses="baseline", op_libraries=library, sessions=1)
    folder = shipped(results, tmp_path).rename(tmp_path / "moved")
    runpy.run_path(str(folder / "run.py"))["create_session"]()
    assert loaded[-1] == str(folder / "lib/1/ops.dll")
    assert (folder / "lib/1/ops.dll").read_bytes() == b"code"
    for name in ("settings.json", "run.py", "Run.cs", "run.cpp", "README.md"):
        assert tmp_path.name not in (folder / name).read_text(encoding="utf-8")


def test_a_search_that_goes_on_moves_an_edited_champion_aside(tmp_path):
    from sweep.results.champions import make_room, write_checksums

    for name in ("kept", "edited"):
        rig.dense(tmp_path / name / "model/m.onnx")
        write_checksums(tmp_path / name)
    mine = rig.negated(tmp_path / "edited/model/m.onnx").read_bytes()
    for name in ("kept", "edited"):
        make_room(tmp_path / name)
    (aside,) = tmp_path.iterdir()
    assert (aside.name[:14], (aside / "model/m.onnx").read_bytes()) == ("edited.earlier", mine)
