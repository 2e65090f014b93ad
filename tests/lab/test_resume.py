"""A run that was cut short: what its readers see, and what `--resume` makes of it."""

import json

import numpy as np
import pytest

import sweep
from sweep.errors import SweepError
from sweep.lab import recorder
from sweep.results.digest import list_runs
from sweep.results.store import read_results
from sweep.targets import detect
from sweep.workspace import Workspace
from tests.lab import rig

BRIEF = {"flags": "threads=2", "sessions": 1}


def cut_short(chip, folder, models, **options):
    """Stop as the last model is first loaded. Returns what is on disk then."""

    def stop():
        raise KeyboardInterrupt

    chip.once(lambda _, job: job.get("model", "").endswith(models[-1].name), stop)
    with pytest.raises(KeyboardInterrupt):
        chip.run(folder, models, **BRIEF | options)
    return read_results(max(folder.glob("results/*/results.json")))


def models_named(folder, *names):
    return [rig.dense(folder / f"{name}.onnx", 8 + index) for index, name in enumerate(names)]


@pytest.mark.parametrize("name", ["a", "a ", " Ä b"])
def test_a_later_unrelated_run_is_not_in_the_way(cpu, tmp_path, name):
    *models, other = models_named(tmp_path, name, "z", "other")
    first = cut_short(cpu, tmp_path, models)
    cpu.run(tmp_path, other, **BRIEF)
    cut_short(cpu, tmp_path, [other], iterations=7)
    resumed = cpu.run(tmp_path, models, resume=True, **BRIEF)
    assert (resumed.run.id, resumed.run.complete) == (first.run.id, True)
    assert (len(resumed.cells), resumed.cells[:1]) == (2, first.cells)


@pytest.mark.parametrize(("option", "rows"), [("inputs", (4,)), ("samples", (12, 4))])
def test_changed_inputs_are_noticed(cpu, tmp_path, option, rows):
    models = [rig.dense(tmp_path / f"{name}.onnx") for name in "ab"]
    values, file = np.random.default_rng(0).random((*rows, 16), np.float32), tmp_path / "x.npz"
    np.savez(file, x=values)
    first = cut_short(cpu, tmp_path, models, **{option: file})
    np.savez(file, x=values + 1)
    with pytest.raises(SweepError, match=r"x\.npz have changed"):
        cpu.run(tmp_path, models, resume=True, **BRIEF, **{option: file})
    np.savez(file, x=values)
    assert cpu.run(tmp_path, models, resume=True, **BRIEF, **{option: file}).run.id == first.run.id


def test_a_target_that_has_vanished_keeps_its_finished_cells(chip, tmp_path):
    models = models_named(tmp_path, "a", "b")
    first = cut_short(chip, tmp_path, models, targets=())
    assert [cell.target for cell in first.cells] == ["qnn_npu", "cpu"]
    chip.adapters = []
    detect.ask_runtime.cache_clear()
    resumed = chip.run(tmp_path, models, resume=True, targets=(), **BRIEF)
    assert resumed.cells[:2] == first.cells
    assert [(cell.model, cell.target) for cell in resumed.cells[2:]] == [("b", "cpu")]


def test_a_cell_that_had_no_device_is_tried_again(chip, tmp_path):
    models, npu = models_named(tmp_path, "a"), chip.adapters
    path = tmp_path / "c.toml"
    path.write_text('targets = ["qnn_npu"]\n[[models]]\nsource = "a.onnx"', encoding="utf-8")
    options = {"catalog": path, "targets": (), "resume": True, **BRIEF}
    chip.adapters = []
    assert chip.run(tmp_path, models, **options).trials[0].status == "unavailable"
    chip.adapters = npu
    detect.ask_runtime.cache_clear()
    assert chip.run(tmp_path, models, **options).trials[0].status == "timed"


def test_every_reader_sees_the_cells_that_a_kill_left_pending(cpu, cli, tmp_path, monkeypatch):
    models = models_named(tmp_path, "first", "second", "third", "last")
    with monkeypatch.context() as killed:
        killed.setattr(recorder, "_CHORES_SHARE", 1e-9)
        killed.setattr(recorder.Recorder, "flush", lambda self: None)
        run = cut_short(cpu, tmp_path, models).run
    folder, done = tmp_path / "results" / run.id, ["first", "second", "third"]
    assert len(json.loads((folder / "results.json").read_bytes())["cells"]) == 1
    assert len(list(folder.glob("pending/*.json"))) == 2

    assert list(sweep.load_results(workspace=tmp_path)["model"].unique()) == done
    assert [(row.models, row.trials) for row in list_runs(Workspace(tmp_path), [])] == [(3, 9)]
    shown = json.loads(cli("results", "show", "--json")[1])
    assert [cell["model"] for cell in shown["cells"]] == done
    assert cli("report")[0] == 0
    assert "third" in (folder / "report.html").read_text(encoding="utf-8")

    before = read_results(folder).cells
    resumed = cpu.run(tmp_path, models, resume=True, **BRIEF)
    assert (resumed.cells[:3], len(resumed.cells)) == (before, 4)
    assert not (folder / "pending").exists()


@pytest.mark.parametrize("change", [{"objective": "memory"}, {"pace": "2ms"}])
def test_a_run_is_not_resumed_for_another_objective_or_pace(cpu, tmp_path, change):
    models = models_named(tmp_path, "a", "b")
    cut_short(cpu, tmp_path, models)
    with pytest.raises(SweepError, match="options have changed"):
        cpu.run(tmp_path, models, resume=True, **BRIEF, **change)
