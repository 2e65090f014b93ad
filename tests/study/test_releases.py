"""The strategy of `bisect`, on releases that are made up."""

import math
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.evaluate.candidate import Estimate, Facts, Rejection
from sweep.evaluate.placement import Placement
from sweep.evaluate.status import Origin, Status
from sweep.evaluate.timing.readings import Figures, Measurement, Reading
from sweep.stats import Verdict
from sweep.study.journal import Journal
from sweep.study.loop import study
from sweep.study.observations import Check, Observation
from sweep.study.strategies.releases import Question, answer, bisection
from tests.study.world import World

FLAG = "gelu_fusion"
BAD = {
    "fails": {"fault": Status.CRASHED},
    "wrong_output": {"fault": Status.WRONG_OUTPUT},
    "fallback": {"on_cpu": 2, "cycles": 50},
    "cycles": {"cycles": 119},
    "slower": {"ms": 1.3},
}
MISSING = {"missing": True}


def observe(releases, request, journal, _asked):
    if isinstance(request, Check):
        name, flags = request.configuration.name, request.configuration.flags
        own = releases[int(name.split()[0])]
        own = {} if own.get("needs") and own["needs"] not in flags else own
        if own.get("missing") or own.get("fault"):
            origin = Origin.FLAG if own.get("fault") else None
            status = own.get("fault", Status.UNAVAILABLE)
            return Observation(request, Rejection(status, "No.", origin=origin))
        placement = Placement(partitions=1, fallback_ops={"Erf": own.get("on_cpu", 0)})
        facts = Facts(placement=placement, output_error=own.get("error", 0.002))
        estimate = Estimate(own.get("cycles", 100), 1, 1, 1)
        found = replace(World({}).candidate(name, flags), facts=facts, estimate=estimate)
        return Observation(request, found)
    (name,) = request.names
    ratio = releases[int(name)].get("ms", 1) / releases[int(request.against)].get("ms", 1)
    verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
    verdict = Verdict.SAME if abs(ratio - 1) < 0.03 else verdict
    figures = Figures(Status.TIMED, ratio=ratio, verdict=verdict)
    return Observation(request, Measurement({name: Reading(figures)}))


def bisect(releases, **more):
    question = Question({str(n): f"runtime=r{n}" for n in range(len(releases))}, **more)
    strategy, observer = partial(bisection, question), partial(observe, releases)
    *_, journal = study(strategy, Journal(), observer, lambda *_: math.inf)
    return answer(question, journal), journal


@given(st.sampled_from(list(BAD)), st.booleans(), st.data())
def test_it_names_the_neighbours_in_logarithmic_steps(kind, worse, data):
    count = data.draw(st.integers(2, 70))
    first = data.draw(st.integers(1, count - 1))
    missing = data.draw(st.sets(st.integers(0, count - 1), max_size=4))
    releases = [
        MISSING if n in missing else BAD[kind] if (n >= first) == worse else {}
        for n in range(count)
    ]
    found, journal = bisect(releases)
    before = [str(n) for n in range(first) if n not in missing]
    after = [str(n) for n in range(first, count) if n not in missing]
    if before and after:
        assert (found.kind, found.worse, found.pair) == (kind, worse, (before[-1], after[0]))
        assert not found.gradual
    else:
        assert (found.kind, found.pair) == (None, None)
    assert len(journal.entries) <= 2 + math.ceil(math.log2(count)) + len(missing)


def test_a_release_that_crashes_says_nothing_of_wrong_outputs():
    found, _ = bisect([{}, {}, BAD["fails"], BAD["wrong_output"], BAD["wrong_output"]])
    assert (found.kind, found.pair) == ("wrong_output", ("1", "3"))


def test_a_slowdown_that_no_one_release_makes_is_not_blamed_on_one():
    found, _ = bisect([{"ms": 1.02**n} for n in range(9)])
    assert (found.kind, found.gradual) == ("slower", True)


def test_a_preflight_times_nothing():
    found, journal = bisect([{}, BAD["slower"]], timed=False)
    assert (found.kind, journal.measurements) == (None, [])


def test_an_inexact_devices_first_release_may_be_the_wrong_one():
    found, _ = bisect([{"error": 0.3}, {"error": 0.3}, {}, {}], tolerance=0.02)
    assert (found.kind, found.worse, found.pair) == ("wrong_output", False, ("1", "2"))


@pytest.mark.parametrize("kind", ["fails", "wrong_output", "fallback"])
@pytest.mark.parametrize("needs", [FLAG, None])
def test_flags_are_blamed_only_if_the_release_is_right_without_them(kind, needs):
    found, _ = bisect([{}, BAD[kind] | {"needs": needs}], flags=(FLAG,))
    assert found.of_flags is bool(needs)
