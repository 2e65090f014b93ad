"""`iterations = "auto"`, from the request to real workers."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.timing.meter import Stopwatch
from sweep.stats import is_precise
from tests.lab import rig

AUTO = Protocol(iterations="auto")


@given(st.floats(1e-4, 1e5))
def test_a_session_has_enough_rounds_and_no_more_runs_than_a_default_one(run_ms):
    assert len(AUTO.blocks(run_ms)) >= (8 if run_ms < 500 else 6)
    assert sum(AUTO.blocks(run_ms)) <= 500


@given(st.lists(st.floats(0.5, 2), min_size=1, max_size=25))
def test_the_end_of_a_session_favours_neither_side(blocks):
    ones = [1.0] * len(blocks)
    assert is_precise(blocks, [ones], 0.03) == is_precise(ones, [blocks], 0.03)


def test_noise_that_hides_a_small_change_does_not_hide_a_large_one():
    noise, ones = [0.95, 1.05, 1.0, 0.97, 1.04], [[1.0] * 5]
    assert not is_precise(noise, ones, 0.03)
    assert is_precise([each / 2 for each in noise], ones, 0.03)
    assert not is_precise([0.5] * 4, ones, 0.03)


@pytest.mark.parametrize("run_ms", [30, 300, 3000])
def test_the_estimate_knows_that_auto_is_shorter(run_ms):
    auto, fixed = (Stopwatch(SimpleNamespace(protocol=each)) for each in (AUTO, Protocol()))
    assert auto.cell_s(run_ms, 10) < fixed.cell_s(run_ms, 10) / 5


@pytest.mark.parametrize("iterations", ["soon", 0, True, 2.5])
def test_bad_iterations_name_both_choices(iterations, tmp_path):
    with pytest.raises(SweepError, match=r"at iterations: .*(or auto|not true)"):
        rig.run(tmp_path, rig.dense(tmp_path / "m.onnx"), iterations=iterations)


def test_a_catalog_can_ask_for_it(tmp_path, cli):
    rig.foldable(tmp_path / "m.onnx")
    text = rig.QUICK_TOML.replace("iterations = 20", 'iterations = "Auto"')
    (tmp_path / "c.toml").write_text(text + '[[models]]\nsource = "m.onnx"\n', "utf-8")
    status, out, _ = cli(
        "run", "--catalog", tmp_path / "c.toml", "--hypothesis", "h_no_opt", "--json"
    )
    document = json.loads(out)
    assert (status, document["run"]["protocol"]["iterations"]) == (0, "auto")
    slow = document["trials"][-1]
    assert (slow["hypothesis"], slow["verdict"]) == ("h_no_opt", "slower")
