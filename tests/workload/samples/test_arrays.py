import contextlib
import io
import itertools
import shutil
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.workload import npz
from sweep.workload.samples import Provenance, arrays, prepare, source
from sweep.workload.samples.feeds import spool
from tests.workload.samples.reading import FLOAT, INT64, feeds, load, read

IMAGE = ("image", FLOAT, [1, 2, 3])
ROWS = np.random.default_rng(0).standard_normal((12, 2, 3)).astype(np.float32)


def stacked(found, name="image"):
    return np.concatenate([feed[name] for feed in found])


def named(folder):
    np.savez_compressed(folder / "s.npz", image=ROWS.astype(np.float64))
    return folder / "s.npz"


def unnamed(folder):
    np.savez(folder / "s.npz", ROWS[:, None])
    return (folder / "s.npz").rename(folder / "s.data")


def by_column(folder):
    np.save(folder / "s.npy", np.asfortranarray(ROWS.astype(">f4")))
    return folder / "s.npy"


def a_file_each(folder):
    for index, row in enumerate(ROWS):
        np.save(folder / f"{index}.npy", row)
    (folder / "Thumbs.db").write_bytes(b"x")
    (folder / "._0.npy").write_bytes(b"x")
    return folder


def data_sets(folder):
    for index, row in enumerate(ROWS):
        (inner := folder / f"test_data_set_{index}").mkdir()
        onnx.save_tensor(onnx.numpy_helper.from_array(row[None]), inner / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(row[0]), inner / "output_0.pb")
    return folder


def input_list(folder):
    (folder / "my raw").mkdir()
    for index, row in enumerate(ROWS):
        row.tofile(folder / "my raw" / f"{index}.raw")
    lines = [f" {'image:=' * (n % 2)}my raw\\{n}.raw \r\n\r\n" for n in range(len(ROWS))]
    (folder / "list.txt").write_bytes("".join(["%logits\r\n", *lines]).encode("utf-16"))
    return folder / "list.txt"


def function(folder):
    np.save(folder / "rows.npy", ROWS)
    (folder / "make.py").write_text(
        "import numpy, pathlib\n"
        "def feeds():\n"
        "    buffer = numpy.zeros((2, 3))\n"
        "    for row in numpy.load(pathlib.Path(__file__).with_name('rows.npy')):\n"
        "        buffer[:] = row\n"
        "        yield {'image': buffer}\n",
        encoding="utf-8",
    )
    return f"{folder / 'make.py'}:feeds"


@pytest.mark.parametrize("option", ["samples", "inputs"])
@pytest.mark.parametrize(
    "form", [named, unnamed, by_column, a_file_each, data_sets, input_list, function]
)
def test_every_form_gives_the_same_samples(form, option, tmp_path):
    timed, samples = load(tmp_path, IMAGE, **{option: tmp_path / form(tmp_path)})
    np.testing.assert_array_equal(stacked(feeds(samples)), ROWS)
    assert samples.key == load(tmp_path, IMAGE, samples=iter(ROWS))[1].key
    assert (samples.origin, samples.notes, timed.shapes) == ("samples", (), {"image": (1, 2, 3)})


def test_the_split_is_disjoint_and_travels(tmp_path):
    rows = np.arange(200 * 6).reshape(200, 2, 3)
    _, samples = load(tmp_path, IMAGE, samples=[*rows, *rows[:30]])
    split = samples.calibration, samples.search, samples.held_out
    assert list(map(len, split)) == [64, 56, 80]
    assert len({feed["image"].tobytes() for feed in feeds(samples)}) == 200
    assert "left out: 30" in samples.notes[0]
    assert 60 < np.mean([int(file.stem) for file in samples.held_out]) < 140
    _, copy = load(tmp_path, IMAGE, samples=shutil.copytree(samples.folder, tmp_path / "copy"))
    assert copy.key == samples.key
    assert [file.name for file in copy.held_out] == [file.name for file in samples.held_out]


def test_inputs_stay_one_set_where_they_can(tmp_path):
    path = named(tmp_path)
    timed, samples = load(tmp_path, ("image", FLOAT, ["n", 2, 3]), inputs=path)
    assert (timed.dims, samples.origin, samples.held_out) == ({"n": 12}, Provenance.INPUTS, ())
    np.testing.assert_array_equal(feeds(samples)[0]["image"], ROWS)
    timed, samples = load(tmp_path, ("image", FLOAT, ["n", 2, 3]), inputs=path, samples=path)
    assert (timed.dims, len(feeds(samples))) == ({"n": 12}, 12)


def test_generated_sets_differ_from_the_timed_one(tmp_path):
    timed, samples = load(tmp_path, IMAGE)
    assert samples.origin is Provenance.GENERATED
    assert samples.calibration and samples.held_out
    assert not any(np.array_equal(f["image"], timed.arrays["image"]) for f in feeds(samples))
    again, same = load(tmp_path, IMAGE, samples=samples.folder)
    assert (npz.digest(again.arrays), same) == (npz.digest(timed.arrays), samples)


@pytest.mark.parametrize("form", [named, a_file_each])
def test_a_fixed_batch_is_filled(form, tmp_path):
    found = read(tmp_path, ("image", FLOAT, ["n", 2, 3]), dims={"n": 5}, samples=form(tmp_path))
    assert [feed["image"].shape for feed in found] == [(5, 2, 3)] * 2
    np.testing.assert_array_equal(stacked(found), ROWS[:10])


def test_settings_are_shared_and_missing_inputs_generated(tmp_path):
    np.savez(tmp_path / "s.npz", image=ROWS, rate=16000)
    inputs = IMAGE, ("rate", INT64, []), ("state", FLOAT, [1, 8])
    _, samples = load(tmp_path, *inputs, samples=tmp_path / "s.npz")
    assert {(int(f["rate"]), f["state"].shape) for f in feeds(samples)} == {(16000, (1, 8))}
    assert "'state'" in samples.notes[0]


def test_files_named_after_inputs_belong_together(tmp_path):
    np.save(tmp_path / "image.npy", ROWS)
    np.save(tmp_path / "other.npy", -ROWS)
    found = read(tmp_path, ("other", FLOAT, [1, 2, 3]), IMAGE, samples=tmp_path)
    np.testing.assert_array_equal(stacked(found, "other"), -ROWS)
    np.testing.assert_array_equal(stacked(found), ROWS)


def test_sizes_may_differ_unless_the_target_needs_one(tmp_path):
    audio, waves = ("x", FLOAT, [1, "t"]), [np.ones(size) for size in (9, 2, 5)]
    timed, samples = load(tmp_path, audio, samples=waves)
    assert timed.dims == {"t": 5}
    for given_samples in (waves, samples.folder):
        with pytest.raises(SweepError, match=r"index \d: 'x' has the shape.*Pad or resize"):
            load(tmp_path, audio, samples=given_samples, one_size=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_raw_token_ids_in_any_of_their_types(dtype, tmp_path):
    np.array([0, 7, 30000], dtype).tofile(tmp_path / "a.raw")
    ROWS[0].tofile(tmp_path / "b.raw")
    (tmp_path / "input_list.txt").write_text("image:=b.raw input_1:=a.raw\n", encoding="utf-8")
    (feed,) = read(tmp_path, ("input.1", INT64, ["n", 3]), IMAGE, samples=tmp_path)
    assert feed["input.1"].tolist() == [[0, 7, 30000]]


def test_a_large_file_is_streamed_and_a_seeded_part_used(tmp_path, monkeypatch):
    rows = np.arange(400, dtype=np.float32).repeat(2**14).reshape(400, -1)
    np.savez_compressed(tmp_path / "s.npz", rows)
    monkeypatch.setattr(source, "MAX_SAMPLES", 100)
    tracemalloc.start()
    _, samples = load(tmp_path, ("x", FLOAT, [1, 2**14]), samples=tmp_path / "s.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3
    assert "100 of the 400" in samples.notes[0]
    assert feeds(samples)[-1]["x"][0, 0] > 350


def test_an_endless_iterable_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "MAX_SAMPLES", 7)
    _, samples = load(tmp_path, IMAGE, samples=(ROWS[0] + n for n in itertools.count()))
    assert (len(feeds(samples)), "first 7" in samples.notes[0]) == (7, True)


def test_an_iterable_that_is_kept_for_several_cells_says_that_it_was_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "MAX_SAMPLES", 7)
    kept = spool({"image": ROWS[0] + n} for n in itertools.count())
    _, samples = load(tmp_path, IMAGE, samples=kept)
    assert (len(feeds(samples)), "first 7" in " ".join(samples.notes)) == (7, True)


def test_only_changed_files_are_read_again(tmp_path, monkeypatch):
    _, first = load(tmp_path, IMAGE, samples=a_file_each(tmp_path))
    with monkeypatch.context() as patch:
        patch.delattr(arrays, "_opened")
        assert load(tmp_path, IMAGE, samples=tmp_path)[1] == first
    shutil.rmtree(first.folder)
    assert load(tmp_path, IMAGE, samples=tmp_path)[1] == first
    np.save(tmp_path / "3.npy", np.zeros((2, 3)))
    assert load(tmp_path, IMAGE, samples=tmp_path)[1].key != first.key


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"image": np.where(np.arange(12)[:, None, None] == 7, np.nan, ROWS)}, "index 7.*NaN"),
        ({"image": ROWS[:, :1]}, r"\[12, 1, 3\], and the model wants \[1, 2, 3\]"),
        ({"imgae": ROWS}, "Did you mean 'image'"),
        ({"image": ROWS[:0]}, "holds no samples"),
        ({"image": np.array([None])}, "pickled"),
    ],
)
def test_a_bad_sample_is_named(content, message, tmp_path):
    np.savez(tmp_path / "s.npz", **content)
    with pytest.raises(SweepError, match=f"s.npz.*{message}"):
        load(tmp_path, IMAGE, samples=tmp_path / "s.npz")


def test_a_bad_line_of_a_list_is_named(tmp_path):
    listing = input_list(tmp_path)
    (tmp_path / "my raw" / "1.raw").write_bytes(b"12345")
    with pytest.raises(SweepError, match=r"line 4: 1\.raw has 5 bytes"):
        load(tmp_path, IMAGE, samples=listing)
    (tmp_path / "my raw" / "1.raw").unlink()
    with pytest.raises(SweepError, match="line 4: cannot read"):
        load(tmp_path, IMAGE, samples=listing)


def test_a_fault_in_the_users_function_is_named(tmp_path):
    (tmp_path / "f.py").write_text("def feeds():\n    yield 1 / 0\n", encoding="utf-8")
    with pytest.raises(SweepError, match=r"f\.py:feeds failed, line 2: ZeroDivisionError"):
        load(tmp_path, IMAGE, samples=f"{tmp_path / 'f.py'}:feeds")
    with pytest.raises(SweepError, match="Did you mean 'feeds'"):
        load(tmp_path, IMAGE, samples=f"{tmp_path / 'f.py'}:feed")


@pytest.mark.parametrize(
    "method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
@settings(max_examples=20)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255))
def test_a_damaged_archive_is_refused_or_read_right(method, tmp_path_factory, place, flip):
    whole = io.BytesIO()
    with zipfile.ZipFile(whole, "w", method) as archive, archive.open("image.npy", "w") as member:
        np.save(member, ROWS[:2])
    raw = bytearray(whole.getvalue())
    raw[int(place * len(raw))] ^= flip
    (path := tmp_path_factory.mktemp("damaged") / "s.npz").write_bytes(raw)
    with contextlib.suppress(SweepError):
        np.testing.assert_array_equal(stacked(read(path.parent, IMAGE, samples=path)), ROWS[:2])
    with contextlib.suppress(SweepError):
        assert all(np.array_equal(array, ROWS[:2]) for array in npz.load_saved(path).values())
