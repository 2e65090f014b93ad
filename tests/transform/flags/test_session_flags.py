"""Run options, raw keys, the chip, and the flags that cannot help."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.lab.order import make_order
from sweep.lab.request import Request
from sweep.study.strategies.changes import Processor, registry_changes
from sweep.study.strategies.space import acting
from sweep.targets import TARGETS
from sweep.targets.detect import Connection
from sweep.targets.device import Device
from sweep.targets.qnn_npu import chip_flag
from sweep.transform.flags import futile
from sweep.transform.flags.parse import parse_flags, suits
from sweep.transform.flags.settings import session_settings


def on(target, name="Snapdragon X Elite npu", state="real"):
    return Connection(TARGETS[target], Device(state=state, name=name))


def searched(connection, operators=("Conv",), flags=()):
    setup = SimpleNamespace(
        components={},
        target=connection.target,
        connection=connection,
        preflight=False,
        baseline_flags=flags,
    )
    changes = registry_changes(connection.target, set(operators), Processor(12, "arm"))
    return {change[0] for change in changes if acting(setup, change)}


@pytest.mark.parametrize(
    ("text", "flag", "targets"),
    [
        ("Run.qnn.htp-perf-mode=Burst", "run.qnn.htp_perf_mode=burst", {"qnn_npu"}),
        ("run.qnn.rpc_control_latency=010", "run.qnn.rpc_control_latency=10", {"qnn_npu"}),
        ("ep.dml.disable_graph_fusion=on", "session.ep.dml.disable_graph_fusion=1", {"dml_gpu"}),
        ("io_binding=Shared", "io_binding=shared", {"qnn_npu", "qnn_gpu"}),
        ("RAW.Run.My_Key=A b=c", "raw.run.My_Key=A b=c", set(TARGETS)),
    ],
)
def test_a_flag_has_one_spelling_and_its_targets(text, flag, targets):
    assert parse_flags([text]) == parse_flags([flag]) == (flag,)
    assert {name for name, target in TARGETS.items() if suits(flag, target)} == targets


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["run.qnn.perf_mode=burst"], "qnn.htp_perf_mode.*raw"),
        (["raw.key=1"], "raw.ep.KEY"),
        (["raw.ep.key=a\nb"], "one line"),
        (["raw.ep.backend_type=cpu"], "sweep itself decides"),
        (["raw.session.ep.qnnexecutionprovider.backend_path=x"], "sweep itself decides"),
        (["raw.run.disable_synchronize_execution_providers=1"], "sweep itself decides"),
        (["raw.ep.vtcm_mb=2", "ep.vtcm_mb=4"], "contradict"),
        (["raw.session.session.disable_prepacking=0", "session.disable_prepacking=1"], "contra"),
    ],
)
def test_bad_keys_say_what_is_wrong(texts, message):
    with pytest.raises(SweepError, match=message):
        parse_flags(texts)


@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_a_raw_value_arrives_as_written(value):
    found = session_settings(parse_flags(f"raw.{k}.a.B={value}" for k in ("ep", "session", "run")))
    assert found.provider_options == found.config == found.run_options == {"a.B": value}


def test_a_chip_is_named_or_numbered():
    chips = "x-elite", "X2 Elite", " 43"
    assert [chip_flag(chip) for chip in chips] == [f"ep.soc_model={n}" for n in (60, 88, 43)]
    with pytest.raises(SweepError, match="x2-elite"):
        chip_flag("x3")


def test_the_search_tries_only_what_can_help_on_this_chip():
    modes = {f"ep.htp_graph_finalization_optimization_mode={mode}" for mode in "012"}
    usual = {"opt_level=basic", "opset=21", "ep.offload_graph_io_quantization=0", *modes}
    assert searched(on("qnn_npu", state="emulated")) == usual
    assert searched(on("qnn_npu")) == usual
    assert searched(on("qnn_npu"), ["LSTM"]) - usual == {"ep.enable_htp_monolithic_lstm=1"}
    assert searched(on("qnn_npu", "Snapdragon X2 Elite")) == usual | {"ep.extended_udma=1"}
    assert "ep.extended_udma=1" in searched(on("qnn_npu"), flags=["ep.soc_model=88"])
    assert "session.ep.dml.enable_cpu_sync_spinning=1" in searched(on("dml_gpu"))
    assert not any("dml" in flag or "shared" in flag for flag in searched(on("cpu")))


@pytest.mark.parametrize(
    ("windows", "x86", "idle"),
    [(True, False, {0, 1}), (True, True, {0}), (False, True, {0}), (False, False, {1})],
)
def test_kernels_of_another_platform_cannot_help(monkeypatch, windows, x86, idle):
    flags = "session.mlas.enable_gemm_fastmath_arm64_bfloat16=1", "session.x64quantprecision=1"
    monkeypatch.setattr(futile.system, "IS_WINDOWS", windows)
    worker = Connection(TARGETS["cpu"], Device(state="real", processor="x86" if x86 else "arm"))
    assert set(futile.futile_flags(flags, worker)) == {flags[index] for index in idle}


@pytest.mark.parametrize("catalog", ["qnn", "dml", "cpu", "demo"])
def test_no_packaged_hypothesis_is_futile(catalog, space):
    for task in make_order(Request("run", catalog, workspace=space)).tasks:
        tables = task.hypotheses or {}, TARGETS[task.target].default_hypotheses
        for flags in (flags for table in tables for flags in table.values()):
            assert not futile.futile_flags(flags, on(task.target))
