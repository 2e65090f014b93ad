"""A GPU through the WebGPU plug-in, which drives Direct3D 12, Vulkan or Metal."""

import os
from collections.abc import Mapping

from sweep.device import system
from sweep.targets.device import Offer, Sighting, State
from sweep.targets.target import Arithmetic, Target

_ALLOW_SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
# AMD, Apple, Arm, Intel, NVIDIA, and Qualcomm on PCI and on ACPI. Behind the display adapter
# of a virtual machine or a server, it is the processor that computes.
_GPU_VENDORS = (0x1002, 0x106B, 0x13B5, 0x8086, 0x10DE, 0x5143, 0x4D4F4351)


def _identify(offer: Offer, _options: Mapping[str, str]) -> Sighting:
    if not offer.adapters:
        return Sighting(
            state=State.ABSENT,
            reason="WebGPU finds no GPU. Update its driver. For a preflight, install a software "
            f"Vulkan driver such as Mesa's lavapipe, and set {_ALLOW_SOFTWARE}=1.",
        )
    gpus = [a for a in offer.adapters if a.kind == "gpu" and a.vendor_id in _GPU_VENDORS]
    if not gpus or system.is_wine() or os.environ.get(_ALLOW_SOFTWARE) == "1":
        return Sighting(
            state=State.EMULATED,
            name="WebGPU on a software adapter",
            reason=f"A software adapter: no latency. Run on a real GPU, without {_ALLOW_SOFTWARE}.",
        )
    # The plug-in chooses among several GPUs by itself, and does not tell which it took.
    names = sorted({a.metadata.get("Description", f"GPU {a.vendor_id:#06x}") for a in gpus})
    drivers = system.drivers("gpu")
    return Sighting(
        state=State.REAL,
        name=" or ".join(names),
        driver=", ".join(drivers[name] for name in names if name in drivers),
        adapter=offer.adapters.index(gpus[0]),
    )


WEBGPU = Target(
    name="webgpu",
    ep="webgpu",
    provider="WebGpuExecutionProvider",
    device="gpu",
    finding_prefix="webgpu",
    how_to_get="Install the plug-in with `pip install onnxruntime-ep-webgpu`.",
    identify=_identify,
    wheels=("onnxruntime", "onnxruntime-ep-webgpu"),
    nuget_packages=("Microsoft.ML.OnnxRuntime", "Microsoft.ML.OnnxRuntime.EP.WebGpu"),
    plugin_package="onnxruntime_ep_webgpu",
    extra=True,
    default_options={"preferredLayout": "NHWC", "validationMode": "basic", "enableInt64": "0"},
    known_options={
        "preferredLayout": ("NHWC", "NCHW"),
        "validationMode": ("basic", "disabled"),
        "enableInt64": ("0", "1"),
    },
    optimize_defaults=("transpose_to_reshape", "gemm_transpose_fusion"),
    default_hypotheses={"h_nchw": ("ep.preferredLayout=NCHW",)},
    arithmetic=Arithmetic(("fp16", "w4")),
    tolerance=2e-3,
)
