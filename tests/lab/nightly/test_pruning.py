"""Old nights lose their bulk, and nothing else is lost."""

import json
import os
import shutil

import pytest

from sweep.lab.nightly import night
from sweep.results.store import read_results, write_results
from sweep.workload.snapshot import copy_model
from tests.lab import rig
from tests.results import sample

MODEL = "champions/net.cpu/model/net.onnx"
BULK = ["samples/net.cpu.json", MODEL, "logs/net.cpu/check.log", "report.html"]


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return file


def furnish(folder):
    """The files of a night, as the releases without checksums wrote them."""
    rig.dense(folder / MODEL)
    write(folder / "champions/net.cpu/settings.json", json.dumps({"model": "model/net.onnx"}))
    write(folder / "report.html", "<!doctype html>\n<title>sweep 1</title>")
    for name in ("champions/net.cpu/run.py", "junit.xml", "logs/net.cpu/check.log", BULK[0]):
        write(folder / name, "{}")
    return folder


def old_night(root, name="20200101-000000-a", kind="nightly"):
    results = sample.run(id=name, kind=kind)
    cells = [cell.replace(seeded_weights=False) for cell in results.cells]
    return furnish(sample.store(root, results.replace(cells=cells)))


def test_old_nights_lose_their_bulk_and_keep_their_results(space):
    files = ["results.json", *BULK, "champions/net.cpu/run.py"]
    runs = {"20200101-000000-a": "nightly", "20200101-000000-b": "run"}
    runs |= {"29990101-000000-a": "nightly", "20200101-000000-a copy": "nightly"}
    folders = [old_night(space.root, *run) for run in runs.items()]
    night.prune_old_nights(space, keep_days=14)
    left = [[(folder / name).exists() for name in files] for folder in folders]
    assert left == [[True, False, False, False, False, True], *[[True] * 6] * 3]


@pytest.mark.parametrize("name", ["1-pytest", "20200101-000000-a"])
def test_another_tools_folder_stays(space, name):
    folder = furnish(space.results / name)
    write(folder / "results.json", '{"passed": 3}')
    night.prune_old_nights(space, keep_days=14)
    assert all((folder / name).exists() for name in BULK)


def test_what_a_user_put_into_a_night_or_changed_there_stays(space):
    folder = old_night(space.root)
    names = "samples/cat.jpg", "logs/mine.log", "champions/net.cpu/model/vocab.txt", "report.html"
    mine = [write(folder / name, "mine") for name in names]
    os.utime(folder / "champions/net.cpu/settings.json", (1, 1))  # The model was edited since.
    night.prune_old_nights(space, keep_days=14)
    assert all(file.exists() for file in (*mine, folder / MODEL))
    assert not (folder / BULK[0]).exists()


def test_a_pruned_night_names_no_folder_to_ship(cli, space):
    folder = old_night(space.root)
    write(folder / "summary.md", "# Sweep 1\nnet: ship this folder")
    night.prune_old_nights(space, keep_days=14)
    assert cli("report")[0] == 0
    for page in ("report.html", "summary.md"):
        text = (folder / page).read_text(encoding="utf-8")
        assert ("ship this folder" in text, "was pruned" in text) == (False, True)


def furnished_nights(lab, monkeypatch):
    ids = iter(f"2020010{day}-000000-a" for day in range(1, 9))
    monkeypatch.setattr("sweep.lab.recorder.new_run_id", lambda: next(ids))
    lab.model(10)
    folders = []
    for _ in range(3):
        assert lab.night("--keep-days", "36500") == 0
        results = read_results(furnish(lab.run))
        champions = [best.replace(path=MODEL) for best in results.champions]
        write_results(lab.run, results.replace(champions=champions))
        copy_model(lab.folder / "net.onnx", (lab.run / MODEL).parent)
        os.utime(lab.run / MODEL, (1, 1))
        folders.append(lab.run)
    return folders


def test_a_night_that_is_about_to_become_the_standard_keeps_its_champion(lab, monkeypatch):
    folders = furnished_nights(lab, monkeypatch)
    shutil.rmtree(lab.folder / "results/standards")
    assert [lab.night(), lab.night()] == [0, 0]
    assert [(folder / MODEL).exists() for folder in folders] == [True, False, False]


def test_the_standards_champion_and_the_model_that_is_named_stay(lab, monkeypatch):
    folders = furnished_nights(lab, monkeypatch)
    assert lab.cli("nightly", "-m", folders[1] / MODEL, "--target", "cpu")[0] == 0
    assert [(folder / MODEL).exists() for folder in folders] == [True, True, False]


def test_a_standard_shares_its_bytes_with_no_other_file(lab, tmp_path):
    lab.model(10)
    lab.night()
    (kept,) = tmp_path.glob("results/standards/models/*/model/net.onnx")
    assert kept.stat().st_nlink == 1
    os.link(kept, tmp_path / "champion.onnx")  # As the releases that linked them left it.
    lab.night()
    write(tmp_path / "champion.onnx", "edited")
    lab.empty_cache()
    lab.model(20)
    assert lab.night() == 3


def test_accepting_drops_the_old_standards_model_and_nothing_beside_it(lab, tmp_path):
    for ms in (10, 20):
        lab.model(ms)
        lab.night()
    (old,) = tmp_path.glob("results/standards/models/*")
    mine = write(old.with_name("mine") / "notes.txt")
    assert lab.cli("accept")[0] == 0
    assert (old.exists(), mine.exists()) == (False, True)
