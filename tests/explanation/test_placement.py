"""Against QNN's real compiler."""

import numpy as np
import pytest

import sweep
from sweep import cache
from sweep.evaluate.inspector import Inspector
from sweep.explanation import shares
from sweep.explanation.profile import profile
from sweep.explanation.subject import working_copy
from sweep.graph.load import read_graph
from sweep.report.explanation import print_explanation
from sweep.targets import get_target
from sweep.targets.detect import detect
from sweep.targets.device import State
from sweep.workload import npz
from tests.graph.build import parse, save

NPU = get_target("qnn_npu")


@pytest.fixture(autouse=True)
def emulator():
    if detect(NPU).device.state is not State.EMULATED:
        pytest.skip("needs QNN's emulator")


def test_causes_are_found_and_fixes_tried(tmp_path, capsys):
    text = """g (float[1,4,4,4] x) => (float[1,4,4,4] y, float[?] z) {
        a = Tanh(x) fused = com.microsoft.FusedConv<activation="Relu">(a, w) b = Tanh(fused)
        up = Reshape(b, high) gate = Sigmoid(up) down = Reshape(gate, low) c = Tanh(down)
        norm = LpNormalization<p=1>(c) unused = Neg(w) y = Tanh(norm)
        mask = Greater(x, zero) where = NonZero(mask) places = Transpose(where)
        picked = GatherND(x, places) z = Exp(picked) }"""
    sizes = {"high": [1, 2, 2, 2, 2, 4], "low": [1, 4, 4, 4]}
    model = save(parse(text, w=(4, 4, 1, 1), zero=(), **sizes), tmp_path / "m.onnx")
    found = sweep.explain(model, target="qnn_npu")
    nodes = {node.outputs[0]: node for node in found.nodes}
    assert {name: node.fix for name, node in nodes.items() if node.on_target is False} == {
        "fused": ("unfuse_operators",),
        **dict.fromkeys(("up", "gate", "down"), ("unfuse_operators", "lower_elementwise_rank")),
        **dict.fromkeys(("norm", "where", "places", "picked", "z"), ()),
    }
    assert "'p' attribute" in nodes["norm"].why
    assert (nodes["unused"].on_target, nodes["y"].partition) == (None, 3)
    assert found.mapped_share is found.first_divergence is nodes["a"].time_share is None
    assert {cause.first: (cause.cuts, cause.summary[:28]) for cause in found.placement.causes} == {
        "fused": (1, "Fusions for the CPU that are"),
        "up": (1, "Tensors of rank 6, where 5 i"),
        "norm": (1, "LpNormalization: QNN EP only"),
        "where": (0, "Shapes that depend on the da"),
    }
    assert [each.on_target for each in found.placement.stretches] == [True, False] * 3 + [True]
    print_explanation(found, verbose=False)
    assert "--flag lower_elementwise_rank: 4 -> 2 partitions" in capsys.readouterr().out


def test_the_node_at_which_the_device_overflows_is_found(tmp_path):
    text = """g (float[4,8] x) => (float[4,8] y) {
        a = Tanh(x) b = Mul(a, big) c = Mul(b, b) d = Sqrt(c) y = Div(d, big) }"""
    model = save(parse(text, big=np.float32(2000)), tmp_path / "m.onnx")
    first = sweep.explain(model, target="qnn_npu").first_divergence
    assert (first.name, first.source, first.pattern) == ("c", "device", ("c",))


def test_the_detailed_profile_is_read(tmp_path):
    """The emulator's cycles mean nothing, but it writes them as a device does."""
    text = "g (float[4,4] x) => (float y) { a = Tanh(x) b = Sigmoid(a) y = Det(b) }"
    model = save(parse(text), tmp_path / "m.onnx")
    npz.save({"x": np.eye(4, dtype="f")}, inputs := tmp_path / "x.npz")
    given = read_graph(model).graph
    with cache.scratch() as folder, Inspector(folder / "log") as inspector:
        job = working_copy(detect(NPU).job(model, inputs), folder)
        (found,) = profile(inspector, NPU, [(given, job)], budget_s=0.01)
    assert shares.by_node(found).keys() >= {0, 1, 2}
