"""The Hexagon NPU through QNN's HTP back end, or its compiler and emulator where there is none."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sweep.errors import SweepError, spelling
from sweep.targets import qnn
from sweep.targets.device import ARM, Adapter, Device, Offer, Sighting, State
from sweep.targets.target import Arithmetic, CycleEstimator, Futile, Rates

_X_ELITE, _X2_ELITE = "60", "88"
_CHIPS = {_X_ELITE: "X Elite", _X2_ELITE: "X2 Elite"}
_SHARED_MEMORY = "enable_htp_shared_memory_allocator"
_POWER_REFUSED = "QNN could not set the power mode, so this may have run in another one."
_ESTIMATING_SOC = "52"  # The compiler writes no estimate for the X Elite.
RATES = Rates(
    float_ms=0.67, quantized_ms=1.3, quantized_at_best_ms=1.06, crossing_ms=0.3, spread=1.55
)
"""Of an X Elite. `dev.py bench estimate` fits them to its published latencies."""
_CYCLES_ROW = "Simulated (Accelerator exec cycles)"
_ONLY_SAVE_WORK = (
    *("fold_scales", "additive_masks", "skip_unread_tokens", "matmul_to_gemm"),
    *("tile_tables", "multiply_out_powers"),
)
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


def chip_flag(chip: str) -> str:
    """The flag that `--chip` stands for."""
    numbers = {spelling(name).replace(" ", "_"): number for number, name in _CHIPS.items()}
    number = numbers.get(spelling(chip).replace(" ", "_"), chip.strip())
    if not re.fullmatch(r"[1-9][0-9]{0,8}", number):
        raise SweepError(
            f"Unknown chip '{chip[:200]}'. Give x-elite, x2-elite, or QNN's soc_model number."
        )
    return f"ep.soc_model={number}"


def _identify(offer: Offer, options: Mapping[str, str]) -> Sighting:
    if found := qnn.hardware(offer, "npu", "htp"):
        return found
    emulators = [i for i, adapter in enumerate(offer.adapters) if _emulates(adapter)]
    if not emulators or offer.processor == ARM:  # The emulator exists for x86-64 alone.
        return Sighting(state=State.ABSENT, reason="QNN lists no NPU. Update the NPU's driver.")
    soc = options.get("soc_model", _X_ELITE)
    chip = f"Snapdragon {_CHIPS[soc]}" if soc in _CHIPS else f"SoC model {soc}"
    return Sighting(
        state=State.EMULATED,
        name=f"HTP emulator ({chip})",
        reason="No NPU here: the real compiler and an emulator give placement and outputs, "
        "but no latency. Run on a Snapdragon to time it.",
        adapter=emulators[0],
        options={"backend_type": "htp", "soc_model": soc},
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


def _names_new_chip(flags: Sequence[str], _device: Device) -> bool:
    named = (flag.partition("=")[2] for flag in flags if flag.startswith("ep.soc_model="))
    return any(int(number) >= int(_X2_ELITE) for number in named)


def _is_new_chip(flags: Sequence[str], device: Device) -> bool:
    return "X2" in device.name or _names_new_chip(flags, device)


_FUTILE = (
    Futile(("ep.enable_htp_fp16_precision",), "since SDK 2.35 the NPU computes all floats in fp16"),
    Futile(("ep.extended_udma=1",), "it needs HTP v81 or newer, as in the X2 Elite", _is_new_chip),
    Futile(("ep.htp_bf16_enable=1",), "it needs ep.soc_model=88 or higher", _names_new_chip),
    Futile(
        (
            "ep.htp_performance_mode=sustained_high_performance",
            "run.qnn.htp_perf_mode=sustained_high_performance",
        ),
        "it asks for the same clocks as burst, and only stops polling for the result",
    ),
    Futile(
        ("ep.htp_graph_splitting_num_prepare_threads",),
        "it needs ep.enable_htp_graph_splitting=1",
        unless=lambda flags, _device: "ep.enable_htp_graph_splitting=1" in flags,
    ),
    Futile(
        ("io_binding=shared",),
        "the emulator has no shared memory",
        unless=lambda _flags, device: device.state is State.REAL,
    ),
    qnn.needs_binding(_SHARED_MEMORY),
)

QNN_NPU = qnn.target(
    name="qnn_npu",
    device="npu",
    finding_prefix="npu",
    how_to_get=f"{qnn.INSTALL}.",
    identify=_identify,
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
        "qnn_context_priority": ("low", "normal", "normal_high", "high"),
        "rpc_control_latency": None,
        "soc_model": None,
        "disable_file_mapped_weights": qnn.SWITCH,
        "htp_bf16_enable": qnn.SWITCH,
        "enable_htp_monolithic_lstm": qnn.SWITCH,
        "enable_htp_graph_splitting": qnn.SWITCH,
        "htp_graph_splitting_num_prepare_threads": None,
        _SHARED_MEMORY: qnn.SWITCH,
    },
    device_wide_options=("htp_performance_mode", "rpc_control_latency"),
    load_time_options=(
        "htp_performance_mode",
        "rpc_control_latency",
        "qnn_context_priority",
        "disable_file_mapped_weights",
        _SHARED_MEMORY,
    ),
    unsearched_options=(
        "enable_htp_spill_fill_buffer",  # It saves memory among several contexts.
        "enable_htp_graph_splitting",  # It shortens the compile.
        "htp_bf16_enable",  # It gives range, at a cost in accuracy.
        # These two act on certain operators alone, and the last two values are the defaults.
        "enable_block_quant_weight_optimization",
        "enable_htp_monolithic_lstm",
        "extended_udma=0",
        "offload_graph_io_quantization=1",
    ),
    run_options={
        "qnn.htp_perf_mode": _PERFORMANCE_MODES,
        "qnn.htp_perf_mode_post_run": _PERFORMANCE_MODES,
        "qnn.rpc_control_latency": None,
    },
    futile=_FUTILE,
    chip_option="soc_model",
    shared_memory_option=_SHARED_MEMORY,
    restart_sign=r"SSR (detected|recovery)",
    log_notes={
        "Unable to set HTP power configurations.": _POWER_REFUSED,
        "Failed to create HTP power config id.": _POWER_REFUSED,
    },
    optimize_defaults=("highdimRTR_lowdimRTR", "gemm_transpose_fusion"),
    own_rewrites=(
        "fold_scales",
        "additive_masks",
        "expand_masks",
        "split_heads",
        "skip_unread_tokens",
        "pad_tokens",
        "matmul_to_gemm",
        "conv1d_to_gemm",
        "tile_tables",
        "multiply_out_powers",
    ),
    # `pad_tokens` splits the heads anyway, but too late for `skip_unread_tokens`.
    sure_rewrites={name: name for name in _ONLY_SAVE_WORK} | {"split_heads": "pad_tokens"},
    arithmetic=Arithmetic(("w8a16", "w4a16", "w8a8"), whole_graph=True),
    shares_weights=True,
    recovery_s=60.0,
    cycles=CycleEstimator(_estimate_options, _read_cycles, RATES),
)
