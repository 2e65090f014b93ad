import json

import numpy as np
import pytest

import sweep
from sweep.explanation.profile import Profile, ProfiledNode, kernels_by_run, with_partitions_opened
from sweep.explanation.shares import summary
from sweep.explanation.subject import Lineage
from tests.explanation import made
from tests.graph.build import parse, save


def test_a_planted_slow_node_comes_first(cli, tmp_path):
    text = """g (float[256,256] x, bool c) => (float[256,256] y) {
        block_0_a = Relu(x) wide = Tile(block_0_a, times) block_1_slow = MatMul(wide, w)
        biased = Add(block_1_slow, b)
        y = If(c) <then_branch = t () => (float[256,256] u) { u = Neg(biased) },
                   else_branch = e () => (float[256,256] v) { v = Abs(biased) }> }"""
    model = made.named(parse(text, times=[1, 8], w=(2048, 256), b=(256,)))
    model.graph.node[0].name = ""
    status, out, _ = cli("explain", save(model, tmp_path / "m.onnx"), "--json", "--trace", "t.json")
    found = json.loads(out)
    assert (status, found["first_divergence"], found["changes"]) == (0, None, None)
    assert [node["name"] for node in found["nodes"]] == [node.name for node in model.graph.node]
    shares = [node["time_share"] for node in found["nodes"]]
    assert (np.argmax(shares), sum(shares), found["mapped_share"]) == (2, pytest.approx(1), 1)
    assert found["time"]["operators"][0]["name"] == "MatMul"
    assert found["time"]["modules"][0]["name"] == "block/*/slow"
    events = json.loads((tmp_path / "t.json").read_text(encoding="utf-8"))["traceEvents"]
    lengths = {event["name"]: event.get("dur") for event in events}
    assert lengths["slow"] == lengths["/block/1/slow/MatMul"] > 0


def test_what_a_flag_changes(tmp_path):
    found = sweep.explain(made.convolutions(tmp_path / "m.onnx"), flags="conv_activation_fusion")
    (change,) = found.changes
    assert (change.before, change.after_ops) == (("c1", "r1"), ("FusedConv",))
    assert change.delta_share is not None
    assert found.first_divergence is None
    assert found.nodes[1].time_share == 0 < found.nodes[0].time_share


def test_repeated_blocks_are_one_module():
    model = parse(f"g (float[1] x) => (float[1] y) {{ {made.chain('x', 'y', 120, 't')} }}")
    for index, node in enumerate(model.graph.node):
        node.name = f"/encoder/layer.{index // 20}/{'ab'[index % 2]}/part_{chr(97 + index % 20)}/Op"
    kernels = tuple(ProfiledNode(node.name, node.op_type, "", 10) for node in model.graph.node)
    found = summary(Profile(kernels, Lineage(model.graph, model), runs=1))
    assert {share.name for share in found.modules} == {"encoder/layer.*/a", "encoder/layer.*/b"}


def test_a_loop_is_counted_once():
    def event(name, start, length):
        about = {"op_name": name, "provider": "p"}
        return {"name": f"{name}_kernel_time", "ts": start, "dur": length, "args": about}

    events = [event("A", 0, 5), event("B", 7, 2), event("Loop", 6, 9), {"name": "model_run"}]
    assert [[kernel.name for kernel in run] for run in kernels_by_run(events)] == [["A", "Loop"]]


def test_a_partition_is_shared_out_by_cycles():
    run = [ProfiledNode("part", "", "npu", 80), ProfiledNode("det", "Det", "cpu", 5)]
    (opened,) = with_partitions_opened([run], "npu", [[("a", 300), ("b", 100)]])
    assert [(kernel.name, kernel.time_us) for kernel in opened] == [
        ("a", 60),
        ("b", 20),
        ("det", 5),
    ]
    assert with_partitions_opened([run], "npu", []) == [run]
