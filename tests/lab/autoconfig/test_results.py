import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.lab.autoconfig.results import import_results
from sweep.results.store import read_results, run_folders
from sweep.workspace import Workspace
from tests.results.sample import run, store

SESSIONS = st.lists(st.floats(0.01, 1e4), min_size=1, max_size=5)


def imported(folder, hypotheses, target=None, **fields):
    file = folder / "theirs.json"
    head = {"model_id": "a/b", "ep": "qnn", "device": "npu", "baseline_opset": 17} | fields
    file.write_text(json.dumps(head | {"hypotheses": hypotheses}), encoding="utf-8")
    return import_results(Workspace.at(folder), file, target)[1]


def test_sessions_flags_and_statuses(tmp_path):
    entries = {
        "h0": {"label": "baseline W8A16", "full": {"p50s_ms": [1.0, 1.1, 1.0]}},
        "h1": {"label": "opset 21 + ln", "full_p50s_ms": [9, 9, 9], "confirm_p50s_ms": [9.5]},
        "h2": {
            "status": "NOOP_SKIPPED",
            "optim": {"gelu_fusion": True},
            "assumed_median_p50_ms": 1,
        },
        "h3": {"status": "BUILD_FAIL", "build_error": "No space left on device"},
        "h4": {"status": "BENCH_FAIL"},
    }
    results = imported(tmp_path, entries)
    _, slow, idle, *_ = results.trials
    assert [t.status for t in results.trials] == ["timed", "timed", "no_op", "skipped", "failed"]
    assert (slow.flags, slow.verdict) == (("opset=21", "layer_norm_fusion"), "slower")
    assert slow.session_medians_ms == (9, 9, 9, 9.5) and not slow.confirmed
    assert (idle.flags, idle.median_ms) == (("gelu_fusion",), None)
    assert results.cells[0].baseline_flags == ("precision=w8a16",)
    imported(tmp_path, entries)
    assert len(run_folders(Workspace.at(tmp_path))) == 1


@given(baseline=SESSIONS, twin=SESSIONS)
def test_equivalent_trials_never_differ(tmp_path_factory, baseline, twin):
    entries = {
        "h0": {"full_p50s_ms": baseline},
        "h1": {"label": "opset 17 explicit", "full_p50s_ms": twin},
    }
    assert imported(tmp_path_factory.mktemp("w"), entries).trials[1].verdict == "inconclusive"


def test_what_cannot_be_told_is_asked(tmp_path):
    with pytest.raises(SweepError, match="--target"):
        imported(tmp_path, {}, ep=None, device=None)
    assert imported(tmp_path, {}, "cpu", ep=None, device=None).cells[0].target == "cpu"
    with pytest.raises(SweepError, match=r"h0.full_p50s_ms\[0\]"):
        imported(tmp_path, {"h0": {"full_p50s_ms": [0]}})


def test_a_run_of_ours_is_copied_with_its_samples(tmp_path):
    folder, _ = import_results(Workspace.at(tmp_path), store(tmp_path / "elsewhere", run()))
    assert read_results(folder) == run() and any((folder / "samples").iterdir())


def measured(data, key=""):
    """Every session median in a file, wherever its layout keeps them."""
    if isinstance(data, dict):
        return [ms for name, value in data.items() for ms in measured(value, name)]
    return data if key.endswith("p50s_ms") and not key.startswith("all_") else []


def test_the_published_sweeps(tmp_path, shared):
    space, different = Workspace.at(tmp_path), []
    files = sorted((shared / "snapdragon").glob("catalog-*/*/*.json"))
    for file in files:
        source, trials = json.loads(file.read_bytes()), import_results(space, file)[1].trials
        assert len(trials) == len(source["hypotheses"])
        assert sorted(ms for t in trials for ms in t.session_medians_ms) == sorted(measured(source))
        assert not any(trial.confirmed for trial in trials)
        different += [trial for trial in trials if trial.verdict in ("slower", "faster")]
    [resnet] = different
    assert (resnet.model, resnet.verdict) == ("microsoft/resnet-18", "slower")
    assert "conv_activation_fusion" in resnet.flags and round(resnet.ratio) == 137
    assert len(import_results(space, shared / "snapdragon")[1].cells) == len(files)
