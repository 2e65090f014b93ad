"""Files that change or vanish under a run cost time, and nothing else."""

import os
import shutil
import subprocess
import sys

import onnx
import pytest

from sweep import cache
from sweep.graph.hashing import content_hash
from sweep.transform import variant
from tests.lab import rig
from tests.lab.snapdragon import is_timing

FOLDING = {"baseline": "opt_level=disable", "flags": "constant_folding", "sessions": 1}


def is_building(operation, _job):
    return operation == "call"


def loads(kind):
    return lambda operation, job: operation == "load" and f"{kind}-" in job["model"]


def assert_all_timed(results):
    assert [trial.status for trial in results.trials] == ["timed"] * 3
    assert (results.learned, results.cells[0].error) == ((), None)


@pytest.mark.parametrize("when", [is_building, loads("snapshot"), is_timing(None)])
def test_a_model_that_is_replaced_mid_cell_is_swept_as_it_was(cpu, tmp_path, when):
    model = rig.negated(tmp_path / "m.onnx")
    original, content = model.read_bytes(), content_hash(model)
    assert (replaced := cpu.once(when, lambda: rig.negated(model, "Abs"))) == []
    results = cpu.run(tmp_path, model, **FOLDING)
    assert replaced
    assert_all_timed(results)
    assert results.cells[0].content == content
    assert (
        tmp_path / "results" / results.run.id / results.champions[0].path
    ).read_bytes() == original

    # Another workspace, with the same cache: neither model gets the other's variant or outputs.
    assert_all_timed(cpu.run(tmp_path / "new", model, **FOLDING))
    model.write_bytes(original)
    assert_all_timed(cpu.run(tmp_path / "old", model, **FOLDING))


@pytest.mark.parametrize("lost", ["entries/variant-*", "entries/context-*", "*"])
@pytest.mark.parametrize("when", [loads("variant"), loads("context"), is_timing(None)])
def test_what_is_deleted_mid_run_is_built_again(chip, tmp_path, when, lost):
    def delete():
        for path in cache.root().glob(lost):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)  # Windows keeps a lock that is held.

    deleted = chip.once(when, delete)
    results = chip.run(tmp_path, rig.negated(tmp_path / "m.onnx"), **FOLDING)
    assert deleted
    assert_all_timed(results)
    onnx.checker.check_model(tmp_path / "results" / results.run.id / results.champions[0].path)


def test_a_long_run_prunes_as_it_goes_but_not_what_a_cell_uses(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_GB", "0")
    models = [rig.negated(tmp_path / f"{op}.onnx", op) for op in ("Neg", "Abs")]
    seen = []

    def prune_from_outside(operation, _job):
        if operation == "call":
            seen.append(len(list(cache.root().glob("entries/snapshot-*"))))
        if operation == "load" and seen:
            cache.prune()

    cpu.before = prune_from_outside
    results = cpu.run(tmp_path, models, **FOLDING)
    assert [trial.status for trial in results.trials] == ["timed"] * 6
    assert seen == [1, 1]  # One build a model, by which time the other's files are gone.
    assert not list(cache.root().glob("entries/*"))


def test_another_process_prunes_nothing_that_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("SWEEP_CACHE_GB", "0")
    old, used = (cache.entry("kind", n, lambda to: (to / "f").write_bytes(b"x")) for n in "ab")
    for folder in (old, used):
        os.utime(folder, (1, 1))
    with cache.in_use():
        assert cache.lookup("kind", "b")
        subprocess.run([sys.executable, "-c", "import sweep.cache as c; c.prune()"], check=True)
        assert (old.exists(), used.exists()) == (False, True)
    assert cache.prune() == 1


@pytest.mark.parametrize(
    "file", ["transform/exact.py", "transform/rewrites/clamp.py", "transform/flags/registry.py"]
)
def test_a_changed_builder_reuses_no_variant(tmp_path, monkeypatch, file):
    model = rig.negated(tmp_path / "m.onnx")

    def built():
        return variant.build_variant(model, ["constant_folding"], content=content_hash(model)).path

    first = built()
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(variant.PACKAGE, tmp_path / "sweep", ignore=ignore)
    uncached = variant.builder_key.__wrapped__
    monkeypatch.setattr(variant, "builder_key", lambda: uncached(package))
    assert built() == first
    (package / file).write_bytes((package / file).read_bytes() + b"\nMENDED = True\n")
    assert built() != first
