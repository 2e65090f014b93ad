import json
import subprocess
import sys

import pytest

import sweep
from tests.lab import rig
from tests.lab.snapdragon import is_quantized

pytestmark = pytest.mark.usefixtures("in_process")


def test_the_champion_drops_idle_flags_and_its_snippet_runs(tmp_path):
    rig.foldable(tmp_path / "m.onnx")
    path = tmp_path / "c.toml"
    text = rig.QUICK_TOML.replace('"threads=1"', '"threads=1", "opt_level=disable"') + (
        '[hypotheses]\nh = ["constant_folding", "gelu_fusion"]\n[[models]]\nsource = "m.onnx"'
    )
    path.write_text(text, encoding="utf-8")
    results = sweep.run(path, workspace=tmp_path)
    (champion,) = results.champions
    assert champion.flags == ("constant_folding",)
    assert champion.ratio_ci[1] < 1

    folder = (tmp_path / "results" / results.run.id / champion.path).parents[1]
    settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    assert settings["session"]["graph_optimization_level"] == "disable"
    assert settings["versions"]["onnxruntime"]
    assert "SetIntraOpNumThreads(1)" in (folder / "run.cpp").read_text(encoding="utf-8")
    assert "IntraOpNumThreads = 1" in (folder / "Run.cs").read_text(encoding="utf-8")
    assert "sweep" not in (folder / "run.py").read_text(encoding="utf-8")
    out = subprocess.check_output([sys.executable, folder / "run.py"], text=True)
    assert out.startswith("median ")


def test_a_winner_that_loses_precision_is_shown_apart(cpu, tmp_path):
    cpu.latency_ms = lambda job: (
        10.0 * (0.5 if is_quantized(job) else 1) * (0.8 if job["threads"] == 2 else 1)
    )
    results = cpu.run(
        tmp_path,
        rig.dense(tmp_path / "m.onnx"),
        hypotheses="h_threads=2",
        flags="precision=w8a8",
        budget="20m",
    )
    trial, (exact, lossy) = rig.by_name(results)["h_flags"], results.champions
    assert trial.verdict == "faster"
    assert trial.precision_loss > 1e-4
    assert (exact.flags, exact.exact, exact.precision_loss) == (("threads=2",), True, None)
    assert (lossy.exact, "precision=w8a8" in lossy.flags) == (False, True)
    assert lossy.precision_loss > 1e-4
    assert (exact.recommended, lossy.recommended) == (True, False)


@pytest.mark.parametrize(
    ("together_ms", "flags"), [(4.8, {"threads=2", "constant_folding"}), (9.0, {"threads=2"})]
)
def test_two_winners_are_combined_where_that_is_faster(cpu, tmp_path, together_ms, flags):
    latencies_ms = {
        (False, False): 10.0,
        (True, False): 6.0,
        (False, True): 8.0,
        (True, True): together_ms,
    }
    cpu.latency_ms = lambda job: latencies_ms[job["threads"] == 2, "variant-" in job["model"]]
    model, names = rig.negated(tmp_path / "m.onnx"), ["h_threads=2", "h_constant_folding"]
    (champion,) = cpu.run(tmp_path, model, hypotheses=names, baseline="opt_level=disable").champions
    assert set(champion.flags) == flags
    assert champion.ratio == pytest.approx(min(together_ms, 6.0) / 10, rel=0.02)


def test_a_quantized_stand_in_is_not_exact(tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, threads=1, how="memory", at="load")
    model = rig.dense(tmp_path / "m.onnx")
    results = rig.run(tmp_path, model, sessions=1, flags=["precision=w8a8", "threads=2"])
    assert [trial.status for trial in results.trials] == ["failed", "timed", "timed"]
    assert [champion.exact for champion in results.champions] == [False]


def test_control_characters_are_escaped_in_the_snippets(cpu, tmp_path):
    odd = "a\x7f\x85\u2028\u202eé"
    graph = f'g (float[N] "\x1b{odd}") => (float[N] y) {{ y = Relu("\x1b{odd}") }}'
    model = rig.save(tmp_path / f"{odd}.onnx", graph)
    results = cpu.run(tmp_path, model, hypotheses="baseline", baseline="pin_shapes=1")
    folder = (tmp_path / "results" / results.run.id / results.champions[0].path).parents[1]
    for name in ("Run.cs", "run.cpp", "run.py"):
        text = (folder / name).read_text(encoding="utf-8")
        assert text.replace("\n", "").isprintable()
        assert r"\u001ba\u007f\u0085\u2028\u202e" in text
