"""A cell uses its time, says what it left, and loses nothing that it has found."""

import json
import shlex
from xml.etree import ElementTree

import pytest

import sweep
from sweep.study import journal_file
from tests.lab import rig
from tests.lab.snapdragon import is_quantized, on_npu

W8A8 = "precision=w8a8"
SMALL = ["h_threads=1", "h_threads=2", "h_threads=3", "h_mem_arena=0", "h_mem_pattern=0"]


@pytest.fixture
def job(cpu, tmp_path):
    cpu.latency_ms = lambda job: (
        (5.0 if is_quantized(job) else 10.0) * (0.9 if job["threads"] == 2 else 1)
    )
    return {
        "models": rig.dense(tmp_path / "m.onnx"),
        "samples": rig.samples(tmp_path / "s.npz"),
        "accuracy": "error=0.1",
        "targets": "cpu",
        "hypotheses": ["h_w8a8", *SMALL],
        "workspace": tmp_path,
    }


def summary(results):
    trials = [(trial.hypothesis, trial.status, trial.accuracy) for trial in results.trials]
    return trials, [(champion.flags, champion.recommended) for champion in results.champions]


class Killed(BaseException):
    pass


def test_a_killed_search_repeats_no_observation_and_ends_as_an_unbroken_one(
    cpu, job, tmp_path, monkeypatch
):
    cpu.rng.lognormvariate = lambda *_: 1.0
    rig.samples(job["samples"], count=20)
    written, append, killed_after = [], journal_file.JournalFile.append, None

    def append_until_killed(file, observation):
        append(file, observation)
        written.append(observation.request)
        if len(written) == killed_after:
            raise Killed

    monkeypatch.setattr(journal_file.JournalFile, "append", append_until_killed)
    unbroken = summary(sweep.tune(**job)), [*written]
    for killed_after in (1, 4, 7, 12, 17):
        written.clear()
        job["workspace"] = tmp_path / str(killed_after)
        with pytest.raises(Killed):
            sweep.tune(**job)
        assert (summary(sweep.tune(**job, resume=True)), written) == unbroken, killed_after
    assert not list(tmp_path.glob("*/results/*/journals/*"))


METRIC = """import pathlib
def close(sample, original, changed):
    calls = pathlib.Path(__file__).with_name("calls")
    if calls.exists() and {broken}:
        raise KeyError("label")
    return 1.0
"""


def test_an_error_in_the_users_metric_keeps_the_champion_and_can_be_corrected(
    cpu, job, tmp_path, monkeypatch
):
    monkeypatch.setattr("sweep.workload.usercode.UserFunction.__call__", in_this_process)
    cpu.once(lambda _, job: job.get("threads") == 2, (tmp_path / "calls").touch)
    job["accuracy"] = f"{tmp_path / 'metric.py'}:close=0.9"
    (tmp_path / "metric.py").write_text(METRIC.format(broken=True), encoding="utf-8")
    first = sweep.tune(**job)
    assert (first.cells[0].search, "label" in first.cells[0].error) == ("error", True)
    assert W8A8 in first.champions[1].flags

    (tmp_path / "metric.py").write_text(METRIC.format(broken=False), encoding="utf-8")
    second = sweep.tune(**job, resume=True)
    assert (second.run.id, second.cells[0].search) == (first.run.id, "finished")
    assert {W8A8, "threads=2"} <= set(second.champions[1].flags)


def test_a_corrected_metric_is_scored_again_and_what_it_refutes_is_taken_back(
    cpu, job, tmp_path, monkeypatch
):
    monkeypatch.setattr("sweep.workload.usercode.UserFunction.__call__", in_this_process)
    job["accuracy"], metric = f"{tmp_path / 'metric.py'}:close=0.9", "def close(_, a, b): return {}"
    (tmp_path / "metric.py").write_text(metric.format(1), encoding="utf-8")
    first = sweep.tune(**job, budget=32.5)
    assert (first.cells[0].search, W8A8 in first.champions[1].flags) == ("out_of_time", True)

    strict = "float(abs(a['y'] - b['y']).max() < 1e-5)"
    (tmp_path / "metric.py").write_text(metric.format(strict), encoding="utf-8")
    second = sweep.tune(**job, resume=True)
    assert not any(W8A8 in champion.flags for champion in second.champions)
    assert not list(tmp_path.glob("results/*/champions/*.inexact"))

    (tmp_path / "metric.py").write_text(metric.format(1), encoding="utf-8")
    assert W8A8 in sweep.tune(**job, resume=True).champions[1].flags


def in_this_process(function, *arguments):
    """The played machine starts no processes."""
    names = {"__file__": function.file}
    exec(function.text, names)
    try:
        return names[function.name](*arguments)
    except KeyError as error:
        raise sweep.errors.UserCodeError(f"{function} failed: {error}") from error


@pytest.mark.parametrize("budget_s", [12, 20, 30, 45])
def test_a_search_that_runs_out_of_time_has_used_its_budget(cpu, job, budget_s):
    results = sweep.tune(**job, budget=budget_s + 2.5)
    assert results.cells[0].search == "out_of_time"
    assert 0.9 * budget_s <= cpu.now_s <= budget_s + 0.001


def test_an_unfinished_search_has_no_answer_yet_and_names_the_command(cpu, cli, job):
    cpu.latency_ms = lambda job: 10.0
    words = "tune", "m.onnx", "--target", "cpu", "--budget", "15s"
    out = cli(*words, *(word for name in SMALL for word in ("--hypothesis", name)))[1]
    assert ("m: no answer yet" in out, "keep what you have" in out) == (True, False)
    assert "Left: small changes" in " ".join(out.split())
    for _ in range(9):
        if "Go on" in out:
            out = cli(*shlex.split(out.partition("Go on")[2].splitlines()[0])[1:])[1]
    assert "m: keep what you have" in out


def test_a_flag_of_the_thread_pool_is_not_tried_with_one_thread(cpu, job):
    idle = "session.dynamic_block_base=4"
    cpu.latency_ms = lambda job: (
        10.0 * (0.5 if job["threads"] == 1 else 1) * 0.9 ** len(job["config"])
    )
    results = sweep.tune(**job | {"hypotheses": ["h_threads=1", f"h_{idle}"]})
    assert not any({idle, "threads=1"} <= set(trial.flags) for trial in results.trials)
    assert results.champions[0].flags == ("threads=1",)
    assert [idle in change.summary for change in results.learned] == [False]


def test_a_listed_flag_that_adds_nothing_is_in_no_champion_and_no_finding(cpu, job):
    job |= {"hypotheses": (), "flags": ["threads=2", "mem_arena=0"], "iterations": 20}
    results = sweep.run(**job)
    assert results.champions[0].flags == ("threads=2",)
    assert [change.summary.partition(" with ")[2] for change in results.learned] == ["threads=2."]


def test_targets_are_ranked_by_timing_their_champions_in_turns(chip, cli, tmp_path):
    """The machine is throttled while the NPU's cell runs, so its own figure is the worse one."""
    chip.latency_ms = lambda job: (8.0 if on_npu(job) else 10.0) * (1 if cooled else 2)
    cooled = chip.once(lambda operation, job: operation == "time" and not on_npu(job), lambda: None)
    targets = "--target", "qnn_npu", "--target", "cpu"
    model = rig.dense(tmp_path / "m.onnx")
    out = " ".join(cli("run", "-m", model, *targets, "--hypothesis", "baseline")[1].split())
    assert "m: keep what you have, on qnn_npu" in out
    assert "Timed in turns, this one is 1.25x as fast as the best on cpu" in out


def night(cli, folder, budget):
    status, out, _ = cli("nightly", "--catalog", "c.toml", "--budget", budget, "--json")
    document = json.loads(out)
    tree = ElementTree.parse(folder / "results" / document["run"]["id"] / "junit.xml")
    failed = [suite.get("name") for suite in tree.iterfind("testsuite[@failures='1']")]
    timed = [(t["model"], t["hypothesis"]) for t in document["trials"] if t["status"] == "timed"]
    return status, failed, timed


@pytest.fixture
def catalog(tmp_path):
    for width, name in enumerate("abc", 8):
        rig.dense(tmp_path / f"{name}.onnx", width)
    text = 'targets = ["cpu"]\n[hypotheses]\nh = ["threads=2"]\n[[models]]\nsource = "?.onnx"'
    (tmp_path / "c.toml").write_text(text, encoding="utf-8")


def test_a_night_times_every_baseline_before_any_cell_gets_more(cpu, cli, catalog, tmp_path):
    cpu.latency_ms = lambda job: 5.0 if job["threads"] == 2 else 10.0
    nights = [night(cli, tmp_path, "150s") for _ in range(3)]
    for status, failed, timed in nights:
        assert (status, failed) == (0, [])
        assert {model for model, name in timed if name == "baseline"} == set("abc")
    assert [next(m for m, name in timed if name == "h") for *_, timed in nights] == list("abc")


def test_a_cell_that_never_fits_is_a_failure_and_starves_no_other(cpu, cli, catalog, tmp_path):
    cpu.latency_ms = lambda job: 10**5 if job["model"].endswith("a.onnx") else 10.0
    first, second = (night(cli, tmp_path, "300s") for _ in range(2))
    assert first[:2] == second[:2] == (1, ["a on cpu"])
    assert {("b", "baseline"), ("c", "baseline")} <= set(first[2])
    assert ("b", "h") in first[2] + second[2]
