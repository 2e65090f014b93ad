"""Whole jobs, from the request to the folder that ships."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import sweep
from sweep.errors import SweepError
from sweep.targets import CPU
from tests.lab import jobs, rig
from tests.lab.rig import QUICK_TOML, by_name, require, run

pytestmark = pytest.mark.usefixtures("in_process")

DECODER = "decoder_model_merged"


def folder_of(space, results):
    return space.results / results.run.id / results.champions[-1].path


def run_py(model, *arguments, cwd=None):
    command = [sys.executable, model.parent / "run.py", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=cwd, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_transcriber_is_one_cell_and_ships_as_a_copy_of_its_folder(tmp_path, space):
    source, clips = jobs.transcriber(tmp_path / "asr"), jobs.clips(tmp_path / "clips")
    jobs.write_json(source / "normalizer.json")
    (source / "my-notes.txt").write_text("private", encoding="utf-8")
    baseline = ["threads=1", "encoder_model:precision=w8"]
    results = run(
        tmp_path,
        source,
        samples=clips,
        accuracy="wer=0.5",
        baseline=baseline,
        flags=f"{DECODER}:precision=w4",
    )
    (cell,), trials = results.cells, by_name(results)
    assert (cell.model, cell.pipeline, cell.error) == ("asr", "speech", None)
    calls = {each.name: each.calls for each in cell.components}
    assert calls["encoder_model"] == 1 and calls[DECODER] > 2
    assert 0 < sum(each.share for each in cell.components) <= 1
    assert trials["baseline"].accuracy.meets and trials["baseline"].accuracy.held_out
    assert trials["h_flags"].accuracy.error > 2 * trials["baseline"].accuracy.error > 0
    assert set(trials["h_flags"].components_ms) == set(calls) and trials["h_flags"].first_token_ms
    assert trials["h_flags"].pipeline_ms > 0

    model = folder_of(space, results)
    assert {f.name for f in model.iterdir()} == {f.name for f in source.iterdir()} - {
        "my-notes.txt"
    }
    assert b"MatMulNBits" in (model / "encoder_model.onnx").read_bytes()
    for file in source.glob("*.onnx"):
        old, new = (ort.InferenceSession(each / file.name) for each in (source, model))
        for ends in ("get_inputs", "get_outputs"):
            assert [v.name for v in getattr(old, ends)()] == [v.name for v in getattr(new, ends)()]
    settings = json.loads((model.parent / "settings.json").read_text(encoding="utf-8"))
    assert {
        n: c["session"]["intra_op_num_threads"] for n, c in settings["components"].items()
    } == dict.fromkeys(calls, 1)
    shipped = (f for f in model.parent.rglob("*") if f.is_file())
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in shipped)
    said = run_py(model, clips / "0.wav", "--original", source)
    assert "x as fast" in said and "not equal" not in said


def test_a_decoder_in_a_subfolder_is_judged_on_the_originals_tokens(tmp_path):
    source = jobs.language_model(tmp_path / "lm", "onnx")
    given = {"samples": jobs.prompts(tmp_path / "prompts.txt"), "dims": {"new_tokens": 12}}
    limits = {"top1": 0.5, "wer": 1}
    made = sweep.optimize(
        source, flags="model:precision=w4", accuracy=limits, output=tmp_path / "new", **given
    )
    # One other token changes the text from there on, and only that one step of the original's.
    assert made.accuracy.wer > 1 - made.accuracy.top1 > 0
    assert made.matched == ("model:precision=w4",)
    assert b"MatMulNBits" in (tmp_path / "new" / "onnx" / "model.onnx").read_bytes()
    assert (tmp_path / "new" / "tokenizer.json").is_file()
    with pytest.raises(SweepError, match="new folder"):
        sweep.optimize(source, flags="precision=w4", output=tmp_path / "new", **given)
    with pytest.raises(SweepError, match="under the limit"):
        sweep.optimize(
            source, flags="precision=w4", accuracy="top1=1", output=tmp_path / "no", **given
        )
    assert not (tmp_path / "no").exists()


def test_merged_and_separate_decoders_compare_as_one_translation(tmp_path):
    merged, separate = (jobs.translator(tmp_path / n, n == "merged") for n in ("merged", "apart"))
    options = {"sessions": 2, "iterations": 8, "warmup": 1, "threshold": 0.9, "flags": "threads=1"}
    samples = jobs.prompts(tmp_path / "prompts.txt")
    results = sweep.compare(
        [merged, separate], samples=samples, accuracy="wer=0", workspace=tmp_path, **options
    )
    rival = by_name(results)["apart"]
    assert (rival.status, rival.accuracy.wer) == ("timed", 0)
    assert set(rival.components_ms) == {"encoder_model", "decoder_model", "decoder_with_past_model"}


def test_a_stream_is_calibrated_and_judged_with_its_true_state(tmp_path):
    model, chunks = jobs.stream(tmp_path)
    made = sweep.optimize(model, flags="precision=w8a8", samples=chunks, accuracy="error=0.1")
    assert made.accuracy.meets and made.output == str(tmp_path / "stream_opt.onnx")

    def outputs(file):
        session, state = ort.InferenceSession(file), np.zeros((1, 32), np.float32)
        for chunk in np.random.default_rng(1).standard_normal((300, 1, 16), np.float32):
            y, state = session.run(None, {"x": chunk, "memory": state})
            yield y

    want, got = (np.array(list(outputs(file))) for file in (model, made.output))
    assert np.linalg.norm(got - want) / np.linalg.norm(want) < 0.1


def test_a_search_of_the_users_pipeline_goes_on_once_it_is_corrected(real_workers, tmp_path, space):
    failing = "assert number != FAILING, 'smudged'"
    hook = f"FAILING = {jobs.LATE_SAMPLE}; {failing}"
    asked = jobs.application(tmp_path, hook) | {"accuracy": "wer=0.5", "workspace": tmp_path}
    asked |= {"targets": "cpu", "baseline": "threads=1", "hypotheses": "baseline"}
    (cell,) = sweep.tune(**asked).cells
    assert (
        f"app.py:read_page failed on app.py:load, index {jobs.LATE_SAMPLE}: line 11:" in cell.error
    )
    assert "smudged" in cell.error and "--resume" in cell.error

    jobs.application(tmp_path)
    results = sweep.tune(**asked, resume=True)
    assert (results.cells[0].error, results.cells[0].search) == (None, "finished")
    assert len(list(space.results.glob("2*"))) == 1
    said = run_py(folder_of(space, results), "app.py:load", cwd=tmp_path)
    assert said.startswith("w")


def test_a_pipeline_that_would_do_less_is_timed_on_the_originals_work(tmp_path):
    """Its detector's output is off by a rounding error at most, and then nothing would be read."""
    exact = "np.allclose(found, sessions['check'].run(None, {'x': lines})[0], atol=1e-6)"
    asked = jobs.application(tmp_path, f"found = found if {exact} else found - 99")
    asked["models"].append(shutil.copy(tmp_path / "detect.onnx", tmp_path / "check.onnx"))
    trial = by_name(run(tmp_path, **asked, flags="detect:precision=w4"))["h_flags"]
    assert trial.components_ms["read"] > 0 and any("same work" in note for note in trial.notes)
    assert trial.accuracy.wer == 1 and trial.accuracy.ruined


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("import time; time.sleep(99)", r"had not returned after \d s on app.py:load, index"),
        ("import os; os._exit(7)", "crashed on app.py:load, index .*status 7"),
        ("sessions['reader']", "no session 'reader', only 'detect', 'read'"),
        ("return [1]", r"returned \[1\], where a text or a dict"),
        ("import time; return str(time.time())", "gives two answers"),
    ],
)
def test_a_fault_of_the_users_function_is_named(real_workers, tmp_path, hook, message):
    asked = jobs.application(tmp_path, hook)
    (cell,) = run(tmp_path, **asked, hypotheses="baseline", timeout_s=3).cells
    assert re.search(message, cell.error), cell.error
    assert str(tmp_path / "app.py") in cell.error


def test_a_changed_text_meets_no_limit_on_the_arrays_beside_it(tmp_path):
    text = "str(sessions['read'].run(None, {'x': lines})[0].round(3))"
    asked = jobs.application(tmp_path, f"return {{'boxes': found, 'text': {text}}}")
    with pytest.raises(SweepError, match="no limit is about it"):
        sweep.optimize(
            asked.pop("models"),
            flags="read:precision=w4",
            accuracy="cosine=0.99",
            output=tmp_path / "out",
            **asked,
        )


def test_a_job_keeps_the_defaults_that_are_not_held_off_and_needs_a_new_folder(
    tmp_path, monkeypatch
):
    asked, (first, *others) = jobs.application(tmp_path), CPU.optimize_defaults
    models = asked.pop("models")
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    with pytest.raises(SweepError, match="new folder"):
        sweep.optimize(models, output=".", **asked)
    made = sweep.optimize(models, flags=f"no_{first}", **asked)
    assert others and set(made.flags) == {f"no_{first}", *others}


def test_the_copy_keeps_weights_of_one_name_apart_and_leaves_an_apps_settings(tmp_path):
    asked, files = jobs.application(tmp_path), []
    for file in asked.pop("models"):
        (folder := tmp_path / file.stem).mkdir()
        jobs.write_json(folder / "config.json", api_key="secret")
        files.append(folder / file.name)
        options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
        onnx.save(onnx.load(file), files[-1], **options)
    sweep.optimize(files, flags="threads=1", output=tmp_path / "out", **asked)
    assert not (tmp_path / "out" / "config.json").exists()
    feed = {"x": np.ones((1, 64), np.float32)}
    for file in files:
        old, new = (
            ort.InferenceSession(each).run(None, feed)
            for each in (file, tmp_path / "out" / file.name)
        )
        assert np.array_equal(old, new)


def test_explain_gives_the_shares_and_then_the_component_that_a_flag_names(tmp_path):
    asked = jobs.application(tmp_path)
    found = sweep.explain(
        asked.pop("models"), flags="detect:precision=w8", baseline="threads=1", **asked
    )
    assert {each.name for each in found.components} == {"detect", "read"}
    assert 0 < sum(each.share for each in found.components) < 1
    assert (found.component, found.dims) == ("detect", {"n": 6})
    assert found.changes[0].after_ops == ("MatMulNBits",)


def test_a_night_times_a_changed_component_against_the_old_one(tmp_path, cli):
    jobs.application(tmp_path)
    table = 'source = ["detect.onnx", "read.onnx"]\n'
    table += 'pipeline = "app.py:read_page"\nsamples = "app.py:load"'
    text = f"{QUICK_TOML}[hypotheses]\n[[models]]\n{table}\n"
    (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
    assert cli("nightly", "--catalog", "mine.toml")[0] == 0
    heavy = """g (float[n, 64] x) => (float[n, 12] y) {
        s = ReduceMean(x) v = Add(big, s) a = MatMul(v, v) m = ReduceMean(a) z = Sub(m, m)
        h = MatMul(x, w) y = Add(h, z) }"""
    jobs.save(tmp_path / "read.onnx", heavy, w=(64, 12), big=(300, 300))
    status, out, _ = cli("nightly", "--catalog", "mine.toml")
    assert status == 3 and "timed interleaved" in " ".join(out.split())


def test_a_preflight_puts_the_encoder_on_the_npu_and_leaves_the_decoder(tmp_path, space):
    require("qnn_npu", "emulated")
    source, clips = jobs.transcriber(tmp_path / "asr"), jobs.clips(tmp_path / "clips")
    results = run(
        tmp_path,
        source,
        targets="qnn_npu",
        samples=clips,
        accuracy="wer=0.5",
        flags="precision=w8a16",
    )
    (cell,), trial = results.cells, by_name(results)["h_flags"]
    assert f"{DECODER}:target=cpu" in cell.baseline_flags
    assert trial.status == "estimated" and trial.placement.partitions == 1
    assert bool(trial.cycles) == rig.ESTIMATES
    assert trial.accuracy.meets
    settings = json.loads((folder_of(space, results).parent / "settings.json").read_text("utf-8"))
    providers = {name: own["provider"]["name"] for name, own in settings["components"].items()}
    assert providers == {"encoder_model": "QNNExecutionProvider", DECODER: "CPUExecutionProvider"}
