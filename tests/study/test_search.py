from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.evaluate.accuracy.limits import Limit
from sweep.study.journal import Journal
from sweep.study.journal_file import JournalFile
from sweep.study.loop import Next
from sweep.study.observations import Confirm, Race
from sweep.study.select import Ranking, Rules
from sweep.study.strategies.repair import by_worth
from sweep.study.strategies.search import search
from sweep.targets import TARGETS
from sweep.transform.flags.parse import combine
from tests.study.world import DYNAMIC, W8A8, World, even_layers

ONE, NO_SPIN = "threads=1", "session.intra_op.allow_spinning=0"


def kept(trial):
    return {flag.partition("=")[2] for flag in trial.flags if flag.startswith("quant.keep_")}


def test_the_fastest_recipe_within_the_limit_leads_and_small_changes_go_on_top():
    ratios = {DYNAMIC: 0.5, W8A8: 0.4, "precision=w4": 0.9, ONE: 0.9, NO_SPIN: 0.93, "opset=21": 1}
    losses = {DYNAMIC: 0.005, W8A8: 0.3, "precision=w4": 0.05}
    board = World(ratios, losses, limit="cosine=0.99").play()
    assert set(board.leader.flags) == {DYNAMIC, ONE, NO_SPIN}
    assert DYNAMIC in next(trial.flags for trial in board.entries if ONE in trial.flags)
    # It could not lead however accurate it were, so nothing is spent on it.
    assert [t.flags for t in board.entries if "precision=w4" in t.flags] == [("precision=w4",)]


def test_without_a_limit_only_exact_settings_lead_but_the_frontier_shows_the_rest():
    world = World({DYNAMIC: 0.5, ONE: 0.9, "gelu_approximation": 0.8}, {DYNAMIC: 0.005})
    board = world.play()
    assert board.leader.flags == (ONE,)
    assert (DYNAMIC,) in [trial.flags for trial in board.frontier]


def test_options_are_tried_before_any_layer_is_kept():
    losses = {DYNAMIC: 0.015, "quant.smooth=0.5": 0.4}
    world = World({DYNAMIC: 0.5}, losses, even_layers([5, 1, 1]), "cosine=0.99")
    board = world.play()
    assert board.leader.flags == (DYNAMIC, "quant.smooth=0.5")
    assert not any(map(kept, board.entries))


def test_harm_is_weighed_against_time():
    layers = even_layers([40, 30, 25, 1, 1, 1, 1, 1], [50, 2, 2, 10, 10, 10, 10, 6])
    board = World({W8A8: 0.4}, {W8A8: 0.02}, layers, "cosine=0.99").play()
    assert kept(board.leader) == {"layer1", "layer2"}


def test_an_npu_keeps_layers_at_16_bits_and_never_in_float():
    world = World({W8A8: 0.5}, {W8A8: 0.02}, even_layers([9, 1, 1, 1]), "cosine=0.99")
    board = world.play(world.space(TARGETS["qnn_npu"]))
    assert "quant.keep_16bit=layer0" in board.leader.flags
    assert not any("keep_float" in flag for trial in board.entries for flag in trial.flags)


def test_what_cures_a_fallback_is_tried_first_and_stays_under_the_recipes():
    ratios = {W8A8: 0.5, "gelu_fusion": 0.7}
    world = World(ratios, {W8A8: 0.001}, limit="cosine=0.99", fallback={"gelu_fusion": "Erf"})
    board = world.play(world.space(TARGETS["qnn_npu"], operators=frozenset({"Erf"})))
    assert [t.flags for t in board.entries[1:3]] == [("gelu_fusion",), ("gelu_fusion", W8A8)]


def test_a_choice_that_the_held_out_samples_refuse_is_repaired_further():
    world = World({W8A8: 0.4}, {W8A8: 0.02}, even_layers([8, 4, 2] + [1] * 9), "cosine=0.99")
    refused = world.play().leader
    world.held_out[refused.flags] = world.scored(0.989, held_out=True)
    second = world.play()
    assert kept(second.leader) > kept(refused)
    assert second.leader.cost.ratio < 0.7
    assert second.recommended is second.leader


def test_samples_too_few_for_the_limit_end_the_trading():
    world = World({W8A8: 0.4, ONE: 0.9}, {W8A8: 0.001}, even_layers([1] * 9), "cosine=0.99")
    world.held_out[W8A8,] = world.scored(0.999, held_out=True, meets=None)
    board = world.play()
    assert [trial.flags for trial in board.entries[2:]] == [(ONE,)]
    assert board.leader.flags == (ONE,)


def test_a_mean_that_only_just_meets_the_limit_does_not_lead():
    world = World({W8A8: 0.4}, {W8A8: 0.00999}, limit="cosine=0.99")
    assert world.play().leader.flags == ()


def test_what_a_whole_search_settled_ends_the_next_one_unless_it_fails_now():
    ratios = {DYNAMIC: 0.5, W8A8: 0.6, ONE: 0.9, NO_SPIN: 1.2}
    world = World(ratios, {DYNAMIC: 0.005, W8A8: 0.001}, limit="cosine=0.99")
    best = world.play().leader.flags
    again = world.play(world.space(settled=best))
    assert [t.flags for t in again.entries[:2]] == [(), best]
    assert all(set(t.flags) < set(best) for t in again.entries[2:])  # Each flag is left out once.
    world.losses[DYNAMIC] = 0.1
    assert world.play(world.space(settled=best)).leader.flags == (W8A8, ONE)


def test_a_known_win_goes_first():
    world = World({DYNAMIC: 0.5, W8A8: 0.4}, {DYNAMIC: 0.005, W8A8: 0.001}, limit="cosine=0.99")
    assert world.play(world.space(won_here=[(W8A8, ONE)])).entries[1].flags == (W8A8, ONE)


def test_every_recipe_gets_a_look_before_any_repair_or_another_models_win():
    w8, theirs = "precision=w8", (DYNAMIC, "gelu_approximation")
    ratios, losses = {DYNAMIC: 0.45, W8A8: 0.5, w8: 0.58}, {DYNAMIC: 0.2, W8A8: 0.3, w8: 0.001}
    world = World(ratios, losses, even_layers([1] * 9), "cosine=0.99")
    board = world.play(world.space(won_on_others=[theirs]))
    assert [t.flags for t in board.entries[1:5]] == [(DYNAMIC,), (W8A8,), (w8,), theirs]
    assert board.recommended.flags == (w8,)


def test_a_flag_that_adds_nothing_leaves_the_champion():
    world = World({DYNAMIC: 0.5, ONE: 0.9}, {DYNAMIC: 0.005}, limit="cosine=0.99")
    board = world.play(world.space(won_here=[(DYNAMIC, ONE, "mem_arena=0")]))
    assert board.recommended.flags == (DYNAMIC, ONE)


def test_a_flag_without_which_the_limit_is_missed_stays():
    losses = {DYNAMIC: 0.015, "quant.smooth=0.5": 0.4}
    world = World({DYNAMIC: 0.5}, losses, limit="cosine=0.99")
    assert world.play().recommended.flags == (DYNAMIC, "quant.smooth=0.5")


def test_time_is_kept_back_only_for_a_leader_and_nothing_unconfirmed_is_a_champion():
    world = World({DYNAMIC: 1.3, ONE: 0.9, NO_SPIN: 1.0}, {DYNAMIC: 0.005}, limit="cosine=0.99")
    for steps in range(2, len(world.journal().observations)):
        journal = world.journal(steps=steps)
        board, asked = Ranking(journal.passed, world.rules), search(world.space(), journal)
        is_open = board.leader is not board.baseline and not board.leader.confirmed
        assert any(isinstance(each, Confirm) for each in asked.owed) == is_open
        assert board.champions == [board.baseline if is_open else board.leader]
        assert asked.untried


def test_in_a_preflight_nodes_on_the_cpu_count_before_cycles():
    cycles = {(): 900, (W8A8,): 1000, (DYNAMIC,): 10}
    world = World({W8A8: 1, DYNAMIC: 1}, {}, (), "cosine=0.9", 0, {W8A8: "Erf"}, cycles=cycles)
    assert world.play().leader.flags == (W8A8,)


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
    world = World({}, {}, (), "cosine=0.9", cycles={}, baseline_flags=baseline)
    assert world.play(world.space(at_other_sizes=tried)).leader.flags == best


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
    journal = world.journal()
    board = Ranking(journal.passed, world.rules)
    assert search(world.space(), journal) == Next(None, (), untried=[])
    tried = {trial.flags for trial in board.entries}
    assert len(tried) == len(board.entries) <= 20 + 2 * len(board.leader.flags)
    ratio, cosine = world.truth(board.leader.flags)
    assert cosine >= 0.99

    order = [f"quant.keep_float={layer.name}" for layer in by_worth(world.layers)]
    small = [flag for flag in (ONE, NO_SPIN, "opt_level=basic") if world.ratios[flag] < 1]
    options = [small, *([W8A8, *order[:count], *small] for count in range(len(order)))]
    best = min(ratio for ratio, cosine in map(world.truth, options) if cosine >= 0.9901)
    assert ratio <= best * 1.12

    # Nothing on the frontier is both slower and less accurate than another.
    for slow in (rows := board.frontier)[1:]:
        faster = (t for t in rows if t.cost < slow.cost)
        assert all(t.accuracy.cosine < slow.accuracy.cosine for t in faster if W8A8 in slow.flags)


@settings(max_examples=15)  # Each observation waits for the disk.
@given(worlds, st.floats(0, 1))
def test_a_search_that_is_killed_at_any_byte_and_resumed_ends_as_an_unbroken_one(
    tmp_path_factory, world, moment
):
    unbroken, path = world.journal(), tmp_path_factory.mktemp("run") / "journal"
    file = JournalFile(path, "setting", "scoring")
    assert file.resume() == Journal()
    for observation in unbroken.observations:
        file.append(observation)
    written = path.read_bytes()
    path.write_bytes(cut := written[: round(moment * len(written))])
    kept = file.resume()
    assert len(kept.observations) >= cut.count(b"\n") - 1
    assert world.journal(start=kept) == unbroken


def test_the_frontier_leaves_out_what_is_slower_and_worse_by_a_metric_above_one():
    decibels = {(): 90.0, (W8A8,): 31.0, (DYNAMIC,): 30.0}
    limit = Limit("mine.py:psnr", 40, is_floor=True)
    world = World({W8A8: 0.4, DYNAMIC: 0.6})
    entries = [
        replace(each, choosing=world.scored(1, custom={limit.metric: decibels[each.flags]}))
        for each in world.journal().passed
    ]
    entries[0] = replace(entries[0], held_out=entries[0].choosing)
    assert [each.flags for each in Ranking(entries, Rules((limit,))).frontier] == [(), (W8A8,)]


def test_a_race_against_a_leader_whose_own_race_was_forgotten_is_repeated():
    world = World({DYNAMIC: 0.5, ONE: 0.9}, {DYNAMIC: 0.005}, limit="cosine=0.99")
    observations = world.journal().observations
    first = next(each for each in observations if isinstance(each.request, Race))
    resumed = world.journal(start=Journal.of(each for each in observations if each is not first))
    best = Ranking(resumed.passed, world.rules).recommended
    assert (best.flags, best.cost.ratio) == ((DYNAMIC, ONE), pytest.approx(0.45))


def test_a_race_that_is_repeated_does_not_undo_a_failed_confirmation():
    world = World({ONE: 0.5}, unconfirmed=((ONE,),))
    kept = (each for each in world.journal().observations if not isinstance(each.request, Race))
    resumed = world.journal(start=Journal.of(kept))
    assert Ranking(resumed.passed, world.rules).recommended.flags == ()


def test_dropping_idle_flags_does_not_start_the_search_again():
    needed, idle = ("fold_scales", "split_heads"), ("tile_tables", "matmul_to_gemm")
    world = World({W8A8: 0.5, ONE: 1.1} | dict.fromkeys(needed, 0.9), limit="cosine=0.9", idle=idle)
    journal = world.journal(world.space(recipes=[combine([W8A8], needed + idle)]))
    assert set(Ranking(journal.passed, world.rules).recommended.flags) == {W8A8, *needed}
    tried = [set(entry.configuration.flags) for entry in journal.entries.values()]
    assert sum(ONE in flags for flags in tried) == 1
    assert sum(W8A8 in flags and needed[0] not in flags for flags in tried) == 1


def test_an_accurate_recipe_whose_gain_was_not_confirmed_is_not_repaired():
    world = World({DYNAMIC: 0.9}, {DYNAMIC: 0.0001}, even_layers([1] * 9), "cosine=0.99")
    world.unconfirmed = ((DYNAMIC,),)
    board = world.play()
    assert (len(board.entries), board.champions) == (2, [board.baseline])


def test_a_baseline_scored_on_too_few_samples_does_not_end_the_trading():
    world = World({W8A8: 0.4}, {W8A8: 0.001}, limit="cosine=0.99")
    world.held_out[()] = world.scored(1.0, held_out=True, meets=None)
    assert world.play().leader.flags == (W8A8,)


def test_the_winners_of_other_sizes_come_before_what_the_knowledge_has_settled():
    world = World({})
    space = world.space(settled=("threads=2",), at_other_sizes=[(ONE,)])
    assert search(space, world.journal(steps=2)).wish.configuration.flags == (ONE,)
