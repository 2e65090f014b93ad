"""A device that does not take several sessions at once, played by real workers."""

from dataclasses import replace

import pytest

from sweep.graph.load import read_graph
from sweep.models.inputs import make_inputs
from sweep.protocol import Protocol
from sweep.timing.session import Arm
from sweep.timing.timer import Timer, heat_size, neighbour_effect
from sweep.worker.job import Job
from tests.runner import rig

PROTOCOL = Protocol(iterations=10, warmup=1)


@pytest.fixture
def arm(tmp_path):
    model = rig.dense(tmp_path / "m.onnx")
    make_inputs(read_graph(model)).save(tmp_path / "inputs.npz")
    return Arm("baseline", Job(model, tmp_path / "inputs.npz", threads=1), tmp_path / "log")


def timer(arm, names):
    trials = {name: replace(arm, name=name) for name in names}
    return Timer((arm, replace(arm, name="control")), trials, PROTOCOL)


def test_heats_fit_in_memory(arm):
    big = [replace(arm, memory_bytes=100)]
    assert [heat_size(big, free) for free in (300, 500, 1000, 10**6)] == [0, 1, 5, 12]


def test_heats_are_halved_where_a_session_cannot_be_created(arm, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, how="memory", at="load", crowd=[str(tmp_path), 3])
    crowded = timer(arm, ["a", "b"])
    sessions = crowded.session(["a", "b"], False)
    assert sorted(sorted(session.timings) for session in sessions) == [
        ["a", "baseline", "control"],
        ["b", "baseline", "control"],
    ]
    assert not crowded.faults
    assert not crowded.alternating


def test_sessions_alternate_where_a_neighbour_breaks_them(arm, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, how="kill", at="run", crowd=[str(tmp_path), 1])
    assert "fails beside" in neighbour_effect(arm, PROTOCOL)
    crowded = timer(arm, ["a"])
    (session,) = crowded.session(["a"], False)
    assert crowded.alternating
    assert not crowded.faults
    assert [len(timing.samples_ms) for timing in session.timings.values()] == [10] * 3


def test_a_neighbour_that_slows_a_session_is_noticed(arm, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, how="crawl", at="run", crowd=[str(tmp_path), 1])
    assert "changes another's latency" in neighbour_effect(arm, PROTOCOL)
