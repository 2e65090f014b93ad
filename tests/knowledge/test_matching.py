import pytest

from sweep.knowledge.matching import decide
from sweep.knowledge.records import Binding
from tests.knowledge.made import NEW_RUNTIME, ask, finding
from tests.results.sample import DEVICE, EMULATOR, NO_OPT, cell

OWN = {"fingerprint": "graph-of-net"}
BOUND = Binding(device=DEVICE.name, versions=DEVICE.versions, dims={}, content="weights-1")
RTR = ("highdimRTR_lowdimRTR",)


@pytest.mark.parametrize(
    ("status", "action", "skips"),
    [
        ("reported", "skip", True),
        ("reported", "none", False),
        ("observed", "skip", False),
        ("confirmed", "skip", True),
        ("stale", "skip", False),
        ("refuted", "skip", False),
    ],
)
def test_what_prunes(status, action, skips):
    decision = decide([finding(status=status, action=action)], cell(), NO_OPT)
    assert decision.skip is skips
    assert decision.retest is (status == "stale")
    assert decision.lifts_analyzer is (status == "refuted")


def test_a_finding_matches_a_hypothesis_with_all_its_flags():
    both = [finding(flags=["opset=21", "gelu_fusion"])]
    assert decide(both, cell(), ("opset=21", "gelu_fusion", "threads=1")).skip
    assert not decide(both, cell(), ("opset=21",)).skip


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [(OWN, {"tag": "t"}), ({"tag": "t"}, {"architecture": "cnn"}), ({"architecture": "cnn"}, {})],
)
def test_the_narrowest_decides(narrow, wide):
    place = cell(tags=("t",))
    lifted = [finding(scope=wide), finding(scope=narrow, status="refuted")]
    assert not decide(lifted, place, NO_OPT).skip
    kept = [finding(scope=wide, status="refuted"), finding(scope=narrow)]
    assert decide(kept, place, NO_OPT).skip


def test_a_gain_from_one_flag_does_not_excuse_a_hang_from_another():
    gain = finding(scope=OWN, flags=["opset=21"], effect="faster", action="try_first")
    assert decide([gain, finding(effect="hangs")], cell(), ("opset=21", *NO_OPT)).skip


@pytest.mark.parametrize("effect", ["slower", "faster"])
def test_what_was_merely_observed_lifts_no_wider_skip(effect):
    wide = finding(status="reported")
    seen = finding(scope=OWN, bound_to=BOUND, effect=effect, status="observed")
    decision = decide([wide, seen], cell(), NO_OPT)
    assert (decision.skip, decision.finding) == (True, wide)


def test_a_gain_from_weights_that_saturate_elsewhere_is_not_tried_unasked():
    gain = {"effect": "faster", "action": "try_first", "status": "confirmed"}
    assert finding(flags=["precision=w8a8"], **gain).promises
    assert not finding(flags=["precision=w8a8", "quant.reduce_range=0"], **gain).promises


def test_a_refuted_gain_lifts_nothing():
    gain = finding(scope=OWN, effect="faster", action="try_first", status="refuted")
    assert decide([gain, finding()], cell(), NO_OPT).skip


@pytest.mark.parametrize("status", ["refuted", "stale"])
def test_the_analyzer_is_overruled_only_about_its_own_flag(status):
    decision = decide([finding(status=status)], cell(), (*RTR, *NO_OPT), risky=RTR)
    assert not decision.lifts_analyzer and not decision.retest


@pytest.mark.parametrize(
    "other",
    [
        {"fingerprint": "another"},
        {"baseline_flags": ("precision=fp16",)},
        {"dims": {"batch": 8}},
        {"content": "weights-2"},
        {"device": DEVICE.replace(name="Chip 2")},
        {"device": EMULATOR},
        {"device": None},
    ],
)
def test_a_measured_finding_says_nothing_elsewhere(other):
    measured = [finding(status="confirmed", scope=OWN, bound_to=BOUND)]
    assert decide(measured, cell(), NO_OPT).skip
    assert decide(measured, cell(**other), NO_OPT).finding is None


def test_a_new_runtime_makes_it_stale_on_the_fly():
    measured = [finding(status="confirmed", scope=OWN, bound_to=BOUND)]
    decision = decide(measured, cell(device=NEW_RUNTIME), NO_OPT)
    assert (decision.skip, decision.retest, decision.finding.status) == (False, True, "stale")


def test_the_packaged_findings_tell_mobilevit_from_dinov2(space):
    hybrid = cell(target="qnn_npu", architecture="hybrid", tags=("highdimRTR_risky",))
    assert ask(space, hybrid, RTR).reason.startswith("npu-010 (reported, not reproduced here)")
    assert ask(space, cell(target="qnn_npu", architecture="transformer"), RTR).try_first
