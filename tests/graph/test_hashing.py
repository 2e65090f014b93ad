import hashlib

import numpy as np
import pytest
from onnx import helper, numpy_helper

from sweep.graph.hashing import computation_hash, content_hash, fingerprint
from sweep.graph.load import read_graph
from tests.graph.build import parse, save, scrambled

BODY = "a = MatMul(x, w) b = Elu<alpha=1.0>(x) c = Sub(a, b) y = Reshape(c, s)"


def model(body=BODY, inputs="float[n,32] x", **changes):
    return parse(
        f"g ({inputs}) => (float[?,?] y) {{ {body} }}", **{"w": (32, 32), "s": [-1, 4]} | changes
    )


@pytest.fixture
def hashes(tmp_path):
    def of(proto, **options):
        path = save(proto, tmp_path / "m.onnx", **options)
        return computation_hash(path), fingerprint(read_graph(path))

    return of


def test_the_hashes_that_stored_files_hold_never_change(hashes, tmp_path):
    assert hashes(model(w=np.ones((32, 32), np.float32))) == (
        "fb389203e6426611406535fcca0cf932",
        "ac54384bbef0845fc86455bfe93d9752",
    )
    digest = hashlib.sha256((tmp_path / "m.onnx").read_bytes()).hexdigest()
    expected = hashlib.sha256(f"('{digest}',)".encode()).hexdigest()[:32]
    assert content_hash(tmp_path / "m.onnx") == expected


def test_blind_to_how_a_model_is_written(hashes):
    shuffled, listed = model(unused=(3,)), model()
    shuffled.graph.node.reverse()
    shuffled.opset_import.pop()
    weight = listed.graph.initializer[0]
    weight.CopyFrom(
        helper.make_tensor("w", 1, [32, 32], numpy_helper.to_array(weight).ravel().tolist())
    )
    constant = model("k = Constant<value_ints=[-1,4]>() " + BODY.replace(", s)", ", k)"))
    expected = hashes(model())
    for twin in (scrambled(model()), shuffled, listed, constant, model(inputs="float[batch,32] x")):
        assert hashes(twin) == expected
    assert hashes(model(), save_as_external_data=True, size_threshold=0) == expected
    assert fingerprint(model()) == expected[1]


@pytest.mark.parametrize(
    "other",
    [
        model(BODY.replace("Sub(a, b)", "Sub(b, a)")),
        model(BODY.replace("1.0", "0.5")),
        model(inputs="float[1,32] x"),
        model(s=[-1, 8]),
        model(opset=21),
    ],
    ids=["operands", "attribute", "input-shape", "reshape-target", "opset"],
)
def test_both_see_structure(hashes, other):
    assert not set(hashes(other)) & set(hashes(model()))


def test_only_the_fingerprint_is_blind_to_weights(hashes):
    first, second = hashes(model()), hashes(model(w=np.ones((32, 32), np.float32)))
    assert (first[0] == second[0], first[1] == second[1]) == (False, True)


def test_sharing_a_value_differs_from_computing_it_twice(hashes):
    twice = model("a = Relu(x) b = Relu(x) y = Add(a, b)")
    assert hashes(twice) != hashes(model("a = Relu(x) y = Add(a, a)"))


def test_subgraphs_see_which_outer_value_they_read(hashes):
    body = """y = If(c) <then_branch = t () => (float[?,?] p) { p = Relu(%s) },
                         else_branch = e () => (float[?,?] q) { q = Relu(x) }>"""
    inputs = "bool c, float[32,32] x"
    assert hashes(model(body % "x", inputs)) != hashes(model(body % "w", inputs))


def test_content_covers_external_data(tmp_path):
    path = save(model(), tmp_path / "m.onnx", save_as_external_data=True, location="d")
    before = content_hash(path)
    (tmp_path / "d").write_bytes(bytes(4096))
    assert content_hash(path) != before
