import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.transform.rewrites.gemm_transpose import fuse_gemm_transposes
from tests.graph.build import dims, operators, parse
from tests.transform.rewrites.check import in_branch, rewrite

SWAP, KEEP, ABSENT = PERMS = ("<perm=[1,0]>", "<perm=[0,1]>", "")


def fuse(perms, sizes=(3, 3, 3), flags=(0, 0), bias=None):
    m, k, n = sizes
    a, b = (
        shape[::-1] if flag ^ (perm != KEEP) else shape
        for shape, flag, perm in zip(((m, k), (k, n)), flags, perms, strict=False)
    )
    operands = "p, q" if bias is None else "p, q, c"
    text = f"""g (float[{dims(a)}] a, float[{dims(b)}] b) => (float[?,?] y) {{
        p = Transpose{perms[0]}(a) q = Transpose{perms[1]}(b)
        r = Gemm<alpha=0.5, beta=2.0, transA={flags[0]}, transB={flags[1]}>({operands})
        y = Transpose{perms[2]}(r) }}"""
    return rewrite(fuse_gemm_transposes, parse(text, c=bias or ()))


@pytest.mark.parametrize("perms", list(itertools.product([SWAP, KEEP], repeat=3)))
def test_square_matrices_where_a_wrong_fold_still_runs(perms):
    result, model = fuse(perms)
    assert result.changed == perms.count(SWAP)
    assert operators(model).count("Transpose") == perms.count(KEEP)


@given(
    st.tuples(*[st.sampled_from(PERMS)] * 3),
    st.tuples(*[st.integers(2, 4)] * 3),
    st.tuples(*[st.integers(0, 1)] * 2),
    st.data(),
)
def test_any_gemm(perms, sizes, flags, data):
    m, _, n = sizes
    bias = data.draw(st.sampled_from([None, (), (1,), (n,), (m, 1), (m, n)]))
    result, _ = fuse(perms, sizes, flags, bias)
    blocked = perms[2] != KEEP and bias not in (None, (), (1,))
    assert (result.changed, len(result.notes)) == (3 - perms.count(KEEP) - blocked, blocked)


@pytest.mark.parametrize(
    ("body", "more", "expected"),
    [
        ("t = Transpose(x) y = Gemm(t, t)", "", ["Gemm"]),
        ("t = Transpose(x) y = Gemm(t, x)", ", float[3,3] t", ["Transpose", "Gemm"]),
        ("t = Transpose(x) y = Gemm(x, x, t)", "", ["Transpose", "Gemm"]),
        ("t = Gemm(x, w) y = Transpose(t)", ", float[3,3] t", ["Gemm", "Transpose"]),
        ("t = Gemm(x, w) u = Transpose(t) y = Gemm(u, w)", "", ["Gemm", "Gemm"]),
        ("t = Transpose(x) y = MatMul(t, w)", "", ["Transpose", "MatMul"]),
    ],
)
def test_shared_values_and_near_misses(body, more, expected):
    model = parse(f"g (float[3,3] x) => (float[3,3] y {more}) {{ {body} }}", w=(3, 3))
    assert operators(rewrite(fuse_gemm_transposes, model)[1]) == expected


def test_in_subgraphs():
    body = "t = Transpose(x) " + in_branch("r = Gemm(t, w) y = Transpose(r)", 2)
    model = parse(f"g (bool c, float[3,3] x) => (float[?,?] out) {{ {body} }}", w=(3, 3))
    _, fused = rewrite(fuse_gemm_transposes, model, c=np.array(True))
    assert operators(fused) == ["If", "Gemm", "Gemm"]
