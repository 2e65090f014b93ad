from sweep.knowledge.records import Finding
from sweep.results.records import Cell
from sweep.study.strategies.changes import Processor, by_time, registry_changes, wins_on_others
from sweep.targets import CPU, TARGETS
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.registry import SETTINGS_TO_TRY


def flags_of(target, operators, processor):
    return [flag for (flag,) in registry_changes(target, operators, processor)]


def test_every_change_is_a_flag_in_its_one_spelling():
    assert all(parse_flags([change.flag]) == (change.flag,) for change in SETTINGS_TO_TRY)
    for target in TARGETS.values():
        for flag in flags_of(target, {"Erf", "Cast", "LSTM"}, Processor(12, "arm")):
            assert parse_flags([flag], target) == (flag,)


def test_changes_suit_the_graph_the_processor_and_the_target():
    snapdragon = flags_of(CPU, {"MatMul", "Erf"}, Processor(12, "arm"))
    assert {"threads=8", "session.mlas.disable_kleidiai=1", "gelu_approximation"} <= {*snapdragon}
    small = flags_of(CPU, {"Conv"}, Processor(1, "x86"))
    assert not any(word in flag for flag in small for word in ("threads", "kleidi", "gelu", "qdq"))
    npu = flags_of(TARGETS["qnn_npu"], {"Conv"}, Processor(12, "arm"))
    assert "ep.htp_graph_finalization_optimization_mode=2" in npu
    assert not any(word in flag for flag in npu for word in ("threads", "performance", "mode=3"))


def test_changes_go_by_where_the_time_goes():
    changes = [("no_skip_layer_norm_fusion",), ("threads=1",), ("no_nchwc_transformer",)]
    assert by_time(changes, {"FusedConv": 0.95, "SkipLayerNormalization": 0.05}) == changes[::-1]
    assert by_time(changes, {}) == changes


def test_a_finding_cannot_make_a_search_pass_an_unchecked_key():
    def win(name, *flags):
        claim = {"status": "reported", "effect": "faster", "action": "try_first", "scope": {}}
        return Finding(id=name, flags=flags, **claim)

    findings = [win("a", "raw.ep.op_packages=other.dll"), win("b", "threads=1")]
    assert wins_on_others(findings, Cell(model="m", target="cpu")) == [("threads=1",)]
