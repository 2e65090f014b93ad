import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.transform.rewrites.transpose_to_reshape import transpose_to_reshape
from tests.graph.build import dims, operators, parse
from tests.transform.rewrites.check import in_branch, rewrite


def convert(shape, body, more="", **options):
    text = f"g (float[{dims(shape)}] x) => (float[{dims('?' * len(shape))}] y {more}) {{ {body} }}"
    result, model = rewrite(transpose_to_reshape, parse(text, **options))
    return result, operators(model)


@given(st.lists(st.sampled_from([1, 1, 2, 3]), min_size=1, max_size=5), st.data())
def test_exactly_the_transposes_that_move_nothing(shape, data):
    perm = data.draw(st.permutations(range(len(shape))))
    result, left = convert(shape, f"y = Transpose<perm=[{dims(perm)}]>(x)")
    elements = np.arange(np.prod(shape))
    idle = np.array_equal(elements.reshape(shape).transpose(perm).ravel(), elements)
    assert result.changed == idle == ("Transpose" not in left)


@pytest.mark.parametrize(
    ("shape", "body", "expected"),
    [
        ([2, 3], "t = Transpose<perm=[0,1]>(x) y = Add(t, t)", ["Add"]),
        ([2, 3], "y = Transpose<perm=[0,1]>(x)", ["Identity"]),
        ([1, 3], "y = Transpose(x)", ["Reshape"]),
        ([1, 3], "t = Transpose(x) y = Transpose(t)", ["Reshape", "Reshape"]),
        ([1, "n"], "y = Transpose(x)", ["Reshape"]),
        ([1, 0], "y = Transpose(x)", ["Reshape"]),
        (["n", 3], "y = Transpose(x)", ["Transpose"]),
        ([1, "n", "m"], "y = Transpose<perm=[1,0,2]>(x)", ["Transpose"]),
        ([1, "n", 0], "y = Transpose<perm=[1,0,2]>(x)", ["Transpose"]),
    ],
)
def test_cases(shape, body, expected):
    assert convert(shape, body)[1] == expected


def test_an_empty_tensor_needs_allowzero():
    assert "opset 14" in convert([1, 0], "y = Transpose(x)", opset=13)[0].notes[0]


def test_an_old_model_gets_a_constant_node():
    assert convert([1, 3], "y = Transpose(x)", opset=9, ir_version=3)[1] == ["Constant", "Reshape"]


def test_a_graph_output_that_is_also_used():
    assert convert([1, 3], "t = Transpose(x) y = Relu(t)", ", float[3,1] t")[0].changed == 1


@pytest.mark.parametrize(("scale", "changed"), [(0.1, 1), ([0.1, 0.2, 0.3], 0)])
def test_per_axis_quantization_is_left_alone(scale, changed):
    body = "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = Transpose(d)"
    assert convert([1, 3], body, s=np.float32(scale))[0].changed == changed


@pytest.mark.parametrize("perm", ["1,0", "0,1"])
def test_in_subgraphs(perm):
    body = in_branch(f"y = Transpose<perm=[{perm}]>(x)", 2)
    model = parse(f"g (bool c, float[1,3] x) => (float[?,?] out) {{ {body} }}")
    assert rewrite(transpose_to_reshape, model, c=np.array(False))[0].changed == 2
