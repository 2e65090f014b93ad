"""The terminal, the report and the summary give one answer."""

import csv
import html
import io
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sweep.device.supervisor import tidy_logs
from sweep.evaluate.accuracy.record import Accuracy
from sweep.report.choices import across_targets, job_bars, trade_off
from sweep.report.conclusion import conclusions
from sweep.report.html import write_report
from sweep.report.html_tradeoff import speed_against_accuracy
from sweep.report.markdown import summary
from sweep.report.terminal import print_results
from sweep.results.cells import cell_results
from sweep.results.history import trial_table
from sweep.results.records import Champion, Results, Run
from sweep.results.store import read_results
from sweep.results.tables import to_csv
from sweep.results.upgrade import upgraded
from sweep.results.wording.gain import short_flags
from sweep.results.wording.text import change_text
from tests.results.sample import cell, run, store, timed, trial, troubled

INT8, W4 = ("precision=int8_dynamic",), ("precision=w4",)
CONTROLS = "a\x1b[31m\x07\x9b\u202eb"


def accuracy(cosine, **fields):
    known = {"samples": 80, "held_out": True, "origin": "samples", "meets": cosine >= 0.99}
    return Accuracy(cosine=cosine, error=1 - cosine, **(known | fields))


def search():
    frontier = ("baseline", "h_1", "h_7")
    place = cell(limits=("cosine=0.99",), frontier=frontier, search="finished", dims={"seq": 64})
    raced = {"ratio_ci": None, "verdict": None, "confirmed": False, "search": {}}
    trials = [
        timed(place, "baseline", (), 1.0, accuracy=accuracy(1), size_mb=90),
        timed(place, "h_1", INT8, 0.5, accuracy=accuracy(0.995), size_mb=23, search={}),
        timed(place, "h_7", W4, 0.25, accuracy=accuracy(0.96), **raced),
        timed(place, "h_8", W4, 0.2, accuracy=accuracy(0.1, ruined=True), **raced),
    ]
    shared = ("model", "target", "hypothesis", "flags", "ratio", "ratio_ci", "median_ms")
    best = {name: getattr(trials[1], name) for name in (*shared, "accuracy", "size_mb")}
    path = "champions/net.cpu.inexact/model/model.onnx"
    champion = Champion(**best, path=path, exact=False, recommended=True)
    head = Run(id="r", kind="tune", complete=True)
    return Results(run=head, cells=[place], trials=trials, champions=[champion])


def comparison(cosine=0.995, **fields):
    place = cell(limits=("cosine=0.99",))
    generated = accuracy(cosine, origin="generated", seeded_weights=True)
    trials = [
        timed(place, "baseline", (), 1.0, size_mb=90, peak_memory_mb=200),
        timed(place, "small", (), 0.5, accuracy=generated, size_mb=23, peak_memory_mb=77, **fields),
    ]
    return Results(run=Run(id="r", kind="compare", complete=True), cells=[place], trials=trials)


def words(page):
    text = re.sub(r"<(head|script)\b.*?</\1>|<.*?>", " ", page, flags=re.DOTALL)
    return re.findall(r"[\w.%/=-]*\w", html.unescape(text).replace("\\", "/"))


def report(root, results):
    return write_report(store(root, results)).read_text(encoding="utf-8")


@pytest.mark.parametrize("results", [search(), comparison(), run()], ids=lambda r: r.run.kind)
def test_the_pages_open_with_what_the_terminal_ends_with(tmp_path, capsys, results):
    print_results(results, tmp_path.relative_to(tmp_path) / "results" / results.run.id)
    ending = words(capsys.readouterr().out.rpartition("\n\n")[2])
    assert ending[0] == "net" and "Speed" in ending
    for page in (report(tmp_path, results), MarkdownIt().render(summary(results))):
        opening = words(page)
        assert opening[opening.index("net") :][: len(ending)] == ending
        assert "cells" not in opening


def test_speed_is_plotted_against_accuracy_with_the_limit_and_the_frontier():
    [figure] = speed_against_accuracy(trade_off(cell_results(search())[0], comparing=False))
    drawn = {t["name"]: list(zip(t["x"], t["y"], strict=True)) for t in figure["data"]}
    assert drawn.pop("limit: 0.99") == [(0.99, 0), (0.99, pytest.approx(4.8))]
    assert drawn == {
        "frontier": [(0.96, 4), (0.995, 2), (1, 1)],
        "timed": [(1, 1)],
        "only raced": [(0.96, 4)],
        "recommended": [(0.995, 2)],
    }


def test_a_raced_trial_is_shown_by_its_flags_and_as_rough(tmp_path):
    text = " ".join(words(report(tmp_path, search())))
    assert "precision=w4 about 4.00x as fast only raced cosine 0.9600 misses the limit" in text


def test_the_frontier_leaves_out_a_flag_that_changed_nothing(tmp_path, capsys):
    results = search()
    place, (first, winner, *rest) = results.cells[0], results.trials
    twin = trial(place, "h_9", INT8, status="no_op", same_as="h_1")
    trials = first, winner.replace(flags=("no_gelu_fusion", *INT8)), *rest, twin
    print_results(results.replace(trials=trials), tmp_path)
    assert "no_gelu_fusion" not in capsys.readouterr().out


def test_a_model_is_shown_across_its_targets():
    results, gpu = search(), cell(target="dml_gpu")
    both = results.replace(trials=(*results.trials, timed(gpu, "baseline", (), 1.0, ms=3)))
    rows = across_targets(cell_results(both))["net"]
    found = [(view.cell.target, row.trial.median_ms, row.recommended) for view, row in rows]
    assert found == [("cpu", 10, False), ("cpu", 5, True), ("dml_gpu", 3, False)]


def test_a_comparison_shows_accuracy_size_and_memory(tmp_path):
    text = " ".join(words(report(tmp_path, comparison())))
    assert "cosine 0.9950 on generated inputs 80 sets with seeded weights 23 MB 77 MB" in text


@pytest.mark.parametrize(
    "results, wins",
    [(comparison(), True), (comparison(0.9), False), (comparison(confirmed=False), False)],
)
def test_a_file_wins_only_confirmed_and_within_the_limit(tmp_path, results, wins):
    [answer] = conclusions(results, tmp_path)
    assert (answer.advice == "small is faster on cpu") == wins


def test_the_legend_explains_only_the_labels_in_use(tmp_path):
    text = " ".join(words(report(tmp_path, run())))
    assert "The label seeded weights means" in text and "emulated" not in text


@given(st.lists(st.floats(0.001, 1000), min_size=3, max_size=3).map(sorted))
def test_a_change_and_its_interval_have_one_unit(values):
    low, ratio, high = values
    assert re.findall("[%x]", change_text(ratio, (low, high))) in (["%"] * 3, ["x"] * 3)


def test_control_characters_are_spelled_out(tmp_path):
    results = troubled(CONTROLS)
    odd = results.trials[0].replace(dims={CONTROLS: 1}, notes=(CONTROLS,))
    results = results.replace(trials=(odd, *results.trials[1:]))
    (log := tmp_path / "logs" / "net" / "h.log").parent.mkdir(parents=True)
    log.write_text(f"Node {CONTROLS} failed", encoding="utf-8")
    tidy_logs(log.parent)
    page = re.sub(r"<script>.*?</script>", "", report(tmp_path, results), flags=re.DOTALL)
    table = to_csv(trial_table([results]))
    for text in (page, summary(results), table, log.read_text(encoding="utf-8")):
        assert "x07" in text and not set(text) & set("\x1b\x07\x9b\u202e")
    assert json.loads(next(csv.DictReader(io.StringIO(table)))["notes"]) == [CONTROLS]


def test_the_table_has_dims_accuracy_and_size_as_columns():
    table = trial_table([upgraded(search()), run()])
    row = table.iloc[1][["dim_seq", "cosine", "meets_limit", "accuracy_inputs", "size_mb"]]
    assert row.tolist() == [64, 0.995, True, "samples", 23]
    assert table.iloc[-1][["dim_seq", "cosine"]].isna().all()


def test_a_ruined_trial_is_listed_as_that_and_not_by_its_speed(tmp_path):
    folder = store(tmp_path, search())
    write_report(folder)
    assert "✕ ruined" in (folder / "report.html").read_text(encoding="utf-8")


def test_a_trial_that_a_search_never_scored_has_no_accuracy_when_it_is_read(tmp_path):
    results = search()
    unscored = results.trials[-1].replace(accuracy=None, precision_loss=0.3)
    folder = store(tmp_path, results.replace(trials=(*results.trials[:-1], unscored)))
    assert read_results(folder).trials[-1].accuracy is None


def preflight(estimates=((4, 9), (1, 4), (0.5, 2), (0.5, 2))):
    results = search()
    untimed = {"ratio": None, "ratio_ci": None, "median_ms": None, "emulated": True}
    trials = [
        each.replace(status="estimated", verdict=None, estimated_ms=span, **untimed)
        for each, span in zip(results.trials, estimates, strict=True)
    ]
    return results.replace(trials=trials, champions=[results.champions[0].replace(**untimed)])


def test_a_preflight_plots_the_range_of_its_estimates():
    [figure] = speed_against_accuracy(trade_off(cell_results(preflight())[0], comparing=False))
    [best] = [trace for trace in figure["data"] if trace["name"] == "recommended"]
    bar = best["error_y"]
    assert (best["x"], best["y"], bar["arrayminus"], bar["array"]) == ([0.995], [2], [1], [2])
    assert "estimated time" in figure["layout"]["yaxis"]["title"]["text"]
    assert "timed" not in [trace["name"] for trace in figure["data"]]


def test_an_emulator_without_estimates_speaks_of_no_compiler(tmp_path, capsys):
    print_results(results := preflight([None] * 4), tmp_path)
    said = words(capsys.readouterr().out) + words(report(tmp_path, results))
    assert "emulated" in said and not {"compiler", "Cycles", "Estimate"} & set(said)


def test_the_parts_of_a_job_add_up_to_its_median(tmp_path):
    results = search()
    usual, best, *others = results.trials
    usual = usual.replace(components_ms={"encoder": 12, "decoder": 6}, pipeline_ms=2)
    best = best.replace(components_ms={"encoder": 1, "decoder": 3}, pipeline_ms=1)
    results = results.replace(trials=(usual, best, *others))
    assert job_bars(cell_results(results)[0], comparing=False) == [
        ("baseline", {"encoder": 6, "decoder": 3, "The pipeline itself": 1}),
        (INT8[0], {"encoder": 1, "decoder": 3, "The pipeline itself": 1}),
    ]
    text = " ".join(words(report(tmp_path, results)))
    assert "encoder takes 1 ms instead of 6 ms" in text and "Time by component" in text


def test_flags_are_read_by_component_and_a_command_stays_whole(tmp_path):
    flags = "dec:precision=w8", "threads=1", "dec:quant.keep_float=a:0", "enc:opset=21"
    assert short_flags(flags) == "threads=1, dec: precision=w8 quant.keep_float=a:0, enc: opset=21"
    results, command = search(), "sweep tune m --baseline dec:a --baseline dec:b --resume"
    left = results.cells[0].replace(untried=("confirming dec:a + dec:b=1", "small changes"))
    results = results.replace(cells=[left], run=results.run.replace(resume=command))
    lines = dict(conclusions(results, tmp_path)[0].lines)
    assert lines["Untried"].endswith("Left: confirming dec: a b=1; small changes.")
    assert lines["Go on"] == command


def test_the_champion_is_not_offered_as_more(tmp_path):
    results = search()
    slower = results.champions[0].replace(hypothesis=None, ratio=0.7)
    results = results.replace(trials=results.trials[:2], champions=[slower])
    assert "More" not in dict(conclusions(results, tmp_path)[0].lines)


def test_an_unfinished_comparison_is_not_told_to_resume(capsys):
    results = comparison()
    print_results(results.replace(run=results.run.replace(complete=False)))
    assert "not complete" in (out := capsys.readouterr().out) and "resume" not in out


def test_the_budget_is_not_blamed_for_a_device_that_was_never_looked_for(tmp_path, capsys):
    left = {"device": None, "left_by_budget": ("baseline",), "untried": ("baseline",)}
    cells = [cell(target=name, **left) for name in ("dml_gpu", "cpu")]
    trials = [trial(place, "baseline", status="skipped") for place in cells]
    print_results(Results(run=Run(id="r", complete=True), cells=cells, trials=trials), tmp_path)
    out = " ".join(capsys.readouterr().out.split())
    assert "On dml_gpu, cpu, nothing was begun in time, and a device may be absent" in out
    assert out.count("dml_gpu") == 1
