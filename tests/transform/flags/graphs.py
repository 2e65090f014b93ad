"""For each flag a tiny graph that it must change. Inputs in capitals become seeded weights."""

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper

HEADER = '<ir_version: 9, opset_import: ["": {}, "com.microsoft": 1, "ai.onnx.ml": 4]>'


def model(text, opset=17):
    if "Unsqueeze<axes" in text or "Not(" in text:  # Their optimizers know only old opsets.
        opset = 11
    made = onnx.parser.parse_model(f"{HEADER.format(opset)} g {text}")
    rng = np.random.default_rng(0)
    for value in [value for value in made.graph.input if value.name.isupper()]:
        made.graph.initializer.append(numpy_helper.from_array(_draw(value, rng), value.name))
        made.graph.input.remove(value)
    return made


def save(folder, text, opset=17, **options):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model(text, opset), folder / "m.onnx", **options)
    return folder / "m.onnx"


def _draw(value, rng):
    tensor = value.type.tensor_type
    shape = [dim.dim_value or 2 for dim in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if value.name == "mask":
        return np.ones(shape, dtype)
    if dtype.kind != "f":
        return rng.integers(0, 2, shape).astype(dtype)
    values = rng.standard_normal(shape)
    return np.asarray(values**2 + 0.5 if value.name == "VAR" else values, dtype)


def run(path):
    """The outputs on seeded inputs, with all optimization off."""
    rng = np.random.default_rng(1)
    graph = onnx.load(path, load_external_data=False).graph
    weights = {tensor.name for tensor in graph.initializer}
    feeds = {value.name: _draw(value, rng) for value in graph.input if value.name not in weights}
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options).run(None, feeds)


def operators(path):
    return [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]


def _unary(body, constants="", weights=""):
    constants = f"<{constants}>" if constants else ""
    return f"(float[2,4,8] x {weights}) => (float[2,4,8] y) {constants} {{ {body} }}"


def _conv(body, weights="", constants=""):
    constants = f"<{constants}>" if constants else ""
    inputs = f"float[1,16,6,6] x, float[16,16,3,3] W, float[16] B {weights}"
    conv = "c = Conv<pads=[1,1,1,1]>(x, W, B)"
    return f"({inputs}) => (float[1,16,6,6] y) {constants} {{ {conv} {body} }}"


def _matrix(body, weights="", constants=""):
    constants = f"<{constants}>" if constants else ""
    inputs = f"float[4,4] x, float[4,4] W, float[4] B {weights}"
    return f"({inputs}) => (float[4,4] y) {constants} {{ {body} }}"


def _qdq(source, result, scale="s", zero="z"):
    q = f"{result}_q"
    return f"""{q} = QuantizeLinear({source}, {scale}, {zero})
        {result} = DequantizeLinear({q}, {scale}, {zero}) """


def _gelu(x):
    return f"d = Div({x}, root) e = Erf(d) p = Add(e, one) m = Mul({x}, p) y = Mul(m, half)"


GELU_CONSTANTS = "float root = {1.4142135}, float one = {1}, float half = {0.5}"
_NORM_CONSTANTS = "float two = {2}, float eps = {0.00001}"
_NORM_WEIGHTS = ", float[8] G, float[8] B"
_SCALE = "float s = {0.05}, uint8 z = {128}"
_ATTENTION_WEIGHTS = """float[8] G, float[8] B, float[8,8] WQ, float[8,8] WK, float[8,8] WV,
    float[8,8] WO, float[8] BQ, float[8] BK, float[8] BV, float[8] BO"""
_ATTENTION_CONSTANTS = """int64[4] heads = {0,0,2,4}, int64[3] merged = {0,0,8}, float root = {2},
    float one = {1}, float low = {-10000}"""
_ATTENTION = """
    n = LayerNormalization<axis=-1>(e, G, B)
    q0 = MatMul(n, WQ) q1 = Add(q0, BQ) q2 = Reshape(q1, heads) q = Transpose<perm=[0,2,1,3]>(q2)
    k0 = MatMul(n, WK) k1 = Add(k0, BK) k2 = Reshape(k1, heads) k = Transpose<perm=[0,2,3,1]>(k2)
    v0 = MatMul(n, WV) v1 = Add(v0, BV) v2 = Reshape(v1, heads) v = Transpose<perm=[0,2,1,3]>(v2)
    m0 = Unsqueeze<axes=[1]>(mask) m1 = Unsqueeze<axes=[2]>(m0) m2 = Cast<to=1>(m1)
    m3 = Sub(one, m2) m = Mul(m3, low)
    s0 = MatMul(q, k) s1 = Div(s0, root) s2 = Add(s1, m) s = Softmax<axis=3>(s2)
    c0 = MatMul(s, v) c1 = Transpose<perm=[0,2,1,3]>(c0) c = Reshape(c1, merged)
    o0 = MatMul(c, WO) o = Add(o0, BO) y = Add(o, n)"""
_INTEGER_MATMUL = """i = MatMulInteger(q, W, qz, wz) f = Cast<to=1>(i)
    both = Mul(qs, ws) y = Mul(f, both)"""
_CORNERS = " ".join(f"p{i} = Slice(x, at{i}, ends, axes, steps)" for i in range(4))

CONV_RELU = _conv("y = Relu(c)")
GELU = _unary(_gelu("x"), GELU_CONSTANTS)

GRAPHS = {
    "constant_folding": _unary("k = Neg(B) y = Add(x, k)", weights=", float[8] B"),
    "constant_sharing": _unary("a = Add(x, p) y = Mul(a, q)", "float p = {2}, float q = {2}"),
    "common_subexpression_elimination": _unary("a = Relu(x) b = Relu(x) y = Add(a, b)"),
    "identity_elimination": _unary("a = Identity(x) y = Relu(a)"),
    "dropout_elimination": _unary("a = Dropout(x) y = Relu(a)"),
    "slice_elimination": _unary(
        "n = Neg(x) a = Slice(n, first, last) y = Relu(a)",
        "int64[1] first = {0}, int64[1] last = {9223372036854775807}",
    ),
    "unsqueeze_elimination": _unary("k = Unsqueeze<axes=[0]>(B) y = Add(x, k)", "", ", float[8] B"),
    "expand_elimination": _unary(
        "n = Neg(x) a = Expand(n, to) y = Relu(a)", "int64[3] to = {2,4,8}"
    ),
    "cast_elimination": _unary("a = Cast<to=1>(x) y = Relu(a)"),
    "cast_chain_elimination": _unary("a = Cast<to=11>(x) b = Cast<to=1>(a) y = Relu(b)"),
    "pre_shape_node_elimination": """(float[N,4] x) => (int64[2] y) {
        r = Relu(x) a = Cast<to=7>(r) y = Shape(a) }""",
    "noop_elimination": _unary("r = Relu(x) a = Mul(r, one) y = Neg(a)", "float one = {1}"),
    "conv_bn_fusion": _conv(
        "y = BatchNormalization(c, G, BETA, MEAN, VAR)",
        ", float[16] G, float[16] BETA, float[16] MEAN, float[16] VAR",
    ),
    "conv_add_fusion": _conv("y = Add(c, K)", ", float[16,1,1] K"),
    "conv_mul_fusion": _conv("y = Mul(c, K)", ", float[16,1,1] K"),
    "pad_fusion": """(float[1,2,4,4] x, float[2,2,3,3] W) => (float[1,2,4,4] y)
        <int64[8] pads = {0,0,1,1,0,0,1,1}> { p = Pad(x, pads) y = Conv(p, W) }""",
    "conv_activation_fusion": CONV_RELU,
    "conv_add_activation_fusion": _conv("a = Add(c, z) y = Relu(a)", ", float[1,16,6,6] z"),
    "matmul_add_fusion": _matrix("m = MatMul(x, W) y = Add(m, B)"),
    "matmul_bn_fusion": _matrix(
        "m = MatMul(x, W) y = BatchNormalization<epsilon=0.001>(m, G, B, MEAN, VAR)",
        ", float[4] G, float[4] MEAN, float[4] VAR",
    ),
    "matmul_transpose_fusion": _matrix("t = Transpose<perm=[1,0]>(x) y = MatMul(t, W)"),
    "matmul_scale_fusion": _matrix("m = MatMul(x, W) y = Mul(m, k)", constants="float k = {3}"),
    "gemm_activation_fusion": _matrix("m = Gemm(x, W, B) y = Relu(m)"),
    "gemm_sum_fusion": _matrix("m = Gemm(x, W) y = Sum(m, B)"),
    "gelu_fusion": GELU,
    "fast_gelu_fusion": _unary(
        """n = Neg(x) p = Pow(n, three) a = Mul(p, k) b = Add(n, a) c = Mul(b, root) t = Tanh(c)
        d = Add(t, one) h = Mul(n, half) g = Mul(h, d) y = Neg(g)""",
        """float three = {3}, float k = {0.044715}, float root = {0.7978845834732056},
        float one = {1}, float half = {0.5}""",
    ),
    "bias_gelu_fusion": _unary(f"a = Add(x, B) {_gelu('a')}", GELU_CONSTANTS, ", float[8] B"),
    "quick_gelu_fusion": _unary("a = Mul(x, k) s = Sigmoid(a) y = Mul(x, s)", "float k = {1.702}"),
    "gelu_approximation": _unary(f"a = Add(x, B) {_gelu('a')}", GELU_CONSTANTS, ", float[8] B"),
    "relu_clip_fusion": _unary("r = Relu(x) y = Clip(r, a, b)", "float a = {-1}, float b = {1}"),
    "layer_norm_fusion": _unary(
        """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p)
        e = Add(v, eps) s = Sqrt(e) n = Div(d, s) g = Mul(n, G) y = Add(g, B)""",
        _NORM_CONSTANTS,
        _NORM_WEIGHTS,
    ),
    "simplified_layer_norm_fusion": _unary(
        """p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, eps) s = Sqrt(e)
        n = Div(x, s) y = Mul(n, G)""",
        _NORM_CONSTANTS,
        ", float[8] G",
    ),
    "skip_layer_norm_fusion": _unary(
        "r = Relu(x) a = Add(x, r) y = LayerNormalization(a, G, B)", weights=_NORM_WEIGHTS
    ),
    "bias_skip_layer_norm_fusion": _unary(
        "m = MatMul(x, W) a = Add(m, K) y = com.microsoft.SkipLayerNormalization(a, x, G, B)",
        weights=f"{_NORM_WEIGHTS}, float[8,8] W, float[8] K",
    ),
    "attention_fusion": f"""(float[1,4,8] e, int32[1,4] mask, {_ATTENTION_WEIGHTS})
        => (float[1,4,8] y) <{_ATTENTION_CONSTANTS}> {{ {_ATTENTION} }}""",
    "embed_layer_norm_fusion": f"""(int64[1,4] ids, int64[1,4] kinds, int32[1,4] mask,
        float[5,8] WORDS, float[2,8] KINDS, float[1,4,8] PLACES, {_ATTENTION_WEIGHTS})
        => (float[1,4,8] y) <{_ATTENTION_CONSTANTS}> {{ w = Gather(WORDS, ids) p = Add(w, PLACES)
        t = Gather(KINDS, kinds) e = Add(p, t) {_ATTENTION} }}""",
    "transpose_optimizer": _unary(
        "a = Transpose<perm=[1,0,2]>(x) r = Relu(a) y = Transpose<perm=[1,0,2]>(r)"
    ),
    "reshape_fusion": _unary(
        "a = Reshape(x, flat) b = Reshape(a, back) y = Relu(b)",
        "int64[1] flat = {64}, int64[3] back = {2,4,8}",
    ),
    "gather_slice_to_split_fusion": """(float[3,4] x) => (float[4] y)
        <int64 i = {0}, int64 j = {1}, int64 k = {2}> { r = Relu(x)
        a = Gather<axis=0>(r, i) b = Gather<axis=0>(r, j) c = Gather<axis=0>(r, k)
        y = Sum(a, b, c) }""",
    "gather_to_slice_fusion": """(float[4,4] x, int64 n) => (float[M,4] y)
        <int64 zero = {0}, int64 one = {1}> { end = Add(n, one) r = Range(zero, end, one)
        y = Gather<axis=0>(x, r) }""",
    "slice_concat_to_space_to_depth_fusion": f"""(float[1,2,4,4] x) => (float[1,8,2,2] y)
        <int64[2] at0 = {{0,0}}, int64[2] at1 = {{0,1}}, int64[2] at2 = {{1,0}},
        int64[2] at3 = {{1,1}}, int64[2] ends = {{4,4}}, int64[2] axes = {{2,3}},
        int64[2] steps = {{2,2}}> {{ {_CORNERS} y = Concat<axis=1>(p0, p1, p2, p3) }}""",
    "nchwc_transformer": CONV_RELU,
    "nhwc_transformer": f"""(uint8[1,2,4,4] x, uint8[2,2,1,1] W) => (uint8[1,2,4,4] y)
        <{_SCALE}> {{ y = QLinearConv(x, s, z, W, s, z, s, z) }}""",
    "div_mul_fusion": _unary("e = Exp(x) d = Div(one, e) y = Mul(d, x)", "float one = {1}"),
    "not_where_fusion": _unary("r = Relu(x) c = Less(x, r) n = Not(c) y = Where(n, x, r)"),
    "label_encoder_fusion": """(int64[4] x) => (int64[4] y) {
        a = ai.onnx.ml.LabelEncoder<keys_int64s=[0,1], values_int64s=[5,6], default_int64=0>(x)
        y = ai.onnx.ml.LabelEncoder<keys_int64s=[5,6], values_int64s=[8,9], default_int64=0>(a)
        }""",
    "double_qdq_pairs_remover": _unary(_qdq("x", "a") + _qdq("a", "b") + "y = Neg(b)", _SCALE),
    "qdq_propagation": _unary(
        _qdq("x", "a") + "t = Reshape(a, same) y = Neg(t)", f"{_SCALE}, int64[3] same = {{2,4,8}}"
    ),
    "weight_bias_quantization": _matrix(
        _qdq("x", "a") + _qdq("W", "w") + "m = Gemm(a, w, B)" + _qdq("m", "y"), constants=_SCALE
    ),
    "where_dummy_dq": _unary(
        _qdq("x", "a") + "c = Less(x, k) w = Where(c, a, k)" + _qdq("w", "y"),
        f"{_SCALE}, float k = {{0.5}}",
    ),
    "relu_quant_fusion": _unary(
        "n = Neg(x) r = Relu(n)" + _qdq("r", "y"), "float s = {0.05}, uint8 z = {0}"
    ),
    "clip_quant_fusion": _unary(
        "n = Neg(x) c = Clip(n, low, high)" + _qdq("c", "y"),
        "float s = {0.01}, uint8 z = {0}, float low = {0}, float high = {6}",
    ),
    "qdq_s8_to_u8": _unary(_qdq("x", "a") + "y = Neg(a)", "float s = {0.05}, int8 z = {0}"),
    "qdq_fusion": _unary(_qdq("x", "a") + "r = Sigmoid(a)" + _qdq("r", "y"), _SCALE),
    "qdq_final_cleanup": f"""(uint8[1,1,4] x) => (uint8[1,1,4] y) <{_SCALE}> {{
        p = MaxPool<kernel_shape=[1]>(x) d = DequantizeLinear(p, s, z) q = QuantizeLinear(d, s, z)
        y = MaxPool<kernel_shape=[1]>(q) }}""",
    "matmul_integer_to_float_fusion": f"""(uint8[4,4] q, float qs, uint8 qz, uint8[4,4] W)
        => (float[4,4] y) <float ws = {{0.1}}, uint8 wz = {{0}}> {{ {_INTEGER_MATMUL} }}""",
    "dynamic_quantize_matmul_fusion": f"""(float[4,4] x, uint8[4,4] W) => (float[4,4] y)
        <float ws = {{0.1}}, uint8 wz = {{0}}> {{
        q, qs, qz = DynamicQuantizeLinear(x) {_INTEGER_MATMUL} }}""",
    "matmul_nbits_fusion": """(float[2,16] x, uint8[4,1,8] W, float[4] S, float[4] B)
        => (float[2,4] y) { m = com.microsoft.MatMulNBits<K=16, N=4, bits=4, block_size=16>(x, W, S)
        y = Add(m, B) }""",
    "unfuse_operators": _matrix('y = com.microsoft.FusedGemm<activation="Relu">(x, W, B)'),
    "shape_folding": """(float[4] x) => (float[4] y) <int64 zero = {0}> {
        n = NonZero(x) s = Shape(n) r = Gather(s, zero) f = Cast<to=1>(r) y = Add(x, f) }""",
    "spell_out_operators": _unary("y = Softsign(x)"),
    "lower_elementwise_rank": """(float[8] x) => (float[8] y)
        <int64[6] cut = {1,1,1,2,2,2}, int64[1] flat = {8}> {
        a = Reshape(x, cut) t = Tanh(a) y = Reshape(t, flat) }""",
    "highdimRTR_lowdimRTR": """(float[1,4,4,3] x) => (float[4,4,3] y)
        <int64[6] cut = {1,2,2,2,2,3}, int64[3] windows = {4,4,3}> {
        a = Reshape(x, cut) t = Transpose<perm=[0,1,3,2,4,5]>(a) y = Reshape(t, windows) }""",
    "gemm_transpose_fusion": _matrix("t = Transpose<perm=[1,0]>(x) y = Gemm(t, W, B)"),
    "transpose_to_reshape": "(float[1,4] x) => (float[4,1] y) { y = Transpose<perm=[1,0]>(x) }",
    "self_attention_fusion": """(float[1,3,4] x) => (float[1,3,4] y)
        <float[4,4] W = {1,0,2,0,0,1,0,-1,1,1,0,0,0,-2,0,1}, int64[4] cut = {1,3,2,2},
        int64[3] whole = {1,3,4}> {
        p = MatMul(x, W) h = Reshape(p, cut) q = Transpose<perm=[0,2,1,3]>(h)
        k = Transpose<perm=[0,2,3,1]>(h) s = MatMul(q, k) w = Softmax(s) m = MatMul(w, q)
        t = Transpose<perm=[0,2,1,3]>(m) y = Reshape(t, whole) }""",
    "flash_attention_fusion": """(float[1,256,2,2] x) => (float[1,256,2,2] y) {
        q = Transpose<perm=[0,2,1,3]>(x) k = Transpose<perm=[0,2,3,1]>(x)
        v = Transpose<perm=[0,2,1,3]>(x) s = MatMul(q, k) w = Softmax(s) m = MatMul(w, v)
        y = Transpose<perm=[0,2,1,3]>(m) }""",
    "step_fusion": """(float[1,4,4] x) => (float[1,4,2,2] y) <int64[2] cut = {2,2}> {
        s = MatMul(x, x) w = Softmax(s) a = Shape<end=2>(w) to = Concat<axis=0>(a, cut)
        y = Reshape(w, to) }""",
    "fold_scales": _matrix("m = MatMul(x, W) s = Mul(m, B) y = Relu(s)"),
    "expand_masks": """(float[1,2,2] x) => (float[1,2,2] y) <float[2] mask = {0,-100}> {
        s = MatMul(x, x) a = Add(s, mask) y = Softmax(a) }""",
    "additive_masks": """(float[1,2,2] x) => (float[1,2,2] y)
        <bool[2] hidden = {0,1}, float low = {-3e38}> {
        s = MatMul(x, x) a = Where(hidden, low, s) y = Softmax(a) }""",
    "split_heads": """(float[1,3,4] x) => (float[1,3,4] y)
        <int64[4] cut = {1,3,2,2}, int64[3] whole = {1,3,4}> {
        h = Reshape(x, cut) q = Transpose<perm=[0,2,1,3]>(h) k = Transpose<perm=[0,2,3,1]>(h)
        s = MatMul(q, k) w = Softmax(s) m = MatMul(w, q)
        t = Transpose<perm=[0,2,1,3]>(m) y = Reshape(t, whole) }""",
    "skip_unread_tokens": """(float[1,3,2] x) => (float[1,2] y)
        <int64 first = {0}, float[2,2] w = {1,2,3,4}> {
        m = MatMul(x, w) y = Gather<axis=1>(m, first) }""",
    "pad_tokens": """(float[1,33,4] x) => (float[1,33,4] y)
        <int64[4] cut = {1,33,2,2}, int64[3] whole = {1,33,4}> {
        h = Reshape(x, cut) q = Transpose<perm=[0,2,1,3]>(h) k = Transpose<perm=[0,2,3,1]>(h)
        s = MatMul(q, k) w = Softmax(s) m = MatMul(w, q)
        t = Transpose<perm=[0,2,1,3]>(m) y = Reshape(t, whole) }""",
    "matmul_to_gemm": _matrix("m = MatMul(x, W) y = Add(m, B)"),
    "conv1d_to_gemm": """(float[1,64,4] x) => (float[1,64,3] y) <int64[3] sizes = {64,64,2}> {
        kernel = ConstantOfShape<value=float[1] {0.1}>(sizes) y = Conv(x, kernel) }""",
    "tile_tables": """(float[2] x) => (float[2,256] y) <int64[2] sizes = {4096,256}> {
        table = ConstantOfShape<value=float[1] {2}>(sizes) zero = Sub(x, x) ids = Cast<to=7>(zero)
        y = Gather(table, ids) }""",
    "multiply_out_powers": _unary("y = Pow(x, three)", "float three = {3}"),
    "clamp_constant_values": _unary(
        "a = Add(x, mask) y = Softmax(a)", "float[8] mask = {0,0,0,0,0,0,0,-3.4e38}"
    ),
}
