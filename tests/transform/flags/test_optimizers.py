"""ONNX Runtime ignores a name that it does not know, so each flag is shown to act."""

import platform
import re

import numpy as np
import onnxruntime as ort
import pytest

from sweep.graph.hashing import content_hash
from sweep.transform.draft import Draft
from sweep.transform.flags.optimizers import OPTIMIZER_NAMES, OPTIMIZERS
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.transform.flags.settings import session_settings
from sweep.transform.variant import build_variant
from tests.transform.flags.graphs import GRAPHS, model, run, save

ON_CPU = [row for row in OPTIMIZERS if row.acts_on_cpu]
X86_ONLY = {"nchwc_transformer", "qdq_s8_to_u8"}
SINCE_1_25 = {"bias_skip_layer_norm_fusion", "slice_concat_to_space_to_depth_fusion"}


def require(flag):
    if flag in X86_ONLY and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("acts on x86 alone")
    if flag in SINCE_1_25 and ort.__version__.startswith("1.24."):
        pytest.skip("is newer than this ONNX Runtime")


def test_every_flag_that_can_act_has_a_graph():
    inert = {row.name for row in OPTIMIZERS if not row.acts_on_cpu}
    assert set(GRAPHS) == set(GRAPH_FLAGS) - inert


def test_needs_are_complete():
    for row in GRAPH_FLAGS.values():
        assert all(set(GRAPH_FLAGS[need].needs) <= set(row.needs) for need in row.needs), row.name


@pytest.mark.parametrize("flag", GRAPHS)
def test_a_baked_flag_changes_its_graph_and_keeps_the_outputs(flag, tmp_path):
    require(flag)
    path = save(tmp_path, GRAPHS[flag])
    variant = build_variant(path, [flag], content=content_hash(path))
    assert variant.matched == (flag,)
    assert Draft.read(path).changes_to(Draft.read(variant.path))
    rounding = 0.06 if GRAPH_FLAGS[flag].category == "quantized" else 2e-3
    np.testing.assert_allclose(run(variant.path)[0], run(path)[0], atol=rounding)


def session_graph(path, flags, switch):
    settings = session_settings(flags)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(path.with_name("saved.onnx"))
    if switch:
        options.add_session_config_entry(switch, "1")
    ort.InferenceSession(path, options, disabled_optimizers=list(settings.disabled))
    return Draft.read(path.with_name("saved.onnx"))


@pytest.mark.parametrize("row", ON_CPU, ids=lambda row: row.name)
def test_its_twin_holds_it_off(row, tmp_path):
    """With the others off too, since one optimizer often does another's work."""
    require(row.name)
    path = save(tmp_path, GRAPHS[row.name])
    others = [f"no_{other.name}" for other in ON_CPU if other.name not in (row.name, *row.needs)]
    held_off = session_graph(path, [*others, f"no_{row.name}"], row.switch)
    assert held_off.changes_to(session_graph(path, others, row.switch))


def test_we_know_every_transformer_of_this_runtime(capfd):
    """One that we do not know would be baked in beside every flag."""
    options = ort.SessionOptions()
    options.log_severity_level = 0
    ort.InferenceSession(model(GRAPHS["gelu_fusion"]).SerializeToString(), options)
    log = capfd.readouterr().err.replace("\0", "")  # UTF-16 on Windows.
    ran = set(re.findall(r"GraphTransformer (\w+) modified", log))
    if not ran:
        pytest.skip("this runtime's log cannot be captured")
    mandatory = {
        "CastFloat16Transformer",
        "EnsureUniqueDQForNodeUnit",
        "MemcpyTransformer",
        "RemoveDuplicateCastTransformer",
        "Level1_RuleBasedTransformer",
        "Level2_RuleBasedTransformer",
    }
    assert ran - mandatory <= set(OPTIMIZER_NAMES)
