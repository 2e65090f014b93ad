"""What the two targets of Qualcomm's plug-in share."""

import csv
import json
from functools import partial
from pathlib import Path

from sweep.device import system
from sweep.targets.device import Adapter, Offer, Sighting, State
from sweep.targets.target import Futile, Target, Tracer

PROVIDER = "QNNExecutionProvider"
INSTALL = "Install the plug-in with `pip install onnxruntime-qnn`"
_REFUSES = frozenset(
    {
        *("Attention", "BiasGelu", "DynamicQuantizeMatMul", "EmbedLayerNormalization", "FastGelu"),
        *("FusedConv", "FusedGemm", "MatMulIntegerToFloat", "SkipLayerNormalization"),
        "MultiHeadAttention",
    }
)
"""As of plug-in 2.7.0. Its Attention is ONNX's operator, not ONNX Runtime's of the same name."""
SWITCH = ("0", "1")


def hardware(offer: Offer, kind: str, backend: str) -> Sighting | None:
    """The plug-in's real `npu` or `gpu`. It lists a CPU where it would only emulate."""
    for index, adapter in enumerate(offer.adapters):
        if adapter.kind == kind and not is_virtual(adapter):
            drivers = system.drivers(kind).items()
            return Sighting(
                state=State.REAL,
                name=adapter.metadata.get("Description") or f"{system.processor_name()} {kind}",
                driver=next((version for name, version in drivers if _is_qualcomm(name)), ""),
                adapter=index,
                # Windows ML's build is reported to crash on this option, and goes by the device.
                options={"backend_type": backend} if "provider" in offer.plugin else {},
            )
    return None


def needs_binding(option: str) -> Futile:
    return Futile(
        (f"ep.{option}",),
        "only the buffers of io_binding=shared are in shared memory",
        unless=lambda flags, _device: "io_binding=shared" in flags,
    )


def is_virtual(adapter: Adapter) -> bool:
    """Some builds list an NPU on any machine, to compile for."""
    return adapter.metadata.get("is_virtual") == "1"


def _is_qualcomm(description: str) -> bool:
    return any(word in description.lower() for word in ("qualcomm", "hexagon", "adreno"))


def _refusal_options(folder: Path) -> dict[str, str]:
    return {
        "enable_framework_op_trace": "1",
        "framework_op_trace_dir": str(folder),
        # Nodes are chosen before the graph is optimized, which is most of a compile.
        "htp_graph_finalization_optimization_mode": "1",
    }


def _refusals(folder: Path) -> dict[str, str]:
    """Older builds of the plug-in write no trace."""
    files = folder.glob("*op_trace*.json")
    traces = (json.loads(file.read_text(encoding="utf-8", errors="replace")) for file in files)
    nodes = (node for trace in traces for node in trace.get("unsupported_nodes", ()))
    # It says an unknown operator twice, in sentences without a space between them.
    return {n["node_name"]: n["reason"].split(f"{n['op_type']} node `")[0] for n in nodes}


def _cycle_options(file: Path) -> dict[str, str]:
    return {"profiling_level": "detailed", "profiling_file_path": str(file)}


def _cycles(file: Path) -> list[list[tuple[str, int]]]:
    if not file.is_file():
        return []
    blocks: list[list[tuple[str, int]]] = [[]]
    with file.open(encoding="utf-8", errors="replace", newline="") as lines:
        for row in csv.DictReader(lines, restval=""):
            if row["Message"] == "NODE" and row["Time"].isdecimal():
                name = row["Event Identifier"].partition("OpId_")[0].rstrip(": ")
                blocks[-1].append((name, int(row["Time"])))
            elif row["Message"] == "EXECUTE":
                blocks.append([])
    return blocks[:-1]


target = partial(
    Target,
    ep="qnn",
    provider=PROVIDER,
    plugin_package="onnxruntime_qnn",
    wheels=("onnxruntime", "onnxruntime-qnn"),
    nuget_packages=("Microsoft.ML.OnnxRuntime", "Qualcomm.ML.OnnxRuntime.QNN"),
    takes_ep_library=True,
    runtimes=("default", "winml"),
    # On one X1, a large context loaded reliably only so.
    context_rescue={"disable_file_mapped_weights": "1"},
    default_hypotheses={"h_opset21": ("opset=21",)},
    refuses=_REFUSES,
    bakes_fusions=True,
    needs_static_shapes=True,
    caches_context=True,
    tolerance=0.02,
    inexact=True,
    tracer=Tracer(_refusal_options, _refusals, _cycle_options, _cycles),
)
