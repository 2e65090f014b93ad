import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.evaluate.rows import matchings
from sweep.evaluate.scales import parts, tiers


@given(st.integers(2, 3000), st.integers(0, 99))
def test_shuffled_rows_are_found_and_a_lost_one_is_not(count, seed):
    rng = np.random.default_rng(seed)
    boxes, labels = rng.uniform(0, 640, (count, 4)), rng.integers(0, 5, count)
    order = rng.permutation(count)[1:]
    rounded = boxes[order] * (1 + 1e-6 * rng.standard_normal((count - 1, 4)))
    found, *_ = matchings(
        {"boxes": rounded, "labels": labels[order]}, {"boxes": boxes, "labels": labels}
    )
    assert found.got["boxes"].tolist() == rounded.tolist()
    assert found.want["boxes"].tolist() == boxes[order].tolist()


def test_equal_rows_each_get_a_partner():
    padded = np.zeros((100_000, 6))
    padded[:3] = np.arange(18).reshape(3, 6) + 1
    (found,) = matchings({"y": padded[::-1]}, {"y": padded})
    assert (len(found.got["y"]), found.came, found.went) == (len(padded), 0, 0)


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        ([-1e9, 0.5, -3], [0, 1, 1]),
        ([-10002.5, -3e38, 12, 0], [0, 0, 1, 1]),
        ([-np.inf, np.nan, 1], [0, 0, 1]),
        ([640, 1800, 90, 3], [1, 1, 1, 1]),
        ([0.99, 1e-9, 1e-20], [1, 1, 1]),
        ([1e12, 3e11], [1, 1]),
    ],
)
def test_masks_are_huge_and_far_from_the_rest(values, kept):
    assert tiers(np.float32(values))[0].tolist() == list(map(bool, kept))


def test_scores_are_a_part_of_their_own_beside_boxes_and_classes():
    rows = np.random.default_rng(0).uniform(0.2, 1, (1, 50, 6)) * [640, 640, 640, 640, 1, 3]
    assert set(parts(rows)) == {"0 to 3 of axis 2", "index 4 of axis 2", "index 5 of axis 2"}
    assert parts(rows)["index 4 of axis 2"].sum() == 50


def test_logits_and_probabilities_have_one_scale():
    logits = np.random.default_rng(0).normal(0, 5, (4, 1000))
    assert parts(logits) == parts(np.exp(logits) / np.exp(logits).sum()) == {}
