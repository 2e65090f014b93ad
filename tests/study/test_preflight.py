"""A search that has a compiler's estimate in place of a device."""

from dataclasses import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.evaluate.accuracy.limits import parse_limits
from sweep.evaluate.accuracy.running import Scores
from sweep.evaluate.accuracy.simulated import as_on_device, follows
from sweep.evaluate.estimate import in_milliseconds
from sweep.study.observations import CheckOnDevice
from sweep.study.select import Ranking
from sweep.targets.qnn_npu import QNN_NPU, RATES
from sweep.transform.flags.parse import combine
from tests.study.world import W8A8, World, even_layers

W8A16 = "precision=w8a16"


def preflight(cycles, **more):
    flags = dict.fromkeys((flag for each in cycles for flag in each), 1)
    return World(flags, limit="cosine=0.9", cycles=cycles, **more)


def ranking(world):
    return Ranking(world.journal().passed, world.rules)


@pytest.mark.parametrize(("quantized", "leader"), [(8_000_000, ()), (4_000_000, (W8A16,))])
def test_a_few_cycles_less_do_not_make_a_quantized_model_faster(quantized, leader):
    assert ranking(preflight({(): 10_000_000, (W8A16,): quantized})).recommended.flags == leader


@pytest.mark.parametrize(("on_cpu_ms", "leader"), [(0.01, (W8A16,)), (5, (W8A8,))])
def test_a_node_on_the_cpu_costs_what_it_takes_there(on_cpu_ms, leader):
    cycles = {(): 9_000_000, (W8A8,): 2_000_000, (W8A16,): 1_000_000}
    world = preflight(cycles, fallback={W8A8: "Erf"}, on_cpu_ms=on_cpu_ms)
    assert ranking(world).recommended.flags == leader


def test_the_shortlist_has_what_the_estimate_cannot_tell_apart_and_is_accurate():
    cycles = {(): 9_000_000, (W8A16,): 3_000_000, (W8A8,): 2_000_000}
    assert [e.flags for e in ranking(preflight(cycles)).shortlist] == [(), (W8A8,), (W8A16,)]
    far_apart = preflight(cycles | {(W8A8,): 500_000})
    assert [e.flags for e in ranking(far_apart).shortlist] == [(), (W8A8,)]
    lossy = preflight(cycles, losses={W8A8: 0.15})
    assert [e.flags for e in ranking(lossy).shortlist] == [(), (W8A16,)]


def test_a_device_that_times_leaves_no_shortlist():
    assert ranking(World({W8A8: 0.5, W8A16: 0.51}, limit="cosine=0.9")).shortlist == []


def test_only_what_may_ship_runs_on_the_emulator_and_one_that_is_wrong_there_does_not():
    cycles = {(): 90_000_000, (W8A16,): 9_000_000, (W8A8,): 1_000_000}

    def emulated(world):
        requests = (each.request for each in world.journal().observations)
        return [request.name for request in requests if isinstance(request, CheckOnDevice)]

    assert emulated(preflight(cycles)) == [W8A8]
    wrong = preflight(cycles, wrong_on_device=[(W8A8,)])
    assert (emulated(wrong), ranking(wrong).recommended.flags) == ([W8A8, W8A16], (W8A16,))


@given(st.integers(1, 10**9), st.booleans(), st.integers(1, 9), st.floats(0.01, 100))
def test_crossings_and_nodes_on_the_cpu_only_ever_add_time(cycles, quantized, partitions, on_cpu):
    usual = in_milliseconds(RATES, cycles, quantized, partitions)
    assert usual.low_ms < usual.rank_ms < usual.high_ms
    for more in (partitions + 1, 0), (partitions, on_cpu):
        worse = in_milliseconds(RATES, cycles, quantized, *more)
        assert min(worse.low_ms - usual.low_ms, worse.rank_ms - usual.rank_ms) > 0


def errors(*values):
    return Scores(tuple({("error", "y"): v, ("cosine", "y"): 1 - v * v / 2} for v in values))


def test_a_simulation_stands_for_a_device_only_if_that_loses_as_little():
    simulated = errors(0.1, 0.2, 0.3)
    assert follows(errors(0.11), simulated)
    assert not follows(errors(0.2), simulated)  # Though that is the simulation's own mean.
    assert follows(errors(0.15), simulated, parse_limits("error=0.5"))
    assert not follows(errors(0.15), simulated, parse_limits("error=0.3"))
    assert not follows(errors(float("inf")), simulated)


def test_what_a_device_loses_beyond_its_simulation_is_reported_and_what_it_gains_is_not():
    simulated = errors(0, 0, 0.01)
    assert as_on_device(errors(0.004), simulated).by_output("error")["y"] == pytest.approx(
        [0.004, 0.004, 0.014]
    )
    assert as_on_device(errors(0.05), errors(0.1, 0.2)) == errors(0.1, 0.2)


@pytest.mark.parametrize(("limit", "stands"), [("top1=0.9", True), ("top1=0.99", False)])
def test_a_strict_limit_on_answers_leaves_the_device_little_to_lose(limit, stands):
    simulated = Scores(tuple(row | {("top1", "y"): 1.0} for row in errors(0, 0, 0).rows))
    assert follows(errors(0.005), simulated, parse_limits(limit)) == stands


def test_a_recipe_that_ran_with_the_npus_rewrites_is_not_built_again_without_them():
    rewritten = [combine([recipe], QNN_NPU.own_rewrites[:2]) for recipe in (W8A16, W8A8)]
    world = preflight({(): 9_000_000, rewritten[0]: 1_000_000, rewritten[1]: 2_000_000})
    space = world.space(QNN_NPU, recipes=[*rewritten, (W8A16,), (W8A8,)], confined=True)
    tried = {entry.flags for entry in world.journal(space).passed}
    assert (set(rewritten) <= tried, (W8A8,) in tried) == (True, False)


def test_a_baseline_that_misses_the_limit_is_not_shortlisted():
    world = preflight({(): 9_000_000})
    world.held_out = {(): world.scored(0.5, held_out=True)}
    assert ranking(world).shortlist == []


@pytest.mark.parametrize(("fallback", "is_tried"), [({}, False), ({"nothing": "Erf"}, True)])
def test_no_other_opset_is_built_for_a_quantized_leader_that_is_all_on_the_npu(fallback, is_tried):
    cycles = {(): 9_000_000, (W8A16,): 1_000_000, ("opset=21", W8A16): 1_000_000}
    journal = preflight(cycles, fallback=fallback).journal()
    assert bool(journal.find(("opset=21", W8A16))) == is_tried


def test_a_rewrite_that_only_takes_work_away_is_not_left_out():
    whole = ("fold_scales", "split_heads", W8A16)
    cycles = {(): 9_000_000, (W8A16,): 2_000_000, whole: 1_000_000}
    world = preflight(cycles | dict.fromkeys(combinations(whole, 2), 2_000_000))
    space = world.space(QNN_NPU, recipes=[whole], confined=True)
    choices = replace(space.choices, sure=QNN_NPU.sure_rewrites)
    journal = world.journal(replace(space, choices=choices))
    assert journal.find(("fold_scales", W8A16)) and not journal.find(("split_heads", W8A16))


def test_a_repair_ends_once_keeping_fewer_layers_could_not_count():
    class Cycles(dict):
        def get(self, flags):
            return 9_000_000 if W8A8 not in flags else 1_000_000 + 100 * len(flags)

    layers = even_layers([0.5**n for n in range(1, 17)])
    world = preflight(Cycles({(W8A8,): 1}), losses={W8A8: 0.3}, layers=layers)
    entries = world.journal(world.space(QNN_NPU)).passed
    probes = [each for each in entries if "keep_16bit" in each.name]
    assert [ranking(world).is_accurate(each) for each in probes] == [True]


@pytest.mark.parametrize(("cycles", "is_repaired"), [(920_000, False), (800_000, True)])
def test_a_slight_lead_in_the_estimate_is_not_repaired(cycles, is_repaired):
    class Cycles(dict):
        def get(self, flags):
            return cycles if W8A8 in flags else 1_000_000 if flags else 9_000_000

    world = preflight(Cycles({(W8A16, W8A8): 1}), losses={W8A8: 0.3})
    names = world.journal(world.space(QNN_NPU)).entries
    assert any("quant." in name for name in names) == is_repaired
