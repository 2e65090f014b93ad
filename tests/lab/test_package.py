"""A model at several sizes on the NPU gets one folder, which compiles each weight once."""

import json
import os
import subprocess
import sys

import pytest

import sweep
from sweep.results.cells import CellResult, cell_results
from sweep.results.records import Cell, Champion, Shortlisted, Trial
from sweep.study.package import member, packaged
from sweep.targets.device import State
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")

GRAPH = """g (float[1,n,512] x) => (float[1,n,512] y) {
    h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }"""
WEIGHTS = 2 * 512 * 512
APP = """
import json, numpy as np, run

def state(sessions):
    runner, errors = run.create_runner(sessions), []
    for number, size in enumerate(run.SIZES, 1):
        feed = size.read_feed(f"inputs_{number}.npz")
        alone = size.open_session(size.MODEL, size.session_options(), size.PROVIDER_OPTIONS)
        errors.append(float(np.abs(runner(feed)[0] - alone.run(None, feed)[0]).max()))
    files = {f.name: f.stat().st_mtime_ns for f in run.CONTEXTS.iterdir() if f.suffix != ".onnx"}
    print("STATE", json.dumps([errors, files]))
"""
SHARING = """
run.save_contexts()
print("STATE", next(run.CONTEXTS.glob("*.bin")).stat().st_size, flush=True)
run.delete_contexts()
run.create_sessions()
"""
TWO_STARTS = "state(run.create_sessions()), state(run.create_sessions())"
CRASHING = """
import os
run.load_contexts = lambda: next(run.CONTEXTS.glob("*.bin")) and os._exit(1)
run.create_sessions()
"""
LOADING = """
state(run.create_sessions()), state(run.create_sessions())
next(run.CONTEXTS.glob("*.bin")).write_bytes(b"of an older driver")
state(run.create_sessions())
"""


@pytest.fixture
def model(tmp_path):
    rig.require("qnn_npu", State.EMULATED)
    return rig.save(tmp_path / "m.onnx", GRAPH, w=(512, 512), v=(512, 512))


def states(folder, script, check=True):
    """The emulator is listed as a CPU."""
    for file in folder.glob("size_*.py"):
        code = file.read_text(encoding="utf-8")
        assert "soc_model" not in code
        file.write_text(code.replace("Type.NPU", "Type.CPU"), encoding="utf-8")
    env = os.environ | {"LOCALAPPDATA": str(folder.with_name("José"))}
    command = [sys.executable, "-B", "-c", APP + script]
    done = subprocess.run(command, cwd=folder, env=env, text=True, capture_output=True, check=check)
    return [
        json.loads(line.split("STATE")[1]) for line in done.stdout.splitlines() if "STATE" in line
    ]


def test_the_sizes_share_their_weights_in_the_folder_and_in_one_binary(model, cli, tmp_path):
    flags = "--baseline", "precision=w8a16", "--baseline", "quant.error_feedback=0"
    words = "run", "-m", model, "--target", "qnn_npu", "--hypothesis", "baseline", *flags
    status, out, _ = cli(*words, "--dim", "n=2,8", "--workspace", tmp_path)
    (folder,) = tmp_path.glob("results/*/champions/m.qnn_npu.sizes")
    assert (status, "for every size" in out, folder.name in out) == (0, True, True)
    assert WEIGHTS < sum(file.stat().st_size for file in folder.glob("model/*")) < 1.2 * WEIGHTS
    (binary_bytes,) = states(folder, SHARING, check=os.name != "nt")  # There its loading crashes.
    first, second = states(folder, TWO_STARTS)
    assert WEIGHTS < binary_bytes < 1.3 * WEIGHTS
    # The emulator loads no shared weights, so each size gets a context, and it tries only once.
    left = ["1_qnn.bin"] * (os.name == "nt") + ["refused.txt"]  # A crash deletes nothing.
    assert (first[0], sorted(first[1]), first) == ([0, 0], left, second)


def test_one_binary_is_loaded_for_all_sizes_and_compiled_again_if_it_is_refused(tmp_path):
    """Without weights, since the emulator loads no shared ones."""
    rig.require("qnn_npu", State.EMULATED)
    model = rig.save(tmp_path / "m.onnx", "g (float[n,4] x) => (float[n,4] y) { y = Tanh(x) }")
    rig.run(tmp_path, model, targets="qnn_npu", hypotheses="baseline", dims={"n": [2, 3]})
    (folder,) = tmp_path.glob("results/*/champions/*.sizes")
    first, second, third = states(folder, LOADING)
    assert first == second != third
    assert (first[0], third[0], list(third[1])) == ([0, 0], [0, 0], ["1_qnn.bin"])

    states(folder, "run.delete_contexts()" + CRASHING, check=False)
    first, second = states(folder, TWO_STARTS)
    assert (first[0], sorted(first[1]), first) == ([0, 0], ["1_qnn.bin", "refused.txt"], second)


def test_a_search_rounds_the_weights_alike_and_a_lost_size_leaves_no_stale_folder(model, tmp_path):
    options = {"targets": "qnn_npu", "hypotheses": "h_w8a16", "dims": {"n": [2, 4]}}
    results = sweep.tune(model, **options, workspace=tmp_path)
    ran = (t for t in results.trials if (t.cycles if rig.ESTIMATES else t.status == "estimated"))
    tried = {trial.flags for trial in ran if trial.flags}
    assert tried == {("precision=w8a16", "quant.error_feedback=0")}
    run_folder = tmp_path / "results" / results.run.id
    (package,) = {cell.package for cell in results.cells}
    assert package.size_mb < 0.51 * package.apart_mb

    (run_folder / results.champions[0].path).unlink()
    first, _ = packaged(cell_results(results), run_folder)
    assert first.cell.package is None and "No folder for all sizes" in first.cell.warnings[-1]
    assert not (run_folder / package.path).exists()


@pytest.mark.parametrize(("listed", "taken"), [("fq", "q"), ("f", "f")])
def test_a_size_gives_way_to_the_last_ones_precision_only_from_its_shortlist(listed, taken):
    def size(winner):
        key, flags = {"model": "m", "target": "qnn_npu"}, {"f": (), "q": ("precision=w8a16",)}
        trials = [Trial(**key, hypothesis=n, flags=flags[n], status="estimated") for n in flags]
        cell = Cell(**key, shortlist=[Shortlisted(hypothesis=n, path=n) for n in listed])
        best = Champion(**key, hypothesis=winner, path=winner, recommended=True)
        return CellResult(cell=cell, trials=trials, champions=[best])

    assert member(size("f"), size("q")).path == taken
    assert member(size("q"), size("f")).path == "f"
