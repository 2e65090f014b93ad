"""Faults that one norm hides, and right answers that look wrong, planted in arrays."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.evaluate.reference import Reference
from sweep.evaluate.rows import Selection


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0, 1, shape).astype(np.float32)


def violation(got, want, tolerance=1e-4):
    return Reference({"y": want}, tolerance).violation({"y": got})


@pytest.mark.parametrize("huge", [-1e4, -65504, -1e9, -3.4e38, 1e7, -np.inf])
def test_a_huge_value_hides_no_error(huge):
    want = normal(16, 16)
    got = want * 1.25
    want[0, 0] = got[0, 0] = huge
    assert violation(got, want).error == pytest.approx(0.25)
    assert violation(np.where(want == np.float32(huge), 0, want), want)


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("rarity", [1, 200])
def test_scores_lost_beside_boxes_are_all_lost(flip, rarity):
    want = np.concatenate([uniform(1, 4, 500) * 640, uniform(1, 8, 500) ** rarity], axis=1)
    got = np.where(np.arange(12)[:, None] < 4, want, 0)
    found = violation(*(array.mT if flip else array for array in (got, want)), 0.05)
    assert found.error == pytest.approx(1)
    assert f"4 to 11 of axis {1 + flip}" in found.description


def test_one_wrong_value_shows_in_a_large_output():
    want = normal(1000, 1000)
    got = want.copy()
    got[5, 5] += 2
    assert violation(got, want, 0.05)


@pytest.mark.parametrize("dtype", [np.int64, bool, np.float32])
def test_a_wrong_patch_shows_in_a_large_mask_and_scattered_ties_do_not(dtype):
    want = (normal(1, 1024, 1024) > 0).astype(dtype)
    patched, tied = want.copy(), want.copy()
    patched[0, 30:35, 30:35] = want[0, 30:35, 30:35] == 0
    tied[0, ::300, ::300] = want[0, ::300, ::300] == 0
    tolerance = 1e-2 if dtype is np.float32 else 1e-4
    patched[0, :4, :8] = want[0, :4, :8] == 0
    assert "together" in violation(patched, want, tolerance).description
    assert violation(tied, want, tolerance) is None


def test_a_lost_foreground_is_all_lost():
    want = np.zeros((512, 512), np.int64)
    want[:8, :8] = 3
    assert violation(np.zeros_like(want), want).error == 1


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.integers(-3, 6), st.integers(0, 99))
def test_rounding_is_never_a_fault(shape, exponent, seed):
    want = (normal(*shape, seed=seed) ** 3) * np.float32(10.0**exponent)
    assert violation(want * (1 + 1e-6 * normal(*shape, seed=seed + 1)), want) is None


def detections(rows, scores):
    boxes, labels = uniform(200, 4) * 640, np.arange(200) % 7
    return {"boxes": boxes[None, rows], "scores": scores[None, rows], "labels": labels[None, rows]}


def detector(outputs, *thresholds):
    return Reference(outputs, 1e-4, selection=Selection(tuple(outputs), thresholds))


SCORES = np.linspace(0.9, 0.4, 200, dtype=np.float32)
TIED = np.repeat(SCORES[::4], 4)


def test_ties_may_swap_and_change_at_the_cut():
    want, rows = detections(np.arange(50), TIED), [1, 0, 3, 2, *range(4, 49), 51]
    assert detector(want).violation(detections(rows, TIED)) is None
    assert detector(want).error(detections(rows, TIED)) < 1e-6
    assert Reference(want, 1e-4).violation(detections(rows, TIED)), "this model picks no rows"


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([*range(50)][::-1], id="reversed"),
        pytest.param([9, *range(1, 9), 0, *range(10, 50)], id="swapped-without-a-tie"),
        pytest.param([*range(1, 51)], id="best-one-lost"),
        pytest.param([*range(40)], id="cut-short"),
        pytest.param([0, 0, *range(2, 50)], id="one-twice"),
        pytest.param([], id="none-left"),
    ],
)
def test_other_changes_of_the_rows_are_faults(rows):
    found = detector(detections(np.arange(50), TIED)).violation(detections(rows, TIED))
    assert 0.005 < found.error < math.inf


@pytest.mark.parametrize("scores", [SCORES, np.full(200, 0.3, np.float32)])
def test_right_scores_do_not_excuse_wrong_boxes(scores):
    want = detections(np.arange(50), scores)
    assert detector(want).violation(want | {"boxes": want["boxes"][..., ::-1]})
    assert detector(want).violation(want | {"labels": want["labels"] + 1})


@pytest.mark.parametrize("count", [0, 1, 28])
def test_a_detection_at_the_threshold_is_a_loss_and_no_fault(count):
    want, got = (
        detections(np.arange(n), SCORES) | {"count": np.int32([n])} for n in (count, count + 1)
    )
    at_threshold = detector(want, float(SCORES[count]) - 1e-6)
    assert at_threshold.violation(got) is None
    assert at_threshold.difference(got).error == pytest.approx(1 / (count + 1))
    assert detector(want, 0.25).violation(got)


def test_each_image_of_a_batch_keeps_its_own_rows():
    first, second = (detections(np.arange(start, start + 20), TIED) for start in (0, 20))
    want, got = (
        {n: np.vstack([a[n], b[n]]) for n in a} for a, b in ((first, second), (second, first))
    )
    assert detector(want).violation(got)


@pytest.mark.parametrize("blank", [np.zeros(8), np.zeros(99, int), np.full(3, np.nan), np.zeros(0)])
def test_agreeing_with_a_blank_reference_gives_no_figure(blank):
    reference = Reference({"y": blank}, 1e-4)
    assert (reference.error({"y": blank}), reference.complete) == (None, False)
    assert "'y'" in reference.notes[0]
    assert reference.violation({"y": np.ones(blank.size or 1, blank.dtype)})


def test_class_zero_is_an_answer():
    reference = Reference({"y": np.int64([0])}, 1e-4)
    assert (reference.error(reference.outputs), reference.complete) == (0, True)


def test_rows_pair_up_where_most_scores_are_equal_and_some_a_step_off():
    want = detections(np.arange(50), TIED.astype(np.float16))
    got = detections([1, 0, *range(2, 50)], TIED.astype(np.float16))
    got["scores"][0, 20:30] += np.float16(5e-4)
    assert replace(detector(want), tolerance=1e-2).violation(got) is None
