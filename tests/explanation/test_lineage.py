import pytest

from sweep.graph.align import renamings
from sweep.graph.lineage import families, principals
from tests.graph.build import parse


def graph(body):
    return parse(f"g (float[4,4] x) => (float[4,4] y) {{ {body} }}", w=(4, 4), k=(4,)).graph


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(
            "a = Conv(x, w) b = Relu(a) y = Tanh(b)",
            "b = FusedConv(x, w) y = Tanh(b)",
            [("a b", "b"), ("y", "y")],
            id="fused",
        ),
        pytest.param(
            "m = MatMul(x, w) y = Add(m, k)",
            '["m/MatMulAddFusion"] g = Gemm(r, w, k) r = Reshape(x, k) y = Reshape(g, k)',
            [("m y", "r g y")],
            id="between-reshapes",
        ),
        pytest.param(
            "a = Conv(x, w) b = Conv(a, w) s = Add(b, a) r = Relu(s) y = Conv(r, w)",
            "i = ReorderInput(x) [a_nchwc] t = Conv(i, w) [b_nchwc] u = Conv(t, w, k, t) "
            "[y_nchwc_token_7] v = Conv(u, w) y = ReorderOutput(v)",
            [("a", "i t"), ("b s r", "u"), ("y", "v y")],
            id="another-layout",
        ),
        pytest.param(
            "c = Neg(w) s = Shape(x) k2 = Cast<to=1>(s) dead = Abs(x) y = Add(x, c)",
            "y = Add(x, w)",
            [("y", "y")],
            id="folded-and-dead",
        ),
    ],
)
def test_families(before, after, expected):
    old, new = graph(before), graph(after)
    for node in old.node:
        node.name = node.output[0] if "Fusion" in after else ""

    def outputs(nodes, indices):
        return " ".join(nodes[index].output[0] for index in indices)

    found = families(old, new)
    assert [
        (outputs(old.node, f.original), outputs(new.node, f.derived)) for f in found
    ] == expected


def test_an_inserted_node_hides_only_itself():
    old = graph("a = Relu(x) b = MatMul(a, w) c = Tanh(b) y = Add(c, a)")
    new = graph("a = Relu(x) b = Neg(a) c = MatMul(b, w) d = Tanh(c) y = Add(d, a)")
    assert renamings(old, new) == {"c": "b", "d": "c", "b": "b/second"}
    assert renamings(old, old) == {}


def test_a_layer_stands_for_what_is_fused_with_it():
    old = graph("p = Pad(x, k) a = Conv(p, w) y = Relu(a)")
    (family,) = families(old, graph("y = FusedConv(x, w)"))
    assert principals(old.node, family, ["FusedConv"]) == [1]
