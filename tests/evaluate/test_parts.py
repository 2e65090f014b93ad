import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.device.job import Job
from sweep.evaluate.accuracy.metrics import measure
from sweep.evaluate.blame import culprits
from sweep.evaluate.cached import cached_json, key_of
from sweep.evaluate.compare import compare
from sweep.evaluate.placement import Part, summarize
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.timing.caveats import caveats
from sweep.evaluate.timing.session import Session, Timing

NAMES = [f"optimizer{index:02}" for index in range(60)]


@given(st.sets(st.sampled_from(NAMES), min_size=1, max_size=3))
def test_bisection_finds_every_optimizer_that_must_be_off(guilty):
    assert set(culprits(NAMES, guilty.issubset)) == guilty


def test_bisection_names_none_where_none_cures():
    assert culprits(NAMES, lambda _: False) == ()


@given(st.integers(1, 5000), st.floats(0.001, 1e5), st.integers(2, 40))
def test_blocks_and_batches_add_up(iterations, run_ms, extra):
    protocol = Protocol(iterations=iterations, extra_sessions=extra)
    assert sum(protocol.blocks(run_ms)) == iterations
    assert len(protocol.blocks(run_ms)) >= min(iterations, 10)
    assert sum(protocol.batches()) == extra
    assert min(protocol.batches()) >= 2


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([[3.0, 4.0]], [3.0, 4.0], math.inf),
        ([np.nan, -np.inf, 1.0], [np.nan, -np.inf, 1.0], 0),
        ([np.nan, 1.0], [1.0, 1.0], math.inf),
        ([1.0, 1.0], [np.nan, 1.0], math.inf),
        ([-3e38, 2.0], [-3e38, 1.0], 1),
        ([1e-9], [0.0], 1e-3),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25),
        (["a"], ["b"], 1),
        ([], [], 0),
    ],
)
def test_output_errors(got, want, error):
    found = compare("y", np.array(got), np.array(want))
    assert found.error == pytest.approx(error)


def test_quantizing_at_the_edges_is_no_fallback_and_inside_it_is():
    def part(on_target, *operators):
        return Part(on_target, tuple(("", operator) for operator in operators))

    edges = [
        part(False, "QuantizeLinear"),
        part(True, "Conv", "Relu"),
        part(False, "DequantizeLinear"),
    ]
    assert summarize(edges, True, 1, 1).fallback_ops == {}
    split = summarize([*edges, part(False, "Erf"), *edges], True, 1, 1)
    assert (split.partitions, split.on_target) == (2, 4)
    assert split.fallback_ops == {"DequantizeLinear": 1, "Erf": 1, "QuantizeLinear": 1}


STEADY = np.random.default_rng(0).lognormal(0, 0.03, 500)


@pytest.mark.parametrize(
    ("samples", "load", "said"),
    [
        (STEADY, 0.02, []),
        (STEADY * np.where(np.arange(500) % 40, 1, 20), 0, []),
        (STEADY * np.linspace(1, 1.3, 500), 0, ["drifts by +1"]),
        (STEADY * np.where(np.arange(500) % 3, 1, 1.6), 0, ["two speeds"]),
        (STEADY, 0.4, ["used 40%"]),
    ],
)
def test_caveats_give_their_figure(samples, load, said, monkeypatch):
    monkeypatch.undo()
    found = caveats([Session({"baseline": Timing(blocks=[list(samples)])}, load)], "baseline")
    assert len(found) == len(said)
    assert all(words in text for words, text in zip(said, found, strict=True))


@pytest.mark.parametrize(("small", "is_measured_alone"), [(20.0, False), (0.5, True)])
def test_a_value_that_falls_near_zero_by_chance_is_no_part_of_its_own(small, is_measured_alone):
    want = np.append(np.linspace(5000, 9000, 40), small)[None].astype(np.float32)
    got = want + np.float32(40)
    row, _ = measure({"y": want}, {"y": got}, {}, {}, ())
    assert (row["error", "y"] > 1) == is_measured_alone


def test_a_rebuilt_operator_library_has_other_outputs(tmp_path):
    one = Job(tmp_path / "m.onnx", op_libraries=(str(library := tmp_path / "ops.dll"),))
    whole, keys = Job(tmp_path / "program", components={"m": one}), set()
    for code in (b"old", b"rebuilt"):
        library.write_bytes(code)
        keys |= {key_of(one, "content"), key_of(one, "content"), key_of(whole)}
    assert len(keys) == 4


def test_a_value_is_computed_once_and_a_failure_is_not_kept(tmp_path):
    with pytest.raises(ZeroDivisionError):
        cached_json("test", tmp_path, lambda: 1 / 0)
    assert [cached_json("test", tmp_path, each) for each in (lambda: (1,), list)] == [[1], [1]]
