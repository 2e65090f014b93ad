"""The Adreno GPU through QNN's GPU back end. It has no emulator."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sweep.targets import qnn
from sweep.targets.device import Offer, Sighting, State
from sweep.targets.target import Target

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


QNN_GPU = Target(
    name="qnn_gpu",
    ep="qnn",
    provider=qnn.PROVIDER,
    device="gpu",
    finding_prefix="gpu",
    how_to_get=f"{qnn.INSTALL}, on a Snapdragon.",
    identify=_identify,
    plugin_package=qnn.PACKAGE,
    wheels=qnn.WHEELS,
    nuget_packages=qnn.NUGET_PACKAGES,
    takes_ep_library=True,
    runtimes=("default", "winml"),
    known_options={"disable_file_mapped_weights": qnn.SWITCH, _SHARED_MEMORY: qnn.SWITCH},
    load_time_options=("disable_file_mapped_weights", _SHARED_MEMORY),
    futile=(qnn.needs_binding(_SHARED_MEMORY),),
    shared_memory_option=_SHARED_MEMORY,
    context_rescue=qnn.NO_MAPPING,
    optimize_defaults=("highdimRTR_lowdimRTR", "transpose_to_reshape", "gemm_transpose_fusion"),
    default_hypotheses={"h_opset21": ("opset=21",)},
    refuses=qnn.REFUSES,
    bakes_fusions=True,
    needs_static_shapes=True,
    caches_context=True,
    tolerance=0.02,
    inexact=True,
    hazard=_hazard,
    tracer=qnn.TRACER,
)
