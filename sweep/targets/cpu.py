"""ONNX Runtime's own CPU provider."""

import importlib
from collections.abc import Mapping

from sweep.device import system
from sweep.device.job import CPU_PROVIDER
from sweep.targets.device import Offer, Sighting, State
from sweep.targets.target import Arithmetic, Target


def _identify(_offer: Offer, _options: Mapping[str, str]) -> Sighting:
    return Sighting(state=State.REAL, name=system.processor_name())


def processor_features() -> list[str]:
    """Its instruction sets, by which ONNX Runtime picks kernels that differ in their rounding."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return [name for name, present in features.items() if present]


def is_x86() -> bool:
    return "SSE2" in processor_features()


CPU = Target(
    name="cpu",
    ep="cpu",
    provider=CPU_PROVIDER,
    device="cpu",
    finding_prefix="cpu",
    how_to_get="Install onnxruntime in the runtime.",
    identify=_identify,
    optimize_defaults=("transpose_to_reshape", "gemm_transpose_fusion"),
    default_hypotheses={"h_no_opt": ("opt_level=disable",), "h_one_thread": ("threads=1",)},
    # Without VNNI, x86 adds pairs of products in 16 bits. A model is shipped to such processors,
    # whatever this one has.
    arithmetic=Arithmetic(
        ("int8_dynamic", "w8a8", "w8", "w4"), saturates=is_x86, aligns_channels=is_x86
    ),
    accelerator=False,
    recovery_s=0.2,
)
