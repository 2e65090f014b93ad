"""Findings that hold in a range of releases."""

import pytest

from sweep.errors import SweepError
from sweep.knowledge.learn import learn_range, mark_stale
from sweep.knowledge.records import Effect, Releases
from tests.knowledge.made import ask, own, teach, write
from tests.results.sample import DEVICE, NO_OPT, cell

RANGE = Releases(of="onnxruntime", first="1.9.0", last="1.26.0")
CRASH = {"status": "crashed", "verdict": None, "origin": "flag"}


def at(version, **more):
    return cell(device=DEVICE.replace(versions={"onnxruntime": version, "driver": "1", **more}))


@pytest.fixture
def bisected(space):
    return learn_range(space, at("1.32.0"), NO_OPT, Effect.FAILS, RANGE, "Seen.")


@pytest.mark.parametrize(
    ("version", "applies"),
    [
        ("1.8.1", False),
        ("1.9.0", True),
        ("1.10", True),
        ("1.26", True),
        ("1.26.1", False),
        ("x", False),
    ],
)
def test_it_applies_inside_its_range_alone_and_never_goes_stale(space, bisected, version, applies):
    assert mark_stale(space, "cpu", at(version).device) == []
    decision = ask(space, at(version))
    assert (decision.skip, decision.finding is not None) == (applies, applies)


def test_another_driver_still_calls_for_a_new_test(space, bisected):
    assert ask(space, at("1.10", driver="2")).retest


def test_a_trial_that_agrees_keeps_the_range_and_one_that_does_not_ends_it(space, bisected):
    teach(space, at("1.10"), forced=True, **CRASH)
    assert [finding.bound_to.releases for finding in own(space)] == [RANGE]
    assert teach(space, at("1.11"), "run-2", forced=True, ratio=1.0) == ["refuted"]
    assert not ask(space, at("1.12")).skip


def test_bisecting_again_adds_evidence(space, bisected):
    learn_range(space, at("1.31.0"), NO_OPT, Effect.FAILS, RANGE, "Seen again.")
    assert [len(finding.evidence) for finding in own(space)] == [2]


def test_a_range_of_no_versions_is_refused(space):
    write(space, {"bound_to": {"device": "", "releases": RANGE.model_dump() | {"last": "new"}}})
    with pytest.raises(SweepError, match=r"releases\.last"):
        ask(space)
