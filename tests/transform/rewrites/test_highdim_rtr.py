import math
import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.graph import chains
from sweep.graph.shapes import infer
from sweep.transform.rewrites.highdim_rtr import lower_high_rank_chains
from tests.graph.build import dims, operators, parse
from tests.transform.rewrites.check import in_branch, rewrite

WINDOWS = "a = Reshape(x, cut) b = Transpose<perm=[0,1,3,2,4,5]>(a) y = Reshape(b, end)"
SIZES = {"cut": [-1, 2, 3, 2, 3, 4], "end": [-1, 9, 4]}


def lower(body=WINDOWS, inputs="float[2,6,6,4] x", outputs="float[?,?,?] y", feeds=(), **changes):
    model = parse(f"g ({inputs}) => ({outputs}) {{ {body} }}", **SIZES | changes)
    return rewrite(lower_high_rank_chains, model, **dict(feeds))


def high_rank(model):
    return sum(map(chains.high_rank, infer(model).with_subgraphs()))


@given(st.lists(st.integers(1, 3), min_size=6, max_size=8), st.data())
def test_any_chain_is_lowered_or_reported(shape, data):
    perm = data.draw(st.permutations(range(len(shape))))
    body = f"a = Reshape(x, cut) b = Transpose<perm=[{dims(perm)}]>(a) y = Reshape(b, end)"
    end = data.draw(st.sampled_from([[-1, 1, 1], [0, 0, -1]]))
    result, model = lower(body, f"float[{math.prod(shape)}] x", cut=shape, end=end)
    assert operators(model) == ["Reshape", "Transpose", "Reshape"]
    assert high_rank(model) == len(result.notes) == 1 - result.changed
    assert result.changed or sum(size > 1 for size in shape) > 5


@pytest.mark.parametrize("batch", [1, 2, "n"])
def test_a_window_partition_with_computed_shapes(batch):
    body = "n = Shape<end=1>(x) s = Concat<axis=0>(n, cut) " + WINDOWS.replace("x, cut", "x, s")
    result, model = lower(body, f"float[{batch},6,6,4] x", cut=[2, 3, 2, 3, 4])
    assert (result.changed, operators(model)) == (1, ["Reshape", "Transpose", "Reshape"])


def test_chains_that_share_a_reshape():
    body = WINDOWS.replace("y = Reshape(b, end)", "c = Reshape(b, same) ")
    body += "d = Transpose<perm=[0,1,3,2,4,5]>(c) y = Reshape(d, end) z = Relu(c)"
    result, model = lower(body, outputs="float[?,?,?] y, float[?,?,?,?,?,?] z", same=[0] * 6)
    assert (result.changed, high_rank(model)) == (2, 0)


def test_in_subgraphs():
    result, model = lower(
        in_branch(WINDOWS, 3), "bool c, float[2,6,6,4] x", "float[?,?,?] out", {"c": np.array(True)}
    )
    assert (result.changed, high_rank(model)) == (2, 0)


def test_through_quantization():
    body = WINDOWS.replace("(a)", "(d)").replace(
        "b =", "q = QuantizeLinear(a, s) d = DequantizeLinear(q, s) b ="
    )
    assert lower(body, s=np.float32(0.1))[0].changed == 1
    assert "per axis" in lower(body, s=np.float32([0.1, 0.2]))[0].notes[0]


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"outputs": "float[?,?,?] y, float[?,?,?,?,?,?] b"}, "used elsewhere"),
        ({"body": WINDOWS.replace("<perm=[0,1,3,2,4,5]>", "")}, "needs rank 6"),
        ({"inputs": "float[2,6,6,4] x, int64[6] cut"}, "--dim"),
        ({"body": WINDOWS.replace("0,1,3,2,4,5", "0,2,1,3,4"), "cut": [4, 3, 2, 3, 4]}, ""),
        ({"body": WINDOWS.replace("y = Reshape(b", "r = Relu(b) y = Reshape(r")}, ""),
    ],
)
def test_near_misses(changes, note):
    result, _ = lower(**changes)
    assert (result.changed, len(result.notes)) == (0, bool(note))
    assert note in "".join(result.notes)


@pytest.mark.parametrize(("exporter", "count"), [("ts", 19), ("dynamo", 16)])
def test_all_of_swin(shared, exporter, count):
    tools = runpy.run_path(str(shared / "graphs" / "fill.py"))
    swin = tools["fill"](tools["load"](shared / "graphs" / f"swin-tiny.{exporter}.onnx.gz"))
    result, model = rewrite(lower_high_rank_chains, swin)
    assert (result.changed, result.notes, high_rank(model)) == (count, (), 0)
