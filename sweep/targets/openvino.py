"""Intel's processors, GPUs and NPUs through the OpenVINO plug-in, which is built for x86-64."""

from collections.abc import Mapping
from functools import partial

from sweep.device import system
from sweep.targets.device import Offer, Sighting, State
from sweep.targets.target import Arithmetic, Target


def _identify(device: str, offer: Offer, _options: Mapping[str, str]) -> Sighting:
    for index, adapter in enumerate(offer.adapters):
        # Several of a kind are numbered, as in GPU.1.
        if adapter.metadata.get("ov_device", "").partition(".")[0].lower() == device:
            name = adapter.metadata.get("Description") or f"{system.processor_name()} {device}"
            driver = "" if device == "cpu" else system.drivers(device).get(name, "")
            return Sighting(state=State.REAL, name=name, driver=driver, adapter=index)
    reason = f"OpenVINO lists no {device.upper()}. It needs one of Intel's, with its driver."
    return Sighting(state=State.ABSENT, reason=reason)


def _target(device: str) -> Target:
    in_half_precision = device != "cpu"
    return Target(
        name=f"openvino_{device}",
        ep="openvino",
        provider="OpenVINOExecutionProvider",
        device=device,
        finding_prefix=f"ov{device}",
        how_to_get="Install the plug-in with `pip install onnxruntime-ep-openvino`, on x86-64.",
        identify=partial(_identify, device),
        wheels=("onnxruntime", "onnxruntime-ep-openvino"),
        nuget_packages=("Microsoft.ML.OnnxRuntime", "Intel.ML.OnnxRuntime.EP.OpenVINO"),
        plugin_package="onnxruntime_ep_openvino",
        extra=True,
        default_hypotheses={"h_no_opt": ("opt_level=disable",)},
        arithmetic=Arithmetic(("w8a8",)),
        bakes_fusions=True,
        needs_static_shapes=device == "npu",
        tolerance=0.02 if in_half_precision else 2e-3,
        inexact=in_half_precision,
    )


OPENVINO_CPU, OPENVINO_GPU, OPENVINO_NPU = map(_target, ("cpu", "gpu", "npu"))
