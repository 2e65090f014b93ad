"""Wrong outputs, missed limits, champions, and alarms that outlive a stopped night."""

import pytest

from tests.lab.nightly.lab import FAST, INT8

SLOWER = [("baseline", "slower")]


@pytest.mark.parametrize(("fault", "kind"), [("wrong", "wrong_output"), ("misses", "missed_limit")])
def test_a_bad_baseline_gives_4_every_night_and_before_3(lab, fault, kind):
    lab.model(10, **{fault: "baseline"})
    assert (lab.night(), lab.said()) == (4, [("baseline", kind)])
    text = (lab.run / "summary.md").read_text(encoding="utf-8")
    assert ("needs attention" in text, text.count("\n- **")) == (True, 1)
    lab.model(20, **{fault: "baseline"})
    assert (lab.night(), lab.said()) == (4, [("baseline", kind), *SLOWER])


def test_a_baseline_that_ran_and_now_needs_a_stand_in_gives_3(lab):
    lab.model(10)
    lab.night()
    lab.model(10, fails="baseline")
    assert (lab.night(), lab.said()) == (3, [("baseline", "fails")])


@pytest.mark.parametrize("flag", [FAST, INT8])
def test_a_champion_that_loses_its_gain_gives_3(lab, flag):
    lab.model(10, gains={flag: 0.5})
    lab.night()
    lab.model(10, gains={flag: 0.75})
    assert (lab.night(), lab.said()) == (3, [("champion", "slower")])
    assert lab.alarms[0]["ratio"] == 1.5


def test_a_champion_that_another_replaces_is_no_slowdown(lab):
    lab.model(10, gains={FAST: 0.5})
    lab.night()
    lab.model(10, gains={FAST: 1, "threads=3": 0.5})
    assert lab.night() == 0


@pytest.mark.parametrize(
    ("fault", "kind", "status"),
    [("wrong", "wrong_output", 4), ("misses", "missed_limit", 4), ("fails", "fails", 3)],
)
def test_a_shipped_champion_that_goes_bad_is_told_until_accepted(lab, fault, kind, status):
    gains = {FAST: 0.6, INT8: 0.3}
    lab.model(10, gains=gains)
    lab.night()
    lab.model(10, gains=gains, **{fault: INT8})
    assert (lab.night(), lab.said()) == (status, [("champion", kind)])
    assert INT8 in lab.alarms[0]["summary"]
    lab.model(10, gains={FAST: 0.6}, **{fault: INT8})  # No longer tried, as once it is learned.
    assert (lab.night(), lab.said()[0]) == (status, ("champion", kind))
    assert lab.cli("accept")[0] == 0
    assert lab.night() == 0


@pytest.fixture
def stopped(lab):
    """The night stopped at `b`, after `a` had lost again a gain that it had on its standard."""
    lab.model(10, "a")
    lab.model(10, "b")
    lab.night()
    lab.model(5, "a")
    assert lab.night() == 0
    lab.model(10, "a")
    lab.stop_at = "b"
    assert lab.night() == 130
    return lab


@pytest.mark.parametrize("options", [(), ("--budget", "0.000001s")])
def test_the_next_finished_night_tells_a_stopped_nights_alarm_once(stopped, options):
    assert (stopped.night(*options), stopped.said()) == (3, SLOWER)
    assert stopped.alarms[0]["found_by"] < stopped.run.name
    assert stopped.night() == 0


def test_a_resumed_night_tells_its_alarm_once(stopped, monkeypatch):
    monkeypatch.setattr("sweep.lab.resume._require_unchanged", lambda *_: None)
    assert (stopped.night("--resume"), stopped.said()) == (3, SLOWER)
    assert stopped.alarms[0]["found_by"] is None
    assert stopped.night() == 0


def test_an_alarm_waits_through_other_cells_nights_and_more_stops(stopped):
    assert stopped.night("-m", "b") == 0
    stopped.stop_at = "b"  # `a` has waited longer, and goes first.
    assert stopped.night() == 130
    assert (stopped.night(), stopped.said()) == (3, SLOWER)


def test_a_night_that_stops_before_its_summary_has_told_nothing(stopped, monkeypatch):
    def stop(_results):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("sweep.lab.nightly.night.summary", stop)
        assert stopped.night() == 130
    assert (stopped.night(), stopped.said()) == (3, SLOWER)
