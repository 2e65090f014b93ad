"""Several nights, with models that are really run and timed."""

import json
from xml.etree import ElementTree

import pytest

from sweep.lab.nightly.history import RETEST_AFTER, History, Night, rotate
from sweep.results.records import Cell, Trial
from sweep.results.store import read_results, write_results
from sweep.study.catalog import ModelEntry
from sweep.study.task import CellTask
from sweep.targets import detect
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")

MODEL = '[[models]]\nname = "mine"\nsource = "m.onnx"\n'


@pytest.fixture
def night(cli):
    def one(path):
        status, out, err = cli("nightly", "--catalog", path, "--json")
        assert "\r" not in err.replace("\r\n", "\n")
        return status, json.loads(out)

    return one


def findings(folder):
    text = (folder / "ep_knowledge" / "cpu.json").read_text(encoding="utf-8")
    return json.loads(text)["findings"]


def test_a_regression_is_learned_skipped_stale_and_refuted(cpu, night, tmp_path, monkeypatch):
    rig.dense(tmp_path / "m.onnx")
    path = rig.catalog(tmp_path, '[hypotheses]\nh = ["threads=3"]\n' + MODEL)

    def trial(document):
        return next(each for each in document["trials"] if each["hypothesis"] == "h")

    cpu.latency_ms = lambda job: 50.0 if job["threads"] == 3 else 1.0
    status, first = night(path)
    assert (status, trial(first)["verdict"]) == (0, "slower")
    assert [finding["status"] for finding in findings(tmp_path)] == ["confirmed"]

    status, second = night(path)
    assert (status, trial(second)["status"]) == (0, "skipped")

    # The new runtime is slow with one thread instead, in the baseline, so `h` is now a gain.
    cpu.latency_ms = lambda job: 50.0 if job["threads"] == 1 else 1.0
    monkeypatch.setattr("onnxruntime.__version__", "9.9.9")
    detect.ask_runtime.cache_clear()
    _, third = night(path)
    assert trial(third)["verdict"] == "faster"
    history = [event["status"] for event in findings(tmp_path)[0]["evidence"]]
    assert history == ["confirmed", "stale", "refuted"]
    assert [(alarm["subject"], alarm["cause"]) for alarm in third["alarms"]] == [
        ("baseline", "runtime")
    ]


def test_a_slowed_model_gives_3_and_an_unchanged_one_0(night, tmp_path, monkeypatch):
    rig.foldable(tmp_path / "m.onnx")
    path = rig.catalog(tmp_path, "[hypotheses]\n" + MODEL)
    assert night(path)[0] == 0
    assert night(path)[0] == 0

    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "an empty cache"))
    rig.heavy(tmp_path / "m.onnx")
    status, document = night(path)
    (alarm,) = document["alarms"]
    assert status == 3
    assert (alarm["cause"], alarm["confirmed"]) == ("model", True)
    assert "timed interleaved" in alarm["summary"]
    assert "time grew in MatMul" in alarm["summary"]
    folder = tmp_path / "results" / document["run"]["id"]
    assert "mine" in (folder / "summary.md").read_text(encoding="utf-8")
    assert ElementTree.parse(folder / "junit.xml").find(".//failure") is not None

    rig.foldable(tmp_path / "m.onnx")
    assert night(path)[0] == 0


def failures(folder, document):
    tree = ElementTree.parse(folder / "results" / document["run"]["id"] / "junit.xml")
    return [case.get("name") for case in tree.iterfind(".//testcase[failure]")]


def test_a_baseline_with_wrong_outputs_gives_4(night, tmp_path):
    # Not a layer norm, though it is fused as one: each row's statistics spread down a column.
    graph = """g (float[16, 16] x) => (float[16, 16] y) <float two = {2}, float tiny = {1e-5}> {
        mean = ReduceMean<axes = [-1], keepdims = 0>(x) centred = Sub(x, mean)
        squares = Pow(centred, two) variance = ReduceMean<axes = [-1], keepdims = 0>(squares)
        padded = Add(variance, tiny) spread = Sqrt(padded) unit = Div(centred, spread)
        scaled = Mul(unit, gain) y = Add(scaled, shift)
    }"""
    rig.save(tmp_path / "m.onnx", graph, gain=(16,), shift=(16,))
    status, document = night(rig.catalog(tmp_path, "[hypotheses]\n" + MODEL))
    if document["trials"][0]["status"] == "timed":
        pytest.skip("this ONNX Runtime has mended LayerNormFusion")
    assert (status, failures(tmp_path, document)) == (4, ["baseline computes the right outputs"])


def test_the_recommended_champion_is_checked_on_tonights_model(night, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "sweep.lab.nightly.alarms._slowdowns", lambda *_: []
    )  # Saves most of the time.
    graph = "g (float[4] x) => (float[4] y) <float[1] k = {%d}> { y = Mul(x, k) }"
    rig.save(tmp_path / "m.onnx", graph % 5)
    path = rig.catalog(tmp_path, "[hypotheses]\n" + MODEL)
    folder = tmp_path / "results" / night(path)[1]["run"]["id"]
    first = read_results(folder)
    best = first.champions[0].replace(flags=("clamp_constant_values",), ratio=0.05)
    write_results(folder, first.replace(champions=(best,)))

    rig.save(tmp_path / "m.onnx", graph % 5000)
    status, document = night(path)
    assert (status, failures(tmp_path, document)) == (4, ["champion computes the right outputs"])


def past(name, run_id, nights):
    key = {"model": name, "target": "cpu"}
    trials = (
        Trial(**key, hypothesis="baseline", status="timed", median_ms=1),
        *(Trial(**key, hypothesis=h, status="skipped", pruned_by="cpu-1") for h in ("h1", "h2")),
    )
    return [Night(run_id, Cell(**key), trials, None)] * nights


def test_the_longest_waiting_cells_go_first_and_a_few_old_skips_are_tested():
    tasks = [CellTask(ModelEntry(name, name), "cpu") for name in "abcd"]
    history = {
        ("a", "cpu"): past("a", "3", RETEST_AFTER),
        ("b", "cpu"): past("b", "1", RETEST_AFTER - 1),
        ("d", "cpu"): past("d", "2", RETEST_AFTER),
    }
    history = History(history, {key: nights[0].run_id for key, nights in history.items()})
    tonight = [(task.model.name, task.force) for task in rotate(tasks, history)]
    assert tonight == [("c", False), ("b", False), ("d", {"h1", "h2"}), ("a", {"h1"})]
