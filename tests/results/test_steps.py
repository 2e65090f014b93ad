import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.report.html import write_report
from sweep.results.digest import digest_of
from sweep.results.steps import find_steps
from sweep.results.trends import steps, trends
from tests.results.sample import DEVICE, EMULATOR, run, store


def test_seeded_noise_seldom_gets_a_mark_and_a_step_nearly_always():
    rng = np.random.default_rng(0)
    nights = np.exp(rng.normal(0, 0.03, (200, 30))) * np.where(rng.random((200, 30)) < 0.05, 1.5, 1)
    assert sum(bool(find_steps(list(each))) for each in nights) <= 10
    nights[:, 20:] *= 1.2
    assert sum(any(abs(n - 20) <= 1 for n, _ in find_steps(list(each))) for each in nights) >= 180


@given(st.integers(3, 30), st.integers(3, 30), st.sampled_from([0.5, 0.9, 1.1, 3]))
def test_a_clean_step_is_found_where_it_is(before, after, ratio):
    assert find_steps([7] * before + [7 * ratio] * after) == [(before, pytest.approx(ratio))]


@given(st.integers(0, 18), st.integers(1, 2))
def test_odd_nights_are_no_step(place, count):
    assert find_steps([9 if place <= night < place + count else 1 for night in range(20)]) == []


def test_cycles_step_at_once():
    assert find_steps([100, 100, 119], exact=True) == [(2, pytest.approx(1.19))]


def night(day, ms, version, device=DEVICE):
    results, versions = run(day, ms=ms), {"onnxruntime": version}
    cells = [results.cells[0].replace(device=device.replace(versions=versions))]
    if device is EMULATOR:
        trials = [t.replace(median_ms=None, cycles=round(ms * 1000)) for t in results.trials]
        results = results.replace(trials=trials)
    return results.replace(cells=cells)


def test_the_report_names_the_versions_at_a_step(tmp_path, space):
    nights = [night(day, *(13, "<b>2") if day > 5 else (10, "1")) for day in range(1, 10)]
    *_, last = (store(tmp_path, each) for each in nights)
    page = write_report(last, space).read_text(encoding="utf-8")
    assert "<li>2026-01-06: baseline +30.0%, with onnxruntime 1 -&gt; &lt;b&gt;2.</li>" in page
    assert "2026-01-06: champion +30.0%" in page


def test_a_preflight_has_a_history_of_cycles():
    first, second = (digest_of(night(n, ms, str(n), EMULATOR)) for n, ms in ((1, 10), (2, 12)))
    points = trends([first], second)["net", "cpu"]
    assert [(point.baseline, point.in_cycles) for point in points] == [(10000, True), (12000, True)]
    assert [step.changes for step in steps(points)] == [["onnxruntime 1 -> 2"]]
