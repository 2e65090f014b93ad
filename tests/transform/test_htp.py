"""The recipes on Qualcomm's compiler and emulator: each operator is taken, and is right."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

from sweep.targets.qnn import PROVIDER
from tests.graph.build import dims, operators, parse, run
from tests.transform.lowering import lower, normal

plugin = pytest.importorskip("onnxruntime_qnn")

IMAGE, TOKENS, ROWS = (1, 8, 6, 6), (1, 6, 32), (6, 32)
UNEVEN = np.geomspace(1e-3, 10, 8, dtype=np.float32)
CONSTANTS = {
    **{"w": (32, 32), "gain": (32,), "bias": (32,), "left": (4, 6), "stack": (1, 32, 8)},
    **{"k": (8, 8, 3, 3), "k2": (8, 4, 3, 3), "k8": (8, 1, 3, 3), "g": (8,), "b": (8,)},
    **{"slope": (8, 1, 1), "variance": UNEVEN, "variance32": UNEVEN.repeat(4), "table": (9, 32)},
    **{"one": np.float32(1), "two": np.float32(2), "nine": np.float32(9), "zero": np.float32(0)},
    **{"pads": [0, 0, 1, 1] * 2, "at0": [0], "at1": [1], "at2": [2], "ids": [3, 1], "flat": [-1]},
    **{"twice": [2, 1, 1], "wide": [2, 6, 32], "doubled": np.float32([1, 1, 2, 2])},
    "pruned": normal(32, 32) * np.float32([0, 1e-6, 1e-4] + [1] * 29),
    "faint": np.full(32, 1e-3, np.float32),
    "three": np.float32(3),
    "picks": np.zeros(TOKENS, np.int64),
}
POSITIVE = "p{0} = Abs(x) s{0} = Add(p{0}, one) y{0} = {1}(s{0})"


def each(*calls):
    return " ".join(
        call.format(n) if "{" in call else f"y{n} = {call}" for n, call in enumerate(calls)
    )


def positive(op_type):
    return POSITIVE.format("{0}", op_type)


UNARY = "Abs Cos Elu Exp Gelu HardSigmoid HardSwish LeakyRelu Neg Relu Sigmoid Sin Tanh"
BATCH_NORM = "BatchNormalization({}, g, b, b, variance)"
GRAPHS = {
    "unary": (TOKENS, *(f"{op}(x)" for op in UNARY.split()), positive("Log"), positive("Sqrt")),
    "binary": (
        TOKENS,
        *(f"{op}(x, gain)" for op in ("Add", "Sub", "Mul", "Max", "Min")),
        *(
            "Div(x, two)",
            "Pow(x, two)",
            "Pow(x, three)",
            "Clip(x, zero, one)",
            "Concat<axis=1>(x, x)",
        ),
        "n{0} = Neg(x) c{0} = Less(n{0}, zero) y{0} = Where(c{0}, x, gain)",
    ),
    "reductions": (
        TOKENS,
        *(f"Reduce{op}(x, at2)" for op in ("Max", "Mean", "Min", "Sum")),
        *("Softmax(x)", "LogSoftmax(x)", "LpNormalization(x)"),
        *("LayerNormalization(x, gain, bias)", "LayerNormalization(x, gain)"),
    ),
    "movers": (
        TOKENS,
        *("Reshape(x, flat)", "Flatten(x)", "Squeeze(x, at0)", "Unsqueeze(x, at0)", "Transpose(x)"),
        *("Slice(x, at0, at2, at1)", "Gather<axis=1>(x, ids)", "Tile(x, twice)", "Expand(x, wide)"),
        "GatherElements<axis=1>(x, picks)",
        "y{0}, rest{0} = Split<axis=1, num_outputs=2>(x)",
    ),
    "images": (
        IMAGE,
        *(f"{op}Pool<kernel_shape=[2,2]>(x)" for op in ("Max", "Average")),
        *("GlobalMaxPool(x)", "GlobalAveragePool(x)", "PRelu(x, slope)", "Resize(x, , doubled)"),
        *("DepthToSpace<blocksize=2>(x)", "SpaceToDepth<blocksize=2>(x)"),
    ),
    "convolutions": (IMAGE, "Conv(x, k, b)", "Conv<group=2>(x, k2)", "Conv<group=8>(x, k8, b)"),
    "transposed": (
        IMAGE,
        "ConvTranspose(x, k, b)",
        *("ConvTranspose<group=2>(x, k2, b)", "ConvTranspose<group=8>(x, k8, b)"),
    ),
    "products": (
        TOKENS,
        *("MatMul(x, w)", "MatMul(left, x)", "MatMul(x, stack)", "MatMul(x, gain)"),
        "m{0} = MatMul(x, w) y{0} = Add(m{0}, bias)",
        "t{0} = Transpose<perm=[0,2,1]>(x) y{0} = MatMul(x, t{0})",
    ),
    "rows": (
        ROWS,
        *("Gemm(x, w, bias)", "Gemm<transB=1>(x, w)", "MatMul(x, w)"),
        "m{0} = MatMul(x, w) y{0} = Gemm(m{0}, w, bias)",
    ),
    "dead-channels": (ROWS, "Gemm(x, pruned, faint)", "Gemm(x, pruned, bias)", "MatMul(x, pruned)"),
    "image-norms": (
        IMAGE,
        *("InstanceNormalization(x, g, b)", BATCH_NORM.format("x")),
        f"n{{0}} = {BATCH_NORM.format('x')} y{{0}} = {BATCH_NORM.format('n{0}')}",
    ),
    "batch-norm-of-rows": (ROWS, "BatchNormalization(x, gain, bias, bias, variance32)"),
    "response-norm": (IMAGE, "LRN<size=3>(x)"),
    "pads": (IMAGE, "Pad(x, pads)", "Pad(x, pads, nine)", 'Pad<mode="reflect">(x, pads)'),
    "input-read-in-float-too": (TOKENS, "MatMul(x, w)", "Softplus(x)"),
}
ERRORS = {"w8a16": 0.02, "w8a8": 0.05, "w4a16": 0.15, "w8": 0.02, "w4": 0.15}
LAYERS = ("convolutions", "transposed", "products", "rows")
CASES = [
    *((name, precision) for name in GRAPHS for precision in ("w8a16", "w8a8")),
    *((name, "w4a16") for name in LAYERS),
    *((name, precision) for name in ("products", "rows") for precision in ("w8", "w4")),
]


def model_of(name):
    shape, *calls = GRAPHS[name]
    outputs = ", ".join(f"y{n}" for n in range(len(calls)))
    model = parse(
        f"g (float[{dims(shape)}] x) => ({outputs}) {{ {each(*calls)} }}", 20, 9, **CONSTANTS
    )
    return model, normal(*shape)


def start():
    ort.set_default_logger_severity(4)
    ort.register_execution_provider_library(PROVIDER, plugin.get_library_path())


def emulated(model, x):
    """The outputs, and the operators on the CPU other than those that convert the ends."""
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    devices = [device for device in ort.get_ep_devices() if device.ep_name == PROVIDER]
    options.add_provider_for_devices(devices[:1], {"backend_type": "htp", "soc_model": "60"})
    session = ort.InferenceSession(model, options, enable_fallback=0)
    parts = [p for p in session.get_provider_graph_assignment_info() if p.ep_name != PROVIDER]
    on_cpu = {node.op_type for part in parts for node in part.get_nodes()}
    return session.run(None, {"x": x}), on_cpu - {"QuantizeLinear", "DequantizeLinear"}


@pytest.fixture(scope="module")
def worker():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), start) as pool:
        yield pool


@pytest.mark.parametrize(("name", "precision"), CASES)
def test_it_stays_on_the_npu_and_is_right(worker, name, precision):
    model, x = model_of(name)
    flags = f"precision={precision}", "quant.whole_graph=1", "quant.reduce_range=0"
    edited, _ = lower(model, *flags, samples=[{"x": x}])
    outputs, on_cpu = worker.submit(emulated, edited.SerializeToString(), x).result()
    assert not on_cpu and "BatchNormalization" not in operators(edited)
    for call, ours, exact in zip(GRAPHS[name][1:], outputs, run(model, x=x), strict=True):
        assert np.linalg.norm(ours - exact) < ERRORS[precision] * np.linalg.norm(exact), call


def test_the_tanh_form_of_gelu_becomes_one_operator(worker):
    text = """g (float[1, 6, 32] x) => (float[1, 6, 32] y) {
        h = MatMul(x, w) halved = Mul(h, half) cube = Pow(h, three) bent = Mul(cube, small)
        inner = Add(h, bent) scaled = Mul(inner, root) t = Tanh(scaled) gate = Add(t, one)
        gelu = Mul(halved, gate) y = MatMul(gelu, w)
    }"""
    numbers = {"half": 0.5, "three": 3, "small": 0.044715, "root": (2 / np.pi) ** 0.5, "one": 1}
    model = parse(text, 17, 9, w=(32, 32), **{k: np.float32(v) for k, v in numbers.items()})
    x, flags = normal(*TOKENS), ("precision=w8a16", "quant.whole_graph=1")
    edited, _ = lower(model, *flags, samples=[{"x": x}])
    assert {"Gelu", "Tanh"} & {node.op_type for node in edited.graph.node} == {"Gelu"}
    (ours,), on_cpu = worker.submit(emulated, edited.SerializeToString(), x).result()
    (exact,) = run(model, x=x)
    assert (on_cpu, np.linalg.norm(ours - exact) < 0.02 * np.linalg.norm(exact)) == (set(), True)


def test_only_the_layers_beside_attention_have_one_scale():
    text = """g (float[1,6,32] x) => (float[1,6,32] y) { v = MatMul(x, a) o = MatMul(left, v)
        t = Transpose<perm=[0,2,1]>(v) s = MatMul(o, t) m = MatMul(s, v) p = MatMul(m, b)
        y = MatMul(p, c) }"""
    model = parse(text, 20, 9, a=(32, 32), b=(32, 32), c=(32, 32), left=(6, 6))
    flags = "precision=w8a16", "quant.whole_graph=1"
    graph = lower(model, *flags, samples=[{"x": normal(*TOKENS)}])[0].graph
    dims = {tensor.name: tensor.dims for tensor in graph.initializer}
    weights = (node.input for node in graph.node if dims.get(node.input[0]) == [32, 32])
    assert [dims[scales] for _, scales, _ in weights] == [[], [], [32]]


def test_the_simulation_loses_what_the_npu_loses_on_keys_and_values(worker):
    text = """g (float[1,6,32] x) => (float[1,6,6] y) {
        t = Transpose<perm=[0,2,1]>(x) y = MatMul(x, t) }"""
    model, x = parse(text, 20, 9), normal(*TOKENS)
    edited, _ = lower(model, "precision=w8a16", "quant.whole_graph=1", samples=[{"x": x}])
    (ours,), _ = worker.submit(emulated, edited.SerializeToString(), x).result()
    (exact,), (simulated,) = run(model, x=x), run(edited, x=x)
    assert 0.7 < np.linalg.norm(simulated - exact) / np.linalg.norm(ours - exact) < 1.3
