"""What a run's trials, findings and report say of their causes."""

import json
import shlex

import pytest

from sweep.explanation import brief
from sweep.explanation.records import Share, Time
from sweep.report.html import write_report
from tests.explanation import made
from tests.lab import rig


def test_a_slower_trial_names_its_nodes_and_its_finding_keeps_them(tmp_path, cli):
    results = rig.run(tmp_path, rig.foldable(tmp_path / "my m.onnx"), flags="no_constant_folding")
    trial = rig.by_name(results)["h_flags"]
    assert "MatMul" in trial.cause
    assert rig.by_name(results)["baseline"].cause is None
    findings = (tmp_path / "ep_knowledge" / "cpu.json").read_text(encoding="utf-8")
    assert trial.cause in findings
    status, out, _ = cli(*shlex.split(trial.explain)[1:], "--json")
    assert status == 0
    assert {name for change in json.loads(out)["changes"] for name in change["before"]} >= {
        "a",
        "b",
    }


def test_a_wrong_baseline_names_its_node_and_the_report_has_the_views(tmp_path):
    results = rig.run(tmp_path, made.false_norm(tmp_path / "m.onnx", 3), flags="threads=1")
    assert rig.by_name(results)["baseline"].cause.startswith("The answers part at n (Mul)")
    page = write_report(tmp_path / "results" / results.run.id).read_text(encoding="utf-8")
    assert "The answers part at n (Mul)" in page
    assert "% Tanh</b>" in page


def test_a_preflight_says_what_fell_back_and_a_wrong_trial_keeps_its_placement(tmp_path):
    rig.require("qnn_npu", "emulated")
    graph = """g (float[24,16] x, float[24] v, float[1,4,4,4] i)
        => (float[16] y, float[1,4,4,4] z) {
        t = Transpose<perm=[1,0]>(x) y = MatMul(t, v) c = Conv(i, k) r = Relu(c) z = Tanh(r) }"""
    model = rig.save(tmp_path / "m.onnx", graph, k=(4, 4, 1, 1))
    names = "h_conv_activation_fusion", "h_matmul_transpose_fusion"
    trials = rig.by_name(rig.run(tmp_path, model, targets="qnn_npu", hypotheses=names, force=True))
    fused, wrong = (trials[name] for name in names)
    assert fused.cause.endswith("saved in the file: FusedConv on the CPU, from c on.")
    assert (wrong.status, wrong.placement.partitions) == ("wrong_output", 1)
    assert wrong.cause.startswith("The answers part at y (MatMul)")


def profiled(total_ms, **operators):
    shares = (
        Share(name=name, nodes=len(parts), time_share=sum(parts.values()), parts=parts)
        for name, parts in operators.items()
    )
    return Time(profiled_ms=total_ms, runs=4, operators=tuple(shares), modules=())


@pytest.mark.parametrize(
    ("after_ms", "said"),
    [(20, "time grew in Conv (+100%), most at b (+100%)."), (10.1, "the time goes between them")],
)
def test_a_slowdown_names_only_what_a_profile_bears_out(after_ms, said):
    before = profiled(10, Conv={"a": 0.4, "b": 0.4}, Relu={"r": 0.2})
    after = profiled(after_ms, Conv={"a": 0.2, "b": 0.7}, Relu={"r": 0.1})
    assert said in brief.of_a_slowdown(before, after, (), ratio=2)
