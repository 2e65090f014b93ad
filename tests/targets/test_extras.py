"""The targets that an extra or another package brings."""

import json
import os
import subprocess
import sys

import pytest

import sweep.targets
from sweep.device import system
from sweep.device.runtimes import DEFAULT
from sweep.lab.order import make_order
from sweep.lab.request import Request
from sweep.targets import TARGETS, detect, targets_for
from sweep.targets.device import Adapter, Offer
from sweep.workspace import Workspace

USUAL = ["qnn_npu", "qnn_gpu", "dml_gpu", "cpu"]
SOFTWARE = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"


def seen(target, *adapters):
    return TARGETS[target].identify(Offer(onnxruntime="1", adapters=adapters), {})


@pytest.mark.parametrize("installed, more", [("", []), ("onnxruntime_ep_webgpu", ["webgpu"])])
def test_an_extra_is_tried_unasked_only_once_installed(tmp_path, monkeypatch, installed, more):
    monkeypatch.setattr(sweep.targets, "find_spec", lambda name: name == installed)
    order = make_order(Request(models=["zoo:resnet-18"], workspace=Workspace(tmp_path)))
    assert [task.target for task in order.tasks] == USUAL + more
    assert [target.name for target in targets_for(None, "gpu")] == ["qnn_gpu", "dml_gpu", *more]
    assert [target.name for target in targets_for("OpenVINO", "npu")] == ["openvino_npu"]


def test_webgpu_is_real_only_on_a_gpu_makers_adapter(monkeypatch):
    monkeypatch.delenv(SOFTWARE, raising=False)
    monkeypatch.setattr(system, "is_wine", lambda: False)
    virtual = Adapter(kind="gpu", vendor_id=0x1414)
    adreno = Adapter(kind="gpu", vendor_id=0x4D4F4351, metadata={"Description": "Adreno"})
    real = seen("webgpu", virtual, adreno)
    assert (real.state, real.name, real.adapter) == ("real", "Adreno", 1)
    assert seen("webgpu").state == "absent"
    assert seen("webgpu", virtual).state == "emulated"
    assert seen("webgpu", Adapter(kind="cpu", vendor_id=0x8086)).state == "emulated"
    monkeypatch.setenv(SOFTWARE, "1")
    assert seen("webgpu", adreno).state == "emulated"


def test_openvino_takes_the_device_of_its_kind():
    listed = [Adapter(kind=n[:3].lower(), metadata={"ov_device": n}) for n in ("CPU", "GPU.1")]
    found = [seen(f"openvino_{kind}", *listed) for kind in ("cpu", "gpu", "npu")]
    assert [(s.state, s.adapter) for s in found] == [("real", 0), ("real", 1), ("absent", 0)]


def test_another_build_of_qnn_does_not_stand_in_for_other_plug_ins():
    runtime = DEFAULT.replace(ep_library="qnn.dll")
    assert detect._plugin(TARGETS["qnn_npu"], runtime) == "qnn.dll"
    assert detect._plugin(TARGETS["webgpu"], runtime) == "package:onnxruntime_ep_webgpu"


def test_a_package_adds_targets_and_its_broken_ones_are_named(tmp_path):
    (tmp_path / "acme.py").write_text(
        "from dataclasses import replace\n"
        "from sweep.targets import CPU\n"
        "GOOD = replace(CPU, name='good')\n"
        "MOODY = replace(CPU, name='moody', identify=lambda *_: 1 / 0)\n"
    )
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    entries = ["good=acme:GOOD", "moody=acme:MOODY", "gone=nowhere:X", "cpu=acme:GOOD", "odd=acme"]
    (info / "entry_points.txt").write_text("\n".join(["[sweep.targets]", *entries]))
    program = (
        "import acme, json; from sweep.targets import installed_targets as t, detect\n"
        "states = [detect.detect(t()[name]).device.state for name in ('good', 'moody', 'cpu')]\n"
        "print(json.dumps([list(t())[-2:], states]))"
    )
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout) == [["good", "moody"], ["real", "absent", "real"]]
    warnings = done.stderr.splitlines()
    assert [line.split("'")[1] for line in warnings] == ["cpu", "gone", "odd"]
    assert all(line.endswith("the package acme.") for line in warnings)
