"""The answer for a model at two sizes, where `a` wins at the first and `b` at the second."""

from pathlib import PurePosixPath

import pytest

from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.status import BASELINE, Status
from sweep.report.html import write_report
from sweep.report.html_sizes import by_size
from sweep.report.shipping import answers
from sweep.results.cells import CellResult
from sweep.results.records import Cell, Champion, Results, Run, Searched, Trial
from tests.results.sample import store


def view(size, winner, ratios, pinned=False, **other):
    """`other` changes the trial that did not win."""
    key = {"model": f"m[n={size}]", "target": "cpu"}
    trials = [Trial(**key, hypothesis=BASELINE, status=Status.TIMED, median_ms=size)]
    for name, ratio in ratios.items():
        raced = {"status": Status.TIMED, "ratio": ratio, "search": Searched(ratio=ratio)}
        fields = raced if name == winner else raced | other
        trials.append(Trial(**key, hypothesis=name, flags=(name,), **fields))
    best = Champion(
        **key,
        hypothesis=winner,
        flags=() if winner == BASELINE else (winner,),
        ratio=ratios.get(winner, 1.0),
        median_ms=size * ratios.get(winner, 1.0),
        path=f"champions/{size}/model/m.onnx",
        pinned=pinned,
        recommended=True,
    )
    cell = Cell(**key, family="m", dims={"n": size})
    return CellResult(cell=cell, trials=trials, champions=(best,))


def said(*views):
    found = answers(views, PurePosixPath(), 0.03)
    sizes = " ".join(text for answer in found for label, text in answer.lines if label == "Sizes")
    return [(answer.model, answer.folder) for answer in found], sizes


A, B = "threads=1", "threads=2"
MISSED = Accuracy(samples=9, held_out=False, origin="samples", meets=False)
APART = [("m[n=1]", "champions/1"), ("m[n=8]", "champions/8")]


def test_one_folder_where_a_winner_is_within_the_threshold_everywhere():
    folders, sizes = said(view(1, A, {A: 0.5, B: 0.9}), view(8, B, {A: 0.51, B: 0.5}))
    assert folders == [("m", "champions/1")]
    assert sizes == "At n=8, it has about 1.02x the latency of the best there."


@pytest.mark.parametrize(("recipe", "folders"), [("int8_dynamic", 1), ("w8a8", 2)])
def test_a_recipe_that_is_calibrated_anew_at_each_size_has_a_folder_for_each(recipe, folders):
    flag = f"precision={recipe}"
    assert len(said(view(1, flag, {flag: 0.5}), view(8, flag, {flag: 0.5}))[0]) == folders


def test_the_answer_names_a_target_that_the_budget_never_reached():
    waiting = Cell(model="m[n=1]", family="m", target="qnn_gpu", untried=("baseline",))
    views = view(1, A, {A: 0.5}), CellResult(cell=waiting, trials=())
    (answer,) = answers(views, PurePosixPath(), 0.03)
    assert "on qnn_gpu" in dict(answer.lines)["Untried"]


@pytest.mark.parametrize(
    ("ratios", "other", "text"),
    [
        ({A: 0.6}, {}, "has about 1.20x the latency of the best there"),
        ({}, {}, "was not tried"),
        ({A: 0.5}, {"status": Status.SKIPPED}, "was not tried"),
        ({A: 0.5}, {"status": Status.WRONG_OUTPUT}, "computes wrong outputs"),
        ({A: 0.4}, {"accuracy": MISSED}, "misses the limit"),
        ({A: 0.4}, {"search": Searched(ratio=0.4, upheld=False)}, "was not confirmed"),
    ],
)
def test_otherwise_each_size_has_its_folder_and_the_reason(ratios, other, text):
    folders, sizes = said(view(1, A, {A: 0.5, B: 0.9}), view(8, B, {B: 0.5, **ratios}, **other))
    assert folders == APART
    assert f"At n=8, this choice {text}" in sizes
    assert "At n=1, this choice has about 1.80x the latency" in sizes


def test_a_pinned_model_serves_one_size_whatever_its_flags():
    folders, sizes = said(*(view(size, A, {A: 0.5}, pinned=True) for size in (1, 8)))
    assert (folders, "runs at this size alone" in sizes) == (APART, True)


@pytest.mark.parametrize("median_ms", [None, 4])
def test_an_emulator_gives_no_time_for_the_other_sizes(median_ms):
    views = [view(size, A, {A: 0.5}) for size in (1, 8)]
    untimed = {"emulated": True, "ratio": None, "median_ms": median_ms}
    views = [each.replace(champions=[each.best.replace(**untimed)]) for each in views]
    assert said(*views)[1] == "At n=1, it is the choice too."


def test_a_size_without_a_champion_is_not_answered_for():
    broken = CellResult(cell=Cell(model="m[n=9]", family="m", target="cpu", error="No."), trials=())
    assert said(view(1, A, {A: 0.5}), view(8, A, {A: 0.5}), broken)[0] == APART


def test_the_baseline_loses_where_something_else_is_confirmed():
    folders, sizes = said(view(1, BASELINE, {B: 1.2}), view(8, B, {B: 0.5}))
    assert folders == [("m[n=1]", None), APART[1]]
    assert "At n=8, this choice has about 2.00x the latency" in sizes


def test_the_report_plots_the_baseline_and_the_champion_against_size(tmp_path):
    views = [view(size, A, {A: 0.5}) for size in (64, 8, 16)]
    ((_, figure),) = by_size(views)
    assert [(each["name"], each["x"], each["y"]) for each in figure["data"]] == [
        ("baseline", [8, 16, 64], [8, 16, 64]),
        ("champion", [8, 16, 64], [4, 8, 32]),
    ]
    results = Results(
        run=Run(id="r"),
        cells=[each.cell for each in views],
        trials=[trial for each in views for trial in each.trials],
        champions=[each.champions[0] for each in views],
    )
    page = write_report(store(tmp_path, results)).read_text(encoding="utf-8")
    assert "Latency by size of m on cpu" in page and "m: ship this folder, for every size" in page
    assert "Tried 3 configurations on cpu" in page
