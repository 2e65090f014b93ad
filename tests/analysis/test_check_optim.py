import pytest

from sweep.analysis import check_optim as module
from sweep.analysis.check_optim import applicable_flags, check_optim
from sweep.analysis.optimization import Counts
from sweep.errors import ModelError
from sweep.evaluate import placement
from sweep.targets import CPU, TARGETS
from tests.transform.flags.graphs import CONV_RELU, GELU, GRAPHS, save

QNN_NPU = TARGETS["qnn_npu"]


def by_flag(path, **options):
    return {item.flag: item for item in check_optim(path, **options)}


def test_it_lists_what_changes_and_nothing_else(tmp_path):
    found = by_flag(save(tmp_path, GRAPHS["gemm_activation_fusion"]))
    assert list(found) == ["gemm_activation_fusion"]
    item = found["gemm_activation_fusion"]
    assert (item.nodes, item.constants) == (Counts(added=1, removed=2), Counts())
    assert item.operators["FusedGemm"].added == ("y",)


def test_a_flag_is_not_listed_for_the_work_of_what_it_needs(tmp_path):
    assert list(by_flag(save(tmp_path, GELU))) == ["gelu_fusion", "gelu_approximation"]


def test_the_clamp_changes_constants_alone(tmp_path):
    (item,) = check_optim(save(tmp_path, GRAPHS["clamp_constant_values"]))
    assert (item.nodes, item.constant_names.modified) == (Counts(), ("mask",))


def test_external_data_is_no_change(tmp_path):
    options = {"save_as_external_data": True, "location": "w", "size_threshold": 0}
    external = save(tmp_path / "external", CONV_RELU, **options)
    assert check_optim(external) == check_optim(save(tmp_path / "embedded", CONV_RELU))
    assert sorted(file.name for file in external.parent.iterdir()) == ["m.onnx", "w"]


def test_it_looks_into_subgraphs(tmp_path):
    text = """(bool c, float[4,4] x, float[4,4] W, float[4] B) => (float[4,4] y) { y = If<
        then_branch = a () => (float[4,4] r) { m = MatMul(x, W) r = Add(m, B) },
        else_branch = b () => (float[4,4] r) { r = Neg(x) }>(c) }"""
    item = by_flag(save(tmp_path, text), targets=[CPU])["matmul_add_fusion"]
    assert item.nodes == Counts(added=1, removed=2)
    assert item.support == {"cpu": {"Gemm": "supported"}}


def test_one_failing_probe_is_logged_and_skipped(tmp_path, caplog):
    text = """(int64[4] n, float[4] x) => (float[4] y, float[4] z) <float one = {1}> {
        c = Cast<to=1>(n) d = Div(one, x) y = Mul(d, c) i = Identity(x) z = Neg(i) }"""
    real = module.Baker.bake

    def bake(baker, flags):
        if flags == ["identity_elimination"]:
            raise ModelError("It broke.")
        return real(baker, flags)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module.Baker, "bake", bake)
        assert "div_mul_fusion" in by_flag(save(tmp_path, text))
    assert "Skipped identity_elimination. It broke." in caplog.text


def test_fused_conv_runs_on_the_cpu_and_not_on_the_npu(tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    text = """(float[1,2,4,4] x, float[2,2,1,1] W, float[4,4] M, float[4] B) => (float[1,2,4,4] y)
        { c = Conv(x, W) r = Relu(c) m = MatMul(r, M) y = Add(m, B) }"""
    only = ["conv_activation_fusion", "matmul_add_fusion"]
    found = by_flag(save(tmp_path, text), targets=[QNN_NPU, CPU], only=only)
    assert found["conv_activation_fusion"].support == {
        "qnn_npu": {"FusedConv": "unsupported"},
        "cpu": {"FusedConv": "supported"},
    }
    assert found["matmul_add_fusion"].support["qnn_npu"]["Gemm"] == "supported"


@pytest.mark.parametrize(
    ("answer", "level"),
    [
        (None, "unknown"),
        (ModelError("It crashed."), "unsupported"),
        ([placement.Part(False, (("sample1.node_token_3", "Reshape"),))], "partial"),
    ],
)
def test_levels_of_support(answer, level, tmp_path, monkeypatch):
    def ask_provider(_target, _model):
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(placement, "ask_provider", ask_provider)
    text = """(float[1,4] a, float[1,5] b) => (float[4,1] x, float[5,1] y)
        { x = Transpose(a) y = Transpose(b) }"""
    found = by_flag(save(tmp_path, text), targets=[CPU])
    assert found["transpose_to_reshape"].support == {"cpu": {"Reshape": level}}


def test_the_flags_that_apply_depend_on_who_fuses(tmp_path):
    text = GRAPHS["matmul_add_fusion"].replace("y = Add(m, B)", "a = Add(m, B) y = Relu(a)")
    path = save(tmp_path, text)
    assert applicable_flags(path, QNN_NPU) == ["matmul_add_fusion", "matmul_to_gemm"]
    assert applicable_flags(path, CPU) == ["no_matmul_add_fusion", "no_gemm_activation_fusion"]
    assert "nchwc_transformer" not in applicable_flags(save(tmp_path, CONV_RELU), QNN_NPU)
