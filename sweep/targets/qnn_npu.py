"""The Hexagon NPU through QNN's HTP back end, or its compiler and emulator where there is none."""

import csv
from collections.abc import Mapping
from pathlib import Path

from sweep.targets import qnn
from sweep.targets.device import Adapter, Offer, Sighting, State
from sweep.targets.target import Arithmetic, CycleEstimator, Target

_X_ELITE = "60"
_ESTIMATING_SOC = "52"  # The compiler writes no estimate for the X Elite.
_CYCLES_ROW = "Simulated (Accelerator exec cycles)"
_PERFORMANCE_MODES = (
    "burst",
    "sustained_high_performance",
    "high_performance",
    "balanced",
    "low_balanced",
    "default",
    "high_power_saver",
    "power_saver",
    "low_power_saver",
    "extreme_power_saver",
)


def _identify(offer: Offer, _options: Mapping[str, str]) -> Sighting:
    if found := qnn.hardware(offer, "npu", "htp"):
        return found
    emulators = [i for i, adapter in enumerate(offer.adapters) if _emulates(adapter)]
    if not emulators or offer.is_arm64:  # The emulator exists for x86-64 alone.
        return Sighting(state=State.ABSENT, reason="QNN lists no NPU. Update the NPU's driver.")
    return Sighting(
        state=State.EMULATED,
        name="HTP emulator (Snapdragon X Elite)",
        reason="No NPU here: the real compiler and an emulator give placement and outputs, "
        "but no latency. Run on a Snapdragon to time it.",
        adapter=emulators[0],
        options={"backend_type": "htp", "soc_model": _X_ELITE},
    )


def _emulates(adapter: Adapter) -> bool:
    return adapter.kind == "cpu" or qnn.is_virtual(adapter)


def _estimate_options(file: Path) -> dict[str, str]:
    return {
        "soc_model": _ESTIMATING_SOC,
        "profiling_level": "basic",
        "profiling_file_path": str(file),
    }


def _read_cycles(file: Path) -> int | None:
    if not file.is_file():
        return None
    with file.open(encoding="utf-8", errors="replace", newline="") as lines:
        cycles = [int(row[2]) for row in csv.reader(lines) if row[-1:] == [_CYCLES_ROW]]
    # Every partition but the last is written twice.
    return sum(cycles[::2]) or None


QNN_NPU = Target(
    name="qnn_npu",
    ep="qnn",
    provider=qnn.PROVIDER,
    device="npu",
    finding_prefix="npu",
    how_to_get=f"{qnn.INSTALL}.",
    identify=_identify,
    plugin_package=qnn.PACKAGE,
    takes_ep_library=True,
    runtimes=("default", "winml"),
    default_options={
        "htp_performance_mode": "burst",
        "htp_graph_finalization_optimization_mode": "3",
    },
    known_options={
        "htp_performance_mode": _PERFORMANCE_MODES,
        "htp_graph_finalization_optimization_mode": ("0", "1", "2", "3"),
        "vtcm_mb": None,
        "enable_htp_fp16_precision": qnn.SWITCH,
        "enable_htp_spill_fill_buffer": qnn.SWITCH,
        "enable_block_quant_weight_optimization": qnn.SWITCH,
        "extended_udma": qnn.SWITCH,
        "offload_graph_io_quantization": qnn.SWITCH,
        "qnn_context_priority": qnn.PRIORITIES,
        "rpc_control_latency": None,
    },
    device_wide_options=("htp_performance_mode", "rpc_control_latency"),
    load_time_options=("htp_performance_mode", "rpc_control_latency", "qnn_context_priority"),
    optimize_defaults=("highdimRTR_lowdimRTR", "gemm_transpose_fusion"),
    default_hypotheses={
        "h_opset21": ("opset=21",),
        "h_sustained": ("ep.htp_performance_mode=sustained_high_performance",),
    },
    arithmetic=Arithmetic(("w8a8", "w8a16"), whole_graph=True),
    bakes_fusions=True,
    needs_static_shapes=True,
    caches_context=True,
    tolerance=0.02,
    inexact=True,
    recovery_s=60.0,
    tracer=qnn.TRACER,
    cycles=CycleEstimator(_estimate_options, _read_cycles),
)
