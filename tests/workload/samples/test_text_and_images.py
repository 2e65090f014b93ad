import numpy as np
import pytest
from PIL import Image

from sweep.errors import SweepError
from tests.workload.samples.reading import (
    FLOAT,
    INT64,
    STRING,
    load,
    read,
    write_steps,
    write_tokenizer,
)

TOKENS = [(name, INT64, ["n", "t"]) for name in ("token_type_ids", "attention_mask", "input_ids")]
PIXELS = ("pixels", FLOAT, ["n", 3, "h", "w"])


@pytest.fixture
def text(tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    lines = "a b \r\n\r\n   \r\né\r\n" + "c " * 9
    (tmp_path / "lines.TXT").write_bytes(lines.encode("utf-8-sig"))
    return tmp_path / "lines.TXT"


def test_text_is_tokenized_with_some_padding(text, tmp_path):
    first, second, third = read(tmp_path, *TOKENS, samples=text)
    assert first["input_ids"].tolist() == [[1, 3, 4, 2, 2, 2, 2, 2]]
    assert first["attention_mask"].tolist() == [[1, 1, 1, 0, 0, 0, 0, 0]]
    assert not first["token_type_ids"].any()
    assert (second["input_ids"][0, 1], third["input_ids"].shape) == (6, (1, 16))


@pytest.mark.parametrize(
    ("options", "shape"),
    [({"one_size": True}, (1, 16)), ({"dims": {"t": 4}}, (1, 4)), ({"dims": {"n": 3}}, (3, 16))],
)
def test_text_takes_one_length_where_it_must(options, shape, text, tmp_path):
    found = read(tmp_path, *TOKENS, samples=text, **options)
    assert {array.shape for feed in found for array in feed.values()} == {shape}


def test_a_lone_input_takes_the_ids_and_unknown_ones_are_asked_about(text, tmp_path):
    assert read(tmp_path, ("x", INT64, [1, "t"]), samples=text)[0]["x"].tolist() == [[1, 3, 4]]
    assert read(tmp_path, ("x", STRING, ["n"]), samples=text)[1]["x"].tolist() == ["é"]
    with pytest.raises(SweepError, match="not clear how text feeds the inputs x, y"):
        load(tmp_path, ("x", INT64, [1, "t"]), ("y", INT64, [1, "t"]), samples=text)


def test_without_a_tokenizer_it_asks(text, tmp_path):
    moved = (tmp_path / "tokenizer.json").rename(tmp_path / "other.json")
    with pytest.raises(SweepError, match=r"no tokenizer\.json.*--preprocessor"):
        load(tmp_path, *TOKENS, samples=text)
    assert len(read(tmp_path, *TOKENS, samples=text, preprocessor=moved)) == 3
    with pytest.raises(SweepError, match="is no tokenizer"):
        load(tmp_path, *TOKENS, samples=text, preprocessor=text)


def test_a_folder_as_people_have_it(tmp_path):
    write_steps(tmp_path, size=4, do_normalize=True, image_mean=[0.5] * 3, image_std=[0.25] * 3)
    folder = tmp_path / "photos"
    for name, mode, colour in [
        ("cats/1.JPG", "CMYK", (0, 255, 255, 0)),
        ("cats/2.png", "RGBA", (0, 255, 0, 255)),
        ("dogs/1.bmp", "L", 255),
        ("dogs/2.png", "I;16", 2**15),
    ]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new(mode, (9, 7), colour).save(folder / name)
    (folder / "Thumbs.db").write_bytes(b"x")
    (folder / "labels.txt").write_bytes(b"cat")
    found = [feed["pixels"] for feed in read(tmp_path, PIXELS, samples=folder)]
    assert {array.shape for array in found} == {(1, 3, 4, 4)}
    wanted = [[2, -2, -2], [-2, 2, -2], [2, 2, 2], [0, 0, 0]]
    np.testing.assert_allclose([array[0, :, 0, 0] for array in found], wanted, atol=0.05)
    (folder / "dogs" / "3.jpg").write_bytes(b"no image")
    with pytest.raises(SweepError, match=r"Cannot read the image .*3\.jpg"):
        load(tmp_path, PIXELS, samples=folder)


def test_exif_rotation_and_channels_last(tmp_path):
    write_steps(tmp_path, do_resize=False, do_rescale=False, do_flip_channel_order=True)
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn it clockwise.
    Image.fromarray(np.uint8([[[1, 2, 3], [4, 5, 6]]])).save(tmp_path / "a.png", exif=exif)
    (feed,) = read(tmp_path, ("x", FLOAT, [1, "h", "w", 3]), samples=tmp_path / "a.png")
    assert feed["x"].tolist() == [[[[3, 2, 1]], [[6, 5, 4]]]]


@pytest.mark.parametrize(
    ("steps", "sides", "first_column"),
    [
        ({"size": 10}, (10, 10), 5),
        ({"size": {"height": 10, "width": 20}}, (10, 20), 2),
        ({"size": {"shortest_edge": 10}, "do_center_crop": True, "crop_size": 10}, (10, 10), 27),
        ({"size": 10, "crop_pct": 0.5}, (10, 10), 38),
        ({"size": 40, "max_size": 20}, (10, 20), 2),
    ],
)
def test_resizing_and_cropping(steps, sides, first_column, tmp_path):
    """The picture's values count its 100 columns."""
    write_steps(tmp_path, do_rescale=False, **steps)
    Image.fromarray(np.tile(np.arange(100, dtype=np.uint8), (50, 1))).save(tmp_path / "a.png")
    pixels = read(tmp_path, PIXELS, samples=tmp_path / "a.png")[0]["pixels"]
    assert pixels.shape[2:] == sides
    assert pixels[0, 0, 0, 0] == pytest.approx(first_column, abs=1)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (None, r"no preprocessor_config\.json"),
        ({"size": 8, "do_thumbnail": True}, "asks for do_thumbnail"),
        ({"size": 8, "do_normalize": True}, "needs an image_mean"),
        ({"size": 8, "image_mean": 0, "image_std": [1, [2]]}, "at image_std"),
        ({"sampling_rate": 16000}, "gives no size"),
        ({"size": 4}, r"\[3, 4, 4\], and the model wants \[1, 3, 8, 8\]"),
    ],
)
def test_unknown_preprocessing_is_not_guessed(steps, message, tmp_path):
    if steps:
        write_steps(tmp_path, **steps)
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(SweepError, match=message):
        load(tmp_path, ("x", FLOAT, [1, 3, 8, 8]), samples=tmp_path / "a.png")
