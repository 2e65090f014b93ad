"""The rewrites that keep nodes on an accelerator."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.transform.flags import fixes
from sweep.transform.rewrites import spell_out, unfuse
from sweep.transform.rewrites.elementwise_rank import lower_elementwise_rank
from sweep.transform.rewrites.shape_folding import fold_shapes
from tests.graph.build import dims, operators, parse
from tests.transform.rewrites.check import rewrite

sizes = st.integers(1, 4)
ACTIVATIONS = {
    "Relu": "",
    "Sigmoid": "",
    "Tanh": "",
    "LeakyRelu": ", activation_params=[0.2]",
    "HardSigmoid": ", activation_params=[0.3, 0.4]",
    "Clip": ", activation_params=[-0.5, 0.7]",
}


def test_the_fixes_know_what_the_rewrites_take():
    assert set(unfuse._PARTS) == fixes.FUSED
    assert set(spell_out._SPELLINGS) == fixes._LACKING


@given(st.sampled_from(list(ACTIVATIONS)), st.sampled_from(["", ", b", ", b, z"]), sizes)
def test_a_fused_convolution_is_taken_apart(activation, more, side):
    shape = f"float[1,2,{side},3]"
    model = parse(
        f"""g ({shape} x, {shape} z) => ({shape} y) {{ y = com.microsoft.FusedConv
        <pads=[1,1,1,1], activation="{activation}"{ACTIVATIONS[activation]}>(x, w{more}) }}""",
        w=(2, 2, 3, 3),
        b=(2,),
    )
    _, changed = rewrite(unfuse.unfuse_operators, model)
    assert operators(changed) == ["Conv", *["Add"] * ("z" in more), activation]


@given(
    st.sampled_from(
        [
            'y = com.microsoft.FusedGemm<transB=1, alpha=2.0, activation="Relu">(x, w, b)',
            'y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.3>(x, w)',
            "y = com.microsoft.BiasGelu(x, b)",
            "y = com.microsoft.FastGelu(x, b)",
            "y = com.microsoft.FastGelu(x)",
            "y = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, z, g)",
            "y = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, z, g, b, b)",
            "n, , , s = com.microsoft.SkipLayerNormalization(x, z, g, b, g) y = Mul(n, s)",
        ]
    ),
    sizes,
)
def test_other_fused_operators_are_taken_apart(body, rows):
    shape = f"float[{rows},4]"
    model = parse(f"g ({shape} x, {shape} z) => ({shape} y) {{ {body} }}", w=(4, 4), b=(4,), g=(4,))
    result, changed = rewrite(unfuse.unfuse_operators, model)
    assert result.changed == 1
    assert fixes.FUSED.isdisjoint(operators(changed))


@given(
    st.sampled_from(
        [
            ("Softsign", "y = Softsign(x)"),
            ("Trilu", "y = Trilu(x)"),
            ("Trilu", "y = Trilu<upper=0>(x, k)"),
            ("ReduceL1", "y = ReduceL1<axes=[1]>(x)"),
            ("ReduceSumSquare", "y = ReduceSumSquare(x)"),
            ("LessOrEqual", "r = Round(x) e = LessOrEqual(r, c) y = Cast<to=1>(e)"),
            ("GreaterOrEqual", "r = Round(x) e = GreaterOrEqual(r, c) y = Cast<to=1>(e)"),
            ("Neg", "i = Cast<to=7>(x) n = Neg(i) y = Cast<to=1>(n)"),
            ("Equal", "a = Less(x, c) b = Less(z, c) e = Equal(a, b) y = Cast<to=1>(e)"),
        ]
    ),
    st.tuples(sizes, sizes),
    st.integers(-2, 2),
)
def test_an_operator_is_spelled_out(case, shape, offset):
    operator, body = case
    text = f"g (float[{dims(shape)}] x, float[{dims(shape)}] z) => (float[?,?] y) {{ {body} }}"
    model = parse(text, opset=15, k=np.int64(offset), c=np.float32(0))
    _, changed = rewrite(spell_out.spell_out_operators, model)
    assert operator not in operators(changed)


def test_what_the_npu_has_is_not_spelled_out():
    model = parse("g (float[2] x) => (bool[2] y) { n = Neg(x) y = Equal(n, x) }")
    assert not rewrite(spell_out.spell_out_operators, model)[0].changed


@given(sizes, sizes)
def test_the_fixed_part_of_a_shape_is_folded(rows, columns):
    model = parse(
        f"""g (float[n,{columns}] x) => (float[?,?] y) {{
        s = Shape(x) width = Gather(s, one) f = Cast<to=1>(width)
        open = Equal(s, marks) same = Where(open, ones, s) wide = Expand(f, same) y = Mul(x, wide)
        }}""",
        one=np.int64(1),
        marks=[-1, -1],
        ones=[1, 1],
    )
    _, changed = rewrite(fold_shapes, model, x=np.ones((rows, columns), np.float32))
    assert operators(changed) == ["Shape", "Expand", "Mul"]


@pytest.mark.parametrize("sizes", ["t = Sub(s, three)", "t = Concat<axis=0>(given)"])
def test_sizes_that_may_be_negative_keep_their_where(sizes):
    model = parse(
        f"""g (float[n] x, int64[1] given) => (int64[1] y) {{
        s = Shape(x) {sizes} open = Equal(t, marks) w = Where(open, s, t) y = Add(w, s) }}""",
        marks=[-1],
        three=[3],
    )
    result, _ = rewrite(fold_shapes, model, x=np.ones(2, np.float32), given=np.array([-1]))
    assert not result.changed


@given(
    st.lists(st.sampled_from(["Sigmoid(@)", "Mul(@, c)", "Sub(c, @)"]), min_size=1, max_size=3),
    st.booleans(),
    sizes,
)
def test_elementwise_operators_leave_rank_six(steps, lowered, side):
    body = " ".join(f"t{i + 1} = {step.replace('@', f't{i}')}" for i, step in enumerate(steps))
    last = f"Reshape(t{len(steps)}, low)" if lowered else f"ReduceMax<keepdims=0>(t{len(steps)})"
    model = parse(
        f"""g (float[{side},8] x) => (float{"[?,?]" * lowered} y) {{
        t0 = Reshape(x, high) {body} y = {last} }}""",
        high=[side, 1, 2, 2, 1, 2],
        low=[0, -1],
        c=np.float32(1.5),
    )
    _, changed = rewrite(lower_elementwise_rank, model)
    inner = onnx.shape_inference.infer_shapes(changed).graph.value_info
    high = [value for value in inner if len(value.type.tensor_type.shape.dim) > 5]
    assert len(high) == (0 if lowered else 1)


def test_an_operand_that_broadcasts_keeps_its_rank():
    model = parse(
        "g (float[8] x) => (float[?,?,?,?,?,?] y) { t = Reshape(x, high) y = Add(t, b) }",
        high=[1, 1, 1, 2, 2, 2],
        b=(2,),
    )
    assert not rewrite(lower_elementwise_rank, model)[0].changed


def test_fixes_follow_from_what_fell_back():
    assert fixes.fixes_for({"FusedConv": 8}, {"Conv"}) == [("unfuse_operators",)]
    assert fixes.fixes_for({"Transpose": 2}, {"Transpose"}) == [("transpose_to_reshape",)]
    assert fixes.fixes_for({"Det": 1}, {"Det", "Erf", "Transpose"}) == []


def test_an_operator_that_cannot_be_spelled_out_says_why():
    model = parse("g (float[n,n] x) => (float[n,n] y) { y = Trilu(x) }")
    result, _ = rewrite(spell_out.spell_out_operators, model)
    assert result.notes == ("Left 1 node alone: its triangle is not fixed, or too large.",)


@given(st.sampled_from([2.0, 3.0, 4.0, 3.5, 3]), sizes)
def test_third_and_fourth_powers_become_products(exponent, size):
    text = f"g (float[{size}] x) => (float[{size}] y) {{ a = Abs(x) y = Pow(a, e) }}"
    model = parse(text, e=np.float32(exponent) if isinstance(exponent, float) else np.int64(3))
    _, changed = rewrite(spell_out.multiply_out_powers, model)
    assert operators(changed)[1:] == (["Mul", "Mul"] if exponent in (3, 4) else ["Pow"])


@given(sizes, sizes, st.booleans())
def test_a_gather_of_everything_in_order_becomes_a_reshape(batch, tokens, backwards):
    places = np.argwhere(np.ones((batch, tokens)))[:: -1 if backwards else 1]
    text = f"g (float[{batch},{tokens}] x) => (float[?,?,?,?] y) {{ y = GatherND(x, places) }}"
    model = parse(text, places=places.reshape(batch, 1, 1, tokens, 2))
    _, changed = rewrite(spell_out.spell_out_operators, model)
    assert operators(changed) == ["GatherND" if backwards and len(places) > 1 else "Reshape"]
