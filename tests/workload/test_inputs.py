import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from sweep.errors import ModelError, SweepError
from sweep.graph.load import read_graph
from sweep.workload.inputs import make_inputs
from sweep.workload.npz import load_saved
from sweep.workload.shapes import pin_shapes
from tests.workload.cases import ODD, write_odd
from tests.workload.graphs import declared, parse, run
from tests.workload.samples.reading import load

TEXT = """g (int64[batch, sequence] ids, int64[batch, sequence] attention_mask) => (float y)
          { y = Gather(table, ids) }"""


@pytest.fixture
def text_model():
    return parse(TEXT, table=(50, 8))


@pytest.fixture
def npz(tmp_path):
    def write(**arrays):
        np.savez(tmp_path / "inputs.npz", **arrays)
        return tmp_path / "inputs.npz"

    return write


def test_tokens_are_in_range_and_the_defaults_are_told(text_model):
    inputs = make_inputs(text_model)
    assert 40 < inputs.arrays["ids"].max() < 50
    assert inputs.arrays["attention_mask"].tolist() == [[1] * 112 + [0] * 16]
    assert "batch=1, sequence=128" in inputs.notes[0]


def test_floats_are_signed_and_follow_the_seed():
    model = declared(("x", TensorProto.FLOAT16, [4, 8]))
    first, again, other = (make_inputs(model, seed=seed).arrays["x"] for seed in (1, 1, 2))
    assert first.min() < 0 < first.max()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["x", "mask", "position_len"])
@pytest.mark.parametrize("shape", [[], [1], [3, 9]])
@pytest.mark.parametrize("code", range(TensorProto.FLOAT, TensorProto.UINT64 + 1))
def test_every_type_survives_a_file_and_feeds_the_runtime(code, shape, name, tmp_path):
    model = parse(f"g (float {name}) => (float y) {{ y = Identity({name}) }}")
    for value in (*model.graph.input, *model.graph.output):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, code, shape))
    make_inputs(model).save(tmp_path / "saved")
    assert run(model, load_saved(tmp_path / "saved"))[0].shape == tuple(shape)


@given(st.lists(st.sampled_from(["names", "arr_0", "file", "a/b:0", "出力", "../x"]), unique=True))
def test_any_input_name_survives_a_file(tmp_path_factory, names):
    inputs = make_inputs(declared(*((name, TensorProto.FLOAT, [2]) for name in names)))
    inputs.save(path := tmp_path_factory.mktemp("saved") / "inputs.npz")
    assert list(load_saved(path)) == names


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (("x", TensorProto.FLOAT, [0, 16]), "--dim x:0=N"),
        (("x", TensorProto.FLOAT, None), "--inputs"),
        (("x", TensorProto.BFLOAT16, [2]), "bfloat16"),
        (("x", TensorProto.FLOAT, [2**40, 2**40]), "limit of 2 GiB"),
        (("x", TensorProto.FLOAT, [1] * 99), "at most 32"),
    ],
)
def test_what_cannot_be_fed_is_refused(entry, message):
    with pytest.raises(ModelError, match=message):
        make_inputs(declared(entry))


def test_an_empty_cache_is_no_empty_batch():
    model = declared(("x", TensorProto.FLOAT, [1, 4]), ("key", TensorProto.FLOAT, [1, 0, 4]))
    inputs = make_inputs(model)
    assert (inputs.shapes["key"], inputs.must_pin) == ((1, 0, 4), False)


def test_a_zero_batch_runs_once_it_is_sized_and_pinned():
    model = parse("g (float[0, 4] x) => (float[0, 4] y) { y = Relu(x) }")
    inputs = make_inputs(model, {"x:0": 3})
    assert inputs.must_pin
    pin_shapes(model, inputs.shapes)
    onnx.checker.check_model(model, full_check=True)
    assert run(model, inputs.arrays)[0].shape == (3, 4)


def test_a_misspelled_axis_is_not_passed_over_in_silence(text_model):
    assert "Did you mean 'sequence'" in make_inputs(text_model, {"sequense": 4}).notes[-1]


def test_a_partial_file_sets_the_axes_and_is_completed(text_model, npz):
    inputs = make_inputs(text_model, given=load_saved(npz(ids=np.ones((2, 5), np.int32))))
    assert inputs.shapes == {"ids": (2, 5), "attention_mask": (2, 5)}
    assert inputs.arrays["ids"].dtype == np.int64
    assert inputs.notes == ("Generated, since --inputs lacks them: 'attention_mask'.",)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"idz": [[1]]}, "Did you mean 'ids'"),
        ({"ids": [[1.5]]}, "do not fit the model's int64"),
        ({"ids": [["a"]]}, "do not fit the model's int64"),
        ({"ids": [1]}, r"wants \[batch, sequence\]"),
        ({"ids": [[1], [2]]}, "--dim makes 'batch' 1"),
    ],
)
def test_a_file_that_does_not_fit_says_why(text_model, npz, arrays, message):
    with pytest.raises(SweepError, match=message):
        make_inputs(text_model, {"batch": 1}, given=load_saved(npz(**arrays)))


def test_a_file_of_pickled_objects_is_refused(tmp_path, npz):
    with pytest.raises(SweepError, match="pickled objects"):
        load(tmp_path, ("ids", TensorProto.INT64, ["n"]), inputs=npz(ids=np.array([{}])))


@given(st.data())
def test_a_damaged_file_is_one_line(tmp_path_factory, data):
    np.savez_compressed(path := tmp_path_factory.mktemp("damaged") / "x.npz", x=np.arange(9))
    raw = bytearray(path.read_bytes())
    raw[data.draw(st.integers(0, len(raw) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(raw[: data.draw(st.sampled_from([None, len(raw) // 2]))])
    try:
        load_saved(path)
    except SweepError as error:
        assert "x.npz" in str(error)


def test_odd_models_run_or_ask_for_what_they_lack(tmp_path, npz):
    for name, path in write_odd(tmp_path).items():
        case, model, asked = ODD[name], read_graph(path), ask(path)
        assert bool(asked) == bool(case.asks), name
        assert all(word in asked for word in case.asks), name
        if "--inputs" in case.asks:
            run(path, make_inputs(model, given=load_saved(npz(**case.runs_with))).arrays)
        elif case.runs_with:
            run(path, make_inputs(model, case.runs_with).arrays)


def ask(path):
    """What the user is told, if the model does not run on generated inputs."""
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

    try:
        inputs = make_inputs(read_graph(path))
        run(path, inputs.arrays)
    except ModelError as error:
        return str(error)
    except (Fail, RuntimeException):
        return inputs.advice()
    return None


def test_arrays_already_read_are_taken_like_a_file(text_model, npz):
    ids = np.ones((2, 5), np.int32)
    read = make_inputs(text_model, given={"ids": ids})
    saved = make_inputs(text_model, given=load_saved(npz(ids=ids)))
    assert (read.dims, read.notes) == (saved.dims, saved.notes)
    np.testing.assert_equal(read.arrays, saved.arrays)
    with pytest.raises(ModelError, match="'ids' has the shape"):
        make_inputs(text_model, given={"ids": ids[0]})
