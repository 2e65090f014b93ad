"""Error rates and coverage, on seeded simulations of unkind machines."""

import math

import numpy as np
import pytest

from scripts.bench.power import Machine
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.timing.session import Session, Timing
from sweep.evaluate.timing.verdicts import measure

ROUNDS = 25


def machine(rng, truths, *, offset=0.018, drift=0.0, throttle=False, tails=False, noisy=None):
    """Sessions in which each process has its own offset, and the clock changes under all."""

    def time_session(names, _short):
        arms = ["baseline", "control", *names]
        slots = rng.permuted(np.tile(np.arange(len(arms)), (ROUNDS, 1)), axis=1)
        when = (np.arange(ROUNDS)[:, None] + slots / len(arms)) / ROUNDS
        clock = drift * when + (0.7 * (when > rng.random()) if throttle else 0)
        noise = rng.standard_t(2, when.shape) * 0.03 if tails else rng.normal(0, 0.01, when.shape)
        offsets = [rng.normal(0, offset * (noisy or {}).get(arm, 1)) for arm in arms]
        blocks = np.exp(clock + noise + offsets) * [truths.get(arm, 1.0) for arm in arms]
        timings = {arm: Timing(blocks=blocks[:, [i]].tolist()) for i, arm in enumerate(arms)}
        return [Session(timings)]

    return time_session


def cells(count, truths, **conditions):
    rng = np.random.default_rng(0)
    names = [name for name in truths if name != "control"]
    return [measure(names, machine(rng, truths, **conditions), Protocol()) for _ in range(count)]


CONDITIONS = {
    "quiet": {},
    "drift": {"drift": 0.5},
    "throttling": {"throttle": True},
    "heavy tails": {"tails": True},
    "large offsets": {"offset": 0.08},
}


@pytest.mark.parametrize("conditions", CONDITIONS.values(), ids=CONDITIONS)
def test_identical_arms_are_rarely_different_and_intervals_hold_the_truth(conditions):
    found = [outcome.judgements["h"] for outcome in cells(300, {"h": 1.0}, **conditions)]
    assert np.mean([each.verdict in ("faster", "slower") for each in found]) <= 0.01
    assert np.mean([each.ci[0] <= 1 <= each.ci[1] for each in found]) >= 0.92


def test_many_trials_do_not_multiply_false_verdicts():
    truths = {f"h{index}": 1.0 for index in range(10)}
    outcomes = cells(100, truths, offset=0.04, noisy={"h0": 4})
    wrong = [
        any(j.verdict in ("faster", "slower") for j in o.judgements.values()) for o in outcomes
    ]
    assert sum(wrong) <= 1


@pytest.mark.parametrize(("truth", "verdict"), [(1.05, "slower"), (0.95, "faster")])
def test_five_percent_is_found(truth, verdict):
    found = [outcome.judgements["h"] for outcome in cells(300, {"h": truth})]
    assert np.mean([each.verdict == verdict for each in found]) >= 0.9
    assert np.mean([each.ci[0] <= truth <= each.ci[1] for each in found]) >= 0.92


def test_only_promising_trials_get_more_sessions_and_a_difference_always_does():
    (outcome,) = cells(1, {"same": 1.0, "far": 2.0}, offset=0.001)
    assert {name: len(outcome.series[name].timings) for name in ("same", "far")} == {
        "same": 3,
        "far": 5,
    }
    assert outcome.judgements["same"].verdict == "same"
    assert math.isclose(outcome.judgements["far"].ratio, 2, rel_tol=0.01)


def test_nothing_is_different_without_time_for_fresh_sessions():
    sessions = machine(np.random.default_rng(0), {"h": 2.0})
    outcome = measure(["h"], sessions, Protocol(), wants_more=lambda _: False)
    assert outcome.judgements["h"].verdict == "inconclusive"


def test_a_control_that_differs_voids_the_cell():
    (outcome,) = cells(1, {"control": 1.2, "h": 0.5})
    assert "control" in outcome.void
    assert {found.verdict for found in outcome.judgements.values()} == {"inconclusive"}


def simulated(count, truths, protocol, **machine):
    rng = np.random.default_rng(0)
    return [Machine(**machine).cell(truths, protocol, rng) for _ in range(count)]


AUTO = Protocol(iterations="auto")


@pytest.mark.parametrize("conditions", CONDITIONS.values(), ids=CONDITIONS)
def test_looking_after_every_batch_keeps_false_verdicts_rare(conditions):
    rng = np.random.default_rng(0)
    sessions = machine(rng, {}, **conditions)
    found = [measure(["h"], sessions, AUTO).judgements["h"] for _ in range(200)]
    assert np.mean([each.verdict in ("faster", "slower") for each in found]) <= 0.01
    assert np.mean([each.ci[0] <= 1 <= each.ci[1] for each in found]) >= 0.92


def test_auto_settles_a_cell_in_about_a_fifth_of_the_time():
    truths = {"gain": 0.95} | {f"h{index}": 1.0 for index in range(9)}
    fixed, auto = (simulated(20, truths, protocol) for protocol in (Protocol(), AUTO))
    assert sum(seconds for _, seconds in auto) < sum(seconds for _, seconds in fixed) / 5
    verdicts = np.array([[o.judgements[name].verdict for name in truths] for o, _ in auto])
    assert np.mean(verdicts[:, 0] == "faster") >= 0.9
    assert np.mean(verdicts[:, 1:] == "same") >= 0.75


def test_a_factor_of_two_needs_four_sessions_of_a_few_rounds():
    timed = [outcome for outcome, _ in simulated(50, {"h": 0.5}, AUTO, run_ms=15)]
    assert {outcome.judgements["h"].verdict for outcome in timed} == {"faster"}
    assert np.median([len(outcome.sessions) for outcome in timed]) == 4
    assert np.median([len(t.blocks) for o in timed for t in o.series["h"].timings]) == 5


@pytest.mark.parametrize(("run_ms", "cheap"), [(1, True), (30, False)])
def test_a_close_call_gets_more_sessions_only_where_they_are_cheap(run_ms, cheap):
    timed = [outcome for outcome, _ in simulated(60, {"h": 1.0}, Protocol(), run_ms=run_ms)]
    assert (np.mean([o.judgements["h"].verdict == "same" for o in timed]) > 0.5) == cheap
    assert (np.median([len(o.series["h"].timings) for o in timed]) > 3) == cheap
