"""A DirectX 12 GPU through DirectML."""

from collections.abc import Mapping

from sweep.device import system
from sweep.targets.device import Adapter, Offer, Sighting, State
from sweep.targets.target import Futile, Target

_PROVIDER = "DmlExecutionProvider"
_HOW_TO_GET = "On Windows, run `sweep runtime add dml`."
_MICROSOFT = 0x1414  # The vendor of the software adapters.


def _preference(adapter: Adapter) -> tuple[bool, int]:
    rank = adapter.metadata.get("DxgiHighPerformanceIndex", "99")
    return adapter.vendor_id == _MICROSOFT, int(rank)


def _identify(offer: Offer, options: Mapping[str, str]) -> Sighting:
    if _PROVIDER not in offer.providers:
        return Sighting(state=State.ABSENT, reason=f"No runtime has DirectML. {_HOW_TO_GET}")
    wanted = options.get("device_id")
    adapters = [
        adapter
        for adapter in offer.adapters
        if adapter.kind == "gpu" and wanted in (None, adapter.metadata.get("device_id"))
    ]
    if not adapters:
        which = f"adapter {wanted}. Change ep.device_id" if wanted else "GPU. Update its driver"
        return Sighting(state=State.ABSENT, reason=f"DirectML finds no {which}.")
    adapter = min(adapters, key=_preference)
    name = adapter.metadata.get("Description", "GPU")
    software = adapter.vendor_id == _MICROSOFT or system.is_wine()
    return Sighting(
        state=State.EMULATED if software else State.REAL,
        name=name,
        reason="A software adapter, or Wine: no latency. Run on a real GPU." if software else None,
        driver=system.drivers("gpu").get(name, ""),
        # Left to choose by itself, DirectML can fall to the CPU without a word.
        options={"device_id": adapter.metadata.get("device_id", "0")},
    )


DML_GPU = Target(
    name="dml_gpu",
    ep="dml",
    provider=_PROVIDER,
    device="gpu",
    finding_prefix="dml",
    how_to_get=_HOW_TO_GET,
    wheels=("onnxruntime-directml",),
    nuget_packages=("Microsoft.ML.OnnxRuntime.DirectML",),
    identify=_identify,
    runtimes=("dml", "default", "winml"),
    known_options={"device_id": None, "disable_metacommands": ("true", "false")},
    unsearched_options=("disable_metacommands=false",),
    futile=(
        Futile(("mem_pattern",), "ONNX Runtime turns memory patterns off for DirectML"),
        Futile(
            ("session.ep.dml.enable_graph_capture",),
            "it needs inputs and outputs that stay on the GPU, and sweep binds the host's memory",
        ),
        Futile(
            ("session.ep.dml.enable_graph_serialization",),
            "it writes the compiled graphs to files, for debugging",
        ),
    ),
    optimize_defaults=("transpose_to_reshape", "gemm_transpose_fusion"),
    default_hypotheses={"h_no_opt": ("opt_level=disable",), "h_pin_shapes": ("pin_shapes=1",)},
    mem_pattern=False,
    tolerance=2e-3,
)
