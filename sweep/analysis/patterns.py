"""The registry of patterns. A new risk, or a new promise, is one more row of `PATTERNS`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sweep.analysis.records import FusionCandidate, Risk
from sweep.analysis.survey import Survey
from sweep.graph import chains
from sweep.targets import TARGETS

HIGHDIM_RTR = "highdimRTR_lowdimRTR"
_EVERYWHERE = tuple(TARGETS)
_HTP = ("qnn_npu",)
_GEMM_FOLD_RIGHT_SINCE = (1, 30)  # As `sweep bisect` finds from 1.24.4 on.
_REGRESSION = (
    f"{HIGHDIM_RTR} is reported to make MobileViT 19% slower on the QNN NPU (npu-010) and 6.9% "
    "slower on the QNN GPU (gpu-008); not reproduced here. Skip it, or measure it with "
    "`sweep run --force`."
)


@dataclass(frozen=True)
class Pattern:
    tag: str
    risk: Risk
    flag: str | None
    targets: tuple[str, ...]
    count: Callable[[Survey], int]
    reason: str
    """`{n}` is the count, `{s}` its plural ending, and `{runtime}` ONNX Runtime's version."""


def _misfolded_transposes(survey: Survey) -> int:
    release = tuple(map(int, re.findall(r"\d+", survey.runtime_version)[:2]))
    if not release or release >= _GEMM_FOLD_RIGHT_SINCE:
        return 0
    return survey.count(partial(chains.transposes_beside_gemm, perm=(0, 1)))


PATTERNS = (
    Pattern(
        "highdimRTR_risky",
        Risk.HIGH,
        HIGHDIM_RTR,
        _EVERYWHERE,
        lambda survey: survey.unfold_blocks or 0,
        "CNN-ViT hybrid with {n} unfold block{s}. " + _REGRESSION,
    ),
    Pattern(
        "highdimRTR_risky",
        Risk.HIGH,
        HIGHDIM_RTR,
        _EVERYWHERE,
        lambda survey: survey.counts.conv_gemm_reshape_transpose,
        "{n} Conv -> Gemm -> Reshape -> Transpose block{s}, as in a hybrid. " + _REGRESSION,
    ),
    Pattern(
        "high_rank_on_htp",
        Risk.MEDIUM,
        None,
        _HTP,
        lambda survey: survey.counts.high_rank_rtr,
        "{n} Reshape -> Transpose -> Reshape chain{s} of rank 6 or more. The HTP takes rank 5 at "
        f"most, and what it cannot lower falls to the CPU. {HIGHDIM_RTR} lowers such chains.",
    ),
    Pattern(
        "dynamic_shapes",
        Risk.MEDIUM,
        None,
        tuple(name for name, target in TARGETS.items() if target.needs_static_shapes),
        lambda survey: survey.dynamic_inputs,
        "{n} input{s} with dynamic axes, which the target leaves to the CPU. A sweep pins them "
        "(choose the sizes with --dim); deploy the model with fixed sizes too.",
    ),
    Pattern(
        "gemm_identity_transpose",
        Risk.MEDIUM,
        None,
        _EVERYWHERE,
        _misfolded_transposes,
        "{n} identity Transpose{s} beside a Gemm. ONNX Runtime 1.24.4 folds these as if they "
        "swapped the axes, and computes wrong values; 1.32 is right, and this is {runtime}. "
        "Upgrade, or use transpose_to_reshape or disable=GemmTransposeFusion.",
    ),
    Pattern(
        "high_rank_chains",
        Risk.LOW,
        HIGHDIM_RTR,
        _HTP,
        lambda survey: survey.counts.high_rank_rtr,
        "{n} chain{s} of rank 6 or more to lower.",
    ),
    Pattern(
        "idle_transposes",
        Risk.LOW,
        "transpose_to_reshape",
        _EVERYWHERE,
        lambda survey: survey.count(chains.idle_transposes),
        "{n} Transpose{s} moving no data.",
    ),
    Pattern(
        "gemm_transposes",
        Risk.LOW,
        "gemm_transpose_fusion",
        _EVERYWHERE,
        lambda survey: survey.count(partial(chains.transposes_beside_gemm, perm=(1, 0))),
        "{n} Transpose{s} beside a Gemm.",
    ),
)


def find_candidates(survey: Survey, targets: Sequence[str]) -> tuple[FusionCandidate, ...]:
    """Where one pattern skips a flag, no later one speaks for or against it."""
    candidates = []
    skipped: set[tuple[str | None, str]] = set()
    for pattern in PATTERNS:
        named = [t for t in targets if t in pattern.targets and (pattern.flag, t) not in skipped]
        if not named or not (count := pattern.count(survey)):
            continue
        plural = "" if count == 1 else "s"
        candidate = FusionCandidate(
            flag=pattern.flag,
            risk=pattern.risk,
            tag=pattern.tag,
            targets=tuple(named),
            reason=pattern.reason.format(n=count, s=plural, runtime=survey.runtime_version),
            count=count,
        )
        candidates.append(candidate)
        if pattern.risk is Risk.HIGH:
            skipped.update((pattern.flag, target) for target in named)
    return tuple(candidates)
