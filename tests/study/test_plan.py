from dataclasses import replace

import pytest

from sweep.analysis.records import Analysis, FusionCandidate
from sweep.graph.traits import Traits
from sweep.knowledge.store import read_findings
from sweep.results.records import Cell
from sweep.study.plan import NAMED_HYPOTHESES, Plan, default_hypotheses
from sweep.targets import TARGETS
from sweep.transform.flags.advice import recipes_for
from sweep.workspace import Workspace

RTR = "highdimRTR_lowdimRTR"


def steps(folder, target, hypotheses, *, risky=False, architecture="transformer", **options):
    candidate = FusionCandidate(
        flag=RTR, risk="HIGH", tag="highdimRTR_risky", targets=(target,), reason="unfold blocks"
    )
    analysis = Analysis(
        architecture=architecture,
        unfold_blocks=0,
        candidates=(candidate,) * risky,
        skip_sets={target: {RTR: candidate.reason}} if risky else {},
    )
    tags = (candidate.tag,) * risky
    cell = Cell(model="m", target=target, architecture=architecture, tags=tags, fingerprint="f")
    findings = read_findings(Workspace(folder), target)
    found = Plan(cell, TARGETS[target], hypotheses, analysis, findings, **options)
    return {step.name: step for step in found.configurations}


def test_knowledge_and_the_analyzer_prune_and_force_overrides(tmp_path):
    asked = {"h": (RTR,), "other": ("gelu_fusion",)}
    hybrid = {"risky": True, "architecture": "hybrid"}
    assert steps(tmp_path, "qnn_npu", asked, **hybrid)["h"].pruned_by == "npu-010"
    assert steps(tmp_path, "cpu", asked, **hybrid)["h"].skip == "unfold blocks"
    assert steps(tmp_path, "cpu", asked, **hybrid)["other"].skip is None
    forced = steps(tmp_path, "cpu", asked, force=frozenset({"h"}), **hybrid)
    assert (forced["h"].skip, forced["h"].forced, forced["other"].forced) == (None, True, False)


def test_reported_gains_go_first(tmp_path):
    assert list(steps(tmp_path, "qnn_npu", {"a": ("gelu_fusion",), "b": (RTR,)})) == ["b", "a"]


def test_a_flag_at_another_opset_brings_the_opset_alone(tmp_path):
    found = steps(tmp_path, "cpu", {"h": ("opset=21", "gelu_fusion")})
    assert found["h_opset21_alone"].flags == ("opset=21",)
    assert len(steps(tmp_path, "cpu", {"h": ("opset=21", "gelu_fusion"), "o": ("opset=21",)})) == 2


def test_another_targets_option_is_skipped_even_when_forced(tmp_path):
    found = steps(tmp_path, "cpu", {"h": ("ep.vtcm_mb=8",)}, force=True)
    assert "not an option of cpu" in found["h"].skip


OPERATORS = frozenset(
    {"MatMul", "Add", "Erf", "LayerNormalization", "Softmax", "Transpose", "Reshape"}
)
TRANSFORMER = Traits(OPERATORS, 17, False, False, False, False, False)


def defaults(target, applicable=(), baseline=(), **traits):
    analysis = Analysis(architecture="transformer", unfold_blocks=0)
    described = replace(TRANSFORMER, **traits)
    return default_hypotheses(TARGETS[target], analysis, applicable, described, baseline)


def precisions(hypotheses):
    flags = (flag for each in hypotheses.values() for flag in each)
    return {flag.removeprefix("precision=") for flag in flags if flag.startswith("precision=")}


@pytest.mark.parametrize("target", TARGETS)
def test_every_suitable_recipe_is_a_default_that_can_be_asked_for_by_name(target):
    found = defaults(target)
    recipes = recipes_for(TARGETS[target], OPERATORS)
    assert recipes and list(found.values())[: len(recipes)] == recipes
    assert found.items() <= NAMED_HYPOTHESES.items()


def test_no_recipe_is_tried_where_the_precision_is_there_already():
    assert precisions(defaults("qnn_npu")) == {"w8a8", "w8a16", "w4a16"}
    assert precisions(defaults("qnn_npu", baseline=["precision=w8a16"])) == {"w8a8", "w4a16"}
    assert not precisions(defaults("cpu", quantized=True))
    assert not precisions(defaults("qnn_npu", precompiled=True))
    assert not precisions(defaults("dml_gpu", half_precision=True))


def test_switches_that_cannot_win_are_left_out():
    idle = ["no_constant_sharing", "no_gelu_fusion", "clamp_constant_values"]
    useful = ["no_skip_layer_norm_fusion", "no_nchwc_transformer", "self_attention_fusion"]
    assert defaults("cpu", idle + useful).keys() - defaults("cpu") == {f"h_{f}" for f in useful}
    baked = defaults("qnn_npu", ["constant_sharing", "gelu_fusion", "clamp_constant_values"])
    assert baked.keys() - defaults("qnn_npu") == {"h_gelu_fusion", "h_clamp_constant_values"}


def test_the_npu_first_tries_w8a16_with_the_rewrites_that_apply():
    found = defaults("qnn_npu", ["gelu_fusion", "split_heads", "matmul_to_gemm"])
    assert next(iter(found.values())) == ("split_heads", "matmul_to_gemm", "precision=w8a16")
    assert found["h_npu_rewrites"] == ("split_heads", "matmul_to_gemm")
    assert found["h_split_heads"] == ("split_heads",)
    assert not any("rewrit" in name for name in defaults("qnn_npu", ["gelu_fusion"]))
