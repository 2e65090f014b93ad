"""The NPU's rewrites keep the outputs of attention, however an exporter spells it."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.transform.rewrites.conv1d import conv1d_to_gemm
from sweep.transform.rewrites.heads import split_heads
from sweep.transform.rewrites.linear import fold_scales, matmul_to_gemm
from sweep.transform.rewrites.masks import additive_masks, expand_masks
from sweep.transform.rewrites.tables import tile_tables
from sweep.transform.rewrites.tokens import pad_tokens, skip_unread_tokens
from tests.graph.build import dims, operators, parse, scrambled
from tests.transform.rewrites.check import rewrite

LAYERS = " ".join(f"m{n} = MatMul(x, W{n}) p{n} = Add(b, m{n})" for n in "qkv")
FUSED = "m = MatMul(x, W) p = Add(m, b3)"
BY_HEAD = " ".join(
    f"r{n} = Reshape(p{n}, cut) {n} = Transpose<perm=[0,2,1,3]>(r{n})" for n in "qkv"
)
HEADS = {
    "apart": f"{LAYERS} {BY_HEAD}",
    "fused, as in GPT-2": f"{FUSED} pq, pk, pv = Split<axis=2, num_outputs=3>(p) {BY_HEAD}",
    "fused, as in timm": f"""{FUSED} r = Reshape(p, thirds) t = Transpose<perm=[2,0,3,1,4]>(r)
        q = Gather(t, i0) k = Gather(t, i1) v = Gather(t, i2)""",
    "fused, as a Gemm": f"""f = Flatten<axis=2>(x) g = Gemm<beta=2.0>(f, W, b3)
        pq, pk, pv = Split<axis=1, num_outputs=3>(g) {BY_HEAD}""",
    "fused by head, as in GPT-NeoX": f"""{FUSED} r = Reshape(p, wide)
        t = Transpose<perm=[0,2,1,3]>(r) q = Slice(t, d0, d1, last) k = Slice(t, d1, d2, last)
        v = Slice(t, d2, d3, last)""",
}
TURN = "kt = Transpose<perm=[0,1,3,2]>(k)"
SCORES = {
    "eager": f"{TURN} raw = MatMul(q, kt) s = Div(raw, scale)",
    "SDPA": f"{TURN} qs = Mul(q, scale) ks = Mul(kt, scale) s = MatMul(qs, ks)",
    "SDPA by dynamo": """k3 = Reshape(k, groups) t3 = Transpose<perm=[0,2,1]>(k3)
        kt = Reshape(t3, turned) qs = Mul(q, scale) ks = Mul(kt, scale) s = MatMul(qs, ks)""",
    "bmm": """q3 = Reshape(q, groups) k3 = Reshape(k, groups) kt = Transpose<perm=[0,2,1]>(k3)
        raw = MatMul(q3, kt) s = Reshape(raw, square)""",
}
MASKING = {
    "none": "a = Identity(s)",
    "added": "a = Add(s, mask)",
    "filled": "hide = Greater(mask, scale) a = Where(hide, low, s)",
}
WEIGHING = {
    "plain": "w = Softmax(a) o = MatMul(w, v)",
    "guarded": "e = Softmax(a) nan = IsNaN(e) w = Where(nan, zero, e) o = MatMul(w, v)",
    "bmm": """a3 = Reshape(a, squares) w = Softmax(a3) v3 = Reshape(v, groups) o3 = MatMul(w, v3)
        o = Reshape(o3, heads)""",
}
MERGE = "u = Transpose<perm=[0,2,1,3]>(o) y = Reshape(u, whole)"
PLAIN = HEADS["apart"], SCORES["eager"], MASKING["added"], WEIGHING["plain"]
quickly = settings(max_examples=30, deadline=None, derandomize=True)


def attention(parts=PLAIN, sizes=(1, 2, 3, 4), mask=(1, 1, 1, 3), more=""):
    batch, heads, tokens, width = sizes
    channels, rng = heads * width, np.random.default_rng(2)
    whole = [batch, tokens, channels]
    text = f"""g (float[{dims(whole)}] x, float[{dims(mask)}] mask)
        => (float[{dims(whole)}] y {more}) {{ {" ".join(parts)} {MERGE} }}"""
    weights = {f"W{n}": (channels, channels) for n in "qkv"} | {"W": (channels, 3 * channels)}
    return parse(
        text,
        **{name: rng.normal(0, 0.2, shape).astype(np.float32) for name, shape in weights.items()},
        **{f"i{n}": np.int64(n) for n in range(3)},
        **{f"d{n}": [n * width] for n in range(4)},
        b=(channels,),
        b3=(3 * channels,),
        last=[-1],
        whole=whole,
        cut=[batch, tokens, heads, width],
        wide=[batch, tokens, heads, 3 * width],
        thirds=[batch, tokens, 3, heads, width],
        heads=[batch, heads, tokens, width],
        turned=[batch, heads, width, tokens],
        groups=[-1, tokens, width],
        square=[batch, heads, tokens, tokens],
        squares=[-1, tokens, tokens],
        scale=np.float32(0.7),
        low=np.float32(-100),
        zero=np.float32(0),
    )


def in_turn(*functions):
    return lambda model: [function(model) for function in functions]


@st.composite
def attentions(draw):
    parts = [draw(st.sampled_from(list(t.values()))) for t in (HEADS, SCORES, MASKING, WEIGHING)]
    sizes = [draw(st.integers(least, 4)) for least in (1, 2, 2, 2)]
    mask = [draw(st.sampled_from([1, size])) for size in sizes[:3]] + [sizes[2]]
    return scrambled(attention(parts, sizes, mask[draw(st.integers(0, 3)) :])), sizes[1]


@quickly
@given(attentions())
def test_every_spelling_of_attention_is_split(drawn):
    model, heads = drawn
    result, split = rewrite(split_heads, model)
    assert result.changed == 1
    assert operators(split).count("Softmax") == operators(split).count("Transpose") == heads


@quickly
@given(attentions())
def test_the_rewrites_keep_the_outputs_one_after_another(drawn):
    model, heads = drawn
    steps = fold_scales, additive_masks, expand_masks, split_heads, matmul_to_gemm
    _, model = rewrite(in_turn(*steps), model)
    assert operators(model).count("Softmax") == heads
    assert operators(model).count("MatMul") == 2 * heads


def product_rows(model):
    """Of each product's result."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {v.name: v.type.tensor_type.shape.dim for v in (*graph.value_info, *graph.output)}
    return [shapes[n.output[0]][-2].dim_value for n in graph.node if n.op_type == "MatMul"]


def reading(model, text, **constants):
    """The model, with z computed from its y in place of its output."""
    tail = parse(f"g (float[?,?,?] y) => (z) {{ {text} }}", **constants).graph
    model.graph.node.extend(tail.node), model.graph.initializer.extend(tail.initializer)
    model.graph.output[0].CopyFrom(tail.output[0])
    return onnx.shape_inference.infer_shapes(model)


@quickly
@given(st.data(), st.sampled_from([32, 33, 39]), st.integers(1, 2), st.booleans())
def test_tokens_are_padded_to_eights_and_the_padding_weighs_nothing(data, tokens, batch, picks):
    tables = HEADS, SCORES, MASKING, WEIGHING
    parts = [data.draw(st.sampled_from(list(table.values()))) for table in tables]
    mask = (batch, 1, data.draw(st.sampled_from([1, tokens])), tokens)
    model = attention(parts, (batch, 2, tokens, 2), mask)
    if picks:
        model = reading(model, "z = Gather<axis=1>(y, at)", at=np.int64(-1))
    steps = (split_heads, skip_unread_tokens) if picks else ()
    (*_, result), padded = rewrite(in_turn(*steps, pad_tokens), model)
    assert bool(result.changed) == (tokens > 32 and not picks)
    assert product_rows(padded)[-4:] == [1 if picks else tokens + -tokens % 8] * 4


def test_one_query_reads_padded_keys_and_values():
    text = """k2 = MatMul(y, W2) t2 = Transpose<perm=[0,2,1]>(k2) s2 = MatMul(query, t2)
        w2 = Softmax(s2) z = MatMul(w2, k2)"""
    model = attention(sizes=(1, 2, 33, 2), mask=(1, 1, 1, 33))
    _, padded = rewrite(pad_tokens, reading(model, text, W2=(4, 4), query=(1, 1, 4)))
    assert product_rows(padded)[-3:] == [40, 1, 1]
    assert operators(padded)[-6:] == ["Transpose", "MatMul", "Slice", "Softmax", "Pad", "MatMul"]


ROW_BY_ROW = (
    *("Add(m, other)", "Mul(m, gain)", "Softmax(m)", "LayerNormalization(m, gain)"),
    *("Concat<axis=2>(m, other)", "ReduceMean(m, back)", "Slice(m, one, far, back)"),
)
ACROSS_ROWS = (
    *("Softmax<axis=1>(m)", "LayerNormalization<axis=1>(m, gain)", "Transpose<perm=[0,2,1]>(m)"),
    *("Concat<axis=1>(m, other)", "MatMul(other, m)", "Slice(m, back, before, one, back)"),
)
PICKS = {
    "Gather<axis=1>(n, zero)": 1,
    "Gather<axis=-2>(n, back)": 1,
    "Slice(n, one, three, one)": 2,
    "Gather<axis=1>(n, apart)": 4,
    "Gather<axis=2>(n, zero)": 4,
    "Slice(n, three, one, one, back)": 4,
}


@settings(quickly, max_examples=60)
@given(st.sampled_from(ROW_BY_ROW + ACROSS_ROWS), st.sampled_from(list(PICKS)), st.booleans())
def test_only_the_tokens_that_are_read_are_computed(step, pick, shared):
    outputs = "y, m" if shared else "y"
    text = f"""g (float[1,4,4] x, float[1,4,4] other) => ({outputs}) {{
        m = MatMul(x, W) n = {step} y = {pick} }}"""
    numbers = {"one": [1], "three": [3], "far": [9], "before": [-9], "back": [-1], "apart": [0, 2]}
    model = parse(text, W=(4, 4), gain=(4,), zero=np.int64(0), **numbers)
    _, after = rewrite(skip_unread_tokens, onnx.shape_inference.infer_shapes(model))
    assert product_rows(after)[0] == (4 if shared or step in ACROSS_ROWS else PICKS[pick])


@pytest.mark.parametrize(("more", "layers"), [("", 3), (", float[1,2,3,4] k", 1)])
def test_a_fused_projection_is_cut_unless_others_read_it(more, layers):
    model = attention((HEADS["fused, as in timm"], SCORES["SDPA"], *PLAIN[2:]), more=more)
    _, split = rewrite(split_heads, model)
    assert sum("x" in node.input for node in split.graph.node) == layers


@pytest.mark.parametrize(
    ("old", "new", "more", "reason"),
    [
        ("Softmax(a)", "Softmax<axis=1>(a)", "", "between the two products"),
        ("Softmax(a)", "Softmax(a)", ", float[1,2,3,3] w", "other nodes read its scores"),
        ("raw = MatMul(q,", "z = Tanh(q) raw = MatMul(z,", "", "not slices of projections"),
    ],
)
def test_other_attention_is_left_alone(old, new, more, reason):
    model = attention([part.replace(old, new) for part in PLAIN], more=more)
    result, _ = rewrite(split_heads, model)
    assert not result.changed and reason in result.notes[0]


@pytest.mark.parametrize("scores", ["eager", "SDPA", "SDPA by dynamo"])
def test_the_scale_of_attention_goes_into_the_weights(scores):
    _, folded = rewrite(fold_scales, attention((PLAIN[0], SCORES[scores], *PLAIN[2:])))
    assert not {"Mul", "Div"} & set(operators(folded))


def test_with_fused_projections_the_scale_moves_to_the_queries():
    model = attention((HEADS["fused, as in GPT-2"], *PLAIN[1:]), (1, 2, 3, 2))
    _, moved = rewrite(fold_scales, model)
    assert [op for op in operators(moved) if op in ("Mul", "Div", "MatMul")][1:3] == [
        "Mul",
        "MatMul",
    ]


@quickly
@given(
    st.sampled_from(["l = MatMul(x, W)", "m = MatMul(x, W) l = Add(m, b)", "l = Gemm(x, W, b)"])
    | st.sampled_from(["l = Gemm<transB=1, beta=2.0>(x, W, b)", "l = Gemm<alpha=2.0>(x, W)"]),
    st.sampled_from(["Mul(l, f)", "Mul(f, l)", "Div(l, f)", "Div(f, l)"]),
    st.sampled_from([(), (1,), (3,), (1, 3), (3, 1), (1, 1, 1)]),
    st.booleans(),
)
def test_a_scale_is_folded_only_where_that_is_the_same(layer, scaling, shape, shared):
    outputs = f"float[{dims('?' * max(len(shape), 2))}] y" + ", float[3,3] l" * shared
    text = f"g (float[3,3] x) => ({outputs}) {{ {layer} s = {scaling} y = Tanh(s) }}"
    result, _ = rewrite(fold_scales, parse(text, W=(3, 3), b=(3,), f=shape))
    folds = shape not in ((3, 1), (1, 1, 1)) and scaling != "Div(f, l)" and not shared
    assert result.changed == folds


@quickly
@given(st.lists(st.sampled_from([1, 2, "N", "M"]), max_size=3), st.sampled_from([(5,), (1, 5), ()]))
def test_a_layer_with_a_bias_becomes_a_gemm(leading, bias):
    rank = max(len(leading) + 1, len(bias))
    text = f"""g (float[{dims([*leading, 4])}] x) => (float[{dims("?" * rank)}] y) {{
        m = MatMul(x, W) y = Add(m, b) }}"""
    _, after = rewrite(matmul_to_gemm, parse(text, W=(4, 5), b=bias))
    dynamic = sum(isinstance(size, str) for size in leading)
    assert ("Gemm" in operators(after)) == (bias == (5,) and dynamic < 2)


def test_a_bias_may_be_added_in_a_branch():
    text = """g (bool c, float[1,2,4] x) => (float[1,2,4] y) { m = MatMul(x, W)
        y = If(c) <then_branch = t () => (float[1,2,4] a) { a = Add(m, b) },
            else_branch = e () => (float[1,2,4] n) { n = Neg(x) }> }"""
    _, after = rewrite(matmul_to_gemm, parse(text, W=(4, 4), b=(4,)), c=np.array(True))
    assert "Gemm" in operators(after)


@quickly
@given(
    st.sampled_from(["Where(c, low, s)", "Where(c, s, low)", "Add(s, m)", "Add(s, n)"]),
    st.sampled_from([-1e9, -3e38, -np.inf]),
    st.lists(st.booleans(), min_size=4, max_size=4),
    st.sampled_from([14, 18]),
)
def test_masks_are_added_and_need_no_guard_even_with_empty_rows(masking, low, flags, opset):
    text = f"""g (float[1,2,2,2] x, bool[2,2] given) => (float[1,2,2,2] y) {{
        c = Expand(given, sizes) m = Where(c, zero, low) n = Where(c, low, zero) s = MatMul(x, x)
        a = {masking} p = Softmax(a) nan = IsNaN(p) w = Where(nan, zero, p) y = MatMul(w, x) }}"""
    model = parse(text, opset, low=np.float32(low), zero=np.float32(0), sizes=[1, 2, 2, 2])
    _, after = rewrite(additive_masks, model, given=np.reshape(flags, (2, 2)))
    assert "IsNaN" not in operators(after)
    assert [node.op_type for node in after.graph.node if "s" in node.input] == ["Add"]


def test_a_guard_stays_where_the_mask_may_be_anything():
    model = attention((*PLAIN[:3], WEIGHING["guarded"]))
    assert not rewrite(additive_masks, model)[0].changed


def test_layers_share_one_expanded_mask_and_lose_one_of_zeros():
    text = """g (float[1,2,3,3] x, float[1,1,1,3] mask) => (float[1,2,3,3] y) {
        a = Add(x, mask) p = Softmax(a) b = Add(mask, p) q = Softmax(b)
        c = Add(q, zeros) y = Softmax(c) }"""
    _, after = rewrite(expand_masks, parse(text, zeros=np.zeros((1, 1, 3, 3), np.float32)))
    assert operators(after) == ["Expand", "Add", "Softmax", "Add", "Softmax", "Softmax"]


@quickly
@given(st.lists(st.integers(1, 3), min_size=6, max_size=6), st.sampled_from(["", ", b"]))
def test_a_convolution_along_one_axis_becomes_a_gemm(numbers, bias):
    batch, taps, stride, dilation, before, after = numbers
    text = f"""g (float[{batch},64,9] x) => (float[?,?,?] y) {{ y = Conv<strides=[{stride}],
        dilations=[{dilation}], pads=[{before - 1},{after - 1}]>(x, W{bias}) }}"""
    kernel = np.random.default_rng(0).normal(0, 0.05, (65, 64, taps)).astype(np.float32)
    _, changed = rewrite(conv1d_to_gemm, parse(text, W=kernel, b=(65,)))
    assert ("Conv" in operators(changed)) == (taps == 1)


@settings(quickly, max_examples=4)
@given(st.integers(12, 800), st.lists(st.integers(1, 3), max_size=2))
def test_a_large_table_is_tiled_and_stored_once(width, shape):
    rows = 2**20 // width + 1
    indices = f"int64[{dims(shape)}]" if shape else "int64"
    text = f"""g ({indices} ids) => (float[{dims([*shape, width])}] y) {{
        a = Gather(table, ids) b = Gather(table, ids) y = Add(a, b) }}"""
    ids = np.random.default_rng(0).integers(-rows, rows, shape)
    _, after = rewrite(tile_tables, parse(text, table=(rows, width)), ids=np.asarray(ids))
    (table,) = (t for t in after.graph.initializer if t.data_type == onnx.TensorProto.FLOAT)
    assert len(table.dims) == 3 and table.dims[1] >= 12
