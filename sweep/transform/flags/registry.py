"""Every flag, in the order in which flags apply. Imports nothing heavy."""

from sweep.errors import choose
from sweep.transform.flags.flag import GraphFlag, Option, Rewrite, SettingToTry
from sweep.transform.flags.optimizers import OPTIMIZER_NAMES, OPTIMIZERS
from sweep.transform.flags.quant import PRECISION, QUANT_OPTIONS
from sweep.transform.flags.values import Speller, matching, on_or_off, one_of, whole_number

OFF = "no_"
NPU = "npu"
"""The category of the rewrites that only a target which lists them tries."""
DEFAULT_CLAMP_LIMIT = 1000
RECIPES_VERSION = 6
"""Raise it when a precision flag builds another model: what was learned of it goes stale."""

# After folding, like most: exporters compute shapes with floats, which must not be clamped.
CLAMP = Rewrite(
    "clamp_constant_values",
    f"Clamp float constants, such as masks, to +/-LIMIT ({DEFAULT_CLAMP_LIMIT})",
    function="clamp.clamp_constants",
    takes_limit=True,
)
REWRITES = (
    Rewrite(
        "unfuse_operators",
        "FusedConv, FusedGemm, BiasGelu, FastGelu and SkipLayerNormalization to their parts",
        operators="FusedConv|FusedGemm|BiasGelu|FastGelu|SkipLayerNormalization",
        needs=(),
        function="unfuse.unfuse_operators",
        cures_fallback=True,
    ),
    Rewrite(
        "shape_folding",
        "Make constants of the fixed sizes of a dynamic shape",
        operators="Shape",
        function="shape_folding.fold_shapes",
        cures_fallback=True,
    ),
    Rewrite(
        "spell_out_operators",
        "Trilu, Softsign, ReduceL1 and others that the NPU lacks to ones that it has",
        operators="Equal|GatherND|GreaterOrEqual|LessOrEqual|Neg|ReduceL1|ReduceSumSquare|Softsign"
        "|Trilu",
        function="spell_out.spell_out_operators",
        cures_fallback=True,
    ),
    Rewrite(
        "lower_elementwise_rank",
        "Move elementwise operators before a Reshape to rank 6 or more",
        operators="Reshape",
        function="elementwise_rank.lower_elementwise_rank",
        cures_fallback=True,
    ),
    Rewrite(
        "highdimRTR_lowdimRTR",
        "Lower Reshape-Transpose-Reshape chains of rank 6 or more",
        operators="Reshape Transpose",
        function="highdim_rtr.lower_high_rank_chains",
    ),
    Rewrite(
        "gemm_transpose_fusion",
        "Fold a Transpose into Gemm, minding its perm",
        ort_names=("GemmTransposeFusion",),
        operators="Gemm Transpose",
        needs=(),
        function="gemm_transpose.fuse_gemm_transposes",
    ),
    Rewrite(
        "transpose_to_reshape",
        "A Transpose that moves no data to Reshape, or to nothing",
        operators="Transpose",
        needs=(),
        function="transpose_to_reshape.transpose_to_reshape",
    ),
    Rewrite(
        "self_attention_fusion",
        "Self-attention with its three projections to one Attention node",
        operators="Softmax MatMul Transpose Reshape",
        function="self_attention.fuse_self_attention",
        produces="Attention",
    ),
    Rewrite(
        "flash_attention_fusion",
        "Long attention without a mask to MultiHeadAttention, which works in tiles",
        operators="Softmax MatMul Transpose",
        needs=(),
        function="flash.fuse_flash_attention",
        produces="MultiHeadAttention",
    ),
    Rewrite(
        "step_fusion",
        "A decoder's step in fewer nodes: sizes computed once, rotations fused, no head repeated",
        operators="Softmax MatMul Shape Concat",
        needs=(),
        function="step.fuse_step",
        produces="RotaryEmbedding",
    ),
    Rewrite(
        "fold_scales",
        "Fold a constant Mul or Div into the weights before it",
        category=NPU,
        operators="MatMul|Gemm Mul|Div",
        function="linear.fold_scales",
    ),
    Rewrite(
        "additive_masks",
        "Add an attention mask that Where applies, and drop SDPA's guard against NaN",
        category=NPU,
        operators="Softmax Where MatMul",
        function="masks.additive_masks",
    ),
    Rewrite(
        "expand_masks",
        "Give an attention mask a row for each query, or drop one of zeros",
        category=NPU,
        operators="Softmax Add MatMul",
        function="masks.expand_masks",
    ),
    Rewrite(
        "split_heads",
        "Attention as single heads, sliced from the projections",
        category=NPU,
        operators="Softmax MatMul Transpose",
        function="heads.split_heads",
    ),
    Rewrite(
        "skip_unread_tokens",
        "Compute only the tokens that the outputs read, as in a classifier's last layer",
        category=NPU,
        operators="MatMul|Gemm Gather|Slice",
        function="tokens.skip_unread_tokens",
    ),
    Rewrite(
        "pad_tokens",
        "Split the heads, and fill the tokens up to a multiple of 8",
        category=NPU,
        operators="Softmax MatMul Transpose",
        function="tokens.pad_tokens",
    ),
    Rewrite(
        "matmul_to_gemm",
        "Every MatMul + bias to Gemm, in attention too",
        category=NPU,
        operators="MatMul Add",
        function="linear.matmul_to_gemm",
    ),
    Rewrite(
        "conv1d_to_gemm",
        "A convolution along one axis to Gemm",
        category=NPU,
        operators="Conv",
        function="conv1d.conv1d_to_gemm",
    ),
    Rewrite(
        "tile_tables",
        "Store the rows of a large embedding table as small matrices",
        category=NPU,
        operators="Gather",
        function="tables.tile_tables",
    ),
    Rewrite(
        "multiply_out_powers",
        "A third or fourth power, as in the Tanh form of GELU, to products",
        category=NPU,
        operators="Pow",
        function="spell_out.multiply_out_powers",
    ),
    CLAMP,
)

OPSET = Option("opset", "model", "Convert to another ONNX opset", "N", whole_number(7, 99))
PIN_SHAPES = Option(
    "pin_shapes", "model", "Fix the dynamic axes at the sizes in use", "B", on_or_off
)
PINNED = f"{PIN_SHAPES.name}=1"
SESSION_OPTIONS = (
    Option(
        "opt_level",
        "session",
        "The session's own optimization: disable, basic, extended or all",
        "LEVEL",
        one_of("disable", "basic", "extended", "all"),
    ),
    Option("threads", "session", "Threads within an operator", "N", whole_number(1, 1024)),
    Option("mem_arena", "session", "Pool the CPU's memory between runs", "B", on_or_off),
    Option("mem_pattern", "session", "Plan a run's tensors as one allocation", "B", on_or_off),
    Option(
        "io_binding",
        "session",
        "Bind buffers that every run reuses: host, or shared with a QNN device",
        "MEMORY",
        one_of("host", "shared"),
    ),
    Option(
        "disable",
        "session",
        "Disable an optimizer by ONNX Runtime's own name",
        "NAME",
        lambda text: choose("optimizer", text, OPTIMIZER_NAMES),
        repeats=True,
    ),
    Option(
        "runtime",
        "session",
        "Run in another runtime (see sweep runtime)",
        "NAME",
        matching(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", "a name from `sweep runtime list`"),
    ),
)

# The keys of onnxruntime_session_options_config_keys.h that bear on latency, and DirectML's.
# ONNX Runtime accepts any other key, and ignores it.
SESSION_KEYS: dict[str, Speller] = {
    "session.disable_aot_function_inlining": on_or_off,
    "session.disable_cpu_ep_fallback": on_or_off,
    "session.disable_double_qdq_remover": on_or_off,
    "session.disable_prepacking": on_or_off,
    "session.disable_quant_qdq": on_or_off,
    "session.dynamic_block_base": whole_number(),
    "session.enable_quant_qdq_cleanup": on_or_off,
    "session.force_spinning_stop": on_or_off,
    "session.graph_optimizations_loop_level": one_of("0", "1", "2"),
    "session.inter_op.allow_spinning": on_or_off,
    "session.inter_op.spin_backoff_max": whole_number(1),
    "session.inter_op.spin_duration_us": whole_number(),
    "session.intra_op.allow_spinning": on_or_off,
    "session.intra_op.spin_backoff_max": whole_number(1),
    "session.intra_op.spin_duration_us": whole_number(),
    "session.intra_op_thread_affinities": matching(
        r"[0-9]+([,;-][0-9]+)*", "processors for each thread but the first, as in 1,2;3-4"
    ),
    "session.qdq_matmulnbits_accuracy_level": one_of("0", "1", "2", "3", "4"),
    "session.qdqisint8allowed": on_or_off,
    "session.set_denormal_as_zero": on_or_off,
    "session.strict_shape_type_inference": on_or_off,
    "session.use_device_allocator_for_initializers": on_or_off,
    "session.x64quantprecision": on_or_off,
    "mlas.disable_kleidiai": on_or_off,
    "mlas.enable_gemm_fastmath_arm64_bfloat16": on_or_off,
    "mlas.use_lut_gemm": on_or_off,
    "optimization.enable_cast_chain_elimination": on_or_off,
    "optimization.enable_gelu_approximation": on_or_off,
    "ep.dml.disable_graph_fusion": on_or_off,
    "ep.dml.disable_memory_arena": on_or_off,
    "ep.dml.enable_cpu_sync_spinning": on_or_off,
    "ep.dml.enable_graph_capture": on_or_off,
    "ep.dml.enable_graph_serialization": one_of("true", "false"),
}
# The run options of every provider. A target lists its own.
RUN_KEYS: dict[str, Speller] = {
    "memory.enable_memory_arena_shrinkage": matching(
        r"(cpu|gpu):[0-9]+(;(cpu|gpu):[0-9]+)*", "the arenas to shrink, as in cpu:0;gpu:0"
    ),
}
LOSSY_SESSION_FLAGS = (
    "session.qdq_matmulnbits_accuracy_level",
    "session.mlas.enable_gemm_fastmath_arm64_bfloat16",
    "session.mlas.use_lut_gemm",
    "session.optimization.enable_cast_chain_elimination",
    "session.optimization.enable_gelu_approximation",
)

_PRODUCTS = "MatMul|Gemm|Conv|Attention"
SETTINGS_TO_TRY = (
    SettingToTry("session.intra_op.allow_spinning=0"),
    SettingToTry("session.dynamic_block_base=4"),
    SettingToTry("session.set_denormal_as_zero=1"),
    SettingToTry("opt_level=extended", "Conv|QLinearConv|MaxPool|AveragePool"),
    SettingToTry("opt_level=basic", on_accelerators=True),
    SettingToTry("session.mlas.disable_kleidiai=1", _PRODUCTS, machines="arm"),
    SettingToTry("session.mlas.use_lut_gemm=1", "MatMulNBits"),
    SettingToTry("session.enable_quant_qdq_cleanup=1", "QuantizeLinear DequantizeLinear"),
    SettingToTry("session.qdqisint8allowed=1", "QuantizeLinear DequantizeLinear", machines="x86"),
    SettingToTry("quant.whole_graph=1", "QuantizeLinear"),
    SettingToTry("quant.block_size=128", "MatMulNBits", on_accelerators=True),
    SettingToTry("opset=21", on_accelerators=True),
    SettingToTry("mem_pattern=0"),
    SettingToTry("mem_arena=0"),
    SettingToTry("session.ep.dml.disable_graph_fusion=1", on_accelerators=True),
    SettingToTry("session.ep.dml.enable_cpu_sync_spinning=1", on_accelerators=True),
    SettingToTry("ep.enable_htp_monolithic_lstm=1", "LSTM", on_accelerators=True),
    SettingToTry(
        "ep.enable_block_quant_weight_optimization=1",
        "MatMulNBits|DequantizeLinear",
        on_accelerators=True,
    ),
)
"""What `tune` tries of the options above. Graph flags and provider options need no row here,
but for a provider option that acts on certain operators alone."""

GRAPH_FLAGS: dict[str, GraphFlag] = {row.name: row for row in (*OPTIMIZERS, *REWRITES)}
OPTIONS = {
    option.name: option
    for option in (OPSET, PIN_SHAPES, PRECISION, *QUANT_OPTIONS, *SESSION_OPTIONS)
}
ORDER = tuple(dict.fromkeys((PIN_SHAPES.name, OPSET.name, *GRAPH_FLAGS, *OPTIONS)))


def session_flag_name(key: str) -> str:
    """The flag that sets a key: `session.` and the key, without saying `session.` twice."""
    return f"session.{key.removeprefix('session.')}"


SESSION_FLAGS = {session_flag_name(key): key for key in SESSION_KEYS}
