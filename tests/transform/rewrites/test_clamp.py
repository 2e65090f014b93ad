import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from sweep.transform.draft import Draft
from sweep.transform.editor import to_ir
from sweep.transform.rewrites.clamp import clamp_constants
from tests.graph.build import operators, parse, run, save
from tests.transform.rewrites.check import in_branch, rewrite


@given(
    arrays(st.sampled_from([np.float16, np.float32, np.float64]), array_shapes(min_dims=0)),
    st.sampled_from([1.0, 1000.0]),
)
def test_any_float_constant(values, limit):
    model = ir.from_proto(parse("g () => (float[] k) {}", k=values))
    assert clamp_constants(model, limit).changed == (np.abs(values) > limit).any()
    clamped = model.graph.initializers["k"].const_value.numpy()
    np.testing.assert_array_equal(clamped, np.clip(values, -limit, limit), strict=True)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y = Constant<value_floats=[-1e30, 2.0]>()", [-1000, 2]),
        ("k = Constant<value_float=1e30>() y = Expand(k, two)", [1000, 1000]),
        ("y = ConstantOfShape<value=float[1] {-1e30}>(two)", [-1000, -1000]),
        ("y = Cast<to=1>(large)", [5000, 1]),
    ],
)
def test_every_spelling_in_a_subgraph(body, expected):
    text = f"g (bool c) => (float[2] out) {{ {in_branch(body, 1)} }}"
    model = ir.from_proto(parse(text, two=[2], large=[5000, 1]))
    clamp_constants(model)
    assert run(ir.to_proto(model), c=np.array(True))[0].tolist() == expected


def test_a_masked_softmax_keeps_its_values_and_nodes():
    text = "g (float[3] x) => (float[3] y) { s = Add(x, mask) y = Softmax(s) }"
    result, model = rewrite(clamp_constants, parse(text, mask=np.float32([0, -np.inf, 0])))
    assert (result.changed, operators(model)) == (1, ["Add", "Softmax"])


def test_a_weight_that_is_still_on_disk(tmp_path):
    mask = np.full(1000, -3.4e38, np.float32)
    path = save(parse("g () => (float[1000] k) {}", k=mask), tmp_path / "m.onnx")
    model = to_ir(Draft.read(path))
    assert clamp_constants(model).changed == 1
