"""A device that does not take several sessions at once."""

from dataclasses import replace

import pytest

from sweep.device.job import Job
from sweep.device.supervisor import Worker
from sweep.evaluate.candidate import Candidate, Hypothesis
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.setup import Setup
from sweep.evaluate.timing.meter import Stopwatch, with_confirmation
from sweep.evaluate.timing.session import Session, Timing
from sweep.evaluate.timing.timer import Timer, group_size, neighbour_effect
from sweep.graph.load import read_graph
from sweep.targets import CPU
from sweep.targets.detect import detect
from sweep.workload.inputs import make_inputs
from tests.lab import rig

PROTOCOL = Protocol(iterations=10, warmup=1)


@pytest.fixture
def baseline(tmp_path):
    model = rig.dense(tmp_path / "m.onnx")
    make_inputs(read_graph(model)).save(tmp_path / "inputs.npz")
    job = Job(model, tmp_path / "inputs.npz", threads=1)
    return Candidate(Hypothesis("baseline"), job, job, detect(CPU), tmp_path / "log")


def timer(baseline, names):
    trials = {name: replace(baseline, hypothesis=Hypothesis(name)) for name in names}
    return Timer((baseline, replace(baseline, hypothesis=Hypothesis("control"))), trials, PROTOCOL)


def test_groups_fit_in_memory(baseline):
    big = [replace(baseline, memory_bytes=100)]
    assert [group_size(big, free) for free in (300, 500, 1000, 10**6)] == [0, 1, 5, 12]


def test_groups_are_halved_where_a_session_cannot_be_created(cpu, baseline, monkeypatch):
    alive = set()
    monkeypatch.setattr(Worker, "__enter__", lambda worker: alive.add(worker) or worker)
    monkeypatch.setattr(Worker, "close", lambda worker: alive.discard(worker))
    cpu.harm = lambda _job: "restart" if len(alive) > 3 else None
    crowded = timer(baseline, ["a", "b"])
    sessions = crowded.session(["a", "b"], False)
    assert sorted(sorted(session.timings) for session in sessions) == [
        ["a", "baseline", "control"],
        ["b", "baseline", "control"],
    ]
    assert not crowded.failures
    assert not crowded.alternating


def test_sessions_alternate_where_a_neighbour_breaks_them(baseline, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, how="kill", at="run", crowd=[str(tmp_path), 1])
    assert "fails beside" in neighbour_effect(baseline, PROTOCOL)
    crowded = timer(baseline, ["a"])
    (session,) = crowded.session(["a"], False)
    assert crowded.alternating
    assert not crowded.failures
    assert [len(timing.samples_ms) for timing in session.timings.values()] == [10] * 3


def test_a_neighbour_that_slows_a_session_is_noticed(baseline, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, how="crawl", at="run", crowd=[str(tmp_path), 1])
    assert "changes another's latency" in neighbour_effect(baseline, PROTOCOL)


@pytest.mark.parametrize(("control_ms", "gains"), [(10, True), (13, False)])
def test_a_trial_that_is_timed_alone_answers_to_its_own_control(
    baseline, tmp_path, monkeypatch, control_ms, gains
):
    def session(timer, names, _short):
        times = {"baseline": 10, "control": control_ms if timer.alternating else 10}
        times |= dict.fromkeys(names, 5)
        return [Session({name: Timing(blocks=[[ms]]) for name, ms in times.items()})]

    monkeypatch.setattr(Timer, "session", session)
    connection = replace(baseline.connection, target=replace(CPU, device_wide_options=("mode",)))
    baseline = replace(baseline, connection=connection)
    job = replace(baseline.job, provider_options={"mode": "burst"})
    burst = replace(baseline, hypothesis=Hypothesis("burst"), job=job)
    stopwatch = Stopwatch(Setup(None, connection, (), PROTOCOL, tmp_path))
    found = stopwatch.compare(baseline, [burst], False, lambda: None)
    found = with_confirmation(found, "burst", None, PROTOCOL.threshold)
    assert (found.readings["burst"].gains, found.void) == (gains, not gains)
