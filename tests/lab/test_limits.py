"""Samples and accuracy limits, from the command line to the records and the knowledge."""

import json

import numpy as np
import onnx
import pytest

from sweep.errors import SweepError
from sweep.knowledge.store import read_layer
from sweep.lab import remote
from sweep.lab.order import make_order
from sweep.lab.request import Request
from sweep.results.cells import CellResult
from tests.lab import jobs, rig
from tests.lab.snapdragon import is_quantized

QUICK = "--target", "cpu", "--iterations", 20, "--warmup", 2, "--json"


@pytest.fixture
def files(tmp_path):
    return rig.dense(tmp_path / "m.onnx"), rig.samples(tmp_path / "samples.npz")


@pytest.mark.parametrize(("limit", "meets"), [("error=0.1", True), ("error=0.0001", False)])
def test_a_win_counts_only_within_the_limit(cpu, cli, files, space, limit, meets):
    cpu.latency_ms = lambda job: 5.0 if is_quantized(job) else 10.0
    options = "--flag", "precision=w8a8", "--samples", files[1], "--accuracy", limit
    status, out, _ = cli("run", "-m", files[0], *options, *QUICK)
    results = json.loads(out)
    baseline, _, lossy = results["trials"]
    assert (status, lossy["verdict"], baseline["accuracy"]["meets"]) == (0, "faster", True)
    assert (lossy["accuracy"]["held_out"], lossy["accuracy"]["meets"]) == (True, meets)
    assert 0.0001 < lossy["accuracy"]["error"] < 0.1
    (best,) = (each for each in results["champions"] if each["recommended"])
    assert ("precision=w8a8" in best["flags"]) is meets
    (finding,) = read_layer(space, "cpu").findings
    assert (finding.effect, finding.action == "try_first") == ("faster", meets)


@pytest.mark.parametrize(("limit", "status"), [("error=0.1", 0), ("error=0.001", 4)])
def test_compare_exits_with_4_where_a_file_misses(cpu, cli, files, tmp_path, limit, status):
    model = onnx.load(files[0])
    (weights,) = model.graph.initializer
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 1.02, "w"))
    onnx.save(model, other := tmp_path / "off.onnx")
    code, out, err = cli(
        "compare", files[0], other, "--samples", files[1], "--accuracy", limit, *QUICK
    )
    assert (code, "error: off on cpu" in err) == (status, bool(status))
    assert json.loads(out)["trials"][-1]["accuracy"]["error"] == pytest.approx(0.02, rel=0.01)


def test_a_worker_without_the_files_measures_the_same_accuracy(
    cpu, files, tmp_path, space, monkeypatch
):
    asked = {"samples": files[1], "accuracy": "error=0.1"}
    here = cpu.run(tmp_path, files[0], flags="precision=w8a8", **asked)
    request = Request(
        "run", None, files[:1], ["cpu"], (), ["precision=w8a8"], iterations=20, **asked
    )
    packed = remote.pack(*make_order(request).tasks)
    for file in files:
        file.unlink()
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "another machine"))
    there = CellResult.model_validate_json(remote.run_remotely(packed)[0])
    assert there.trials[-1].accuracy.held_out
    assert there.trials[-1].accuracy == here.trials[-1].accuracy
    assert there.cell.inputs == here.cells[0].inputs


def test_a_job_that_would_arrive_as_one_model_is_not_sent(tmp_path):
    model, chunks = jobs.stream(tmp_path)
    order = make_order(Request(models=[model], targets=["cpu"], samples=chunks))
    with pytest.raises(SweepError, match="whole job"):
        remote.pack(*order.tasks)


def test_a_failure_on_odd_inputs_prunes_nothing_for_others(cpu, files, tmp_path):
    np.savez(odd := tmp_path / "odd.npz", x=np.full((4, 16), 7, np.float32))
    cpu.harm = lambda job: "crash" if job["threads"] == 2 else None
    cpu.run(tmp_path, files[0], flags="threads=2", inputs=odd, sessions=1)
    for inputs, status in ((odd, "skipped"), (None, "planned")):
        plan = cpu.run(tmp_path, files[0], flags="threads=2", inputs=inputs, dry_run=True)
        assert rig.by_name(plan)["h_flags"].status == status
