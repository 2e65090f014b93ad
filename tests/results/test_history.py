import json

import pytest

from sweep.errors import SweepError
from sweep.results.digest import list_runs, read_digest
from sweep.results.history import find_run, load_results
from sweep.results.trends import trends
from sweep.workspace import Workspace
from tests.results.sample import DEVICE, run, store


@pytest.fixture
def folders(tmp_path):
    return [store(tmp_path, run(day, ms=day)) for day in (1, 2, 13)]


def test_a_run_is_found_by_id_prefix_path_or_as_the_latest(tmp_path, folders):
    space = Workspace.at(tmp_path)
    for name in (None, folders[2].name, "2026011", str(folders[2] / "results.json")):
        assert find_run(space, name) == folders[2]
    with pytest.raises(SweepError, match="2 runs start with"):
        find_run(space, "2026010")
    with pytest.raises(SweepError, match="Did you mean"):
        find_run(space, "yesterday")


def test_load_results_gives_a_row_a_trial(tmp_path, folders):
    table = load_results(workspace=tmp_path)
    baselines = table[table.hypothesis == "baseline"]
    assert baselines.median_ms.tolist() == baselines.started.dt.day.tolist() == [1, 2, 13]
    assert len(load_results(tmp_path)) == len(load_results(tmp_path / "results")) == 18
    assert len(load_results(folders[0])) == len(load_results(folders[0] / "results.json")) == 6


def test_a_tilde_is_the_home_folder_for_a_workspace_too(tmp_path, folders, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert len(load_results("~/results")) == 18
    with pytest.raises(SweepError, match="Unknown run"):
        find_run(Workspace.at(tmp_path), "~no-such-user")


def test_no_runs_give_an_empty_table_with_its_columns(tmp_path):
    assert load_results(workspace=tmp_path).query("verdict == 'slower'").empty


def test_a_damaged_run_is_named_and_hides_no_other(tmp_path, folders):
    (folders[1] / "results.json").write_text('{"format": 1,', encoding="utf-8")
    damaged = []
    assert len(list_runs(Workspace.at(tmp_path), damaged)) == 2
    assert folders[1].name in damaged[0]
    with pytest.warns(UserWarning, match="line 1"):
        assert len(load_results(workspace=tmp_path)) == 12
    with pytest.raises(SweepError):
        load_results(folders[1])


def test_the_quick_reader_does_not_miss_a_loosely_spelled_key(folders):
    clean, file = read_digest(folders[0]), folders[0] / "results.json"
    text = json.dumps(json.loads(file.read_bytes())).replace('"verdict"', '"Verdict"')
    file.write_text(text, encoding="utf-16")
    assert read_digest(folders[0]) == clean


def test_a_trend_leaves_out_other_devices(tmp_path, folders):
    elsewhere = run(3)
    moved = elsewhere.cells[0].replace(device=DEVICE.replace(name="Chip 2"))
    folders.insert(2, store(tmp_path, elsewhere.replace(cells=(moved,))))
    *earlier, latest = map(read_digest, folders)
    assert [point.baseline for point in trends(earlier, latest)["net", "cpu"]] == [1, 2, 13]


@pytest.mark.parametrize("question", [{"objective": "memory"}, {"pace_ms": 33}])
def test_a_trend_leaves_out_other_questions(tmp_path, folders, question):
    other = run(3)
    folders.insert(2, store(tmp_path, other.replace(cells=[other.cells[0].replace(**question)])))
    *earlier, latest = map(read_digest, folders)
    assert [point.baseline for point in trends(earlier, latest)["net", "cpu"]] == [1, 2, 13]
