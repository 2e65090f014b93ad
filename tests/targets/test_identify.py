"""What hardware that is not here would be read as, from the device lists of its providers."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

from sweep.device import system
from sweep.targets import TARGETS, detect, targets_for
from sweep.targets.device import Adapter, Offer, processor_here
from tests.lab import rig


def offer(*adapters):
    providers, plugin = ("DmlExecutionProvider",), {"provider": "2.7.0"}
    return Offer(onnxruntime="1", providers=providers, plugin=plugin, adapters=adapters)


def gpu(index, vendor, rank):
    return Adapter(
        kind="gpu",
        vendor_id=vendor,
        metadata={"device_id": str(index), "DxgiHighPerformanceIndex": str(rank)},
    )


def test_only_a_listed_npu_is_real():
    cpu, npu, adreno = (Adapter(kind=kind) for kind in ("cpu", "npu", "gpu"))
    real = TARGETS["qnn_npu"].identify(offer(cpu, adreno, npu), {})
    assert (real.state, real.adapter, real.options) == ("real", 2, {"backend_type": "htp"})
    assert TARGETS["qnn_npu"].identify(offer(cpu), {}).state == "emulated"
    virtual = Adapter(kind="npu", metadata={"is_virtual": "1"})
    assert TARGETS["qnn_npu"].identify(offer(virtual), {}).state == "emulated"
    on_arm = offer(cpu).replace(python_build="3.12 [MSC v.1938 64 bit (ARM64)]")
    assert TARGETS["qnn_npu"].identify(on_arm, {}).state == "absent"
    assert TARGETS["qnn_npu"].identify(offer(adreno), {}).state == "absent"
    assert TARGETS["qnn_gpu"].identify(offer(cpu, adreno), {}).adapter == 1
    assert TARGETS["qnn_gpu"].identify(offer(cpu, npu), {}).state == "absent"


@pytest.mark.parametrize(
    ("wanted", "state", "chosen"),
    [(None, "real", "2"), ("1", "real", "1"), ("0", "emulated", "0"), ("7", "absent", None)],
)
def test_directml_takes_the_fastest_hardware_adapter(monkeypatch, wanted, state, chosen):
    monkeypatch.setattr(system, "is_wine", lambda: False)
    adapters = offer(gpu(0, 0x1414, 0), gpu(1, 0x8086, 2), gpu(2, 0x10DE, 1))
    seen = TARGETS["dml_gpu"].identify(adapters, {"device_id": wanted} if wanted else {})
    assert (seen.state, seen.options.get("device_id")) == (state, chosen)


def test_an_x64_python_on_arm64_windows_is_emulated_even_for_the_cpu(monkeypatch):
    monkeypatch.setattr(system, "is_arm64_windows", lambda: True)
    built = Offer(onnxruntime="1", python_build="3.11.9 [MSC v.1938 64 bit (AMD64)]")
    monkeypatch.setattr(detect, "ask_runtime", lambda *_: built)
    device = detect.detect(TARGETS["cpu"]).device
    assert device.state == "emulated"
    assert "arm64" in device.reason
    built = built.replace(python_build="3.11.9 [MSC v.1938 64 bit (ARM64)]")
    assert detect.detect(TARGETS["cpu"]).device.state == "real"


def test_a_listed_device_that_does_not_start_is_absent(monkeypatch):
    rig.require("qnn_npu", "emulated")
    listed = offer(Adapter(kind="gpu"))  # The real plug-in then fails to start its GPU back end.
    monkeypatch.setattr(detect, "ask_runtime", lambda *_: listed)
    device = detect.detect(TARGETS["qnn_gpu"]).device
    assert device.state == "absent"
    assert "does not start" in device.reason


def test_an_npu_that_takes_only_quantized_nodes_starts():
    rig.require("qnn_npu", "emulated")
    older = (("backend_type", "htp"), ("soc_model", "37"))  # The 8cx Gen 3.
    assert detect._start_problem(replace(detect.detect(TARGETS["qnn_npu"]), options=older)) is None


def test_winml_spellings():
    assert [t.name for t in targets_for("QNNExecutionProvider", "NPU")] == ["qnn_npu"]
    assert [t.name for t in targets_for(None, "gpu")] == ["qnn_gpu", "dml_gpu"]
    assert [t.name for t in targets_for("DirectML", None)] == ["dml_gpu"]


def test_a_worker_for_another_processor_is_a_preflight_with_its_own_defaults(monkeypatch, tmp_path):
    other = "x86" if processor_here() == "arm" else "arm"
    build = {"arm": "3.11.2 [GCC 12.2.0]aarch64", "x86": "3.11.2 [GCC 12.2.0]x86_64"}[other]
    built = Offer(onnxruntime="1", python_build=build, processor_features=["ITS_OWN"])
    monkeypatch.setattr(detect, "ask_runtime", lambda *_: built)
    model = rig.dense(tmp_path / "net.onnx", width=64)
    results = rig.run(tmp_path, model, flags=["precision=w8a8"], threshold=0.03)

    assert (results.cells[0].device.state, results.cells[0].device.processor) == ("emulated", other)
    assert {(trial.status, trial.verdict) for trial in results.trials} == {("estimated", None)}
    best = results.champions[-1]
    assert f"quant.reduce_range={other == 'x86':d}" in best.flags
    shipped = tmp_path / "results" / results.run.id / best.path
    weights = (onnx.numpy_helper.to_array(t) for t in onnx.load(shipped).graph.initializer)
    steps = next(each for each in weights if each.shape == (64, 64)).astype(int)
    assert (np.abs(steps[::2] + steps[1::2]).max() <= 128) == (other == "x86")
    assert "ITS_OWN" in (shipped.parents[1] / "settings.json").read_text(encoding="utf-8")
