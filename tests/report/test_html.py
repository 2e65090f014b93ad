import os
import re
import shutil
import subprocess

import pytest

from sweep.report.html import write_report
from sweep.report.terminal import print_results
from sweep.results.records import Results, Run
from tests.results.sample import EMULATOR, cell, run, store, trial, troubled

MARKUP = "</script><img src=x><a href='x'>&"
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def body(page):
    return re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.DOTALL)


def report(root, results):
    return write_report(store(root, results)).read_text(encoding="utf-8")


def test_it_opens_with_the_answer(tmp_path):
    text = body(report(tmp_path, troubled()))
    order = [
        "Wrong baseline",
        "Alarm:",
        "net: use the flags of this folder",
        "wrong: no recommendation",
        "Not swept",
        "error 0.02",
        "What regressed</h2>",
        "Models × hypotheses</h2>",
    ]
    places = [text.index(part) for part in order]
    assert places == sorted(places)
    assert all(part in text for part in ("seeded weights</span>", "cpu-001 says no.", "cpu-1<"))


def test_names_stay_text(tmp_path):
    text = body(report(tmp_path, troubled(MARKUP)))
    assert "<img" not in text and "&lt;img src=x&gt;" in text


def test_an_empty_run_needs_no_plots(tmp_path):
    page = report(tmp_path, Results(run=Run(id="r")))
    assert "has no trials" in page and "has not finished" in page and "<script" not in page


def test_a_preflight_is_marked_and_shows_no_latency(tmp_path):
    place = cell(device=EMULATOR)
    estimated = {"status": "estimated", "emulated": True}
    trials = [
        trial(place, "baseline", placement={}, **estimated),
        trial(place, "h_cheap", ("opset=21",), placement={}, cycle_ratio=0.5, **estimated),
        trial(place, "h_split", placement={"fallback_ops": {"FusedConv": 8}}, **estimated),
    ]
    page = report(tmp_path, Results(run=Run(id="r"), cells=[place], trials=trials))
    assert "Nothing was timed" in page and "emulated</span>" in page and "-50.0% cycles" in page
    assert "estimated cycles -50.0%" in body(page)
    assert body(page).count("falls back") == 1 and "8 × FusedConv" in page


def test_a_note_is_said_once_however_many_trials_have_it(tmp_path, capsys):
    results = run()
    noted = [t.replace(notes=("It was smoothed.",)) for t in results.trials[2:]]
    results = results.replace(trials=(*results.trials[:2], *noted))
    print_results(results)
    for text in (capsys.readouterr().out, re.sub("<.*?>", "", body(report(tmp_path, results)))):
        assert text.count("smoothed") == 1


def test_damage_nearby_is_named_and_does_not_stop_it(tmp_path):
    folders = [store(tmp_path, run(day)) for day in (1, 2, 3)]
    (tmp_path / "ep_knowledge").mkdir()
    damaged = [folders[0] / "results.json", *folders[2].glob("samples/*")]
    for file in (*damaged, tmp_path / "ep_knowledge" / "cpu.json"):
        file.write_text("[", encoding="utf-8")
    text = body(write_report(folders[2]).read_text(encoding="utf-8"))
    assert text.count("not valid JSON") == 3 and "Trend of net on cpu" in text


def test_every_colour_is_defined_for_light_and_dark_pages(tmp_path):
    page = re.sub(r"<script>.*?</script>", "", report(tmp_path, troubled()), flags=re.DOTALL)
    light, dark = (set(re.findall(r"(--[\w-]+):", css)) for css in page.split("scheme: dark)"))
    assert light == dark | {"--band"}  # It is translucent.
    assert light >= set(re.findall(r"var\((--[\w-]+)\)", page)) > {"--ink"}


def test_chromium_draws_every_plot_in_the_colours_of_a_dark_page(tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    store(tmp_path, run(1, (MARKUP,)))
    page = write_report(store(tmp_path, troubled(MARKUP)))
    command = [
        chromium,
        *QUIET.split(),
        *(["--no-sandbox"] if os.name == "posix" and os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--blink-settings=preferredColorScheme=0",
        "--window-size=1240,4000",
        "--virtual-time-budget=10000",
        "--enable-logging=stderr",
        "--dump-dom",
        page.as_uri(),
    ]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    drawn = body(done.stdout)
    assert ":CONSOLE" not in done.stderr
    assert drawn.count("js-plotly-plot") == 4  # The heat map, intervals, latency and a trend.
    assert "fill: rgb(230, 237, 243)" in drawn
    assert not re.search(r"<img|<a (?!href=\"#)", drawn)
