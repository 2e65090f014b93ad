"""Valid models that an optimizer has been known to break, and ones that are awkward to time."""

from dataclasses import dataclass, field

import onnx

from tests.graph.build import parse, save


@dataclass(frozen=True)
class Case:
    graph: str
    constants: dict = field(default_factory=dict)
    opset: int = 17
    ir_version: int = 9
    culprits: tuple[str, ...] = ()
    """The optimizers to disable, in the releases of ONNX Runtime that break it."""
    asks: tuple[str, ...] = ()
    """What the error must name, if it cannot run on generated inputs."""
    runs_with: dict = field(default_factory=dict)

    def write(self, path):
        model = parse(f"g {self.graph}", self.opset, self.ir_version, **self.constants)
        del model.opset_import[1:]
        if "ai.onnx.ml" in self.graph:
            model.opset_import.add(domain="ai.onnx.ml", version=2)
        path.parent.mkdir(parents=True, exist_ok=True)
        return save(model, path)


def _rms_norm(columns, operands):
    return Case(
        f"""(float[6,{columns}] x) => (float[6,12] y) <float two = {{2}}, float eps = {{0.1}}> {{
            p = Pow(x, two) m = ReduceMean<axes=[-1]>(p) a = Add({operands}) r = Sqrt(a)
            n = Div(x, r) y = Mul(gain, n) }}""",
        {"gain": (12,)},
        culprits=("SimplifiedLayerNormFusion",),
    )


WRONG = {
    "idle_transpose_before_gemm": Case(
        "(float[12,12] x) => (float[12,12] y) { t = Transpose<perm=[0,1]>(x) y = Gemm(t, w, b) }",
        {"w": (12, 12), "b": (12,)},
        culprits=("GemmTransposeFusion",),
    ),
    "transpose_times_vector": Case(
        """(float[20,12] x, float[20] v) => (float[12] y) {
            t = Transpose<perm=[1,0]>(x) y = MatMul(t, v) }""",
        culprits=("MatmulTransposeFusion",),
    ),
    "norm_that_drops_its_axis": Case(
        """(float[12,12] x) => (float[12,12] y) <float two = {2}, float eps = {0.00001}> {
            m = ReduceMean<axes=[-1], keepdims=0>(x) d = Sub(x, m) p = Pow(d, two)
            v = ReduceMean<axes=[-1], keepdims=0>(p) a = Add(v, eps) s = Sqrt(a)
            n = Div(d, s) k = Mul(n, gain) y = Add(k, shift) }""",
        {"gain": (12,), "shift": (12,)},
        culprits=("LayerNormFusionL1", "SimplifiedLayerNormFusion"),
    ),
    "coarse_grid_then_fine": Case(
        """(float[6,40] x) => (float[6,40] y)
        <float coarse = {0.6}, float fine = {0.025}, uint8 zero = {128}> {
            a = QuantizeLinear(x, coarse, zero) b = DequantizeLinear(a, coarse, zero)
            c = QuantizeLinear(b, fine, zero) y = DequantizeLinear(c, fine, zero) }""",
        opset=19,
        culprits=("DoubleQDQPairsRemover",),
    ),
    "reciprocal_that_adds_axes": Case(
        """(float[12] x, float[12] z) => (float[1,1,12] y) <float[1,1,1] one = {1}> {
            r = Div(one, x) y = Mul(r, z) }""",
        culprits=("DivMulFusion",),
    ),
    "cast_times_one_over_one": Case(
        """(float[6,12] x) => (float[6,12] y) <float one = {1}, float also_one = {1}> {
            c = Cast<to=1>(x) r = Div(one, also_one) y = Mul(r, c) }""",
        culprits=("DivMulFusion",),
    ),
    "rms_norm_with_epsilon_first": _rms_norm(12, "eps, m"),
    "rms_norm_that_broadcasts": _rms_norm(1, "m, eps"),
}

ODD = {
    "unnamed_axis": Case(
        "(float[batch,?,6] x) => (float[batch,?,3] y) { y = MatMul(x, w) }", {"w": (6, 3)}
    ),
    "batch_of_zero": Case(
        "(float[0,6] x) => (float[0,3] y) { y = MatMul(x, w) }", {"w": (6, 3)}, asks=("--dim", "x")
    ),
    "free_size_that_is_not": Case(
        """(float[1,3,height,width] image) => (float[1,2] y) {
            c = Conv(image, k) f = Flatten(c) y = MatMul(f, w) }""",
        {"k": (1, 3, 3, 3), "w": (19 * 19, 2)},
        asks=("--dim", "height", "width"),
        runs_with={"height": 21, "width": 21},
    ),
    "small_tables": Case(
        """(int64[b,s] input_ids, int64[b,s] token_type_ids, int64[b,s] attention_mask)
        => (float[b,6] y) {
            w = Gather(words, input_ids) t = Gather(types, token_type_ids) e = Add(w, t)
            m = Cast<to=1>(attention_mask) a = Einsum<equation="bsh,bs->bh">(e, m)
            n = ReduceSum(m, axis) y = Div(a, n) }""",
        {"words": (30, 6), "types": (2, 6), "axis": [1]},
    ),
    "decoder_step": Case(
        """(float[batch_size,1,6] h, float[batch_size,past_sequence_length,6] "past_key_values.0.key",
            int64[batch_size,"past_sequence_length + 1"] attention_mask)
        => (float[batch_size,1,6] y, float[batch_size,"past_sequence_length + 1",6] "present.0.key") {
            "present.0.key" = Concat<axis=1>("past_key_values.0.key", h)
            k = Transpose<perm=[0,2,1]>("present.0.key") s = MatMul(h, k)
            m = Cast<to=1>(attention_mask) a = Einsum<equation="bqk,bk->bqk">(s, m)
            y = MatMul(a, "present.0.key") }""",  # noqa: E501
        runs_with={"batch_size": 1, "past_sequence_length": 0, "past_sequence_length + 1": 1},
    ),
    "half_precision": Case(
        "(float16[3,6] x, float16[6,2] w) => (float16[3,2] y) { y = MatMul(x, w) }"
    ),
    "bools_and_scalars": Case(
        """(bool[3,6] keep, float[3,6] x, float other) => (float[3,6] y, float most) {
            y = Where(keep, x, other) most = ReduceMax<keepdims=0>(y) }"""
    ),
    "strings": Case(
        """(string[3] text) => (float[3,6] y) {
            row = ai.onnx.ml.LabelEncoder<keys_strings=["a"], values_int64s=[1], default_int64=0>(text)
            y = Gather(table, row) }""",  # noqa: E501
        {"table": (2, 6)},
    ),
    "weights_among_inputs": Case(
        """(float[18,2] w, int64[2] shape, float[3,6] x) => (float[1,2] y) {
            f = Reshape(x, shape) y = MatMul(f, w) }""",
        {"w": (18, 2), "shape": [1, 18]},
        opset=9,
        ir_version=3,
    ),
    "used_in_branches_alone": Case(
        """(float[3,6] x, bool[1] use_cache_branch) => (float[3,6] y) {
            y = If(use_cache_branch) <
                then_branch = a () => (float[3,6] p) { p = MatMul(x, w) },
                else_branch = b () => (float[3,6] q) { q = Add(x, v) }> }""",
        {"w": (6, 6), "v": (6,)},
    ),
    "list_of_maps": Case(
        """(float[?,2] x) => (int64[?] label, seq(map(int64, float)) chances) {
            s = Softmax(x) label = ArgMax<axis=1, keepdims=0>(s)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(s) }"""
    ),
    "sized_by_the_data": Case(
        """(float[6,12] x) => (int64[2,m] some, int64[2,n] none)
        <float low = {0.4}, float high = {900}> {
            a = Greater(x, low) some = NonZero(a) b = Greater(x, high) none = NonZero(b) }"""
    ),
    "random_noise": Case(
        """(float[3,6] x) => (float[3,6] mean, float[3,6] sample) {
            mean = Tanh(x) noise = RandomNormalLike(mean) sample = Add(mean, noise) }"""
    ),
    "rightly_not_finite": Case(
        """(float[6,12] x) => (float[6,12] y, float[6,12] z) {
            y = Sqrt(x) r = Relu(x) z = Log(r) }"""
    ),
    "shape_as_input": Case(
        """(float[91] x, int64[2] target) => (float[r,c] y) {
            g = Reshape(x, target) y = Softmax(g) }""",
        asks=("--inputs", "target"),
        runs_with={"target": [7, 13]},
    ),
    "names_with_markup": Case(
        """(float[3,6] "in/x:0") => (float[3,6] "出力:0") {
            ["/a[0]/[/bold]"] "größe" = Sigmoid("in/x:0")
            ["<b>|'c', d"] "出力:0" = Softmax("größe") }"""
    ),
    "weights_beside": Case(
        "(float[3,48] x) => (float[3,24] y) { y = MatMul(x, w) }", {"w": (48, 24)}
    ),
}


def write_odd(folder):
    paths = {name: case.write(folder / f"{name}.onnx") for name, case in ODD.items()}
    beside = paths["weights_beside"]
    save(onnx.load(beside), beside, save_as_external_data=True, location="weights.bin")
    return paths
