"""Arrays and folders that are laid out otherwise than a batch of rows."""

import numpy as np
import pytest

from sweep.workload.samples.load import load_samples
from sweep.workload.sources import ModelFile
from tests.workload.graphs import parse
from tests.workload.samples.reading import FLOAT, feeds, load, read

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("axes", "node", "lengths", "is_cut"),
    [
        ("time, 1, 4", "Relu(u)", [3, 3], False),
        ("a, batch, 4", "Relu(u)", [3], False),
        ("?, 1, 4", "Relu(u)", [3, 4, 5, 3, 2], False),
        ("?, 1, 4", "RNN<hidden_size=4>(u, w, w)", [3], False),
        ("N, 1, 4", "ReduceSum(u, zero)", [3, 3], False),
        ("N, 1, 4", "ReduceSum(u, one)", [3, 3, 3, 3, 2], True),
        ("batch, 1, 4", "Relu(u)", [3, 4, 5, 3, 2], True),
    ],
)
def test_only_a_batch_is_cut_into_samples(axes, node, lengths, is_cut, tmp_path):
    body = f"<int64[1] zero = {{0}}, int64[1] one = {{1}}> {{ u = Neg(x) y = {node} }}"
    model = parse(f"g (float[{axes}] x) => (float[] y) {body}", w=(1, 4, 4))
    for index, length in enumerate(lengths):
        np.save(tmp_path / f"{index}.npy", RNG.random((length, 1, 4)))
    file = ModelFile(tmp_path / "m.onnx", "m.onnx", seeded=False)
    found = feeds(load_samples(model, file, dims={}, samples=tmp_path)[1])
    assert [len(feed["x"]) for feed in found] == ([1] * sum(lengths) if is_cut else lengths)


@pytest.mark.parametrize(("order", "is_smooth"), [("hwc", True), ("chw", True), ("chw", False)])
def test_raw_images_are_read_in_the_layout_that_they_have(order, is_smooth, tmp_path):
    images = RNG.standard_normal((3, 3, 12, 20), np.float32)
    images = images.cumsum(2).cumsum(3) if is_smooth else images
    for index, image in enumerate(images):
        np.einsum(f"chw->{order}", image).tofile(tmp_path / f"{index}.raw")
    (tmp_path / "input_list.txt").write_text("0.raw\n1.raw\n2.raw", encoding="utf-8")
    _, samples = load(tmp_path, ("x", FLOAT, [1, 3, 12, 20]), samples=tmp_path)
    np.testing.assert_array_equal([feed["x"][0] for feed in feeds(samples)], images)
    assert any("channels last" in note for note in samples.notes) == (order == "hwc")


def test_linked_folders_are_read_once(tmp_path):
    for index, name in enumerate(["samples", "elsewhere", "unrelated"]):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "s.npy", [[index]])
    links = {"more": "elsewhere", "twice": "elsewhere", "loop": "samples", "up": "."}
    try:
        for name, target in links.items():
            (tmp_path / "samples" / name).symlink_to(tmp_path / target, target_is_directory=True)
        (tmp_path / "samples" / "more").readlink()
    except OSError:
        pytest.skip("This account may not make links")
    port = "x", FLOAT, [1, 1]
    assert [f["x"].item() for f in read(tmp_path, port, samples=tmp_path / "samples")] == [1, 0]
    assert load(tmp_path, port, samples=tmp_path / "samples")[1].notes == ()
