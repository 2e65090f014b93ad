"""Many quick cells share rewrites of the knowledge, and none of what they teach is lost."""

import pytest

from sweep.evaluate.protocol import Protocol
from sweep.knowledge import store
from sweep.lab import recorder
from sweep.results.cells import CellResult
from sweep.results.store import read_results
from tests.knowledge.made import own
from tests.results.sample import cell, timed


@pytest.fixture
def busy(space, monkeypatch):
    """A recorder that has been given 60 cells of 40 graphs, and the rewrites that it made."""
    rewrites, write = [], store._write
    monkeypatch.setattr(store, "_write", lambda *given: rewrites.append(write(*given)))
    monkeypatch.setattr(recorder, "_CHORES_SHARE", 1e-9)
    made = recorder.Recorder(space, recorder.new_results("run", Protocol()))
    made.start()
    for index in range(60):
        place = cell(f"m{index}", fingerprint=f"graph-{min(index, 39)}")
        made.add(CellResult(cell=place, trials=(timed(place, "baseline", (), 1.0), timed(place))))
    return made, rewrites


@pytest.mark.parametrize("ending", ["finish", "flush"])
def test_a_run_learns_it_all_by_its_end(space, busy, ending):
    made, rewrites = busy
    getattr(made, ending)()
    assert len(rewrites) == 22
    assert len({finding.scope.fingerprint for finding in own(space)}) == len(own(space)) == 40
    assert len(read_results(made.folder).learned) == 40


def test_what_a_kill_left_unlearned_is_learned_on_resuming(space, busy):
    stored = read_results(busy[0].folder)
    assert (len(stored.cells), len(own(space))) == (60, 21)
    resumed = recorder.Recorder(space, stored)
    resumed.start()
    resumed.finish()
    assert len(own(space)) == 40
