"""sweep deletes and overwrites only what it can tell that it made."""

import os
import shutil
import stat
import sys

import numpy as np
import pytest

import sweep
from sweep import cache
from sweep.device import runtimes
from sweep.results.merging import copy_run
from tests.lab import rig
from tests.results import sample
from tests.transform.flags.graphs import CONV_RELU, run, save

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes and pipes")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def aged(file, text="mine"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    os.utime(file.parent, (1, 1))
    return file


def test_pruning_leaves_a_users_files_in_the_caches_folder(own_cache, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_GB", "0")
    names = (
        "scratch/thesis/a",
        "scratch/0123456789ab/a",
        "entries/may/a",
        "entries/app/.manifest.json",
    )
    mine = [aged(own_cache / name, '{"name": "mine"}') for name in names]
    ours = [
        cache.entry("kind", "a", lambda folder: aged(folder / "f")),
        aged(own_cache / "scratch/sweep-0123456789ab/in-use.lock", ""),
        aged(own_cache / "scratch/sweep-ba9876543210/outputs.npz"),
    ]
    cache.discard(mine[2])
    cache.prune()
    assert [file.exists() for file in (*mine, *ours)] == [True] * 4 + [False] * 3


@pytest.mark.parametrize("command", ["optimize", "explain"])
def test_every_command_applies_the_caches_cap(cli, own_cache, tmp_path, monkeypatch, command):
    monkeypatch.setenv("SWEEP_CACHE_GB", "0")
    rig.save(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = mine.Unknown(x) }")
    cli(command, "m.onnx")
    assert (own_cache / "entries").is_dir()
    assert not list(own_cache.glob("entries/*"))


@posix
def test_others_can_read_no_sample_in_the_cache(own_cache, tmp_path):
    samples = rig.samples(tmp_path / "s.npz")
    sweep.optimize(rig.dense(tmp_path / "m.onnx"), samples=samples)
    with cache.scratch() as folder:
        kept = [folder, *own_cache.glob("entries/*"), *own_cache.rglob("*.npz")]
        assert len(kept) > 60
        assert not [path for path in kept if path.stat().st_mode & 0o077]
    assert (tmp_path / "m_opt.onnx").stat().st_mode == samples.stat().st_mode


def test_an_earlier_output_keeps_its_weights(tmp_path):
    path = save(tmp_path, CONV_RELU, save_as_external_data=True, location="w")
    weights, latest = np.fromfile(tmp_path / "w", np.float32), sweep.optimize(path)
    assert any("m_opt.onnx.data" in note for note in latest.notes)
    for factor, keep in [(2, shutil.copyfile), (3, os.rename)]:
        keep(latest.output, kept := tmp_path / f"kept{factor}.onnx")
        expected = run(kept)[0]
        (weights * factor).tofile(tmp_path / "w")
        latest = sweep.optimize(path)
        np.testing.assert_array_equal(run(kept)[0], expected)
        np.testing.assert_array_equal(run(latest.output)[0], run(path)[0])
        assert not np.array_equal(run(path)[0], expected)


def test_the_default_output_replaces_only_an_earlier_one(cli, tmp_path):
    rig.dense(tmp_path / "m.onnx")
    mine = rig.negated(tmp_path / "m_opt.onnx").read_bytes()
    assert cli("optimize", "m.onnx")[0] == 2
    assert (tmp_path / "m_opt.onnx").read_bytes() == mine
    assert cli("optimize", "m.onnx", "-o", "m_opt.onnx")[0] == 0
    assert cli("optimize", "m.onnx")[0] == 0


WRITERS = [
    ("optimize", "m.onnx", "-o"),
    ("explain", "m.onnx", "-o"),
    ("explain", "m.onnx", "--trace"),
    ("report", "-o"),
    ("results", "export", "-o"),
    ("doctor", "--output"),
]


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("kind", ["file", pytest.param("pipe", marks=posix)])
def test_an_output_replaces_no_other_kind_of_file(cli, tmp_path, command, kind):
    rig.dense(tmp_path / "m.onnx")
    sample.store(tmp_path, sample.run())
    out = tmp_path / "mine.json"
    aged(out) if kind == "file" else os.mkfifo(out)
    status, _, err = cli(*command, out)
    assert (status, "mine.json" in err) == (2, True)
    assert out.read_bytes() == b"mine" if kind == "file" else stat.S_ISFIFO(out.stat().st_mode)


@pytest.mark.parametrize("name", ["a.csv", "a.json", "a.md", "a.html"])
def test_an_export_or_a_report_replaces_an_earlier_one(cli, tmp_path, name):
    sample.store(tmp_path, sample.run())
    command = ["report"] if name == "a.html" else ["results", "export"]
    assert [cli(*command, "-o", name)[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command", WRITERS[:3])
def test_an_output_never_replaces_the_samples_code(cli, tmp_path, command):
    rig.dense(tmp_path / "m.onnx")
    aged(tmp_path / "s.py", "def load(): ...")
    status, _, err = cli(*command, "s.py", "--samples", "s.py:load")
    assert (status, "would overwrite the input" in err) == (2, True)


def test_the_files_beside_a_piece_replace_none_of_the_users(cli, tmp_path):
    rig.dense(tmp_path / "m.onnx")
    aged(tmp_path / "f.original.onnx")
    status, _, err = cli("explain", "m.onnx", "-o", "f.onnx")
    assert (status, "f.original.onnx" in err) == (2, True)


def test_an_import_writes_into_no_folder_of_the_users(space, tmp_path):
    theirs = sample.store(tmp_path / "other", sample.run(id="mine"))
    mine = aged(space.results / "mine/samples/net.cpu.json")
    with pytest.raises(sweep.SweepError, match="Move it away"):
        copy_run(space, theirs / "results.json")
    assert mine.read_bytes() == b"mine"


def test_an_environment_that_sweep_did_not_build_stays(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    mine = aged(runtimes.environment_folder("mine") / "pyvenv.cfg")
    runtimes.register(runtimes.Runtime(name="mine", python=sys.executable))
    assert cli("runtime", "remove", "mine")[0] == 0
    assert cli("runtime", "add", "mine", "--requirement", "numpy")[0] == 2
    assert mine.exists()
