"""A guess about an output adds a view of it. Only a mask of the model takes values out."""

import json
import math

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import sweep
from sweep.device.job import Job
from sweep.errors import UserCodeError
from sweep.evaluate.accuracy.judging import margin, samples_needed, summarize
from sweep.evaluate.accuracy.limits import parse_limits
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.accuracy.running import Scores, score_outputs
from sweep.evaluate.compare import compare
from sweep.results.wording import accuracy as phrases
from sweep.workload.samples import Provenance
from sweep.workload.usercode import user_workers
from tests.lab import rig
from tests.workload.graphs import parse, run

PLAIN = "g (float[] x) => (float[] y) { y = Relu(x) }"
ENCODER = """g (int64[1, 6] ids, int64[1, 6] mask, int64[1, 6] types)
        => (float[1, 6, 6] y, float[6, 1, 6] by_time, float[1, 6] logits)
        <float one = {1}, float never = {-10000}, int64 first = {0}> {
    words = Gather(table, ids) kinds = Gather(table, types) e = Add(words, kinds)
    m = Cast<to=1>(mask) hidden = Sub(one, m) bias = Mul(hidden, never)
    k = Transpose<perm=[0, 2, 1]>(e) s = MatMul(e, k) b = Add(s, bias) p = Softmax(b)
    mixed = MatMul(p, e) y = Add(mixed, e) by_time = Transpose<perm=[1, 0, 2]>(y)
    logits = Gather<axis=1>(y, first) }"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def saved(folder, text, **weights):
    model = parse(text)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, file := folder / f"{len(list(folder.iterdir()))}.onnx")
    return file


def scored(file, pairs, limits=(), feed=None, ignore=()):
    """`pairs` are the outputs of both models on each sample; a lone array is the output y."""
    named = ([s if isinstance(s, dict) else {"y": np.asarray(s)} for s in pair] for pair in pairs)
    each = (score_outputs(Job(file), feed or {}, *pair, limits, ignore) for pair in named)
    return sum(each, Scores())


def accuracy(file, pairs, *limits, **options):
    limits = parse_limits(limits)
    scores = scored(file, pairs, limits, **options)
    return summarize(scores, limits, origin=Provenance.SAMPLES, held_out=True, seeded_weights=False)


def numbers(want, got):
    return zip(np.reshape(want, (-1, 1, 1)), np.reshape(got, (-1, 1, 1)), strict=True)


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    ops = ("Relu(x)", "Sigmoid(x)", "Softmax(x)", "MatMul(x, w)", "LpNormalization(x)")
    return [saved(folder, PLAIN.replace("Relu(x)", op), w=np.ones((3, 3))) for op in ops]


@pytest.fixture
def plain(heads):
    return heads[0]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    shape=array_shapes(min_dims=0, max_dims=4, max_side=6),
    scales=st.lists(st.sampled_from([0, 1e-12, 1e-3, 1, 1e3, -1e4, -1e9, -3e37]), min_size=1),
    empty=st.lists(st.booleans(), max_size=3),
    factor=st.sampled_from([0, 0.5, -1, 2, np.nan]),
    seed=st.integers(0, 999),
)
def test_damage_to_any_value_raises_the_error(heads, shape, scales, empty, factor, seed):
    rng = np.random.default_rng(seed)
    want = np.array(rng.choice(scales, shape) * rng.uniform(0.5, 1.5, shape), np.float32)
    got, place = want.copy(), rng.integers(want.size)
    got.flat[place] = want.flat[place] * factor if want.flat[place] else 1
    others = [want.ravel()[:0] if is_empty else want for is_empty in empty]
    # It looks like an attention mask wherever it can, but the graph does not apply it.
    mask = np.broadcast_to(np.arange([*shape, 1, 1][1]) < 1, [*shape, 1, 1][:2]).astype(int)
    feed = {"x": np.ones(mask.shape), "mask": mask}
    file, same = heads[seed % len(heads)], [(each, each) for each in others]
    if seed % 20:  # Asking the model what a mask hides takes a process.
        feed = {}
    intact = accuracy(file, [*same, (want, want)], feed=feed)
    assert intact is None or not intact.error
    assert accuracy(file, [*same, (want, got)], feed=feed).error > 0
    assert compare("y", got, want).error > 0


def test_large_coordinates_are_no_mask(plain):
    want = np.array([[1000, 1000, 1500, 1500, 0.7]])
    assert accuracy(plain, [(want, want * [1.1, 1.1, 1.1, 1.1, 1])]).error == pytest.approx(0.1)


def test_nothing_hides_between_a_score_and_a_mask_or_in_tiny_values(plain):
    want, got = np.array([0.5, 1000.5, -1e30]), np.array([0.5, 2001, -1e30])
    assert compare("y", got, want).error == pytest.approx(1)
    assert accuracy(plain, [(want, got)]).error == pytest.approx(1)
    assert compare("y", np.array([1e-13, 0]), np.array([1e-13, 2e-13])).error == 0.25


@pytest.mark.parametrize(
    ("body", "is_mask"),
    [
        ("y = Add(x, banned)", True),
        ("a = Add(x, banned) y = LogSoftmax(a)", True),
        ("y = Where(keep, x, never)", True),
        ("t = Where(keep, zero, never) y = Add(t, x)", True),
        ("n = Not(keep) c = Cast<to=1>(n) t = Mul(c, never) y = Add(x, t)", True),
        ("y = Add(x, never)", False),
        ("y = Add(x, offsets)", False),
        ("t = Mul(x, never) y = Add(x, t)", False),
        ("y = Mul(x, banned)", False),
    ],
)
def test_huge_values_are_left_out_only_where_a_mask_is_added(body, is_mask, tmp_path):
    banned = np.where(np.arange(400) < 2, -1e9, 0)  # Too large to be read with the graph.
    text = f"g (float[1, 400] x, bool[1, 400] keep) => (float[1, 400] y) {{ {body} }}"
    file = saved(tmp_path, text, banned=banned, never=-1e9, zero=0, offsets=banned + normal(400))
    want = normal(1, 400) + banned
    softened, lost = (np.where(banned, value, want) for value in (-100, 9))
    assert (accuracy(file, [(want, softened)]).error == 0) == is_mask
    assert accuracy(file, [(want, lost)]).error > 0.3


def test_only_the_rows_of_padded_tokens_are_left_out(tmp_path, cpu):
    file = saved(tmp_path, ENCODER, table=normal(9, 6) / 2)
    ones, start = np.ones((1, 6), np.int64), np.array([[1, 1, 1, 1, 0, 0]])

    def error(name, axis, **given):
        feed = {"ids": np.arange(2, 8)[None], "mask": ones, "types": 0 * ones, **given}
        want = dict(zip(("y", "by_time", "logits"), run(file, feed), strict=True))
        got = want[name].copy()
        np.moveaxis(got, axis, 0)[4:] = np.nan
        return accuracy(file, [(want, want | {name: got})], feed=feed).error

    assert error("y", 1, mask=start) == error("by_time", 0, mask=start) == 0
    assert error("y", 2, mask=start) == error("logits", 1, mask=start) == 1
    assert error("y", 1, types=start) == 1


def test_an_input_that_hides_nothing_is_no_mask(tmp_path, cpu):
    text = "g (int64[1, T] a, int64[1, T] b) => (float[1, T, 4] y) { y = Gather(table, a) }"
    file = saved(tmp_path, text, table=normal(6, 4))
    feed = {"a": np.arange(6)[None], "b": np.array([[1, 1, 1, 1, 0, 0]])}
    (want,) = run(file, feed)
    assert accuracy(file, [(want, want * feed["b"][..., None])], feed=feed).error > 0.1


def test_top1_judges_classes_behind_a_transpose_beside_a_side_head(tmp_path):
    text = """g (float[1, 5, 5] x, float[1, 5] z) => (float[1, 5, 5] y, float[1, 5] side) {
        m = MatMul(x, w) y = Transpose<perm=[0, 2, 1]>(m) side = Gemm(z, w) }"""
    file = saved(tmp_path, text, w=normal(5, 5))
    want = {"y": np.eye(5)[None] * np.arange(1, 6), "side": normal(1, 5)}
    got = want | {"y": want["y"] + 1.5 * (np.arange(5) == 0) * (np.arange(5) > 0)[:, None]}
    found = accuracy(file, [(want, got)])
    assert found.top1 == 0.8
    assert found.outputs == dict.fromkeys(want, "classes along axis 1")


def test_caches_hold_no_classes_and_share_a_line(tmp_path):
    caches = [f"k{index}" for index in range(6)]
    body = "n = Size(x) scale = Cast<to=1>(n) " + " ".join(
        f"{k} = MatMul(x, w) t{k} = Mul({k}, scale) s{k} = MatMul(x, t{k})" for k in caches
    )
    outputs = ", ".join(f"float[1, 4, 4] {name}" for name in ("y", *caches))
    text = f"g (float[1, T, 4] x) => ({outputs}) {{ {body} y = MatMul(sk0, w) }}"
    want = dict.fromkeys(("y", *caches), normal(1, 4, 4))
    got = want | dict.fromkeys(caches, -want["y"])
    found = accuracy(saved(tmp_path, text, w=normal(4, 4)), [(want, got)], "top1=0.9")
    assert (found.top1, found.error) == (1, pytest.approx(2))
    assert list(phrases.taken_for([found])) == [
        "Output 'y': classes along axis 2.",
        "Output 'k0', 'k1', 'k2' and 3 more: a cache or a state.",
    ]


@pytest.mark.parametrize("shape", [(-1, 1, 1), (1, 1, -1), (1, 1, 4, 10), (1, 1, 1, 4, 10)])
def test_top1_of_probabilities_is_their_side_of_a_half(heads, shape):
    want = np.linspace(0.11, 0.89, 40).reshape(shape)
    assert accuracy(heads[1], zip(want, want + 0.1, strict=True)).top1 == 35 / 40


def test_a_logit_has_a_threshold_and_a_price_has_none(plain):
    want = np.linspace(-3.9, 3.9, 40)
    assert accuracy(plain, numbers(want, want - 0.2), "top1=0.5").top1 == 38 / 40
    assert "applies to none" in accuracy(plain, numbers(want + 9, want + 90), "top1=0.5").reason


def test_picked_values_keep_their_place_in_a_row(tmp_path):
    text = "g (float[] x, int64[1] k) => (float[] y) { v, i = TopK(x, k) y = Relu(v) }"
    boxes = np.random.default_rng(0).uniform(0, 640, (20, 4))
    assert accuracy(saved(tmp_path, text), [(boxes, boxes[:, ::-1])]).error > 0.3


def test_one_number_is_measured_across_the_samples(plain):
    want = np.append(normal(199), 1e-6)
    got = want + normal(200, seed=1) / 100
    found = accuracy(plain, numbers(want, got), "error=0.02")
    size = np.linalg.norm(want)
    assert (found.error, found.meets) == (pytest.approx(np.linalg.norm(got - want) / size), True)
    assert found.cosine == pytest.approx(want @ got / size / np.linalg.norm(got), abs=1e-12)
    assert accuracy(plain, numbers(want[:1], got[:1])).cosine is None


def test_rank_of_scores_is_the_share_of_pairs_in_order(plain):
    want = normal(60)
    got = want + normal(60, seed=1) / 5
    kept = np.sign(want - want[:, None]) == np.sign(got - got[:, None])
    found = accuracy(plain, numbers(want, got), "rank=0.98")
    assert found.rank == pytest.approx(kept[np.triu_indices(60, 1)].mean())
    assert (found.meets, found.reason[:7]) == (False, "rank is")
    assert margin(scored(plain, numbers(want, got)), parse_limits("rank=0.98")) < -2
    assert accuracy(plain, numbers(want, 3 * want + 1), "rank=0.98").rank == 1
    assert "rank agreement 9" in phrases.accuracy_text(found)


def test_rank_of_embeddings_sees_what_a_common_mean_hides(heads):
    want = 100 + normal(40, 1, 16)
    got = want + normal(40, 1, 16, seed=1) / 2
    found = accuracy(heads[-1], zip(want, got, strict=True))
    old, new = (np.linalg.norm(side - side[:, 0], axis=-1) for side in (want, got))
    triples = [(i, j, k) for i in range(40) for j in range(40) for k in range(j) if j != i != k]
    kept = np.mean([(old[i, j] < old[i, k]) == (new[i, j] < new[i, k]) for i, j, k in triples])
    assert found.cosine > 0.9999
    assert kept - 0.02 < found.rank <= kept + 1e-4 < 0.85


@pytest.mark.parametrize("count", [1, 19])
def test_rank_takes_enough_samples(plain, count):
    pairs = list(numbers(normal(count), 2 * normal(count)))
    assert "takes 20 held-out samples" in accuracy(plain, pairs, "rank=0.98").reason
    assert samples_needed(scored(plain, pairs), parse_limits("rank=0.995")) == 36


@pytest.mark.parametrize(
    ("metric", "truth"),
    [("error", 0.3), ("cosine", 1.09**-0.5), ("rank", 1 - math.atan(0.3) / math.pi)],
)
def test_intervals_across_samples_hold_the_truth(plain, metric, truth):
    held = 0
    for seed in range(100):
        want, noise = normal(2, 80, seed=seed)
        pairs = np.transpose([want, want + 0.3 * noise])
        rows = ({("number", "y"): p, ("points", "y"): p.reshape(2, 1, 1)} for p in pairs)
        found = summarize(
            Scores(tuple(rows)), (), origin=Provenance.SAMPLES, held_out=True, seeded_weights=False
        )
        held += found.intervals[metric][0] <= truth <= found.intervals[metric][1]
    assert 88 <= held <= 99


def test_an_output_that_is_empty_when_timed_counts_on_the_other_samples(tmp_path, cpu):
    text = """g (float[1, 4] x) => (float[N, 4] boxes, float[1, 4] y) <int64[1] axes = {1}> {
        y = Relu(x) best = ReduceMax<keepdims=0>(x, axes) found = Greater(best, bar)
        scaled = Mul(x, gain) boxes = Compress<axis=0>(scaled, found) }"""
    files = [saved(tmp_path, text, bar=1.8, gain=gain) for gain in (1, 1.2)]
    np.savez(tmp_path / "s.npz", x=np.float32(normal(60, 4)))
    results = sweep.compare(
        files,
        samples=tmp_path / "s.npz",
        targets=["cpu"],
        sessions=1,
        iterations=5,
        workspace=tmp_path / "w",
    )
    assert results.trials[-1].accuracy.error == pytest.approx(0.2, rel=1e-4)


def test_a_users_metric_gets_the_label_of_an_only_sample(tmp_path, cpu):
    (tmp_path / "m.py").write_text("f = lambda sample, *_: sample['label']", encoding="utf-8")
    results = cpu.run(
        tmp_path,
        rig.dense(tmp_path / "m.onnx"),
        hypotheses="baseline",
        samples=[{"x": np.float32(normal(4, 16)), "label": np.array(7)}],
        accuracy=f"{tmp_path / 'm.py'}:f=5",
    )
    assert results.trials[0].accuracy.custom == {"m.py:f": 7}


def test_the_record_names_what_was_not_compared(plain):
    want = {"y": normal(1, 4), "noise": normal(3), "boxes": np.zeros((0, 4))}
    found = accuracy(plain, [(want, want | {"noise": normal(3, seed=1)})], ignore=["noise"])
    assert (found.error, found.left_out) == (0, ("noise",))
    assert found.outputs["boxes"].startswith("empty or zero")


@pytest.fixture
def own(plain, tmp_path):
    """The accuracy by a user's metric that returns these values."""
    (tmp_path / "m.py").write_text("f = lambda s, want, got: want['v']", encoding="utf-8")

    def judged(*values, changed=1.0):
        pairs = [({"v": np.array(v), "y": np.ones(2)},) * 2 for v in values]
        pairs = [(want, got | {"y": np.full(2, changed)}) for want, got in pairs]
        return accuracy(plain, pairs, f"{tmp_path / 'm.py'}:f=40")

    with user_workers():
        yield judged


def test_infinity_is_a_perfect_score(own):
    found = own(*[math.inf] * 6)
    assert (found.meets, found.custom["m.py:f"]) == (True, math.inf)
    assert json.loads(text := found.model_dump_json())["intervals"]["m.py:f"][0] > 1e308
    assert Accuracy.model_validate_json(text) == found
    assert "m.py:f inf on" in phrases.accuracy_text(found)
    assert own(math.inf, *[45.0] * 5).custom["m.py:f"] == 45
    assert own(math.inf, *[10.0] * 5).meets is False


def test_minus_infinity_is_a_total_loss_and_nan_is_the_functions_fault(own):
    found = own(math.inf, -math.inf, *[900.0] * 5)
    assert (found.meets, found.custom["m.py:f"]) == (False, -math.inf)
    with pytest.raises(UserCodeError, match=r"m\.py:f returned NaN"):
        own(50.0, math.nan)
    assert own(math.nan, changed=math.nan).custom["m.py:f"] == -math.inf
