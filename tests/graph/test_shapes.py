import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from sweep.graph import order
from sweep.graph.shapes import infer
from tests.graph.build import mobilevit, parse, run


def test_every_shape_and_value_agrees_with_the_runtime():
    model = mobilevit(7, 10)
    scope = infer(model)
    names = [node.output[0] for node in model.graph.node]
    model.graph.ClearField("output")
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    for name, actual in zip(names, run(model), strict=True):
        assert scope[name].shape == actual.shape
        if actual.dtype == np.int64:
            assert scope[name].array().tolist() == actual.tolist()


@pytest.mark.parametrize(
    "body",
    [
        "y = Div(a, b)",
        "y = Mod(a, b)",
        "y = Mod<fmod=1>(a, b)",
        "y = Slice(a, last, far, zero, last)",
        "y = Slice(a, far, far, zero, last)",
        "c = Less(a, b) y = Where(c, a, b)",
        "y = ReduceProd<keepdims=0>(a)",
        "f = Cast<to=1>(a) q = QuantizeLinear(f, s, z) "
        "d = DequantizeLinear(q, s, z) y = Cast<to=7>(d)",
        "f = Cast<to=1>(a) q = QuantizeLinear<output_dtype=3>(f, s) y = Cast<to=7>(q)",
    ],
)
def test_folding_agrees_with_the_runtime(body):
    constants = {
        "a": [-7, 7, 90],
        "b": [2, -2, 3],
        "last": [-1],
        "far": [-(2**63) + 1],
        "zero": [0],
    }
    model = parse(
        f"g () => (int64[] y) {{ {body} }}", 21, 10, s=np.float32(0.3), z=np.uint8(9), **constants
    )
    assert infer(model)["y"].array().tolist() == run(model)[0].tolist()


def test_a_free_batch_leaves_the_other_sizes_known():
    text = """g (float[n,6,4] x) => (float[] y) {
        outer = Shape<end=2>(x) target = Concat<axis=0>(outer, inner) y = Reshape(x, target) }"""
    assert infer(parse(text, inner=[2, 2]))["y"].shape == (None, 6, 2, 2)


def test_stored_shapes_count_only_after_an_unknown_operator():
    text = """g (float[2] x) => (float[9] stale, float[5] custom) {
        stale = Relu(x) custom = local.Custom(x) }"""
    scope = infer(parse(text))
    assert (scope["stale"].shape, scope["custom"].shape) == ((2,), (5,))


def test_a_default_that_the_caller_can_override_is_no_constant():
    model = parse("g (float[6] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }", s=[2, 3])
    assert infer(model)["y"].shape in (None, (None, None))


@given(st.data())
def test_orders_agree_with_numpy(data):
    elements, found = np.arange(64), order.natural([64])
    for _ in range(3):
        cuts = sorted(data.draw(st.lists(st.integers(0, 6), max_size=4)))
        shape = tuple(int(2**bits) for bits in np.diff([0, *cuts, 6]))
        move = order.Move(shape, tuple(data.draw(st.permutations(range(len(shape))))))
        assert move.inverse().apply(move.apply(found)) == found
        elements, found = elements.reshape(shape).transpose(move.perm).ravel(), move.apply(found)
    sizes, strides = zip(*found, strict=True)
    assert np.array_equal(np.dot(strides, np.indices(sizes).reshape(len(sizes), -1)), elements)
