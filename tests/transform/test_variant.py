import shutil

import numpy as np
import onnx
import pytest

from sweep.errors import ModelError
from sweep.graph.hashing import content_hash
from sweep.graph.load import model_files, read_graph
from sweep.graph.traits import traits
from sweep.transform import draft, runtime
from sweep.transform.flags.parse import parse_flags
from sweep.transform.variant import build_variant
from tests.graph.test_load import link
from tests.transform.flags.graphs import CONV_RELU, GELU, GRAPHS, model, operators, run, save

DYNAMIC = """(float[N,4] x) => (float[N,4] y) {
    s = Shape(x) one = ConstantOfShape<value=float[1] {1}>(s) y = Add(x, one) }"""
HALF = """(float16[N,4] x, float16[4,4] W, float16[4] B) => (float16[N,4] y) {
    s = Shape(x) r = Reshape(x, s) m = MatMul(r, W) a = Add(m, B) y = Softplus(a) }"""


def build(path, *flags, **options):
    return build_variant(path, parse_flags(flags), content=content_hash(path), **options)


def assert_same_outputs(a, b, atol=1e-4):
    np.testing.assert_allclose(run(a)[0], run(b)[0], atol=atol)


def test_a_flag_applies_what_it_needs_and_no_other(tmp_path):
    path = save(tmp_path, GRAPHS["bias_gelu_fusion"])
    assert operators(build(path, "gelu_fusion").path) == ["Add", "Gelu"]
    assert operators(build(path, "bias_gelu_fusion").path) == ["BiasGelu"]
    assert build(path, "bias_gelu_fusion", "no_gelu_fusion").path == path


def test_a_flag_without_a_match_brings_in_nothing(tmp_path):
    path = save(tmp_path, GELU)
    flags = "bias_gelu_fusion", "bias_softmax_fusion", "transpose_to_reshape", "opset=17"
    assert build(path, *flags, "threads=1", shapes={"x": (2, 4, 8)}).path == path


def test_one_flag_may_uncover_the_match_of_another(tmp_path):
    text = GRAPHS["matmul_add_fusion"].replace("y = Add(m, B)", "a = Add(m, B) y = Relu(a)")
    variant = build(
        save(tmp_path, text), "gemm_activation_fusion", "matmul_add_fusion", "pad_fusion"
    )
    assert variant.matched == ("matmul_add_fusion", "gemm_activation_fusion")
    assert operators(variant.path) == ["FusedGemm"]


def test_a_baked_model_imports_only_the_domains_that_it_uses(tmp_path):
    baked = onnx.load(build(save(tmp_path, CONV_RELU), "conv_activation_fusion").path)
    assert {entry.domain for entry in baked.opset_import} == {"", "com.microsoft"}
    assert baked.ir_version == 9


@pytest.mark.parametrize("flag", ["conv_activation_fusion", "opset=21", "precision=w8a16"])
def test_external_data_lies_in_the_variants_own_folder(flag, tmp_path):
    path = save(tmp_path / "source", CONV_RELU, save_as_external_data=True, location="w.bin")
    variant, expected = build(path, flag), run(path)[0]
    shutil.rmtree(path.parent)
    assert [file.name for file in model_files(variant.path)] == ["model.onnx", "model.onnx.data"]
    assert np.linalg.norm(run(variant.path)[0] - expected) < 0.2 * np.linalg.norm(expected)


def test_a_model_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "EMBED_UP_TO_BYTES", 0)
    path = save(tmp_path, GRAPHS["conv_mul_fusion"])
    variant = build(path, "conv_mul_fusion", "opset=18")
    assert len(model_files(variant.path)) == 2
    assert_same_outputs(variant.path, path)


def test_the_links_of_the_hugging_face_cache_are_followed(tmp_path):
    blob = save(tmp_path / "blobs", CONV_RELU)
    (tmp_path / "snapshot").mkdir()
    link(path := tmp_path / "snapshot" / "model.onnx", blob)
    assert runtime.open_session(draft.Draft.read(path))


def test_weights_listed_as_inputs_by_an_old_file_are_constants(tmp_path):
    old = model(GRAPHS["conv_mul_fusion"], opset=8)
    old.ir_version = 3
    for weight in old.graph.initializer:
        old.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, 1, weight.dims))
    onnx.save(old, path := tmp_path / "old.onnx")
    variant = build(path, "conv_mul_fusion")
    assert operators(variant.path) == ["Conv"]
    assert_same_outputs(variant.path, path)
    assert "from opset 8 to 13" in build(path, "precision=w8a8").notes[0]


def test_pinning_folds_the_shape_computations(tmp_path):
    variant = build(save(tmp_path, DYNAMIC), shapes={"x": (3, 4)})
    assert operators(variant.path) == ["Add"]
    assert not traits(read_graph(variant.path)).dynamic_shapes


def test_a_float16_model_is_never_widened(tmp_path):
    path = save(tmp_path, HALF)
    pinned = build(path, shapes={"x": (2, 4)}).path
    assert operators(pinned) == ["Reshape", "MatMul", "Add", "Softplus"]
    assert_same_outputs(pinned, path)
    with pytest.raises(ModelError, match="add precision=fp16"):
        build(path, "matmul_add_fusion")


def test_pinning_keeps_an_operator_that_the_cpu_spells_out(tmp_path):
    path = save(tmp_path, DYNAMIC.replace("y = Add(x, one)", "a = Add(x, one) y = HardSwish(a)"))
    assert operators(build(path, shapes={"x": (3, 4)}).path) == ["Add", "HardSwish"]


def test_opsets(tmp_path):
    path = save(tmp_path, GRAPHS["layer_norm_fusion"])
    variant = build(path, "opset=21")
    assert traits(read_graph(variant.path)).opset == 21
    assert_same_outputs(variant.path, path)
    with pytest.raises(ModelError, match="no opset 99"):
        build(path, "opset=99")
    with pytest.raises(ModelError, match="Cannot convert the model from opset 17 to 11"):
        build(save(tmp_path, GRAPHS["skip_layer_norm_fusion"]), "opset=11")


def test_a_fused_norm_is_in_the_models_opset_or_is_said_not_to_be(tmp_path):
    old = onnx.load(save(tmp_path, GRAPHS["layer_norm_fusion"]))
    next(entry for entry in old.opset_import if not entry.domain).version = 11
    onnx.save(old, path := tmp_path / "old.onnx")
    variant = build(path, "layer_norm_fusion")
    assert operators(variant.path) == ["LayerNormalization"]
    onnx.checker.check_model(variant.path, full_check=True)
    assert_same_outputs(variant.path, path)
    assert "raised to 17" in variant.notes[-1]
    assert "checker refuses" in build(path, "layer_norm_fusion", "opset=13").notes[-1]


@pytest.mark.parametrize("precision", ["fp16", "w8a8", "w8a16"])
def test_precision_keeps_the_interface_and_is_applied_once(precision, tmp_path, capfd):
    path = save(tmp_path, CONV_RELU)
    variant = build(path, "conv_bn_fusion", f"precision={precision}")
    assert capfd.readouterr() == ("", "")
    assert variant.exact_path == path != variant.path
    assert any("generated inputs" in note for note in variant.notes) == (precision != "fp16")
    lowered = onnx.load(variant.path)
    onnx.checker.check_model(lowered)
    assert traits(lowered).opset == 17
    assert run(variant.path)[0].dtype == np.float32
    assert np.linalg.norm(run(variant.path)[0] - run(path)[0]) < 0.2 * np.linalg.norm(run(path)[0])
    again = build(variant.path, "precision=w8a16")
    assert again.path == variant.path
    assert "already" in again.notes[0]


def test_calibration_uses_the_given_inputs(tmp_path):
    path, paths = save(tmp_path, GELU), set()
    for scale in (1, 1, 5):
        values = np.linspace(-scale, scale, 64, dtype=np.float32).reshape(2, 4, 8)
        np.savez(inputs := tmp_path / "inputs.npz", values, names=np.array(["x"]))
        variant = build(path, "precision=w8a16", calibration=[inputs], own_inputs=True)
        assert not any("generated" in note for note in variant.notes)
        paths.add(variant.path)
    assert len(paths) == 2


def test_gelu_is_fused_before_quantization_unless_held_off(tmp_path):
    path = save(tmp_path, GRAPHS["bias_gelu_fusion"])
    assert "Erf" not in operators(build(path, "precision=w8a16").path)
    assert "Erf" in operators(build(path, "precision=w8a16", "no_gelu_fusion").path)


def test_a_mask_does_not_ruin_quantization(tmp_path):
    path = save(tmp_path, GRAPHS["clamp_constant_values"])
    assert_same_outputs(build(path, "precision=w8a16").path, path, atol=0.1)


def test_a_model_that_cannot_be_loaded_is_refused_in_one_line(tmp_path):
    path = save(tmp_path, "(float[2] x) => (float[2] y) { a = Erf(x) y = com.microsoft.Nope(a) }")
    with pytest.raises(ModelError, match=r"^ONNX Runtime cannot load the model: [^\n]*Nope"):
        build(path, "gelu_fusion")
