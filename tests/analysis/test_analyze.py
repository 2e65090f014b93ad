import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import sweep
from sweep.analysis.analyze import analyze_graph
from sweep.graph.load import read_graph
from sweep.graph.shapes import infer
from sweep.workload.sources import fetch
from tests.graph.build import mobilevit, parse, run, save, scrambled, weightless

RISKY, FLAG = "highdimRTR_risky", "highdimRTR_lowdimRTR"
LEVELS = ort.GraphOptimizationLevel


@pytest.fixture
def analyzed(tmp_path):
    return lambda model, **options: analyze_graph(save(model, tmp_path / "m.onnx"), **options)


def test_the_shared_graphs_whatever_their_names(shared, tmp_path):
    table = json.loads((shared / "graphs" / "expected.json").read_text(encoding="utf-8"))
    keys = ("class", "unfold_blocks", RISKY, "rank6_chains", "naive_count", "transposes", "nodes")
    for name, expected in table.items():
        model = scrambled(weightless(shared / "graphs" / name, tmp_path))
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        found = analyze_graph(tmp_path / "m.onnx")
        counts = found.counts
        assert [
            *(found.architecture, found.unfold_blocks, RISKY in found.tags, counts.high_rank_rtr),
            *(counts.gemm_reshape_transpose, counts.transposes, counts.nodes),
        ] == [expected[key] for key in keys], name


@pytest.mark.parametrize(
    ("name", "architecture", "blocks"),
    [("mobilevit-small", "hybrid", 3), ("dinov2-small", "transformer", 0), ("resnet-18", "cnn", 0)],
)
def test_the_zoo(name, architecture, blocks):
    found = sweep.analyze(f"zoo:{name}")
    assert (found.architecture, found.unfold_blocks) == (architecture, blocks)
    assert [FLAG in flags for flags in found.skip_sets.values()] == [blocks > 0] * 4


@pytest.mark.parametrize(("name", "blocks"), [("mobilevit-demo", 3), ("vit-demo", 0)])
def test_real_exports_whatever_their_names(analyzed, name, blocks):
    found = analyzed(scrambled(onnx.load(fetch(f"zoo:{name}").path)))
    assert (found.unfold_blocks, RISKY in found.tags) == (blocks, blocks > 0)


@pytest.mark.parametrize("size", [(8, 8), (4, 12), (7, 7), (5, 8), (2, 2), (1, 1), (2, 6)])
def test_any_size_of_feature_map(analyzed, size):
    run(mobilevit(*size))
    assert analyzed(mobilevit(*size)).unfold_blocks == 1


@pytest.mark.parametrize(
    "change",
    [{"fold": (0, 3, 1, 2)}, {"fold": (0, 1, 2, 3)}, {"weigh": "Relu(tokens)"}],
    ids=["another-fold", "half-a-fold", "no-attention"],
)
def test_near_misses(analyzed, change):
    found = analyzed(mobilevit(**change))
    assert (found.unfold_blocks, RISKY in found.tags) == (0, False)


def test_an_unfold_by_gathering_as_in_mobilevit_v2(analyzed):
    text = """g (float[1,3,4,4] x) => (float[1,2,4,4] y) {
        map = Conv(x, w0) rows = Gather<axis=2>(map, cuts) both = Gather<axis=4>(rows, cuts)
        patches = Transpose<perm=[0,1,2,4,3,5]>(both) tokens = Reshape(patches, token_shape)
        query = Conv(tokens, w1) shares = Softmax(query) weighed = Mul(tokens, shares)
        context = ReduceSum(weighed, last) mixed = Mul(tokens, context)
        columns = Reshape(mixed, column_shape) folded = Col2Im<strides=[2,2]>(columns, size, patch)
        y = Conv(folded, w2)
    }"""
    shapes = {"token_shape": [1, 6, 4, 4], "column_shape": [1, 24, 4], "size": [4, 4]}
    weights = {"w0": (6, 3, 1, 1), "w1": (1, 6, 1, 1), "w2": (2, 6, 1, 1)}
    model = parse(text, cuts=[[0, 2], [1, 3]], patch=[2, 2], last=[-1], **shapes, **weights)
    run(model)
    assert analyzed(model).unfold_blocks == 1


def test_nodes_out_of_order(analyzed):
    model = mobilevit()
    model.graph.node.reverse()
    assert analyzed(model).unfold_blocks == 1


def test_a_block_inside_a_function(analyzed):
    model = mobilevit()
    inputs = ["x", *(tensor.name for tensor in model.graph.initializer)]
    body = onnx.helper.make_function(
        "local", "f", inputs, ["y"], model.graph.node, model.opset_import
    )
    model.functions.append(body)
    model.graph.ClearField("node")
    model.graph.node.append(onnx.helper.make_node("f", inputs, ["y"], domain="local"))
    assert analyzed(model).unfold_blocks == 1


def test_an_open_size_cannot_be_told_until_it_is_given(analyzed):
    unsure = analyzed(mobilevit(free=True), dims={"hieght": 8})
    assert (unsure.unfold_blocks, unsure.skip_sets["cpu"]) == (None, {})
    assert "--dim height=N --dim width=N" in unsure.warnings[-2]
    assert "hieght" in unsure.warnings[-1]
    assert analyzed(mobilevit(free=True), dims={"height": 8, "width": 6}).unfold_blocks == 1


def test_a_runtimes_own_layout_cannot_be_told(analyzed):
    model = mobilevit()
    model.graph.node[1].domain = "com.microsoft.nchwc"
    found = analyzed(model)
    assert (found.unfold_blocks, "NCHWc" in found.warnings[0]) == (None, True)


def optimized(source, out, level):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(out)
    ort.InferenceSession(source, options)


def quantized(source, out, **options):
    image = read_graph(source).graph.input[0]
    shape = [dim.dim_value or 1 for dim in image.type.tensor_type.shape.dim]
    feeds = iter([{image.name: np.random.default_rng(0).standard_normal(shape, np.float32)}])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(source, out, Reader(), **options)


def first_block(model):
    """The quantizers' time grows with the square of the number of nodes."""
    scope, nodes = infer(model), list(model.graph.node)
    softmax = [node.op_type for node in nodes].index("Softmax")
    first = next(node.input[0] for node in nodes[softmax::-1] if node.op_type == "Conv")
    last = next(node.output[0] for node in nodes[softmax:] if node.op_type == "Conv")
    for name in (first, last):
        model.graph.value_info.append(
            onnx.helper.make_tensor_value_info(name, 1, scope[name].shape)
        )
    return onnx.utils.Extractor(model).extract_model([first], [last])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("convert", "blocks"),
    [
        (lambda source, out: optimized(source, out, LEVELS.ORT_ENABLE_BASIC), 3),
        (lambda source, out: optimized(source, out, LEVELS.ORT_ENABLE_EXTENDED), 3),
        (quantized, 1),
        (quantization.quantize_dynamic, 1),
        (lambda source, out: save(convert_float_to_float16(onnx.load(source)), out), 3),
    ],
    ids=["basic", "extended", "qdq", "dynamic", "fp16"],
)
def test_mobilevit_after_conversion(tmp_path, convert, blocks):
    model = onnx.load(fetch("zoo:mobilevit-demo").path)
    source = save(first_block(model) if blocks == 1 else model, tmp_path / "in.onnx")
    convert(source, tmp_path / "out.onnx")
    found = analyze_graph(tmp_path / "out.onnx")
    assert (found.architecture, found.unfold_blocks) == ("hybrid", blocks)


@pytest.mark.parametrize(
    ("between", "tagged"),
    [
        ("f = Reshape(c, rows) g = Gemm(f, w)", True),
        ("f = Flatten<axis=3>(c) m = MatMul(f, w) g = Add(m, bias)", True),
        ("n = LayerNormalization(c, bias) f = Reshape(n, rows) g = Gemm(f, w)", False),
        ("r = Add(c, x) f = Reshape(r, rows) g = Gemm(f, w)", False),
    ],
)
def test_the_literal_form(analyzed, between, tagged):
    text = f"""g (float[1,4,4,4] x) => (float[4,4,4] y) {{
        c = Conv(x, k) {between} h = Reshape(g, cube) y = Transpose<perm=[1,0,2]>(h) }}"""
    found = analyzed(parse(text, k=(4, 4, 1, 1), w=(4, 4), bias=(4,), rows=[16, 4], cube=[4, 4, 4]))
    assert (RISKY in found.tags, "npu-010" in found.skip_sets["qnn_npu"].get(FLAG, "")) == (
        tagged,
    ) * 2


def test_a_classifiers_softmax_is_no_attention(analyzed):
    text = "g (float[1,4,4,4] x) => (float[] y) { c = Conv(x, k) s = Softmax(c) y = MatMul(s, w) }"
    assert analyzed(parse(text, k=(4, 4, 1, 1), w=(4, 4))).architecture == "cnn"


def test_high_rank_chains_concern_the_htp(analyzed):
    text = """g (float[n,64] x) => (float[] y) {
        a = Reshape(x, cut) b = Transpose<perm=[0,1,3,2,4,5]>(a) y = Reshape(b, flat) }"""
    model = parse(text, cut=[-1, 2, 2, 2, 2, 4], flat=[-1])
    assert [(c.tag, c.risk, c.flag, c.targets) for c in analyzed(model).candidates] == [
        ("high_rank_on_htp", "MEDIUM", None, ("qnn_npu",)),
        ("dynamic_shapes", "MEDIUM", None, ("qnn_npu", "qnn_gpu")),
        ("high_rank_chains", "LOW", FLAG, ("qnn_npu",)),
    ]
    assert analyzed(model, targets=["CPU"]).candidates == ()


@pytest.mark.parametrize(
    ("perm", "version", "tags"),
    [
        ("0,1", "1.24.4", ("gemm_identity_transpose", "idle_transposes")),
        ("0,1", "1.32.0", ("idle_transposes",)),
        ("1,0", "1.24.4", ("gemm_transposes",)),
    ],
)
def test_a_transpose_beside_a_gemm(analyzed, perm, version, tags):
    text = f"g (float[4,4] x) => (float[] y) {{ t = Transpose<perm=[{perm}]>(x) y = Gemm(t, x) }}"
    assert analyzed(parse(text), runtime_version=version).tags == tags


def test_analysis_imports_nothing_slow(tmp_path):
    code = "import sweep, sys; sweep.analyze(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, save(mobilevit(), tmp_path / "m.onnx")]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"onnx_ir", "onnxruntime", "pandas", "scipy", "huggingface_hub"}.isdisjoint(modules)
