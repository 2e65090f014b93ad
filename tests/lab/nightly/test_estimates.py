"""Nights on an emulator, where the compiler's figures stand in for times."""

import pytest

from tests.lab.nightly.lab import FAST
from tests.results.sample import EMULATOR


@pytest.fixture
def preflight(lab):
    lab.device = EMULATOR
    return lab


def test_more_cycles_after_an_upgrade_raise_an_alarm_until_they_are_accepted(preflight):
    lab = preflight
    lab.model(10)
    assert (lab.night(), lab.night()) == (0, 0)
    lab.device, lab.slowdown = EMULATOR.replace(versions={"onnxruntime": "1.26.0"}), 1.19
    for _ in range(2):
        assert (lab.night(), lab.said(), lab.extra_runs) == (3, [("baseline", "cycles")], 0)
    summary = lab.alarms[0]["summary"]
    assert "+19.0%, 11,900,000 instead of 10,000,000" in summary
    assert "estimate" in summary and "onnxruntime 1.24.4 -> 1.26.0" in summary
    assert "`sweep bisect net.onnx --package onnxruntime --from 1.24.4 --to 1.26.0 " in summary
    assert "11,900,000 cycles" in lab.cli("accept")[1]
    assert lab.night() == 0


def test_cycles_that_creep_are_caught_by_the_standard(preflight):
    statuses = []
    for ms in (10, 10.2, 10.4, 10.6):
        preflight.model(ms)
        statuses.append(preflight.night())
    assert statuses == [0, 0, 0, 3]
    assert "sweep bisect" not in preflight.alarms[0]["summary"]


@pytest.mark.parametrize(
    ("ms", "placement", "kinds"),
    [
        (8, {"fallback_ops": {"Erf": 2}}, ["fallback"]),
        (10, {"fallback_ops": {"Erf": 1}, "partitions": 2}, ["fallback"]),
        (10, {"fallback_ops": {"Tanh": 1}}, []),
        (12, {}, []),  # The node has come over from the CPU, with its cycles.
    ],
)
def test_placement_comes_before_cycles(preflight, ms, placement, kinds):
    preflight.model(10, placement={"fallback_ops": {"Erf": 1}})
    preflight.night()
    preflight.model(ms, placement=placement)
    assert preflight.night() == 3 * bool(kinds)
    assert preflight.said() == [("baseline", kind) for kind in kinds]


@pytest.mark.parametrize("gains", [{FAST: 0.6}, {}], ids=["still tried", "no longer tried"])
def test_the_standards_champion_is_watched(preflight, gains):
    preflight.model(10, gains={FAST: 0.5})
    preflight.night()
    preflight.model(10, gains=gains)
    assert (preflight.night(), preflight.said()) == (3, [("champion", "cycles")])


def test_a_standard_outlives_its_runner(preflight, monkeypatch):
    preflight.model(10)
    for runner, slowdown, status in (
        ("runner-1", 1, 0),
        ("runner-2", 1.1, 3),
        ("runner-3", 1.1, 3),
    ):
        monkeypatch.setattr("platform.node", lambda name=runner: name)
        preflight.slowdown = slowdown
        assert preflight.night() == status
    monkeypatch.setattr("platform.node", lambda: "runner-4")
    assert (preflight.cli("accept")[0], preflight.night()) == (0, 0)
