import json
import math

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

import sweep
from sweep.graph.align import rename
from tests.explanation import made
from tests.graph.build import parse, save


def test_a_wrong_fusion_is_found_and_cut_out(cli, tmp_path):
    status, out, _ = cli(
        "explain", made.false_norm(tmp_path / "m.onnx"), "-o", "o/f.onnx", "--json"
    )
    found = json.loads(out)
    first = found["first_divergence"]
    assert (status, first["outputs"], first["source"]) == (0, ["n"], "optimizer")
    assert first["pattern"] == ["squares", "energy", "padded", "rms", "unit", "n"]
    assert first["cure"] == ["disable=SimplifiedLayerNormFusion"]
    assert first["sessions"] <= 2 * (math.ceil(math.log2(len(found["nodes"]))) + 1)

    piece = tmp_path / "o" / "f.onnx"
    onnx.checker.check_model(piece)
    inputs, right = (dict(np.load(piece.with_name(f"f.{n}.npz"))) for n in ("inputs", "expected"))
    (got,) = ort.InferenceSession(piece).run(None, inputs)
    assert np.abs(got - next(iter(right.values()))).max() > 0.01
    assert len(onnx.load(piece).graph.node) <= 7


def test_a_second_model_parts_where_it_was_changed(cli, tmp_path):
    first = made.convolutions(tmp_path / "a.onnx")
    model = onnx.load(first)
    weight = model.graph.initializer[1]
    weight.CopyFrom(numpy_helper.from_array(2 * numpy_helper.to_array(weight), weight.name))
    shifted = {"c1": "r1", "r1": "c2", "c2": "sum", "sum": "other", "w2": "kernel"}
    rename(model.graph, shifted)  # As another export numbers its tensors.
    status, out, _ = cli("explain", first, save(model, tmp_path / "b.onnx"))
    assert status == 0
    assert "the answers part at c2 (Conv)" in out
    assert "It shows in 1 node: c2\n" in out
    assert "with other weights, attributes or layout, as at c2" in out
    assert "1 group of nodes changed" in out
    assert "A profile is no verdict" in out


def test_the_layer_that_loses_most_is_named(tmp_path):
    text = """g (float[8,32] x) => (float[8,32] y) {
        a = MatMul(x, w1) b = Tanh(a) c = MatMul(b, w2) d = Mul(c, keep) y = MatMul(d, w3) }"""
    rng = np.random.default_rng(0)
    w1, w2, w3 = rng.standard_normal((3, 32, 32), np.float32) / 6
    w2[:, 0], keep = 300, np.float32([0] + [1] * 31)  # An unused outlier takes the whole range.
    model = save(parse(text, w1=w1, w2=w2, w3=w3, keep=keep), tmp_path / "m.onnx")
    found = sweep.explain(model, flags=["precision=int8_dynamic", "quant.per_channel=0"])
    assert found.losses[0].name == "c"
    assert max(found.nodes, key=lambda node: node.error or 0).outputs == ("c",)
    assert (found.first_divergence.name, found.first_divergence.source) == ("c", "precision")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "No model is given"),
        (["m.onnx"] * 3, "one model or two"),
        (["m.onnx", "-o", "m.onnx"], "would overwrite the input"),
        (["m.onnx", "--trace", "m.onnx"], "would overwrite the input"),
        (["m.onnx", "-o", "."], "is a folder"),
        (["m.onnx", "--flag", "nonsense"], "Unknown flag"),
        (["m.onnx", "--target", "cpu", "--target", "dml_gpu"], "one target"),
    ],
)
def test_bad_arguments_are_explained(cli, tmp_path, arguments, words):
    made.convolutions(tmp_path / "m.onnx")
    status, _, err = cli("explain", *arguments)
    assert status == 2
    assert words in err
