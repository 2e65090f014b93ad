"""The layer that is ranked first must be the one whose keeping helps."""

import numpy as np
import onnx
import pytest

from sweep.errors import SweepError
from sweep.targets import TARGETS
from sweep.transform.flags.advice import recipes_for
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.recipe import keeping
from sweep.transform.variant import rank_layers
from tests.graph.build import operators, parse
from tests.transform.lowering import branch_feeds, error, lower, nested_weights, normal
from tests.transform.test_tables import IDS, looked_up_twice

FEEDS = {"x": normal(16, 32)}


def with_a_fragile_layer():
    """One large weight of each column meets an input that is always zero."""
    first, fragile = normal(32, 32) / 6, normal(32, 32, seed=3) / 6
    first[:, 0], fragile[0] = 0, 20
    return parse(
        """g (float[16,32] x) => (float[16,64] y) {
            [first] a = MatMul(x, w1) [fragile] b = MatMul(a, w2) [wide] y = MatMul(b, w3) }""",
        w1=first,
        w2=fragile,
        w3=normal(32, 64, seed=4) / 6,
    )


def rank(model, folder, *flags, feeds=FEEDS):
    onnx.save(model, path := folder / "model.onnx")
    np.savez(sample := folder / "sample.npz", **feeds)
    return rank_layers(path, parse_flags(flags), content=str(path), calibration=[sample])


@pytest.mark.parametrize("precision", ["int8_dynamic", "w8a8", "w8a16", "w8", "w4"])
def test_keeping_the_first_of_the_ranking_repairs_the_model(precision, tmp_path):
    model, flags = with_a_fragile_layer(), (f"precision={precision}", "quant.smooth=0")
    layers = rank(model, tmp_path, *flags)
    assert layers[0].name == "fragile"
    assert sum(layer.harm for layer in layers) == pytest.approx(1)
    assert {layer.name: layer.cost for layer in layers} == {
        "first": 0.25,
        "fragile": 0.25,
        "wide": 0.5,
    }
    before, after = (
        error(model, lower(model, *flags, *kept, samples=[FEEDS])[0], **FEEDS)
        for kept in ([], ["quant.keep_float=fragile"])
    )
    assert after < before / 2


def test_each_ranked_layer_of_a_branch_can_be_kept_by_its_name(tmp_path):
    layers = rank(nested_weights(), tmp_path, "precision=w8", feeds=branch_feeds()[0])
    assert len(layers) == 4
    for layer in layers:
        edited, _ = lower(nested_weights(), "precision=w8", f"quant.keep_float={layer.name}")
        assert operators(edited).count("MatMulNBits") == 3


def test_fused_layers_are_ranked(tmp_path):
    model = parse(
        """g (float[2,4,16] x) => (float[2,1,4,8] y) {
            [heads] a = com.microsoft.Attention<num_heads=2>(x, w, b)
            [cell] y = LSTM<hidden_size=8>(a, u, r) }""",
        w=normal(16, 48) / 4,
        b=normal(48),
        u=normal(1, 32, 16) / 4,
        r=normal(1, 32, 8) / 3,
    )
    layers = rank(model, tmp_path, "precision=int8_dynamic", feeds={"x": normal(2, 4, 16)})
    assert {layer.name: layer.cost for layer in layers} == {"heads": 0.5, "cell": 0.5}
    assert all(layer.harm > 0 for layer in layers)


def test_a_table_is_ranked(tmp_path):
    layers = rank(looked_up_twice(), tmp_path, "precision=int8_dynamic", feeds={"ids": IDS})
    assert next(layer for layer in layers if layer.name == "words").harm > 0


def test_a_quantized_model_has_no_layers_to_rank(tmp_path):
    quantized, _ = lower(with_a_fragile_layer(), "precision=int8_dynamic")
    assert rank(quantized, tmp_path, "precision=w8a8") == []


def test_a_ranking_needs_a_precision(tmp_path):
    with pytest.raises(SweepError, match="Add a flag such as precision="):
        rank(with_a_fragile_layer(), tmp_path)


def test_w4a16_ranks_the_layers_that_repair_can_give_8_bits(tmp_path):
    text = """g (float[16,32] x) => (float[16,64] y) {
        [small] m = MatMul(x, v) a = Add(m, b) t = Tanh(a) [wide] y = MatMul(t, w) }"""
    model = parse(text, v=normal(32, 32) / 6, b=(32,), w=(32, 64))
    costs = {layer.name: layer.cost for layer in rank(model, tmp_path, "precision=w4a16")}
    assert costs == pytest.approx({"small": 1 / 3, "wide": 2 / 3})
    assert keeping(["precision=w4a16"], TARGETS["qnn_npu"]) == "quant.keep_8bit"


def test_the_npu_tries_8_bit_activations_first_only_on_convolutions():
    first = [recipes_for(TARGETS["qnn_npu"], ops)[0] for ops in ({"Conv"}, {"MatMul", "Erf"})]
    assert first == [("precision=w8a8",), ("precision=w8a16",)]
