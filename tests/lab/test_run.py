import json

import pytest

import sweep
from sweep import cache
from sweep.results.store import read_results
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")


def test_a_regression_is_confirmed_learned_and_then_skipped(real_workers, tmp_path):
    model = rig.foldable(tmp_path / "m.onnx")
    first = rig.run(tmp_path, model, hypotheses=["h_no_opt", "h_conv_fusions"])
    trials = rig.by_name(first)
    slow = trials["h_no_opt"]
    assert (slow.status, slow.verdict, slow.confirmed) == ("timed", "slower", True)
    assert slow.ratio_ci[0] < slow.ratio < slow.ratio_ci[1]
    assert len(slow.session_medians_ms) == 2
    assert len(slow.extra_medians_ms) >= 2
    assert trials["h_conv_fusions"].status == "no_op"
    assert trials["control"].verdict in ("same", "inconclusive")
    assert trials["baseline"].placement.on_target == 1
    assert 0 < first.run.timed_s < first.run.wall_s

    folder = tmp_path / "results" / first.run.id
    assert read_results(folder) == first
    assert (folder / "report.html").is_file()
    assert (folder / first.champions[0].path).read_bytes() == model.read_bytes()
    samples = json.loads((folder / "samples" / "m.cpu.json").read_text(encoding="utf-8"))
    assert [len(session) for session in samples["hypotheses"]["baseline"][:2]] == [20, 20]
    assert len(samples["hypotheses"]["h_no_opt"][0]) < 20

    known = json.loads((tmp_path / "ep_knowledge" / "cpu.json").read_text(encoding="utf-8"))
    (finding,) = known["findings"]
    assert (finding["status"], finding["effect"]) == ("confirmed", "slower")
    again = rig.by_name(rig.run(tmp_path, model, hypotheses="h_no_opt"))["h_no_opt"]
    assert again.status == "skipped"
    assert finding["id"] in again.reason
    forced = rig.run(tmp_path, model, hypotheses="h_no_opt", force=True, dry_run=True)
    assert rig.by_name(forced)["h_no_opt"].status == "planned"
    assert len(sweep.load_results(workspace=tmp_path)) == 4 + 3


def test_a_dry_run_writes_nothing_and_cites_the_report(cli, tmp_path):
    status, out, _ = cli("run", "--dry-run", "--json")
    document = json.loads(out)
    skipped = [trial for trial in document["trials"] if trial["status"] == "skipped"]
    assert status == 0
    assert [(t["model"], t["hypothesis"]) for t in skipped] == [("mobilevit-demo", "h_highdimRTR")]
    assert "npu-010" in skipped[0]["reason"]
    assert all(cell["estimate_s"] > 0 for cell in document["cells"])
    assert list(tmp_path.iterdir()) == []


def test_default_hypotheses_are_those_that_could_win(tmp_path):
    results = rig.run(tmp_path, rig.foldable(tmp_path / "m.onnx"), dry_run=True)
    names = set(rig.by_name(results))
    assert {"h_int8_dynamic", "h_no_opt"} <= names
    assert not {"h_no_constant_folding", "h_no_gelu_fusion"} & names


def test_bad_models_get_a_line_each_and_the_others_still_run(cpu, cli, tmp_path):
    whole = rig.dense(tmp_path / "ünï [x] ok.onnx").read_bytes()
    (tmp_path / "cut.onnx").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "text.onnx").write_text("hello", encoding="utf-8")
    rig.save(tmp_path / "custom.onnx", "g (float[2] x) => (float[2] y) { y = mine.Thing(x) }")
    rig.save(tmp_path / "future.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }", opset=99)
    names = ["gone", "cut", "text", "custom", "future", "ünï [x] ok"]
    tables = "".join(f'[[models]]\nsource = "{name}.onnx"\n' for name in names)
    status, out, err = cli("run", "--catalog", rig.catalog(tmp_path, "[hypotheses]\n" + tables))
    errors = [line for line in err.splitlines() if "error: " in line]
    assert status == 1
    assert len(errors) == 5
    assert "--op-library" in errors[3]
    assert "opset" in errors[4]
    assert "ünï [x] ok on cpu" in out
    assert max(map(len, out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--catalog", "qmm"], "'qnn'"),
        (["--target", "qnn_nup"], "'qnn_npu'"),
        (["--catalog", "qnn", "-m", "resnet18"], "'resnet-18'"),
        (["--hypothesis", "h_noopt"], "'h_no_opt'"),
        (["--flag", "gelu_fusoin"], "'gelu_fusion'"),
        (["--enable-gelu-fusoin"], "'gelu_fusion'"),
        (["--flag", "runtime=nowhere"], "sweep runtime add"),
        (["--sessions", "0"], "sessions"),
        (["--budget", "2"], "2h"),
        (["--shard", "0/2"], "Count from 1"),
        (["--dim", "batch"], "NAME=N"),
        (["--inputs", "gone.npz"], "gone.npz"),
    ],
)
def test_bad_usage_is_one_line_and_status_2(cli, tmp_path, arguments, said):
    status, out, err = cli("run", *arguments)
    assert (status, out) == (2, "")
    assert said in err
    assert len(err.strip().splitlines()) == 1
    assert list(tmp_path.iterdir()) == []


def test_a_function_refuses_a_keyword_that_is_not_its_own():
    with pytest.raises(TypeError, match=r"sweep\.run.*Did you mean 'targets'"):
        sweep.run(target="cpu")
    with pytest.raises(TypeError, match="'sessions'"):
        sweep.tune("zoo:resnet-demo", sessions=1)


def test_an_absent_target_is_a_result_unless_it_is_required(cli, tmp_path):
    rig.require("qnn_gpu", "absent")
    rig.dense(tmp_path / "m.onnx")
    path = tmp_path / "c.toml"
    path.write_text('targets = ["qnn_gpu"]\n[[models]]\nsource = "m.onnx"', encoding="utf-8")
    status, out, _ = cli("run", "--catalog", path, "--json")
    (trial,) = json.loads(out)["trials"]
    assert (status, trial["status"]) == (0, "unavailable")
    assert "Snapdragon" in trial["reason"]
    assert cli("run", "--catalog", path, "--ep", "QNN", "--device", "GPU")[0] == 1


def test_a_spent_budget_lists_what_it_left(real_workers, tmp_path):
    models = [rig.dense(tmp_path / f"{name}.onnx") for name in "ab"]
    results = rig.run(tmp_path, models, hypotheses="h_no_opt", budget="2s", iterations=1_000_000)
    assert {trial.status for trial in results.trials} == {"skipped"}
    assert [set(cell.left_by_budget) for cell in results.cells] == [{"baseline", "h_no_opt"}] * 2


def test_shards_cover_every_cell_once(tmp_path):
    models = [rig.dense(tmp_path / f"{name}.onnx") for name in "abc"]
    options = {"hypotheses": "h_no_opt", "dry_run": True}
    shards = [rig.run(tmp_path, models, shard=f"{i}/4", **options) for i in (1, 2, 3, 4)]
    assert sorted(cell.model for shard in shards for cell in shard.cells) == ["a", "b", "c"]


def test_a_name_chooses_no_path_outside_the_run(cpu, tmp_path):
    cpu.harm = lambda job: "crash" if job["threads"] == 2 else None  # So that it writes a finding.
    rig.dense(tmp_path / "m.onnx")
    text = '[hypotheses]\n"../../h" = ["threads=2"]\n'
    text += '[[models]]\nname = "../../../up"\nsource = "m.onnx"'
    results = sweep.run(rig.catalog(tmp_path, text), workspace=tmp_path / "ws")
    folder = tmp_path / "ws" / "results" / results.run.id
    written = {path for path in tmp_path.rglob("*") if path.is_file()}
    written -= set(cache.root().rglob("*"))
    outside = {p.relative_to(tmp_path).as_posix() for p in written if not p.is_relative_to(folder)}
    outside.discard("ws/results/.knowledge.lock")  # It stays on some systems.
    assert outside == {"m.onnx", "mine.toml", "ws/ep_knowledge/cpu.json"}
    assert results.trials[0].model == "../../../up"


def test_compare_times_every_file_against_the_first(cli, tmp_path):
    light, heavy = rig.foldable(tmp_path / "a.onnx"), rig.heavy(tmp_path / "b.onnx")
    quick = ["--sessions", 2, "--iterations", 20, "--threshold", 0.9, "--flag", "threads=1"]
    status, out, _ = cli("compare", light, heavy, light, "--json", *quick)
    trials = json.loads(out)["trials"]
    assert status == 0
    assert [trial["status"] for trial in trials] == ["timed"] * 4
    assert [trial["verdict"] == "slower" for trial in trials] == [False, False, True, False]
    assert not list(tmp_path.glob("ep_knowledge/*.json"))
    assert cli("compare", light)[0] == 2


def test_two_models_with_one_file_name_are_both_swept(tmp_path):
    models = [rig.dense(tmp_path / folder / "model.onnx") for folder in "ab"]
    results = sweep.run("demo", models=models, dry_run=True, workspace=tmp_path)
    assert [cell.model for cell in results.cells] == ["a", "b"]


def test_compare_blames_the_file_that_does_not_run(cpu, tmp_path):
    good = rig.dense(tmp_path / "good.onnx")
    bad = rig.save(tmp_path / "bad.onnx", "g (float[2] x) => (float[2] y) { y = mine.Thing(x) }")
    results = sweep.compare(
        [good, bad], sessions=1, iterations=3, threshold=0.9, workspace=tmp_path
    )
    assert [trial.status for trial in results.trials] == ["timed", "timed", "failed"]
    assert "bad.onnx" in results.cells[0].error


@pytest.mark.parametrize("catalog", [(), ("--catalog", "demo")])
def test_the_baseline_alone_is_a_plain_benchmark(cpu, cli, tmp_path, catalog):
    model = rig.dense(tmp_path / "m.onnx")
    status, out, _ = cli(
        "run", *catalog, "-m", model, "--target", "cpu", "--hypothesis", "Baseline"
    )
    assert (status, "Only the baseline was timed." in out) == (0, True)
    assert list(sweep.load_results(tmp_path / "results").hypothesis) == ["baseline", "control"]


def test_a_preflight_ends_with_its_answer(cli, tmp_path):
    rig.require("qnn_npu", "emulated")
    model = rig.dense(tmp_path / "m.onnx")
    _, out, _ = cli("run", "-m", model, "--target", "qnn_npu", "--hypothesis", "baseline")
    assert "m: try this folder on a real qnn_npu" in out.partition("Results and report.html")[2]
