import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.targets import TARGETS
from sweep.transform.flags.parse import (
    combine,
    flags_from_switches,
    is_precision,
    parse_flags,
    suits,
)
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.transform.flags.settings import Settings, session_settings


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        (" Gelu-Fusion ", "gelu_fusion"),
        ("HIGHDIMRTR-LOWDIMRTR", "highdimRTR_lowdimRTR"),
        ("--enable-matmul-add-fusion", "matmul_add_fusion"),
        ("--disable-constant-folding", "no_constant_folding"),
        ("No-Transpose-To-Reshape", "no_transpose_to_reshape"),
        ("bias_softmax_fusion", "bias_softmax_fusion"),
        ("opset = 021", "opset=21"),
        ("Precision=W8A16", "precision=w8a16"),
        ("opt-level=Basic", "opt_level=basic"),
        ("disable=matmultransposefusion", "disable=MatmulTransposeFusion"),
        ("clamp_constant_values=1e4", "clamp_constant_values=10000"),
        ("session.session.disable-prepacking=true", "session.disable_prepacking=1"),
        ("mlas.use_lut_gemm=1", "session.mlas.use_lut_gemm=1"),
        ("EP.htp-performance-mode=Burst", "ep.htp_performance_mode=burst"),
    ],
)
def test_spellings(text, flag):
    assert parse_flags([text]) == parse_flags([flag]) == (flag,)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["gelu_fusoin"], "Did you mean 'gelu_fusion'"),
        ([""], "Unknown flag"),
        (["gelu_fusion=1"], "takes no value"),
        (["opset"], "needs a value"),
        (["opset=3"], "from 7"),
        (["threads=0"], "from 1"),
        (["threads=²"], "whole number"),
        (["precision=int8"], "w8a8"),
        (["clamp_constant_values=nan"], "above 0"),
        (["session.disable_prepaking=1"], "session.disable_prepacking"),
        (["session.disable_prepacking=2"], "0 or 1"),
        (["ep.htp_performance_mode=brust"], "Did you mean 'burst'"),
        (["ep.vtcm_mb=lots"], "whole number"),
        (["disable=GeluFusion"], "GeluFusionL"),
        (["runtime=../up"], "sweep runtime list"),
        (["gelu_fusion", "no_gelu_fusion"], "contradict"),
        (["opset=17", "opset=21"], "contradict"),
    ],
)
def test_bad_flags_say_what_is_wrong(texts, message):
    with pytest.raises(SweepError, match=message):
        parse_flags(texts)


@given(st.text() | st.builds("{}={}".format, st.sampled_from(["opset", "ep.vtcm_mb"]), st.text()))
def test_any_text_is_a_flag_or_a_clear_error(text):
    try:
        flags = parse_flags([text])
    except SweepError:
        return
    assert parse_flags(flags) == flags


ORDERED = ("opset=21", "gelu_fusion", "transpose_to_reshape", "precision=fp16", "threads=2")


@given(st.permutations(ORDERED))
def test_flags_have_one_order(shuffled):
    assert parse_flags([*shuffled, shuffled[0]]) == ORDERED


def test_a_later_list_wins_a_conflict():
    earlier = ("gelu_fusion", "precision=w8a16", "disable=ConvBNFusion")
    later = ("no_gelu_fusion", "precision=fp16", "disable=ConvAddFusion")
    assert combine(earlier, later) == (*later, "disable=ConvBNFusion")
    assert [flag for flag in later if is_precision(flag)] == ["precision=fp16"]


def test_provider_options_belong_to_their_targets():
    burst = "ep.htp_performance_mode=burst"
    assert [name for name, target in TARGETS.items() if suits(burst, target)] == ["qnn_npu"]
    assert suits("gelu_fusion", TARGETS["cpu"])
    with pytest.raises(SweepError, match="Unknown cpu option"):
        parse_flags([burst], TARGETS["cpu"])


def test_only_switches_may_be_left_over():
    assert flags_from_switches(["--Enable-Gelu-Fusion"]) == ("gelu_fusion",)
    with pytest.raises(SweepError, match="Unexpected option '--chek'"):
        flags_from_switches(["--chek"])


def test_session_settings():
    assert session_settings(GRAPH_FLAGS) == Settings()
    flags = ["no_gelu_fusion", "disable=ConvBNFusion", "threads=2", "opt_level=basic", "runtime=x"]
    flags += ["session.mlas.use_lut_gemm=1", "session.intra_op.allow_spinning=0", "ep.vtcm_mb=8"]
    assert session_settings(parse_flags(flags)) == Settings(
        opt_level="basic",
        threads=2,
        disabled=("ConvBNFusion", "GeluFusionL1", "GeluFusionL2"),
        config={"session.intra_op.allow_spinning": "0", "mlas.use_lut_gemm": "1"},
        provider_options={"vtcm_mb": "8"},
        runtime="x",
    )


def test_parsing_imports_nothing_heavy():
    modules = "sweep.transform.flags.parse, sweep.transform.flags.settings"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"onnx", "onnxruntime", "onnx_ir"}.isdisjoint(loaded)
