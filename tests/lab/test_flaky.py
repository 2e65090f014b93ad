"""A passing condition never becomes a finding, and a flag's own fault still does."""

import itertools
import os
import random

import pytest

from sweep.evaluate import retry
from sweep.evaluate.candidate import Rejection
from sweep.evaluate.status import Origin, Status
from sweep.knowledge.store import read_layer
from sweep.workspace import Workspace
from tests.lab import rig
from tests.lab.snapdragon import KINDS, Snapdragon, is_timing, on_npu, with_threads

SEEDS = int(os.environ.get("SWEEP_TEST_SEEDS", "12"))
"""Raise it for a longer search."""
HYPOTHESES = """[baseline]
cpu = ["opt_level=disable"]
qnn_npu = ["opt_level=disable"]
[hypotheses]
h_session = ["threads=2"]
h_built = ["constant_folding"]
h_other = ["threads=3"]
[[models]]
source = "m.onnx"
"""


def sweep_with(chip, folder, **options):
    rig.negated(folder / "m.onnx")
    (folder / "c.toml").write_text(HYPOTHESES, encoding="utf-8")
    return chip.run(folder, (), catalog=folder / "c.toml", **options)


def confirmed(chip, folder):
    findings = read_layer(Workspace(folder), chip.target).findings
    return [(each.flags, each.effect) for each in findings if each.status == "confirmed"]


def statuses(results):
    return {trial.hypothesis: trial.status for trial in results.trials}


def assert_nothing_was_held_against_a_flag(chip, folder):
    assert chip.struck
    assert confirmed(chip, folder) == []
    chip.clear_up()
    clean = sweep_with(chip, folder, sessions=1)
    assert list(statuses(clean).values()) == ["timed"] * 5
    assert clean.cells[0].timing == "interleaved"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_whatever_strikes_no_harmless_flag_is_blamed(monkeypatch, tmp_path, seed):
    rng = random.Random(seed)
    chip = Snapdragon(monkeypatch, tmp_path, seed, rng.choice(["qnn_npu", "qnn_npu", "cpu"]))
    # The first spell outlasts the start of a few workers, so that something is struck.
    chip.strike(rng.choice(["restart", "flap", "crash", "hang", "kill"]), 20, rng.uniform(0, 20))
    for _ in range(rng.randint(0, 3)):
        chip.strike(rng.choice(KINDS), rng.choice([1, 2, 5, 20, 200]), rng.uniform(0, 60))
    sweep_with(chip, tmp_path)
    assert_nothing_was_held_against_a_flag(chip, tmp_path)


@pytest.mark.parametrize("kind", ["restart", "flap", "fallback", "garble", "kill"])
def test_a_spell_that_begins_with_a_flags_check_is_not_its_fault(chip, tmp_path, kind):
    chip.once(lambda _, job: with_threads(job, 2), lambda: chip.strike(kind, 20))
    sweep_with(chip, tmp_path, sessions=1)
    assert_nothing_was_held_against_a_flag(chip, tmp_path)


def test_a_run_waits_out_a_restart_and_loses_no_trial(chip, tmp_path):
    chip.once(lambda _, job: with_threads(job, 2), lambda: chip.strike("restart", 20))
    results = sweep_with(chip, tmp_path)
    assert "restart" in chip.struck
    assert set(statuses(results).values()) == {"timed"}
    assert results.cells[0].disturbed


def test_a_device_that_computes_wrongly_does_not_condemn_the_model(chip, tmp_path):
    chip.once(
        lambda _, job: "ep.context_enable" in job.get("config", ()),
        lambda: chip.strike("garble", 100),
    )
    sweep_with(chip, tmp_path, sessions=1)
    assert_nothing_was_held_against_a_flag(chip, tmp_path)


@pytest.mark.parametrize(
    ("harm", "effect"),
    [
        ("restart", "fails"),
        ("crash", "fails"),
        ("hang", "hangs"),
        ("garble", "wrong_output"),
        ("throttle", "slower"),
    ],
)
def test_a_harmful_flag_is_learned_and_then_skipped(chip, tmp_path, harm, effect):
    chip.harm = lambda job: harm if with_threads(job, 3) else None
    sweep_with(chip, tmp_path)
    assert confirmed(chip, tmp_path) == [(("threads=3",), effect)]
    planned = statuses(sweep_with(chip, tmp_path, dry_run=True))
    assert (planned["h_other"], planned["h_session"]) == ("skipped", "planned")


@pytest.mark.parametrize("period", range(2, 7))
def test_no_rhythm_of_faults_passes_for_a_flags_own(period):
    """The device fails every Nth session, whoever asks. The first has just failed."""
    failure, turns = Rejection(Status.FAILED, "Busy."), itertools.count(1)

    def works():
        return next(turns) % period != 0

    outcome, _ = retry.settle(failure, lambda: works() or failure, works, Origin.FLAG, 0)
    assert outcome is True or not outcome.confirmed


def test_chance_faults_far_apart_do_not_add_up(chip, tmp_path):
    loads = itertools.count()

    def every_fourth_session(operation, job):
        if operation == "load" and with_threads(job, 2) and next(loads) % 4 == 3:
            chip.strike("crash", 0.6)

    chip.before = every_fourth_session
    results = sweep_with(chip, tmp_path, sessions=20)
    assert chip.struck.count("crash") > 5
    assert len(rig.by_name(results)["h_session"].session_medians_ms) == 20
    assert results.cells[0].timing == "interleaved"


@pytest.mark.parametrize("when", [is_timing(3), lambda _, job: with_threads(job, 2)])
def test_a_device_that_is_lost_for_good_ends_the_cell_and_blames_nobody(chip, tmp_path, when):
    chip.once(when, lambda: chip.strike("restart", 3000))
    results = sweep_with(chip, tmp_path)
    assert "timed" not in statuses(results).values()
    assert not any(trial.confirmed for trial in results.trials)
    assert (results.trials[0].origin, results.champions, results.learned) == ("device", (), ())
    assert "SSR" in results.cells[0].error
    assert_nothing_was_held_against_a_flag(chip, tmp_path)


def test_a_restart_is_not_taken_for_a_neighbours_effect(chip, tmp_path):
    chip.once(lambda operation, _: operation == "time", lambda: chip.strike("restart", 20))
    assert sweep_with(chip, tmp_path, sessions=1).cells[0].timing == "interleaved"
    assert chip.struck


@pytest.mark.parametrize("kind", ["restart", "fallback", "kill"])
def test_a_device_that_is_down_when_it_is_probed_is_waited_for(chip, tmp_path, kind):
    chip.strike(kind, 20)
    assert set(statuses(sweep_with(chip, tmp_path, sessions=1)).values()) == {"timed"}
    assert kind in chip.struck


def test_a_device_that_comes_back_later_gets_the_cells_that_are_left(chip, tmp_path):
    models = [rig.dense(tmp_path / f"{name}.onnx") for name in "ab"]
    chip.latency_ms = lambda job: 10.0 if on_npu(job) else 1000.0
    chip.strike("restart", 60)
    options = {"targets": ["qnn_npu", "cpu"], "flags": "threads=2", "sessions": 1}
    first = chip.run(tmp_path, models, **options)
    seen = [(cell.model, cell.device.state) for cell in first.cells if cell.target == "qnn_npu"]
    assert seen == [("a", "absent"), ("b", "real")]
    resumed = chip.run(tmp_path, models, resume=True, **options)
    assert {trial.status for trial in resumed.trials} == {"timed"}


@pytest.mark.parametrize(
    "when", [lambda _, job: on_npu(job), lambda _, job: with_threads(job, 2), is_timing(3)]
)
def test_the_budget_binds_a_device_that_hangs(chip, tmp_path, when):
    chip.once(when, lambda: chip.strike("hang", 10**6))
    results = sweep_with(chip, tmp_path, budget="90s")
    assert "hang" in chip.struck
    assert chip.now_s <= 90.001
    assert results.cells[0].left_by_budget
    assert results.learned == ()
