import os
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from sweep.analysis.analyze import analyze_graph
from sweep.errors import ModelError
from sweep.graph import external, limits, walk
from sweep.graph.hashing import computation_hash
from sweep.graph.load import model_files, read_graph
from sweep.graph.wire import _delimited
from sweep.transform.draft import Draft
from sweep.transform.flags.registry import CLAMP
from sweep.transform.rewrite import rewrite
from tests.graph.build import mobilevit, parse, run, save

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 12\n"
SEPARATE = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}


def dense():
    text = "g (float[2,32] x) => (float[64] y) { h = MatMul(x, w) y = Reshape(h, flat) }"
    return parse(text, w=(32, 32), flat=[64])


def refusal(path):
    with pytest.raises(ModelError) as raised:
        read_graph(path)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def relocated(folder, location):
    model = onnx.load(save(dense(), folder / "m.onnx", **SEPARATE), load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def link(path, target):
    try:
        path.symlink_to(target)
    except (OSError, NotImplementedError):
        pytest.skip("needs symbolic links")
    if not path.is_symlink():
        pytest.skip("needs symbolic links")


def test_weights_stay_in_the_file_wherever_they_are_embedded(tmp_path):
    values = np.arange(1024, dtype=np.float32)
    model = parse("g (bool c) => (float[1024] y) {}", raw=values)
    model.graph.initializer.append(helper.make_tensor("listed", 1, [1024], values.tolist()))
    constant = helper.make_node("Constant", [], ["k"], value=numpy_helper.from_array(values))
    branch = helper.make_graph([constant], "b", [], [helper.make_tensor_value_info("k", 1, None)])
    model.graph.node.append(
        helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    )
    path = save(model, tmp_path / "größe 模型.onnx")
    light = read_graph(path)
    stored = [b"".join(external.extent(t).chunks(tmp_path)) for t in walk.all_tensors(light)]
    assert stored == [values.tobytes()] * 4
    assert light.ByteSize() < 1024
    assert model_files(path) == [path]


def test_small_external_tensors_are_read(tmp_path):
    path = save(dense(), tmp_path / "m.onnx", **SEPARATE)
    weight, shape = read_graph(path).graph.initializer
    assert not weight.raw_data
    assert numpy_helper.to_array(shape).tolist() == [64]
    assert model_files(path) == [path, tmp_path / "m.data"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Cannot read"),
        (b"", "is empty"),
        (LFS, "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(40), "not an ONNX model"),
        (numpy_helper.from_array(np.ones(3)).SerializeToString(), "not an ONNX model"),
        (dense().SerializeToString()[:2000], "is truncated"),
        (parse("g () => (float y) { y = Relu(z) z = Relu(y) }").SerializeToString(), "cycle"),
        (dense().SerializeToString().replace(b"\x08\x01\x10\x07", b"\x08\x02\x10\x07"), "not fit"),
        (dense().SerializeToString().replace(b"MatMul", b"Mat\xfful"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    assert cause in refusal(tmp_path / "m.onnx")


def test_a_folder_is_refused(tmp_path):
    assert "not a file" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "missing"), (b"short", "truncated"), (LFS, "LFS pointer")]
)
def test_bad_external_data(tmp_path, content, cause):
    path = relocated(tmp_path, "other.data")
    if content:
        (tmp_path / "other.data").write_bytes(content)
    assert cause in refusal(path)


def test_external_data_stays_in_the_folder(tmp_path):
    for number, location in enumerate(["../m.data", "..\\m.data", str(tmp_path / "m.data")]):
        (folder := tmp_path / str(number)).mkdir()
        assert "outside its folder" in refusal(relocated(folder, location))


def test_a_link_out_of_the_folder_is_refused(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = save(dense(), folder / "m.onnx", **SEPARATE)
    link(folder / "m.data", (folder / "m.data").rename(tmp_path / "elsewhere"))
    assert "outside its folder" in refusal(path)


def test_the_links_of_the_hub_cache_work(tmp_path):
    for name in ("blobs", "snapshot"):
        (tmp_path / name).mkdir()
    path = save(dense(), tmp_path / "snapshot" / "m.onnx", **SEPARATE)
    for file, blob in zip(model_files(path), "ab", strict=True):
        link(file, os.path.relpath(file.rename(tmp_path / "blobs" / blob), path.parent))
    Draft.read(path).save(tmp_path / "copy.onnx")
    assert computation_hash(tmp_path / "copy.onnx") == computation_hash(path)


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_FILE_BYTES", 100, "2 GiB"),
        ("MAX_GRAPH_BYTES", 50, "without its weights"),
        ("MAX_NODES", 1, "1 nodes"),
    ],
)
def test_limits(tmp_path, monkeypatch, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    assert cause in refusal(save(dense(), tmp_path / "m.onnx"))


@pytest.mark.parametrize("levels", [limits.MAX_NESTING + 1, 40, 300])
def test_deep_nesting_is_refused(tmp_path, levels):
    graph = b""
    for _ in range(levels):  # By hand: protobuf will not write what it cannot read.
        attribute = onnx.AttributeProto(type=onnx.AttributeProto.GRAPH).SerializeToString()
        graph = _delimited(1, _delimited(5, attribute + _delimited(6, graph)))
    (tmp_path / "m.onnx").write_bytes(dense().SerializeToString() + _delimited(7, graph))
    assert "levels" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(("callee", "cause"), [(lambda n: n + 1, "nodes"), (lambda n: n, "levels")])
def test_functions_count_as_expanded(tmp_path, callee, cause):
    functions = "".join(
        f'<domain: "local"> f{n} (a) => (c) '
        f"{{ b = local.f{callee(n)}(a) c = local.f{callee(n)}(b) }}"
        for n in range(22)
    )
    model = parse("g (float x) => (float y) { y = local.f0(x) }" + functions)
    assert cause in refusal(save(model, tmp_path / "m.onnx"))


@given(st.data())
def test_a_damaged_file_is_analyzed_or_refused(tmp_path_factory, data):
    content = bytearray(mobilevit(7, 8).SerializeToString())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.onnx"
    path.write_bytes(content)
    with suppress(ModelError):
        analyze_graph(path)


@pytest.mark.parametrize("large", [False, True])
def test_saving_keeps_the_weights(tmp_path, monkeypatch, large):
    monkeypatch.setattr("sweep.transform.draft.EMBED_UP_TO_BYTES", 100 if large else 10**6)
    original = save(dense(), tmp_path / "m.onnx")
    (tmp_path / "out").mkdir()
    Draft.read(original).save(saved := tmp_path / "out" / "m.onnx")
    original.unlink()  # Windows refuses this while the file is mapped.
    assert [file.name for file in model_files(saved)] == ["m.onnx", "m.onnx.data"][: 1 + large]
    np.testing.assert_array_equal(run(onnx.load(saved)), run(dense()))


def test_a_classifier_keeps_its_map_output(tmp_path):
    text = """g (float[1,2] x) => (seq(map(int64, float)) y) {
        masked = Add(x, mask)
        scores = Softmax(masked)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[0,1]>(scores) }"""
    model = parse(text, mask=np.float32([0, -3e38]))
    edit = rewrite(Draft.read(save(model, tmp_path / "m.onnx")), CLAMP)
    assert edit.matched
    edit.after.save(tmp_path / "copy.onnx")
    assert read_graph(tmp_path / "copy.onnx").graph.output == model.graph.output
