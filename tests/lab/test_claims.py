"""A limit is met only by the model that ships, on its target, on samples that chose nothing."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import sweep
from sweep.errors import SweepError
from sweep.evaluate.inspector import Inspector
from sweep.workload.samples.load import load_samples
from sweep.workload.sources import fetch
from tests.lab import rig
from tests.lab.snapdragon import is_quantized

pytestmark = pytest.mark.usefixtures("in_process")

W8A8 = "precision=w8a8"


@pytest.fixture
def model(cpu, tmp_path):
    cpu.latency_ms = lambda job: 5.0 if is_quantized(job) else 10.0
    return rig.dense(tmp_path / "m.onnx")


def recommended(results):
    return [champion.flags for champion in results.champions if champion.recommended]


def tune(folder, model, **options):
    usual = {"targets": "cpu", "hypotheses": "h_w8a8", "workspace": folder}
    return sweep.tune(model, **usual | options)


def test_generated_inputs_meet_no_limit(model, tmp_path, cli):
    results = tune(tmp_path, model, accuracy="cosine=0.9")
    assert {trial.accuracy.meets for trial in results.trials if trial.accuracy} == {None}
    assert recommended(results) == [()]
    assert results.champions[1].ratio_ci[1] < 1  # Its speed is real.
    status, _, err = cli("optimize", model, "--flag", W8A8, "--accuracy", "cosine=0.9")
    assert (status, "--samples" in err, (tmp_path / "m_opt.onnx").exists()) == (4, True, False)


def test_seeded_weights_meet_no_limit(tmp_path):
    (value,) = onnx.load(fetch("zoo:resnet-demo").path, load_external_data=False).graph.input
    shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
    images = [{value.name: np.full(shape, n / 9, np.float32)} for n in range(15)]
    with pytest.raises(SweepError, match="weights are seeded"):
        sweep.optimize(
            "zoo:resnet-demo", samples=images, accuracy="cosine=0.9", output=tmp_path / "o"
        )


def test_a_state_that_no_sample_gives_meets_no_limit(cpu, tmp_path):
    graph = """g (float[1, 16] x, float[1, 16] state) => (float[1, 16] y, float[1, 16] next) {
        h = MatMul(x, w) next = Add(state, h) y = Relu(next)
    }"""
    model = rig.save(tmp_path / "m.onnx", graph, w=(16, 16))
    samples = rig.samples(tmp_path / "s.npz", rows=1)
    with pytest.raises(SweepError, match="state") as refusal:
        sweep.optimize(model, flags=W8A8, samples=samples, accuracy="error=0.5")
    assert refusal.value.result.accuracy.meets is None


@pytest.mark.parametrize(("adapters", "status"), [([], 4), ([{"kind": "npu"}], 1)])
def test_the_cpu_meets_no_limit_in_the_place_of_a_target(chip, cli, tmp_path, adapters, status):
    chip.adapters, chip.harm = (
        adapters,
        lambda job: "restart" if "variant" in job["model"] else None,
    )
    files = rig.dense(tmp_path / "m.onnx"), "--samples", rig.samples(tmp_path / "s.npz")
    options = "--flag", "precision=w8a16", "--accuracy", "cosine=0.9", "--target", "qnn_npu"
    code, _, err = cli("optimize", *files, *options)
    assert (code, "qnn_npu" in err, (tmp_path / "m_opt.onnx").exists()) == (status, True, False)


def test_the_held_out_samples_do_not_choose_the_champion_of_a_run(
    cpu, model, tmp_path, monkeypatch
):

    seen, outputs_on = [], Inspector.outputs_on

    def spy(inspector, job, files):
        seen.extend(files if is_quantized(job.to_json()) else ())
        return outputs_on(inspector, job, files)

    monkeypatch.setattr(Inspector, "outputs_on", spy)
    samples = rig.samples(tmp_path / "s.npz")
    results = cpu.run(tmp_path, model, flags=W8A8, samples=samples, accuracy="error=0.1")
    stored = load_samples(onnx.load(model), fetch(str(model)), dims={}, samples=samples)[1]
    assert results.champions[1].accuracy.meets
    assert seen[0] in stored.search
    assert seen[-1] in stored.held_out


def test_a_winner_that_the_budget_left_unconfirmed_is_no_champion(cpu, model, tmp_path):
    def hang_once_it_was_timed(operation, job):
        loads.append(operation == "load" and job.get("threads") == 2)
        if sum(loads) > 1 + 3 + 2:  # Its check, its sessions, and those that settle its verdict.
            cpu.strike("hang", 10**6)

    loads, cpu.before = [], hang_once_it_was_timed
    cpu.latency_ms = lambda job: 5.0 if job["threads"] == 2 else 10.0
    results = cpu.run(tmp_path, model, flags="threads=2", budget="5m")
    assert rig.by_name(results)["h_flags"].verdict == "faster"
    assert [champion.flags for champion in results.champions] == [()]
    assert "confirming h_flags" in results.cells[0].untried


@pytest.mark.parametrize("baseline", [(), "precision=w8a16"])
def test_a_baseline_that_errs_on_its_device_is_not_exact(chip, tmp_path, monkeypatch, baseline):
    save = chip._save_outputs

    def off_by_a_third(worker, kinds, **arguments):
        ms = save(worker, kinds, **arguments)
        if "context" in worker.job["model"] and not baseline:
            with np.load(arguments["path"]) as saved:
                arrays = {k: v * 1.3 if v.dtype.kind == "f" else v for k, v in saved.items()}
            np.savez(arguments["path"], **arrays)
        return ms

    monkeypatch.setattr(chip, "_save_outputs", off_by_a_third)
    model = rig.dense(tmp_path / "m.onnx")
    (champion,) = chip.run(tmp_path, model, hypotheses="baseline", baseline=baseline).champions
    assert not champion.exact


def test_a_baseline_that_misses_the_limit_is_not_recommended(cpu, model, tmp_path):
    asked = {"samples": rig.samples(tmp_path / "s.npz"), "accuracy": "error=0.0001"}
    results = cpu.run(tmp_path, model, hypotheses="baseline", baseline=W8A8, **asked)
    assert (len(results.champions), recommended(results)) == (1, [])


def test_a_limit_that_cannot_be_checked_stops_before_any_trial(cpu, cli, tmp_path):
    graph = "g (float[4, 16] x) => (int64[4, 1] y) { h = MatMul(x, w) y = ArgMax<axis = 1>(h) }"
    model = rig.save(tmp_path / "m.onnx", graph, w=(16, 16))
    timed = cpu.once(lambda operation, _: operation == "time", lambda: None)
    options = "--samples", rig.samples(tmp_path / "s.npz"), "--accuracy", "cosine=0.9"
    status, out, err = cli("tune", model, "--target", "cpu", *options, "--json")
    assert (status, timed, json.loads(out)["champions"]) == (1, [], [])
    assert "cosine applies to none of the outputs" in err


def test_a_model_that_real_samples_show_to_be_ruined_is_not_written(cli, tmp_path):
    graph = """g (float[4, 16] x) => (float[4, 16] y) <float huge = {1200}> {
        up = Add(x, huge) h = MatMul(up, w)
        base = Sub(up, x) level = MatMul(base, w) y = Sub(h, level)
    }"""
    model = rig.save(tmp_path / "m.onnx", graph, w=(16, 16))
    options = "--flag", "precision=int8_dynamic", "--samples", rig.samples(tmp_path / "s.npz")
    status, _, err = cli("optimize", model, *options)
    assert (status, "ruined" in err, (tmp_path / "m_opt.onnx").exists()) == (4, True, False)
    assert cli("optimize", model, *options, "--accuracy", "cosine=0")[0] == 0


@settings(
    max_examples=5,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.integers(1, 5), st.sampled_from([1, 4, 9]), st.sampled_from([1e-3, 1, 1e4]), st.booleans()
)
def test_every_command_reports_the_same_accuracy(
    model, tmp_path_factory, rows, width, scale, empty
):
    """Where `empty`, a threshold leaves the second output without rows on most samples."""
    folder = tmp_path_factory.mktemp("same")
    graph = f"""g (float[{rows}, 16] x) => (float[{rows}, {width}] y, float[n, {width}] kept)
    <float scale = {{{scale}}}, float cut = {{{1.5 if empty else -9}}}, int64 zero = {{0}}> {{
        h = MatMul(x, w) y = Mul(h, scale) first = Gather<axis = 1>(x, zero)
        over = Greater(first, cut) kept = Compress<axis = 0>(y, over)
    }}"""
    model = rig.save(folder / "m.onnx", graph, w=(16, width))
    asked = {"samples": rig.samples(folder / "s.npz", rows, count=20), "accuracy": "cosine=0.8"}
    written = sweep.optimize(model, flags=W8A8, **asked)
    quick = {"targets": "cpu", "iterations": 20, "workspace": folder, **asked}
    others = (
        sweep.run(models=model, flags=W8A8, **quick).trials[-1],
        sweep.compare([model, written.output], **quick).trials[-1],
        tune(folder, model, **quick).champions[-1],
    )
    assert written.accuracy.error > 0
    assert [each.accuracy for each in others] == [written.accuracy] * 3
