"""ONNX Runtime's own CPU provider."""

from collections.abc import Mapping

from sweep.device import system
from sweep.device.job import CPU_PROVIDER
from sweep.targets.device import ARM, X86, Offer, Sighting, State, processor_here
from sweep.targets.target import Arithmetic, Target

_PRECISIONS = ("int8_dynamic", "w8a8", "w8", "w4")
_ARITHMETIC = {
    # Without VNNI, x86 adds pairs of products in 16 bits. A model is shipped to such processors,
    # whatever this one has.
    X86: Arithmetic(_PRECISIONS, saturates=True, aligns_channels=True),
    ARM: Arithmetic(_PRECISIONS),
}


def _identify(_offer: Offer, _options: Mapping[str, str]) -> Sighting:
    return Sighting(state=State.REAL, name=system.processor_name())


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
    arithmetic=_ARITHMETIC[processor_here()],
    arithmetic_by_processor=_ARITHMETIC,
    accelerator=False,
    recovery_s=0.2,
)
