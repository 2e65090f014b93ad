import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.results.records import Searched
from sweep.search.frontier import frontier
from sweep.search.leaderboard import Leaderboard
from sweep.search.repair import by_worth
from sweep.search.stages import next_round
from sweep.targets import TARGETS
from tests.search.world import DYNAMIC, W8A8, World, accuracy, even_layers

ONE, NO_SPIN = "threads=1", "session.intra_op.allow_spinning=0"


def kept(trial):
    return {flag.partition("=")[2] for flag in trial.flags if flag.startswith("quant.keep_")}


def test_the_fastest_recipe_within_the_limit_leads_and_small_levers_go_on_top():
    ratios = {DYNAMIC: 0.5, W8A8: 0.4, "precision=w4": 0.9, ONE: 0.9, NO_SPIN: 0.93, "opset=21": 1}
    losses = {DYNAMIC: 0.005, W8A8: 0.3, "precision=w4": 0.05}
    board = World(ratios, losses, limit="cosine=0.99").play()
    assert set(board.leader.flags) == {DYNAMIC, ONE, NO_SPIN}
    assert all(DYNAMIC in trial.flags for trial in board.trials if ONE in trial.flags)
    # It could not lead however accurate it were, so nothing is spent on it.
    assert [t.flags for t in board.trials if "precision=w4" in t.flags] == [("precision=w4",)]


def test_without_a_limit_only_exact_settings_lead_but_the_frontier_shows_the_rest():
    world = World({DYNAMIC: 0.5, ONE: 0.9, "gelu_approximation": 0.8}, {DYNAMIC: 0.005})
    board = world.play()
    assert board.leader.flags == (ONE,)
    assert (DYNAMIC,) in [trial.flags for trial in frontier(board)]


def test_options_are_tried_before_any_layer_is_kept():
    losses = {DYNAMIC: 0.015, "quant.smooth=0.5": 0.4}
    world = World({DYNAMIC: 0.5}, losses, even_layers([5, 1, 1]), "cosine=0.99")
    board = world.play()
    assert board.leader.flags == (DYNAMIC, "quant.smooth=0.5")
    assert not any(map(kept, board.trials))


def test_harm_is_weighed_against_time():
    layers = even_layers([40, 30, 25, 1, 1, 1, 1, 1], [50, 2, 2, 10, 10, 10, 10, 6])
    board = World({W8A8: 0.4}, {W8A8: 0.02}, layers, "cosine=0.99").play()
    assert kept(board.leader) == {"layer1", "layer2"}


def test_an_npu_keeps_layers_at_16_bits_and_never_in_float():
    world = World({W8A8: 0.5}, {W8A8: 0.02}, even_layers([9, 1, 1, 1]), "cosine=0.99")
    board = world.play(world.space(TARGETS["qnn_npu"]))
    assert "quant.keep_16bit=layer0" in board.leader.flags
    assert not any("keep_float" in flag for trial in board.trials for flag in trial.flags)


def test_what_cures_a_fallback_is_tried_first_and_stays_under_the_recipes():
    ratios = {W8A8: 0.5, "gelu_fusion": 0.7}
    world = World(ratios, {W8A8: 0.001}, limit="cosine=0.99", fallback={"gelu_fusion": "Erf"})
    board = world.play(world.space(TARGETS["qnn_npu"], operators=frozenset({"Erf"})))
    assert [t.flags for t in board.trials[1:3]] == [("gelu_fusion",), ("gelu_fusion", W8A8)]


def test_a_choice_that_the_held_out_samples_refuse_is_repaired_further():
    world = World({W8A8: 0.4}, {W8A8: 0.02}, even_layers([8, 4, 2] + [1] * 9), "cosine=0.99")
    first = world.play()
    refused = first.leader.replace(
        accuracy=accuracy(0.989, world.limits, held_out=True),
        search=first.leader.search.replace(upheld=False),
    )
    second = world.play(trials=[refused if t is first.leader else t for t in first.trials])
    assert kept(second.leader) > kept(refused)
    assert second.leader.ratio < 0.7


def test_samples_too_few_for_the_limit_end_the_trading():
    world = World({W8A8: 0.4, ONE: 0.9}, {W8A8: 0.001}, even_layers([1] * 9), "cosine=0.99")
    baseline, fast = world.trial("baseline", ()), world.trial("h", (W8A8,))
    fast = fast.replace(
        accuracy=fast.accuracy.replace(meets=False), search=Searched(ratio=0.4, upheld=False)
    )
    board = world.play(trials=[baseline, fast])
    assert [trial.flags for trial in board.trials[2:]] == [(ONE,)]
    assert board.leader.flags == (ONE,)


def test_a_mean_that_only_just_meets_the_limit_does_not_lead():
    world = World({W8A8: 0.4}, {W8A8: 0.00999}, limit="cosine=0.99")
    assert world.play().leader.flags == ()


def test_what_a_whole_search_settled_ends_the_next_one_unless_it_fails_now():
    ratios = {DYNAMIC: 0.5, W8A8: 0.6, ONE: 0.9, NO_SPIN: 1.2}
    world = World(ratios, {DYNAMIC: 0.005, W8A8: 0.001}, limit="cosine=0.99")
    best = world.play().leader.flags
    assert [t.flags for t in world.play(world.space(settled=best)).trials] == [(), best]
    world.losses[DYNAMIC] = 0.1
    assert world.play(world.space(settled=best)).leader.flags == (W8A8, ONE)


def test_a_known_win_goes_first():
    world = World({DYNAMIC: 0.5, W8A8: 0.4}, {DYNAMIC: 0.005, W8A8: 0.001}, limit="cosine=0.99")
    assert world.play(world.space(known=[(W8A8, ONE)])).trials[1].flags == (W8A8, ONE)


def test_in_a_preflight_nodes_on_the_cpu_count_before_cycles():
    world = World({W8A8: 1, DYNAMIC: 1}, {W8A8: 0, DYNAMIC: 0}, (), "cosine=0.9", 0, {W8A8: "Erf"})
    cycles = {(): 900, (W8A8,): 1000, (DYNAMIC,): 10}
    trials = (
        world.trial(str(count), flags).replace(status="estimated", cycles=count, ratio=None)
        for flags, count in cycles.items()
    )
    assert Leaderboard(tuple(trials), world.limits).leader.flags == (W8A8,)


W8A16, KEEP_A, KEEP_B = "precision=w8a16", "quant.keep_16bit=a", "quant.keep_16bit=b"


@pytest.mark.parametrize(
    ("baseline", "tried", "best"),
    [
        ((), [(W8A16,)], (W8A16,)),
        ((), [(W8A16,), (W8A8,)], (W8A8,)),
        ((), [(W8A16,), (W8A8, KEEP_A, KEEP_B), (W8A8, KEEP_A)], (W8A8, KEEP_A)),
        ((W8A16,), [(W8A8,)], (W8A8,)),
        ((W8A8,), [(W8A16,), ("opset=21",)], ()),
    ],
)
def test_a_preflight_without_estimates_takes_the_fewest_bits(baseline, tried, best):
    world = World({}, {}, (), "cosine=0.9")
    ran = world.trial("", ()).replace(status="estimated", ratio=None)
    trials = (ran.replace(hypothesis=f"h{i}", flags=flags) for i, flags in enumerate([(), *tried]))
    assert Leaderboard(tuple(trials), world.limits, baseline_flags=baseline).leader.flags == best


worlds = st.builds(
    lambda speed, loss, layers, small, noise, seed: World(
        {W8A8: speed, ONE: small[0], NO_SPIN: small[1], "opt_level=basic": small[2]},
        {W8A8: loss},
        even_layers(*zip(*layers, strict=True)),
        "cosine=0.99",
        noise,
        seed=seed,
    ),
    st.floats(0.3, 1.2),
    st.floats(0.001, 0.1),
    st.lists(st.tuples(st.floats(0.01, 100), st.floats(1, 3)), min_size=20, max_size=60),
    st.tuples(*[st.floats(0.8, 1.2)] * 3),
    st.sampled_from([0, 0.01]),
    st.integers(0, 99),
)


@given(worlds)
def test_a_search_ends_soon_within_the_limit_and_near_the_best(world):
    board = world.play()
    assert next_round(world.space(), board) is None
    assert len({trial.flags for trial in board.trials}) == len(board.trials) <= 20
    ratio, cosine = world.truth(board.leader.flags)
    assert cosine >= 0.99

    order = [f"quant.keep_float={layer.name}" for layer in by_worth(world.layers)]
    small = [flag for flag in (ONE, NO_SPIN, "opt_level=basic") if world.ratios[flag] < 1]
    options = [small, *([W8A8, *order[:count], *small] for count in range(len(order)))]
    best = min(ratio for ratio, cosine in map(world.truth, options) if cosine >= 0.9901)
    assert ratio <= best * 1.12


@given(worlds, st.integers(0, 12))
def test_a_search_that_is_resumed_takes_the_same_way(world, rounds):
    assert world.play(trials=world.play(rounds=rounds).trials) == world.play()


@given(worlds)
def test_nothing_on_the_frontier_is_both_slower_and_less_accurate_than_another(world):
    rows = frontier(world.play())
    for slow in rows[1:]:
        faster = (t for t in rows if t.ratio < slow.ratio)
        assert all(t.accuracy.cosine < slow.accuracy.cosine for t in faster if slow.flags)


def test_an_accurate_recipe_whose_gain_was_not_upheld_is_not_repaired():
    world = World({DYNAMIC: 0.9}, {DYNAMIC: 0.0001}, even_layers([1] * 9), "cosine=0.99")
    refused = world.trial("h", (DYNAMIC,)).replace(search=Searched(ratio=0.9, upheld=False))
    assert len(world.play(trials=[world.trial("baseline", ()), refused]).trials) == 2


def test_a_baseline_scored_on_too_few_samples_does_not_end_the_trading():
    world = World({W8A8: 0.4}, {W8A8: 0.001}, limit="cosine=0.99")
    baseline = world.trial("baseline", ())
    hurried = baseline.replace(accuracy=baseline.accuracy.replace(meets=False))
    assert world.play(trials=[hurried]).leader.flags == (W8A8,)
