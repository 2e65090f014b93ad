import pytest

from sweep.errors import SweepError
from sweep.results.merging import merge_runs
from sweep.results.store import read_results
from sweep.workspace import Workspace
from tests.results.sample import run, store


def shard(root, number, model, path=None):
    results = run(number, (model,), shard=f"{number}/2", wall_s=5, resume=f"--shard {number}/2")
    best = results.champions[0].replace(path=path or f"champions/{model}.onnx")
    folder = store(root / f"job-{number}", results.replace(champions=(best,)))
    for name in (f"champions/{model}.onnx", f"champions/{model}.onnx.data", "logs/worker.log"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(model, encoding="utf-8")
    return folder


def test_shards_become_one_run_with_their_files(tmp_path):
    shards = [shard(tmp_path, 1, "a"), shard(tmp_path, 2, "b")]
    folder, merged = merge_runs(Workspace.at(tmp_path), shards)
    assert read_results(folder) == merged
    assert merged.run.resume is None
    assert (merged.run.complete, merged.run.wall_s, len(merged.trials)) == (True, 10, 12)
    for best in merged.champions:
        assert (folder / f"{best.path}.data").read_text(encoding="utf-8") == best.model
    assert len(list(folder.glob("samples/*"))) == len(list(folder.rglob("worker.log"))) == 2
    assert merge_runs(Workspace.at(tmp_path), shards[::-1])[0] == folder


def test_a_missing_shard_leaves_the_run_incomplete(tmp_path):
    merged = merge_runs(Workspace.at(tmp_path), [shard(tmp_path, 1, "a")])[1]
    assert not merged.run.complete and "1 of 2 shards" in merged.run.warnings[0]


def test_a_cell_in_two_runs_is_refused(tmp_path):
    with pytest.raises(SweepError, match="both have a on cpu"):
        merge_runs(Workspace.at(tmp_path), [shard(tmp_path, 1, "a"), shard(tmp_path, 2, "a")])
    assert not (tmp_path / "results").exists()


def test_a_champion_path_brings_nothing_from_outside_its_run(tmp_path):
    source = shard(tmp_path, 1, "a", path="../private.txt")
    (source.parent / "private.txt").touch()
    merge_runs(Workspace.at(tmp_path / "ours"), [source])
    assert not list((tmp_path / "ours").rglob("private.txt"))
