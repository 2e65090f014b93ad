import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.errors import ModelError
from sweep.workload.sources import ModelRef, expand, fetch, unique_names


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "größe [1]"
    for name in (
        "a.onnx",
        "b[0].onnx",
        "b0.onnx",
        "c.txt",
        "x/deep/model.ONNX",
        "y/deep/model.onnx",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("a.onnx", ["a"]),
        (" a.onnx ", ["a"]),
        ("b[0].onnx", ["b[0]"]),
        ("b?.onnx", ["b0"]),
        ("*", ["a", "b0", "b[0]"]),
        (".", ["a", "b0", "b[0]"]),
        ("x", ["deep"]),
        ("y\\deep\\model.onnx", ["deep"]),
        ("**/model.*", ["deep", "deep"]),
    ],
)
def test_files_folders_and_globs(folder, source, names):
    refs = expand(source, folder)
    assert [ref.name for ref in refs] == names
    assert all(fetch(ref.source).path.is_file() for ref in refs)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("ZOO: ResNet_18", ModelRef("resnet-18", "zoo:resnet-18")),
        ("hf:a/net@v1", ModelRef("net", "hf:a/net@v1")),
        ("hf:a/net/onnx/model.onnx", ModelRef("net", "hf:a/net/onnx/model.onnx")),
        ("hf:a/net/model_fp16.onnx", ModelRef("net-fp16", "hf:a/net/model_fp16.onnx")),
        ("hf:net/decoder.onnx", ModelRef("net-decoder", "hf:net/decoder.onnx")),
    ],
)
def test_names(source, expected):
    assert expand(source) == [expected]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("aa.onnx", "Did you mean a.onnx"),
        ("resnet-18", "Did you mean zoo:resnet-18"),
        ("nothing*.onnx", "Cannot find"),
        ("n" * 300, "Cannot find"),
        ("zoo:resnet18", "Did you mean 'resnet-18'"),
        ("zoo:../../pyproject", "Unknown zoo model"),
    ],
)
def test_a_missing_model_is_listed_and_then_reported(folder, source, message):
    (ref,) = expand(source, folder)
    with pytest.raises(ModelError, match=message):
        fetch(ref.source)


def test_one_model_is_asked_of_a_folder(folder):
    with pytest.raises(ModelError, match="holds 3 models"):
        fetch(str(folder))


def test_namesakes_are_told_apart_by_their_folders(folder):
    refs = unique_names([*expand("**/model.*", folder), *expand("a.onnx", folder)])
    assert [ref.name for ref in refs] == ["x/deep/model", "y/deep/model", "a"]


NAMES = st.sampled_from(["m", "m-2", "a/m"])
SOURCES = st.sampled_from(["/a/m.onnx", "/b/a/m.onnx", "zoo:m", "hf:a/m", "hf:a/m@v2"])


@given(st.lists(st.builds(ModelRef, NAMES, SOURCES)))
def test_every_model_keeps_its_place_and_gets_a_name_of_its_own(refs):
    named = unique_names(refs)
    assert [ref.source for ref in named] == [ref.source for ref in refs]
    assert len({ref.name for ref in named}) == len(refs)
