import pytest

import sweep
from sweep.objective import Objective
from sweep.timing.session import Timing
from tests.runner import rig


def test_each_objective_reads_its_own_figure_once_a_round():
    timing = Timing(7.0, [[1.0, 3.0], [4.0, 4.0]], cpu_ms=20.0, peak_bytes=900, size_mb=0.5)
    assert {str(each): timing.readings(each) for each in Objective} == {
        "latency": [2, 4],
        "cpu": [5, 5],
        "memory": [900, 900],
        "startup": [7, 7],
        "size": [0.5, 0.5],
    }


def test_a_gain_in_size_is_confirmed_and_speaks_of_no_other_objective(tmp_path):
    model = rig.dense(tmp_path / "m.onnx", width=256)
    asked = {"hypotheses": "h_int8_dynamic", "baseline": "threads=1", "workspace": tmp_path}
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
