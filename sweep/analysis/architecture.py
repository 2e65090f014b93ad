"""The class of a model, and the advice that goes with it."""

from sweep.analysis.survey import Survey
from sweep.graph.architecture import Architecture
from sweep.graph.operators import CONVOLUTIONS
from sweep.graph.scope import Scope

# Fewer are a transformer's patch embedding or stem.
_CONVOLUTIONS_OF_A_HYBRID = 3

_ADVICE = {
    Architecture.HYBRID: "Measure highdimRTR_lowdimRTR before using it: on hybrids with unfold "
    "blocks it is reported to be slower.",
    Architecture.TRANSFORMER: "Try highdimRTR_lowdimRTR: DINOv2 is reported to be 38% faster with "
    "it and opset 21 on the QNN NPU (npu-010b).",
    Architecture.CNN: "highdimRTR_lowdimRTR has low priority on a CNN. Start with precision.",
    Architecture.OTHER: "No advice is known for this kind of model. Sweep the flags that apply.",
}


def classify(survey: Survey) -> Architecture:
    if not survey.counts.attention_layers:
        return Architecture.CNN if survey.counts.convolutions else Architecture.OTHER
    if survey.unfold_blocks or survey.count(_image_convolutions) >= _CONVOLUTIONS_OF_A_HYBRID:
        return Architecture.HYBRID
    return Architecture.TRANSFORMER


def advise(architecture: Architecture, survey: Survey) -> str:
    if survey.unfold_blocks or survey.counts.conv_gemm_reshape_transpose:
        return "Skip highdimRTR_lowdimRTR: it is reported to slow such models down."
    if architecture is Architecture.TRANSFORMER and not survey.counts.high_rank_rtr:
        return f"{_ADVICE[architecture]} This graph has no rank-6 chain, so expect a no-op."
    return _ADVICE[architecture]


def _image_convolutions(scope: Scope) -> int:
    """Speech transformers start with several one-dimensional ones, which do not count."""
    outputs = (scope[node.output[0]] for node in scope.nodes if node.op_type in CONVOLUTIONS)
    return sum(fact.shape is None or len(fact.shape) > 3 for fact in outputs)
