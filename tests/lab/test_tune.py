import json
import re
import shlex
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import sweep
from sweep.errors import ModelError
from sweep.evaluate.timing.meter import with_confirmation
from sweep.evaluate.timing.readings import Cost, Figures, Measurement, Reading
from sweep.graph.hashing import content_hash
from sweep.knowledge.store import read_findings
from sweep.lab.api import perform
from sweep.lab.request import TUNE, Request
from sweep.study.strategies.changes import settled
from sweep.study.task import Progress
from sweep.targets.device import State
from sweep.workspace import Workspace
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")

# Quantizing folds the model's constants, which this baseline computes anew in each run.
SLOW = ["threads=1", "opt_level=disable"]
EXACT, LOSSY = "h_constant_folding", "h_w8a8"


@pytest.fixture
def job(tmp_path):
    samples = np.random.default_rng(0).standard_normal((40, 8), dtype=np.float32)
    np.savez(tmp_path / "samples.npz", x=samples)
    model = rig.foldable(tmp_path / "m.onnx")
    return {
        "models": model,
        "samples": tmp_path / "samples.npz",
        "baseline": SLOW,
        "workspace": tmp_path,
    }


@pytest.fixture
def played(cpu, job):
    """The same job with a tiny model, on a machine where any optimization halves its time."""
    cpu.adapters = []
    cpu.latency_ms = lambda job: (
        5.0 if "variant-" in job["model"] or job["opt_level"] != "disable" else 10.0
    )
    graph = """g (float[1, 8] x) => (float[1, 3] y) {
        v = Neg(w) logits = MatMul(x, v) y = Softmax(logits)
    }"""
    rig.save(job["models"], graph, w=(8, 3))
    return job


def recommended(results):
    (champion,) = (each for each in results.champions if each.recommended)
    return champion


def test_it_ends_with_a_folder_to_ship_whose_flags_rebuild_it(cli, job, tmp_path):
    status, out, err = cli(
        *("tune", "m.onnx", "--samples", "samples.npz", "--accuracy", "cosine=0.99"),
        *("--hypothesis", LOSSY, *(word for flag in SLOW for word in ("--baseline", flag))),
    )
    assert status == 0, err
    (file,) = tmp_path.glob("results/*/results.json")
    document = json.loads(file.read_text(encoding="utf-8"))
    exact, best = document["champions"]
    assert (exact["recommended"], best["recommended"], best["exact"]) == (False, True, False)
    assert best["ratio_ci"][1] < 1
    accuracy = best["accuracy"]
    assert (accuracy["held_out"], accuracy["samples"], accuracy["meets"]) == (True, 16, True)
    assert [cell["target"] for cell in document["cells"]] == ["cpu"]
    assert document["learned"][0]["status"] == "confirmed"

    advice, folder, *rest = out[out.index("m: ship") :].splitlines()
    assert advice == "m: ship this folder"
    shipped = tmp_path / folder.strip()
    said = subprocess.check_output([sys.executable, shipped / "run.py", job["models"]], text=True)
    assert float(said.split()[-3].removesuffix("x")) > 3
    assert "as fast as the baseline" in " ".join(" ".join(rest).split())

    again = tmp_path / "again.onnx"
    sweep.optimize(job["models"], flags=best["flags"], samples=job["samples"], output=again)
    assert content_hash(again) == content_hash(file.parent / best["path"])
    (command,) = re.findall("^sweep (.*)", (shipped / "README.md").read_text("utf-8"), re.M)
    assert cli(*shlex.split(command), "-o", "third.onnx")[0] == 0
    assert content_hash(tmp_path / "third.onnx") == content_hash(again)


@pytest.mark.parametrize(
    ("limit", "said"),
    [(None, "Add --accuracy"), ("top1=0.99", "Too few samples"), ("error=0.00001", "looser limit")],
)
def test_nothing_lossy_is_recommended_without_a_limit_that_it_is_shown_to_meet(
    cli, played, limit, said, tmp_path
):
    arguments = [word for flag in SLOW for word in ("--baseline", flag)]
    arguments += ["--accuracy", limit] if limit else []
    arguments += ["--hypothesis", "h_int8_dynamic", "--hypothesis", LOSSY]
    status, out, _ = cli("tune", "m.onnx", "--samples", "samples.npz", *arguments)
    (file,) = tmp_path.glob("results/*/results.json")
    (champion,) = json.loads(file.read_text(encoding="utf-8"))["champions"]
    assert (status, champion["flags"], champion["recommended"]) == (0, [], True)
    assert said in " ".join(out.split())


class Impatient(Progress):
    def __init__(self):
        self.confirmed = False

    def say(self, message):
        self.confirmed |= "confirmed" in message

    def advance(self, share):
        if self.confirmed:
            raise KeyboardInterrupt


def test_an_interrupted_search_gives_its_best_and_resumes(played, monkeypatch):
    job = played | {"accuracy": "cosine=0.99", "hypotheses": [LOSSY, "h_mem_arena=0"]}
    first = perform(Request.of(TUNE, job), Impatient())
    assert (first.run.complete, first.cells[0].search) == (False, "interrupted")
    assert (job["workspace"] / "results" / first.run.id / recommended(first).path).is_file()
    assert "precision=w8a8" in recommended(first).flags

    with monkeypatch.context() as patch:
        patch.setattr("sweep.study.cell.set_up", Mock(side_effect=ModelError("It is gone.")))
        failed = sweep.tune(**job, resume=True)
    assert (failed.champions, failed.cells[0].error) == (first.champions, "It is gone.")

    second = sweep.tune(**job, resume=True)
    assert (second.run.id, second.run.complete) == (first.run.id, True)
    assert [cell.search for cell in second.cells] == ["finished"]
    assert rig.by_name(second)[LOSSY].median_ms == rig.by_name(first)[LOSSY].median_ms
    assert len(second.trials) == len(first.trials) + 1
    assert "precision=w8a8" in recommended(second).flags


def test_the_budget_ends_a_search_whose_trials_hang(job, monkeypatch):
    rig.sabotage(monkeypatch, threads=2, how="hang", at="load")
    results = sweep.tune(**job, hypotheses="h_threads=2", budget="9s")
    assert results.cells[0].search in ("out_of_time", None)  # None: not even the baseline fitted.
    assert all(trial.status != "timeout" for trial in results.trials)
    assert not any(champion.flags for champion in results.champions)


def test_a_catalog_can_make_the_night_tune(cli, played, tmp_path):
    text = f'tune = true\ntargets = ["cpu"]\n[baseline]\ncpu = {json.dumps(SLOW)}\n'
    (tmp_path / "c.toml").write_text(text + '[[models]]\nsource = "m.onnx"', encoding="utf-8")
    status, out, _ = cli("nightly", "--catalog", "c.toml", "--hypothesis", EXACT, "--json")
    document = json.loads(out)
    assert (status, document["cells"][0]["search"]) == (0, "finished")
    (champion,) = document["champions"]
    assert (champion["flags"], champion["exact"]) == (["constant_folding"], True)


def test_a_preflight_exports_a_recipe_and_claims_no_speed(cli, tmp_path):
    rig.require("qnn_npu", State.EMULATED)
    graph = "g (float[1, 128, 8, 8] x) => (float[1, 128, 6, 6] y) { y = Conv(x, k) }"
    rig.save(tmp_path / "m.onnx", graph, k=(128, 128, 3, 3))
    np.savez(tmp_path / "s.npz", x=np.random.default_rng(0).random((15, 128, 8, 8), np.float32))
    status, out, _ = cli(
        *("tune", "m.onnx", "--target", "qnn_npu", "--samples", "s.npz"),
        *("--accuracy", "cosine=0.9", "--hypothesis", LOSSY),
    )
    (file,) = tmp_path.glob("results/*/results.json")
    document = json.loads(file.read_text(encoding="utf-8"))
    (best,) = (champion for champion in document["champions"] if champion["recommended"])
    assert (status, best["ratio"], best["median_ms"], best["emulated"]) == (0, None, None, True)
    assert "precision=w8a8" in best["flags"]
    assert (file.parent / best["path"]).is_file()
    assert "not measured" in out
    assert "as fast" not in out

    accuracy, trials = best["accuracy"], {t["hypothesis"]: t for t in document["trials"]}
    assert (accuracy["meets"], accuracy["samples"]) == (True, 6)
    trial = trials[best["hypothesis"]]
    if rig.ESTIMATES:
        low, high = trial["estimated_ms"]
        assert 0 < low < 1.3e-6 * trial["cycles"] < high
    assert (trial["verdict"], trial["output_error"] is None) == (None, False)

    moved = file.parent.rename(tmp_path / "on the device")
    (tmp_path / "m.onnx").unlink()
    quick = "--time-emulated", "--sessions", "1", "--iterations", "2", "--warmup", "0"
    quick += "--threshold", "0.9"
    status, out, _ = cli("run", "--catalog", str(moved / "shortlist.toml"), *quick, "--json")
    timed = [t["hypothesis"] for t in json.loads(out)["trials"] if t["status"] == "timed"]
    assert (status, timed) == (0, ["baseline", "control", best["path"].rsplit("/", 2)[0]])


def test_it_needs_a_model(cli):
    status, _, err = cli("tune")
    assert (status, "No model is given" in err) == (2, True)


@pytest.mark.parametrize(("ratio", "crowned"), [(0.45, True), (0.5, False), (0.8, False)])
def test_a_new_champion_must_gain_on_the_old_one(ratio, crowned):
    readings = {
        name: Reading(Figures("timed", ratio_ci=(r - 0.01, r + 0.01)), Cost(0, r))
        for name, r in (("old", 0.5), ("new", ratio))
    }
    found = with_confirmation(Measurement(readings), "new", "old", 0.03)
    assert found.readings["new"].gains is crowned


def test_a_finished_search_settles_the_next_one_with_the_same_samples(played, monkeypatch):
    monkeypatch.setattr("sweep.study.observer.small_changes", lambda *_: (("opt_level=basic",),))
    monkeypatch.setattr("sweep.study.plan.recipes_for", lambda *_: [])
    (first, second) = (sweep.tune(**played) for _ in range(2))
    assert recommended(second).flags == recommended(first).flags == ("opt_level=basic",)
    findings = read_findings(Workspace.at(played["workspace"]), "cpu")
    assert settled(findings, first.cells[0]) == ("opt_level=basic",)
    assert settled(findings, first.cells[0].replace(inputs="other")) is None
    assert settled(findings, first.cells[0].replace(limits=("top1=0.9",))) is None
