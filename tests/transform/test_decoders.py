"""What the recipes do for a decoder: error feedback, kept layers, shared branches, a shortlist."""

import numpy as np
import pytest

from sweep.graph import walk
from sweep.targets import CPU, TARGETS
from sweep.transform.flags.advice import fusions_for, recipes_for
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.recipe import keeping, recipe_of
from sweep.transform.quantize.prepare import products
from tests.graph.build import operators, parse, run
from tests.transform.lowering import error, lower, normal
from tests.transform.test_ranking import rank

WORDS, WIDTH = 4096, 40
FEEDBACK = ("precision=w4", "quant.error_feedback=1", "quant.smooth=0.5")
TABLE = normal(WORDS, 6) @ normal(6, WIDTH) / 4 + normal(WORDS, WIDTH, seed=3) / 20


def merged(scores="logits = MatMul(h, tied)"):
    """Both branches apply the same weights, and only the first projects an encoder's states."""
    body = f"""e = Gather(table, ids) n = Mul(e, gain) [up] u = MatMul(n, w1) a = Tanh(u)
        [down] h = MatMul(a, w2) tied = Transpose(table) {scores}"""
    outputs = "(float[?,?,?] logits, float[?,?,?] keys)"
    return parse(
        f"""g (int64[B,S] ids, float[B,T,8] states, bool cached) => (float[?,?,?] y, float[?,?,?] k)
        {{ y, k = If(cached) <then_branch = t () => {outputs} {{ {body} keys = Identity(states) }},
            else_branch = f () => {outputs} {{ {body} [cross] keys = MatMul(states, w3) }}> }}""",
        table=TABLE,
        gain=np.geomspace(0.1, 3, WIDTH, dtype=np.float32),
        w1=normal(WIDTH, 64) / 12,
        w2=normal(64, WIDTH, seed=4) / 8,
        w3=(8, 8),
        own=(WIDTH, WORDS),
        bias=(WORDS,),
    )


def call(seed, rows=40, cached=False):
    ids = np.random.default_rng(seed).integers(WORDS, size=(2, rows))
    return {"ids": ids, "states": normal(2, 128, 8), "cached": np.array(cached)}


FEW = {"states": normal(2, 3, 8)}
CALLS = [call(0), call(1), call(2), call(3, 1, True)]


def bits(model):
    nodes = (node for node in walk.all_nodes(model) if node.op_type == "MatMulNBits")
    return sorted({node.input[1]: walk.attribute(node, "bits") for node in nodes}.values())


@pytest.mark.parametrize("precision", ["w4", "w8"])
@pytest.mark.parametrize("size", [16, 32])
def test_error_feedback_helps_the_branch_that_saw_few_rows(precision, size):
    flags = f"precision={precision}", f"quant.block_size={size}", "quant.embeddings=0"
    plain, fed = (
        error(merged(), lower(merged(), *flags, *more, samples=CALLS)[0], **call(9, cached=True))
        for more in ([], FEEDBACK[1:])
    )
    assert fed < plain * (0.6 if precision == "w4" else 0.9)


def test_branches_share_their_integers_and_a_layer_of_many_rows_stays_in_float():
    edited, said = lower(merged(), *FEEDBACK, samples=CALLS)
    assert bits(edited) == [4, 4, 4]
    assert edited.ByteSize() < TABLE.nbytes / 3
    assert "Left cross in float" in said


def test_other_kept_layers_need_no_new_rounding(monkeypatch):
    lower(merged(), *FEEDBACK, samples=CALLS)
    monkeypatch.setattr(products, "correlate", None)
    monkeypatch.setattr(products, "measure_channels", None)
    assert keeping(FEEDBACK, CPU) == "quant.keep_8bit"
    assert bits(lower(merged(), *FEEDBACK, "quant.keep_8bit=up", samples=CALLS)[0]) == [4, 4, 8]


@pytest.mark.parametrize("precision", ["w8", "int8_dynamic"])
@pytest.mark.parametrize(
    "scores", ["logits = MatMul(h, tied)", "m = MatMul(h, tied) logits = Add(bias, m)"]
)
def test_a_shortlist_gives_the_best_scores_of_float(precision, scores):
    flags = f"precision={precision}", "quant.shortlist_only=1"
    edited, _ = lower(model := merged(scores), *flags, "quant.shortlist=32")
    for feeds in (call(5), call(6, 1, True)):
        exact, found = (run(each, **feeds)[0] for each in (model, edited))
        np.testing.assert_allclose(found.max(-1), exact.max(-1), atol=0.01)
        assert np.abs(found - exact).max() > 0.05
    assert edited.ByteSize() < TABLE.nbytes


def test_a_shortlist_needs_a_vocabulary():
    model = merged("m = MatMul(h, tied) logits = Tanh(m)")
    edited, said = lower(model, "precision=w8", "quant.shortlist=8")
    assert "TopK" not in operators(edited)
    assert "No layer takes a shortlist" in said


def test_layers_are_ranked_by_the_scores_alone(tmp_path):
    layers = rank(merged(), tmp_path, *FEEDBACK, "quant.shortlist=32", feeds=call(0))
    harms = {layer.name: layer.harm for layer in layers}
    assert harms.keys() == {"up", "down"}
    assert min(harms.values()) > 0


def test_a_branch_that_smoothing_adds_a_node_to_is_ranked(tmp_path):
    model = merged("l = Mul(n, gain) z = Abs(l) logits = MatMul(z, own)")
    layers = rank(model, tmp_path, "precision=w8", "quant.smooth=0.5", feeds=call(0, 5) | FEW)
    assert next(layer.harm for layer in layers if layer.name == "cross") == 0


def test_the_first_recipe_suits_the_calls():
    graph = {"Concat", "Erf", "MatMul", "Shape", "Softmax", "Transpose"}
    step, long = (recipes_for(CPU, graph, tokens=tokens)[0] for tokens in (1, 1500))
    assert {"precision=w8", "step_fusion"} < set(step)
    assert {"precision=int8_dynamic", "flash_attention_fusion"} < set(long)
    assert all(flags == parse_flags(flags) and recipe_of(flags) for flags in (step, long))
    assert recipes_for(CPU, graph, tokens=30) == recipes_for(CPU, graph)
    assert recipes_for(npu := TARGETS["qnn_npu"], graph, tokens=1) == recipes_for(npu, graph)
    assert fusions_for(CPU, {"GroupQueryAttention", "MatMul"}, 1) == ()
