"""What may be learned: a passing condition never becomes a confirmed finding."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.knowledge.learn import mark_stale
from sweep.knowledge.observations import reading
from sweep.knowledge.promotion import proposals
from sweep.knowledge.records import RECIPES
from sweep.results.records import Results, Run
from sweep.results.upgrade import upgraded
from sweep.stats import Spread, judge
from sweep.transform.flags import registry
from tests.knowledge.made import ask, learn, own, teach, write
from tests.results.sample import DEVICE, cell, timed, trial

CRASH = {"status": "crashed", "verdict": None}
INT8 = ("precision=w8a8",)


@pytest.mark.parametrize(
    ("origin", "learned"),
    [("flag", ["confirmed"])]
    + [(other, []) for other in (None, "model", "device", "machine", "sweep")],
)
def test_only_a_flags_own_failure_prunes(space, origin, learned):
    assert teach(space, origin=origin, **CRASH) == learned
    teach(space, run="run-2", origin=origin, **CRASH)
    assert ask(space).skip is (origin == "flag")


@pytest.mark.parametrize("origin", ["model", "device"])
def test_only_the_models_own_failure_is_learned_of_a_baseline(space, origin):
    baseline = trial(cell(), "baseline", confirmed=True, origin=origin, **CRASH)
    assert len(learn(space, "run-1", cell(), [baseline])) == (origin == "model")


def test_a_failure_on_odd_inputs_says_nothing_of_others(space):
    teach(space, cell(inputs="odd"), origin="flag", **CRASH)
    assert ask(space, cell(inputs="odd")).skip and not ask(space).skip


@pytest.mark.parametrize("fields", [{}, {"ratio": 0.7}, CRASH | {"origin": "flag"}])
def test_a_disturbed_cell_only_observes(space, fields):
    assert teach(space, cell(disturbed=True), **fields) == ["observed"]
    assert teach(space, cell(disturbed=True), "run-2", **fields) == []
    assert not ask(space).skip and not ask(space).try_first
    assert teach(space, run="run-3", **fields) == ["confirmed"]
    assert teach(space, cell(disturbed=True), "run-4", forced=True, **fields) == []


@pytest.mark.parametrize("fields", [{"ratio": 1.0}, {"ratio": 0.7}, {"status": "no_op"}])
def test_a_disturbed_cell_refutes_no_slowdown(space, fields):
    teach(space)
    assert "refuted" not in teach(space, cell(disturbed=True), "run-2", forced=True, **fields)
    assert ask(space).skip


def test_a_low_threshold_confirms_no_small_slowdown(space):
    small = {"ratio": 1.015, "ratio_ci": (1.013, 1.017), "ratio_ci_corrected": (1.01, 1.02)}
    assert teach(space, verdict="slower", confirmed=True, **small) == []


def test_a_high_threshold_refutes_no_true_slowdown(space):
    teach(space)
    assert "refuted" not in teach(space, run="run-2", forced=True, verdict="same", confirmed=False)
    assert ask(space).skip


@given(st.floats(-0.6, 0.6), st.floats(0.001, 0.1), st.floats(0.001, 0.99))
def test_no_threshold_changes_what_the_figures_are_read_as(log_ratio, sd, threshold):
    found = judge([log_ratio] * 3, Spread(sd, 10), threshold=threshold)
    usual = judge([log_ratio] * 3, Spread(sd, 10)).verdict
    assert reading(found.verdict, found.ratio, found.ci, found.ci_corrected) in (usual, None)


@pytest.mark.parametrize(("loss", "first"), [(0.02, True), (0.9, False)])
def test_a_win_that_ruins_the_outputs_is_not_tried_first(space, loss, first):
    stored = Results(run=Run(id="1"), trials=[timed(cell(), precision_loss=loss)])
    accuracy = upgraded(stored).trials[0].accuracy
    assert teach(space, flags=INT8, ratio=0.5, accuracy=accuracy) == ["confirmed"]
    assert ask(space, flags=INT8).try_first is first


@pytest.mark.parametrize(
    ("meets", "ruined", "first"),
    [(True, False, True), (None, False, True), (False, False, False), (None, True, False)],
)
def test_a_win_that_misses_its_accuracy_is_no_longer_tried_first(space, meets, ruined, first):
    accuracy = {"samples": 1, "held_out": False, "origin": "generated"}
    win = {"flags": INT8, "ratio": 0.5, "accuracy": accuracy | {"meets": meets, "ruined": ruined}}
    teach(space, flags=INT8, ratio=0.5)
    for place in (cell(), cell("new")):
        teach(space, place, "run-2", **win)
        assert ask(space, place, INT8).try_first is first


@pytest.mark.parametrize(("baseline", "flags"), [((), INT8), (INT8, ("threads=1",))])
def test_a_finding_goes_stale_with_the_precision_recipes(space, monkeypatch, baseline, flags):
    place = cell(baseline_flags=baseline)
    teach(space, place, flags=flags)
    teach(space, cell("exact"))
    assert ask(space, place, flags).skip and mark_stale(space, "cpu", DEVICE) == []
    monkeypatch.setattr(registry, "RECIPES_VERSION", registry.RECIPES_VERSION + 1)
    assert ask(space, place, flags).retest and not ask(space, place, flags).skip
    [change] = mark_stale(space, "cpu", DEVICE)
    assert RECIPES in change.summary and ask(space, cell("exact")).skip
    assert teach(space, place, "run-2", flags=flags) == ["confirmed"]
    assert ask(space, place, flags).skip


def test_what_the_first_release_measured_of_a_precision_is_stale(space):
    for model in ("net", "b", "c"):
        teach(space, cell(model), flags=INT8)
    assert proposals(space)
    stored = [json.loads(finding.model_dump_json()) for finding in own(space)]
    for entry in stored:
        del entry["bound_to"]["versions"][RECIPES]
    write(space, *stored)
    assert ask(space, flags=INT8).retest and not proposals(space)
