"""The rewrites of attention must hold for any batch, padding and past."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.transform.rewrites.flash import fuse_flash_attention
from sweep.transform.rewrites.step import fuse_step
from tests.graph.build import operators, parse
from tests.transform.lowering import normal
from tests.transform.rewrites.check import in_branch, rewrite

NUMBERS = {f"n{n}": [n] for n in range(5)} | {"rest": [-1], "end": [2**62]}


def heads(name, weights):
    return f"""{name}p = MatMul(x, {weights}) {name}s = Shape<end=2>({name}p)
        {name}t = Concat<axis=0>({name}s, rest, n4) {name}r = Reshape<allowzero=1>({name}p, {name}t)
        {name} = Transpose<perm=[0,2,1,3]>({name}r)"""


def rotated(x, order):
    return f"""{x}a = Slice({x}, n0, n2, n3) {x}b = Slice({x}, n2, end, n3)
        {x}n = Neg({x}{order[0]}) {x}c = Concat<axis=-1>({x}n, {x}{order[1]})
        {x}1 = Mul({x}, cos) {x}2 = Mul({x}c, sin) {x}3 = Add({x}1, {x}2)"""


# How exporters spell the sizes of an Expand.
SIZES = ("@s = Identity(@t)", "@s = Abs(@t)", "@m = Equal(@t, rest) @s = Where(@m, n1, @t)")


def repeated(x, axis, sizes):
    return f"""{x}b = Shape<end=1>({x}) {x}l = Shape<start=2, end=3>({x})
        {x}u = Unsqueeze({x}, {axis}) {x}t = Concat<axis=0>({x}b, n2, n2, {x}l, n4)
        {sizes.replace("@", x)} {x}e = Expand({x}u, {x}s)
        {x}j = Concat<axis=0>({x}b, n4, {x}l, n4)
        {x}r = Reshape({x}e, {x}j)"""


def step(batch=2, new=3, past=2, angles=None, *, halves="f, f", order="ba", axis="n2", nest=False):
    body = f"""{heads("q", "wq")} {heads("k", "wk")} {heads("v", "wv")}
        both = Concat<axis=-1>({halves}) c = Cos(both) s = Sin(both)
        cos = Unsqueeze(c, n1) sin = Unsqueeze(s, n1) {rotated("q", order)} {rotated("k", order)}
        keys = Concat<axis=2>(old, k3) values = Concat<axis=2>(old, v)
        {repeated("keys", axis, SIZES[new % 3])} {repeated("values", axis, SIZES[past % 3])}
        kT = Transpose<perm=[0,1,3,2]>(keysr) ks2 = Mul(kT, half) qs2 = Mul(q3, half)
        scores = MatMul(qs2, ks2) masked = Add(scores, mask) p = Softmax(masked)
        nan = IsNaN(p) safe = Where(nan, zero, p) y = MatMul(safe, valuesr)"""
    # As in real exports, one name stands for sizes that differ.
    text = f"""g (float[B,S,6] x, float[B,2,P,4] old, float[?,S,2] f, float[?,S,2] other,
        float[B,1,S,?] mask, bool flag) => (float[?,?,?,?] {"out" if nest else "y"})
        {{ {in_branch(body, 4).replace("If(c)", "If(flag)") if nest else body} }}"""
    scalars = {"half": np.float32(0.5), "zero": np.float32(0)}
    model = parse(text, wq=(6, 16), wk=(6, 8), wv=(6, 8), **NUMBERS, **scalars)
    feeds = {
        "x": normal(batch, new, 6) / 2,
        "old": normal(batch, 2, past, 4),
        "f": normal(angles or batch, new, 2),
        "other": normal(angles or batch, new, 2, seed=5),
        "mask": np.where(normal(batch, 1, new, past + new) > 0, -np.inf, 0).astype(np.float32),
    }
    result, changed = rewrite(fuse_step, model, flag=np.array(bool(past)), **feeds)
    return result, operators(changed)


@settings(max_examples=16, deadline=None, derandomize=True)
@given(*(st.integers(low, 4) for low in (1, 1, 0)), st.sampled_from([1, None]), st.booleans())
def test_a_step_keeps_its_outputs(batch, new, past, angles, nest):
    _, found = step(batch, new, past, angles, nest=nest)
    assert found.count("RotaryEmbedding") == 2 * (1 + nest)
    assert found.count("Expand") == 2 * (1 + nest)  # Of the angles, and no longer of the caches.
    assert found.count("Shape") == 1 + nest


def test_angles_that_differ_between_the_halves_are_left_alone():
    result, found = step(halves="f, other")
    assert "RotaryEmbedding" not in found
    assert "Left 2 rotations alone" in result.notes[0]


def test_the_opposite_rotation_and_heads_in_another_order_are_left_alone():
    _, found = step(order="ab", axis="n1")
    assert "RotaryEmbedding" not in found
    assert found.count("Expand") == 2


def test_sizes_of_one_name_are_not_taken_to_be_equal():
    text = """g (float[N,M] a, float[N,M] b) => (float[?,?] y) {
        unused = Shape(a) size = Shape(b) y = Reshape(a, size) }"""
    assert not rewrite(fuse_step, parse(text), a=normal(2, 3), b=normal(3, 2))[0].changed


def attention(length="S", scores="Div(raw, half)", outputs="", keys="x", batch=2, size=5):
    cuts = " ".join(
        f"{n}p = MatMul({x}, w{n}) {n}h = Reshape({n}p, cut) {n} = Transpose<perm={perm}>({n}h)"
        for n, x, perm in (
            ("q", "x", [0, 2, 1, 3]),
            ("k", keys, [0, 2, 3, 1]),
            ("v", keys, [0, 2, 1, 3]),
        )
    )
    text = f"""g (float[B,{length},6] x, float[1,S,6] shared) => (float[?,?,?,?] y {outputs}) {{
        {cuts} scaled = Mul(q, half) raw = MatMul(scaled, k) scores = {scores}
        p = Softmax(scores) mixed = MatMul(p, v) y = Transpose<perm=[0,2,1,3]>(mixed) }}"""
    weights = dict.fromkeys(("wq", "wk", "wv"), (6, 8))
    model = parse(text, cut=[0, 0, 2, 4], half=np.float32(0.3), **weights)
    return operators(rewrite(fuse_flash_attention, model, x=normal(batch, size, 6) / 2)[1])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 300))
def test_attention_without_a_mask_is_fused(batch, size):
    assert "Softmax" not in attention(batch=batch, size=size)


@pytest.mark.parametrize(
    "change",
    [
        {"length": 5},
        {"scores": "Add(raw, half)"},
        {"outputs": ", float[?,?,?,?] p"},
        {"outputs": ", float[?,?,?,?] v"},
        {"keys": "shared"},
    ],
    ids=["short", "masked", "shares-read", "cached", "broadcast"],
)
def test_other_attention_is_left_alone(change):
    assert "MultiHeadAttention" not in attention(**change)
