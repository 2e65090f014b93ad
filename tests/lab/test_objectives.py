import pytest

import sweep
from sweep.device.standalone import Operations
from sweep.evaluate.timing.session import Timing
from sweep.objective import Objective
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")


def test_each_objective_reads_its_own_figure_once_a_round():
    timing = Timing(
        7.0, [[1.0, 3.0], [4.0, 4.0]], cpu_ms=20.0, peak_bytes=900, size_mb=0.5, energy_mj=3
    )
    assert {str(each): timing.readings(each) for each in Objective} == {
        "latency": [2, 4],
        "cpu": [5, 5],
        "memory": [900, 900],
        "startup": [7, 7],
        "size": [0.5, 0.5],
        "energy": [3, 3],
    }


def test_a_gain_in_size_is_confirmed_and_speaks_of_no_other_objective(tmp_path):
    model = rig.dense(tmp_path / "m.onnx", width=256)
    asked = {"hypotheses": "h_int8_dynamic", "baseline": "threads=1", "workspace": tmp_path}
    asked["samples"] = rig.samples(tmp_path / "samples.npz", width=256)
    results = sweep.tune(model, accuracy="cosine=0.9", objective="Size", **asked)
    exact, best = results.champions
    assert best.recommended
    assert best.ratio == pytest.approx(best.size_mb / exact.size_mb, rel=1e-3)
    assert best.ratio_ci[1] < 0.35
    assert "times the size" in results.learned[0].summary

    def reason(objective):
        plan = sweep.run(models=model, targets="cpu", objective=objective, dry_run=True, **asked)
        return rig.by_name(plan)["h_int8_dynamic"].reason

    assert results.learned[0].finding in reason("size")
    assert reason("latency") is None


def test_a_mistyped_objective_is_named(cli):
    status, _, err = cli("tune", "zoo:resnet-demo", "--objective", "memmory")
    assert (status, "Did you mean 'memory'" in err) == (2, True)


def test_paced_runs_wait_for_their_frame_and_count_missed_deadlines(tmp_path):
    model, asked = rig.foldable(tmp_path / "m.onnx"), {"sessions": 1, "hypotheses": "h_no_opt"}
    results = rig.run(tmp_path, model, pace="1000 fps", **asked)
    trials = rig.by_name(results)
    assert results.cells[0].pace_ms == 1
    assert trials["baseline"].missed_deadlines < 0.5 < trials["h_no_opt"].missed_deadlines


def test_the_worker_sleeps_out_each_frame(monkeypatch):
    naps, worker = [], Operations.__new__(Operations)
    worker.timed = lambda: None
    monkeypatch.setattr("time.sleep", naps.append)
    monkeypatch.setattr("gc.disable", lambda: None)
    assert len(worker.time(lead_in=1, count=3, limit_s=1e9, pace_s=100)["samples_ms"]) == 3
    assert naps == pytest.approx([100] * 4, abs=5)
