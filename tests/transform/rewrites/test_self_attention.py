import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.transform.rewrites.self_attention import fuse_self_attention
from tests.graph.build import operators, parse
from tests.transform.rewrites.check import rewrite

PADDING = "u = Unsqueeze(keep, middle) f = Cast<to=1>(u) drop = Sub(one, f) mask = Mul(drop, low)"
CAUSAL = """u = Unsqueeze(keep, middle) f = Cast<to=9>(u) both = And(f, triangle)
    mask = Where(both, zero, low)"""
COMPUTED = """size = Shape(x) b = Gather(size, first) s = Slice(size, second, third)
    cut = Concat<axis=0>(b, s, tail) whole = Concat<axis=0>(b, s, rest)"""
CONSTANT = "cut = Identity(copied_cut) whole = Identity(copied_whole)"
LAYER = {
    "shapes": COMPUTED,
    "mask": PADDING,
    "keys": "kp = MatMul(x, wk) kh = Reshape(kp, cut) k = Transpose<perm=[0,2,3,1]>(kh)",
    "scores": "raw = MatMul(q, k) scaled = Div(raw, root) scores = Add(scaled, mask)",
    "shares": "shares = Softmax(scores)",
    "outputs": "",
}


def fuse(heads=2, size=4, batch=2, length=5, **changes):
    parts, width, rng = LAYER | changes, heads * size, np.random.default_rng(0)
    text = f"""g (float[B,S,6] x, int64[B,S] keep) => (float[?,?,?] y {parts["outputs"]}) {{
        {parts["shapes"]} {parts["mask"]} {parts["keys"]}
        qp = MatMul(x, wq) qb = Add(bq, qp) qh = Reshape(qb, cut) q = Transpose<perm=[0,2,1,3]>(qh)
        vp = MatMul(x, wv) vb = Add(vp, bv) vh = Reshape(vb, cut) v = Transpose<perm=[0,2,1,3]>(vh)
        {parts["scores"]} {parts["shares"]}
        mixed = MatMul(shares, v) back = Transpose<perm=[0,2,1,3]>(mixed) y = Reshape(back, whole)
    }}"""
    scalars = {"one": 1, "zero": 0, "low": -3e38, "root": 3, "mild": -2}
    model = parse(
        text,
        **dict.fromkeys(("wq", "wk", "wv"), (6, width)),
        **dict.fromkeys(("bq", "bv"), (width,)),
        **{name: np.float32(value) for name, value in scalars.items()},
        **{"first": [0], "second": [1], "third": [2], "middle": [1, 2], "rest": [-1]},
        tail=[-1, size],
        copied_cut=[0, 0, heads, size],
        copied_whole=[0, 0, width],
        triangle=np.tri(length, dtype=bool),
        by_head=np.where(rng.random((1, heads, 1, length)) < 0.5, 0, -1e4).astype("f"),
    )
    keep = (np.arange(length) <= rng.integers(length, size=(batch, 1))).astype(np.int64)
    x = rng.standard_normal((batch, length, 6)).astype("f") / 2
    return rewrite(fuse_self_attention, model, x=x, keep=keep)


FORMS = {
    "computed-shapes": {},
    "constant-shapes": {"shapes": CONSTANT},
    "causal": {"mask": CAUSAL},
    "no-mask": {"scores": "scores = MatMul(q, k)"},
    "scaled-before": {
        "scores": "a = Mul(q, mild) c = Mul(root, k) raw = MatMul(a, c) scores = Add(mask, raw)"
    },
    "two-transposes": {
        "keys": """kp = MatMul(x, wk) kh = Reshape(kp, cut) kt = Transpose<perm=[0,2,1,3]>(kh)
            k = Transpose<perm=[0,1,3,2]>(kt)"""
    },
    "cast": {"shares": "soft = Softmax<axis=3>(scores) shares = Cast<to=1>(soft)"},
}


@settings(max_examples=4, deadline=None, derandomize=True)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@given(sizes=st.tuples(*[st.integers(1, 4)] * 4))
def test_each_spelling_becomes_one_node(form, sizes):
    result, fused = fuse(*sizes, **form)
    assert result.changed == 1
    assert {"Attention", "MatMul", "Softmax"}.intersection(operators(fused)) == {"Attention"}


NEAR_MISSES = {
    "bias-not-mask": ({"mask": PADDING.replace("low", "mild")}, "one mask"),
    "mask-by-head": ({"mask": "mask = Neg(by_head)"}, "one mask"),
    "constant-by-head": ({"scores": "raw = MatMul(q, k) scores = Add(raw, by_head)"}, "one mask"),
    "other-axis": ({"shares": "shares = Softmax<axis=2>(scores)"}, "not plain"),
    "cross": ({"keys": "n = Neg(x) " + LAYER["keys"].replace("(x,", "(n,")}, "not plain"),
    "swapped-sizes": (
        {"shapes": COMPUTED.replace("(b, s, rest)", "(s, b, rest)")},
        "not plain",
    ),
    "shares-are-output": ({"outputs": ", float[?,?,?,?] shares"}, "other nodes read"),
}


@pytest.mark.parametrize(("change", "why"), NEAR_MISSES.values(), ids=NEAR_MISSES)
def test_near_misses_are_left_alone_with_the_reason(change, why):
    result, _ = fuse(**change)
    assert not result.changed
    assert why in result.notes[0]
