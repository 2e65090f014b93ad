from concurrent.futures import ThreadPoolExecutor

import pytest

from sweep.evaluate.placement import Placement
from sweep.knowledge.learn import mark_stale
from sweep.knowledge.store import read_findings
from sweep.workspace import Workspace
from tests.knowledge.made import NEW_RUNTIME, ask, learn, own, teach, write
from tests.results.sample import DEVICE, EMULATOR, NO_OPT, cell, timed, trial


def test_the_life_of_a_regression(space):
    assert teach(space) == ["confirmed"]
    [learned] = own(space)
    assert learned.id in ask(space).reason and ask(space).skip
    assert not ask(space, cell("another")).skip

    assert mark_stale(space, "cpu", DEVICE) == []
    assert mark_stale(space, "cpu", NEW_RUNTIME.replace(name="Chip 2")) == []
    assert mark_stale(space, "cpu", NEW_RUNTIME.replace(runtime="next")) == []
    [change] = mark_stale(space, "cpu", NEW_RUNTIME)
    assert "onnxruntime 1.24.4 -> 1.25.0" in change.summary
    later = cell(device=NEW_RUNTIME)
    assert ask(space, later).retest

    assert teach(space, later, "run-2", ratio=1.0) == ["refuted"]
    [same] = own(space)
    assert same.id == learned.id
    assert [event.status for event in same.evidence] == ["confirmed", "stale", "refuted"]
    assert not ask(space, later).skip and not ask(space, later).retest


def test_a_stale_finding_is_confirmed_anew_without_being_marked(space):
    teach(space)
    assert teach(space, cell(device=NEW_RUNTIME), "run-2") == ["confirmed"]
    assert len(own(space)) == 1 and ask(space, cell(device=NEW_RUNTIME)).skip


def test_a_verdict_seen_once_is_observed_and_prunes_nothing(space):
    assert teach(space, confirmed=False) == ["observed"]
    assert not ask(space).skip
    assert teach(space, run="run-2") == ["confirmed"]


def test_a_win_is_tried_first_and_its_repeats_write_nothing(space):
    assert teach(space, ratio=0.7) == ["confirmed"]
    assert ask(space).try_first
    assert teach(space, run="run-2", ratio=0.71) == []
    assert teach(space, run="run-3", ratio=1.0) == ["refuted"]
    assert not ask(space).try_first


@pytest.mark.parametrize(("ratio", "size"), [(0.9, "10.0% faster"), (0.25, "4.0x faster")])
def test_a_large_gain_is_told_as_a_factor(space, ratio, size):
    teach(space, ratio=ratio)
    assert size in own(space)[0].summary


def test_learning_twice_from_one_cell_changes_nothing(space):
    teach(space, forced=True)
    before = own(space)
    assert teach(space, forced=True) == [] and own(space) == before


@pytest.mark.parametrize(
    ("place", "fields"),
    [
        (cell(), {"ratio": 1.0}),
        (cell(), {"verdict": "inconclusive", "forced": True}),
        (cell(), {"hypothesis": "control", "flags": ()}),
        (cell(), {"status": "crashed", "confirmed": False}),
        (cell(void=True), {}),
        (cell(void=True), {"ratio": 1.0, "forced": True}),
        (cell(device=EMULATOR), {"emulated": True}),
        (cell(device=EMULATOR), {"emulated": True, "ratio": 1.0, "forced": True}),
        (cell(device=EMULATOR), {"emulated": True, "status": "no_op", "forced": True}),
        (cell(device=EMULATOR), {"emulated": True, "status": "timeout"}),
    ],
)
def test_a_run_that_learns_nothing_writes_nothing(space, place, fields):
    assert teach(space, place, **fields) == []
    assert list(space.root.iterdir()) == []


@pytest.mark.parametrize("fields", [{"ratio": 1.0}, {"ratio": 0.7}, {"status": "no_op"}])
def test_a_forced_trial_refutes_for_its_own_model_alone(space, fields):
    write(space, {})
    assert "refuted" in teach(space, forced=True, pruned_by="cpu-900", **fields)
    assert not ask(space).skip and ask(space).lifts_analyzer
    assert ask(space).try_first is (fields == {"ratio": 0.7})
    assert ask(space, cell("another")).skip
    assert own(space)[0].status == "reported"


def test_a_forced_trial_confirms_for_its_own_model_alone(space):
    write(space, {})
    teach(space, forced=True, pruned_by="cpu-900")
    assert [finding.status for finding in own(space)] == ["reported", "confirmed"]


def test_equalling_a_slow_trial_refutes_nothing(space):
    place = cell()
    twin = trial(place, "h_twin", NO_OPT, "no_op", same_as="h_no_opt", forced=True)
    learn(space, "run-1", place, [timed(place, forced=True), twin])
    assert [finding.status for finding in own(space)] == ["confirmed"]


@pytest.mark.parametrize(
    ("status", "effect"),
    [
        ("wrong_output", "wrong_output"),
        ("failed", "fails"),
        ("crashed", "fails"),
        ("timeout", "hangs"),
    ],
)
def test_a_fault_that_repeats_is_a_finding(space, status, effect):
    teach(space, cell(void=True), status=status, verdict=None, origin="flag")
    assert ask(space).skip and ask(space).finding.effect == effect
    assert not ask(space, cell(content="retrained")).skip
    assert not ask(space, cell(inputs="another file")).skip


def test_a_wrong_baseline_is_a_finding_that_prunes_nothing(space):
    place = cell()
    wrong = {"status": "wrong_output", "confirmed": True, "origin": "model"}
    trials = [
        trial(place, "baseline", culprits=("GeluFusionL2",), **wrong),
        trial(place, "h_inherits", ("threads=1",), **wrong),
        timed(place, "h_against_a_stand_in", ("threads=2",)),
    ]
    [change] = learn(space, "run-1", place, trials)
    assert "GeluFusionL2" in change.summary
    assert ask(space).finding is None and not ask(space, flags=()).skip
    assert teach(space, run="run-2", ratio=1.0) == ["refuted"]


def test_an_emulator_teaches_fallback_to_emulators_alone(space):
    place = cell(device=EMULATOR)
    split = Placement(partitions=9, fallback_ops={"FusedConv": 8})
    fields = {"status": "estimated", "emulated": True, "confirmed": False, "placement": split}
    assert teach(space, place, **fields) == ["observed"]
    assert teach(space, place, "run-2", **fields) == ["confirmed"]
    assert "emulated" in ask(space, place).reason and "8 FusedConv" in ask(space, place).reason
    assert ask(space).finding is None


def test_another_runtime_is_measured_anew_and_goes_stale_with_its_version(space):
    flags = ("runtime=next",)
    teach(space, flags=flags, versions={"onnxruntime": "1.30.0"})
    assert not ask(space, flags=flags).skip
    upgraded = DEVICE.replace(runtime="next", versions={"onnxruntime": "1.31.0"})
    assert [change.status for change in mark_stale(space, "cpu", upgraded)] == ["stale"]


def test_the_id_of_a_deleted_finding_is_not_used_again(space):
    teach(space)
    [first] = own(space)
    write(space)
    teach(space, run="run-2")
    assert own(space)[0].id != first.id


def test_learners_at_once_lose_nothing(space):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: teach(space, cell(f"m{number}")), range(12)))
    assert len(own(space)) == 12


def test_the_workspace_may_be_the_packaged_layer(space, monkeypatch):
    monkeypatch.setattr("sweep.knowledge.store.PACKAGED", space.root)
    write(space, {"flags": ["threads=1"]})
    teach(space)
    assert len(read_findings(space, "cpu")) == len(own(space)) == 2


def test_what_a_checkout_measured_stays_in_that_workspace(space, monkeypatch, tmp_path_factory):
    monkeypatch.setattr("sweep.knowledge.store.PACKAGED", space.root)
    write(space, {"flags": ["threads=1"]})
    teach(space)
    elsewhere = Workspace(tmp_path_factory.mktemp("elsewhere"))
    assert [finding.flags for finding in read_findings(elsewhere, "cpu")] == [("threads=1",)]
