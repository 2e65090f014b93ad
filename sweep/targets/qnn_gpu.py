"""The Adreno GPU through QNN's GPU back end. It has no emulator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sweep.targets import qnn
from sweep.targets.device import Offer, Sighting, State

if TYPE_CHECKING:
    from sweep.graph.traits import Traits

_SHARED_MEMORY = "enable_dx12_shared_memory_allocator"


def _identify(offer: Offer, _options: Mapping[str, str]) -> Sighting:
    absent = Sighting(state=State.ABSENT, reason="QNN lists no Adreno GPU. Run on a Snapdragon.")
    return qnn.hardware(offer, "gpu", "gpu") or absent


def _hazard(traits: "Traits") -> str | None:
    if not traits.quantized_activations:
        return None
    return (
        "The graph has quantized activations, which are reported to hang the QNN GPU (gpu-004). "
        "Name a float model, in a catalog under `sources`, or try `sweep run --force`."
    )


QNN_GPU = qnn.target(
    name="qnn_gpu",
    device="gpu",
    finding_prefix="gpu",
    how_to_get=f"{qnn.INSTALL}, on a Snapdragon.",
    identify=_identify,
    known_options={"disable_file_mapped_weights": qnn.SWITCH, _SHARED_MEMORY: qnn.SWITCH},
    load_time_options=("disable_file_mapped_weights", _SHARED_MEMORY),
    futile=(qnn.needs_binding(_SHARED_MEMORY),),
    shared_memory_option=_SHARED_MEMORY,
    optimize_defaults=("highdimRTR_lowdimRTR", "transpose_to_reshape", "gemm_transpose_fusion"),
    hazard=_hazard,
)
