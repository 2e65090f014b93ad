from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.study.catalog import find_catalog, read_catalog
from sweep.workload import zoo
from sweep.workspace import Workspace

CLEAN = """targets = ["qnn_npu", "cpu"]
[protocol]
sessions = 2
[baseline]
qnn_npu = ["precision=w8a16"]
[hypotheses]
h = ["gelu_fusion", "opset=21"]
[[models]]
name = "größe"
source = 'models/a.onnx'
dims = { batch = 1 }
"""


def read(folder, content):
    path = folder / "c.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode("utf-8"))
    return read_catalog(path)


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("qnn_npu", "QNN-NPU").replace("targets", "Targets"),
        CLEAN.replace('"gelu_fusion", "opset=21"', '"opset = 21 ", " Gelu-Fusion"'),
        CLEAN.replace("= 2", '= "2"').replace("= 1", '= "1"'),
        CLEAN.replace("models/a", "models\\a"),
    ],
)
def test_ordinary_variants_read_the_same(tmp_path, variant):
    assert read(tmp_path, variant) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("sessions", "sesions", "'sessions'"),
        ("[hypotheses]", "[hypothesis]", "'hypotheses'"),
        ("gelu_fusion", "gelu_fuson", "hypotheses.h: Unknown flag"),
        ("'models/a.onnx'", '"C:\\Users\\a.onnx"', "single quotes"),
        ("'models/a.onnx'", '"models\\new.onnx"', "single quotes"),
        ("= 2", "=\u00a02", "=\\xa02"),
        ("= 2", "= 2.5", "protocol.sessions"),
        ("= 2", "= true", "protocol.sessions"),
        ("h =", "baseline =", "sweep's own"),
        ('h = ["gelu_fusion", "opset=21"]', "h = 3", "list of flags"),
        ("dims", "[[models]]\nname = 'Größe'\nsource = 'b.onnx'\ndims", "twice"),
    ],
)
def test_mistakes_name_their_place_and_fix(tmp_path, old, new, said):
    with pytest.raises(SweepError, match=r"c\.toml") as caught:
        read(tmp_path, CLEAN.replace(old, new))
    assert said in str(caught.value)


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text(max_size=3))
def test_damage_gives_a_catalog_or_a_message(tmp_path_factory, start, length, text):
    try:
        found = read(tmp_path_factory.mktemp("c"), CLEAN[:start] + text + CLEAN[start + length :])
    except SweepError as error:
        assert "c.toml" in str(error)
    else:
        assert found.models


@pytest.mark.parametrize("name", ["demo", "qnn", "dml", "cpu"])
def test_packaged_catalogs_name_models_of_the_zoo(tmp_path, name):
    catalog = read_catalog(find_catalog(name.upper(), Workspace(tmp_path)))
    assert {model.name for model in catalog.models} <= set(zoo.names())
    assert len(catalog.models) == (3 if name == "demo" else 12)


def test_the_workspace_overrides_a_packaged_catalog(tmp_path):
    (tmp_path / "catalog").mkdir()
    mine = read(tmp_path / "catalog", CLEAN)
    (tmp_path / "catalog" / "c.toml").rename(tmp_path / "catalog" / "qnn.toml")
    assert read_catalog(find_catalog("qnn", Workspace(tmp_path))) == replace(mine, name="qnn")


def test_a_rival_is_its_own_file_where_the_model_has_another_for_the_target(tmp_path):
    model = 'source = "a.onnx"\nsources = { cpu = "c.onnx" }\ntarget = "cpu"'
    catalog = read(tmp_path, f'[[models]]\n{model}\nrivals.b.source = "b.onnx"')
    (rival,) = catalog.contests["a"].rivals
    assert rival.model.source_on("cpu") == str(tmp_path / "b.onnx")
