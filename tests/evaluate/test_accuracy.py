import math
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sweep.device.job import Job
from sweep.errors import ModelError, SweepError
from sweep.evaluate.accuracy.answers import answers_of
from sweep.evaluate.accuracy.judging import margin, summarize
from sweep.evaluate.accuracy.limits import Limit, parse_limits
from sweep.evaluate.accuracy.meanings import Meaning, meanings_of
from sweep.evaluate.accuracy.metrics import measure
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.accuracy.running import Scores, score
from sweep.evaluate.accuracy.texts import word_errors
from sweep.evaluate.inspector import Inspector
from sweep.results.wording.accuracy import accuracy_text
from sweep.workload.samples import Provenance
from sweep.workload.samples.load import load_samples
from sweep.workload.sources import fetch
from tests.workload.graphs import parse

RNG = np.random.default_rng(0)
LOGITS = RNG.standard_normal((1, 50))


def figures(want, got, meaning=None):
    found, _ = measure({"y": want}, {"y": got}, {}, {"y": meaning or Meaning()})
    return {metric: value for (metric, _), value in found.items()}


def scores_of(**values):
    rows = zip(*values.values(), strict=True)
    extra = {("answers", "y"): 1} if "top1" in values else {}
    return Scores(
        tuple({(m, "y"): v for m, v in zip(values, row, strict=True)} | extra for row in rows)
    )


def summary(scores, *limits, origin=Provenance.SAMPLES, seeded=False):
    limits = parse_limits(limits)
    return summarize(scores, limits, origin=origin, held_out=True, seeded_weights=seeded)


def test_limits_in_every_form():
    wanted = (Limit("top1", 0.95, True), Limit("error", 0.02, False))
    assert parse_limits([" Top-1 = .95", "error=2e-2"]) == wanted
    assert parse_limits({"top1": 0.95, "error": 0.02}) == wanted
    assert parse_limits("top1=0.95") == wanted[:1]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["cosine=99"], "as in cosine=0.99"),
        (["cosine=0,99"], "decimal point"),
        (["cosine=nan"], "decimal point"),
        (["cosine>=0.99"], "plain ="),
        (["0.99"], "METRIC=LIMIT"),
        (["cosin=0.9"], "Did you mean 'cosine'"),
        (["cosine=0.9,top1=0.9"], "of its own"),
        (["cosine=0.9", "cosine=0.8"], "conflict"),
        (["absent.py:f=0.9"], "Cannot read"),
    ],
)
def test_bad_limits(texts, message):
    with pytest.raises(SweepError, match=message):
        parse_limits(texts)


def test_a_users_metric_travels_without_its_file(tmp_path):
    (tmp_path / "my code").mkdir()
    (file := tmp_path / "my code" / "m.py").write_text("f = lambda *a: sum(a)", encoding="utf-8")
    sent = pickle.dumps(parse_limits("my code\\m.py:f=25", tmp_path))
    file.unlink()
    (limit,) = pickle.loads(sent)
    assert (limit.metric, limit.bound, limit.function(1, 2, 3)) == ("m.py:f", 25, 6)


def test_the_figures_of_a_known_pair():
    found = figures(np.array([[3.0, 4.0]]), np.array([[4.0, 3.0]]))
    assert found == pytest.approx({"cosine": 0.96, "error": 2**0.5 / 5, "top1": 0, "answers": 1})


@given(arrays("f4", (2, 5), elements=st.floats(width=32)), arrays("f4", (2, 5)))
def test_figures_are_in_range_whatever_the_values(want, got):
    found = figures(want, got)
    assert all(map(math.isfinite, found.values()))
    assert -1 <= found.get("cosine", 0) <= 1
    assert figures(want, want).get("error", 0) == 0


@pytest.mark.parametrize("huge", [-1e4, -1e9, -np.inf])
def test_a_masked_logit_hides_nothing(huge):
    want, got = np.append(LOGITS, huge)[None], np.append(-LOGITS, huge)[None]
    assert figures(want, got)["cosine"] == pytest.approx(-1)
    masked = Meaning(masked_below=huge / 2)
    assert figures(want, got, masked)["cosine"] == pytest.approx(-1)
    assert figures(want, np.append(LOGITS, -100)[None], masked)["error"] == 0
    assert figures(want, np.append(LOGITS, 9)[None], masked)["top1"] == 0
    assert figures(want, np.append(LOGITS, 9)[None])["top1"] == 0


def test_scores_beside_boxes_count_on_their_own():
    want = np.concatenate([RNG.uniform(0, 640, (1, 4, 60)), RNG.uniform(0, 1, (1, 2, 60))], 1)
    got = want * (np.arange(6) < 4)[:, None]
    assert figures(want, got) == {"cosine": 0, "error": 1}


@pytest.mark.parametrize(
    ("body", "shape", "axis"),
    [
        ("m = MatMul(x, w) y = Add(m, w)", (1, 7, 9), 2),
        ("y = Softmax<axis=1>(x)", (1, 7, 9), 1),
        ("c = Conv(x, w) y = Resize(c, w, w)", (1, 5, 8, 8), 1),
        ("y = Relu(x)", (1, 10), 1),
        ("y = Conv(x, w)", (1, 3, 8, 8), None),
        ("y = LayerNormalization(x, w)", (1, 7, 9), None),
        ("s = Sqrt(x) d = Div(x, s) m = Mul(d, w) a = Add(m, w) y = Gather(a, w)", (1, 9), None),
        ("y = MatMul(x, x)", (7, 9), None),
        ("y = MatMul(x, w)", (1, 100, 4), None),
        ("y = MatMul(x, w)", (8, 1), None),
    ],
)
def test_top1_is_along_the_classes_where_there_are_any(body, shape, axis):
    model = parse(f"g (float[] x) => (float[] y) {{ {body} }}", w=(1,))
    meanings, outputs = meanings_of(model, Path()), {"y": np.zeros(shape)}
    assert answers_of(outputs, meanings, asked=False)["y"].axes == ((axis,) if axis else ())
    assert answers_of(outputs, meanings, asked=True)["y"] or shape[-1] == 1


def test_labels_and_masks():
    assert figures(np.arange(4), np.array([0, 1, 2, 9])) == {
        "top1": 0.75,
        "answers": 4,
        "error": 0.25,
    }
    mask = np.zeros((40, 40), np.int64)
    mask[0, :10] = 1
    assert figures(mask, np.zeros_like(mask))["error"] == 1


def test_detections_are_paired_and_one_more_is_a_loss():
    listed, boxes = Meaning(is_listed=True), RNG.uniform(0, 640, (20, 4))
    assert figures(boxes, boxes[::-1], listed)["error"] == 0
    assert figures(boxes, boxes[::-1])["error"] > 0.3
    found = figures(boxes[1:], boxes, listed)
    assert found == pytest.approx({"cosine": 0.95, "error": 0.05, "resized": 4})
    assert figures(boxes, boxes[:0], listed)["error"] == 1


def test_nan_is_a_total_loss_and_nothing_compared_is_no_figure():
    got = np.where(np.arange(50) == 3, np.nan, LOGITS)
    assert figures(LOGITS, got) == {"cosine": 0, "top1": 0, "answers": 1, "error": 1}
    assert figures(np.zeros((1, 5)), np.zeros((1, 5))) == {}
    assert summary(Scores(({}, {})), "cosine=0.9") is None


def test_the_worst_output_decides():
    rows = tuple({("cosine", "a"): 1.0, ("cosine", "b"): 0.9 + n / 100} for n in range(5))
    found = summary(Scores(rows), "cosine=0.95")
    assert (found.cosine, found.meets) == (pytest.approx(0.92), False)
    assert found.reason == "cosine of 'b' is 0.92, under the limit of 0.95."
    assert found.intervals["cosine"] == pytest.approx((0.90037, 0.93963), abs=1e-5)
    assert Accuracy.model_validate_json(found.model_dump_json()) == found


def test_too_few_samples_support_no_limit():
    few = summary(scores_of(top1=[1] * 58), "top1=0.95")
    assert (few.meets, "takes 59 held-out samples" in few.reason) == (None, True)
    assert summary(scores_of(top1=[1] * 59), "top1=0.95").meets
    assert summary(scores_of(cosine=[0.999] * 2), "cosine=0.99").meets is None
    generated = summary(scores_of(cosine=[0.999] * 2), "cosine=0.99", origin=Provenance.GENERATED)
    assert generated.meets is None
    assert "applies to none" in summary(scores_of(top1=[1] * 9), "cosine=0.9").reason


@pytest.mark.parametrize(("said", "meets"), [("", True), ("out of nowhere", False)])
def test_a_text_that_the_original_leaves_empty_counts_once_it_is_not(said, meets):
    texts = {"text": ("so it goes", "so it goes"), "remark": ("", said)}
    row = {
        (figure, name): value
        for name, pair in texts.items()
        for figure, value in word_errors(*pair, spoken=False).items()
    }
    assert summary(Scores((row,) * 20), "wer=0.1").meets is meets


def test_ruin_is_said_without_a_limit():
    found = summary(scores_of(cosine=[0.12] * 9))
    assert (found.meets, found.ruined, "ruined" in found.reason) == (None, True, True)
    assert summary(scores_of(cosine=[0.99] * 9)).reason is None


@pytest.mark.parametrize("metric", ["cosine", "top1"])
def test_intervals_hold_the_true_mean_19_times_in_20(metric):
    rng, held = np.random.default_rng(1), 0
    for _ in range(300):
        values = rng.random(80) < 0.9 if metric == "top1" else 1 - rng.gamma(4, 0.025, 80)
        low, high = summary(scores_of(**{metric: values.astype(float)})).intervals[metric]
        held += low <= 0.9 <= high
    assert 0.91 < held / 300 < 0.99


@given(
    st.lists(st.floats(0, 1), min_size=1, max_size=9), st.sampled_from(["cosine", "top1", "error"])
)
def test_the_margin_is_finite_and_on_the_side_of_the_mean(values, metric):
    (limit,) = limits = parse_limits({metric: 0.9})
    found = margin(scores_of(**{metric: values}), limits)
    assert math.isfinite(found)
    assert np.sign(found) == np.sign(limit.room(np.mean(values)))


def test_a_handful_that_agree_prove_little():
    limits = parse_limits("top1=0.95")
    assert 0 < margin(scores_of(top1=[1] * 5), limits) < 1
    assert margin(scores_of(top1=[1] * 200), limits) > 3


def test_the_phrase():
    scores = scores_of(cosine=[0.99, 0.9910, 0.992], top1=[1, 1, 1])
    assert accuracy_text(summary(scores)) == (
        "cosine 0.9910 (0.9885 to 0.9935), top-1 agreement 100% (43.8% to 100%) "
        "on 3 held-out samples"
    )
    text = accuracy_text(summary(scores, origin=Provenance.GENERATED, seeded=True))
    assert text.endswith("on generated inputs (3 sets), with seeded weights")


def test_scoring_runs_the_original_once_a_sample(tmp_path, monkeypatch, cpu):
    head = "g (int64[1] i) => (float[1, 3] {0}) <float[4, 3] w = {{1,2,3,4,5,6,7,8,9,1,5,2}}>"
    onnx.save(model := parse(head.format("y") + "{ y = Gather(w, i) }"), a := tmp_path / "a.onnx")
    onnx.save(parse(head.format("z") + "{ g = Gather(w, i) z = Add(g, g) }"), b := tmp_path / "b")
    feeds = [{"i": np.array([n]), "label": np.array(n * 10)} for n in (0, 1, 2, 3, 99)]
    stored = load_samples(model, fetch(str(a)), dims={}, samples=feeds)[1]
    *files, bad = sorted((*stored.calibration, *stored.search, *stored.held_out))
    code = "def f(feed, want, got):\n    return feed['label'] + (got['y'] / want['y']).mean()"
    (tmp_path / "m.py").write_text(code, encoding="utf-8")
    limits, loaded, outputs_on = parse_limits("m.py:f=1", tmp_path), [], Inspector.outputs_on

    def watched(inspector, job, samples):
        loaded.append(job.model)
        yield from outputs_on(inspector, job, samples)

    monkeypatch.setattr(Inspector, "outputs_on", watched)
    with Inspector(tmp_path / "log") as inspector:
        scores = score(inspector, Job(b), Job(a), files, limits)
        assert scores.by_output("error")["y"] == pytest.approx([1] * 4)
        assert scores.by_output("m.py:f")[""] == pytest.approx([2, 12, 22, 32])
        assert len(score(inspector, Job(b), Job(a), files, (), stop=lambda s: len(s) == 2)) == 2
        hurried = score(inspector, Job(b), Job(a), files, (), stop=bool, ignore=["y"])
        assert (hurried, loaded) == (Scores(({},), left_out=("y",)), [a, b, b, b])
        with pytest.raises(ModelError, match="does not run on `samples`, index 4"):
            score(inspector, Job(b), Job(a), [bad], ())
