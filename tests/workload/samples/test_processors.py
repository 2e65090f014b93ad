"""The model's own tokenizer, image processor and feature extractor prepare the samples."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from sweep.errors import SweepError
from tests.workload.samples.reading import FLOAT, INT64, load, read, write_steps, write_tokenizer

transformers = pytest.importorskip("transformers", reason="Python 3.11 on Windows ARM64 lacks it")

TOKENS = [(name, INT64, [1, "t"]) for name in ("input_ids", "attention_mask", "position_ids")]
PIXELS, GREYS = ("x", FLOAT, [1, 3, "h", "w"]), ("x", FLOAT, [1, 1, "h", "w"])
WAVE = ("x", FLOAT, [1, "t"])
NOISE = np.random.default_rng(0).random((40, 60, 3), np.float32)


def write_json(path, **content):
    path.write_text(json.dumps(content), encoding="utf-8")


def tone(rate):
    return np.sin(np.arange(rate // 2) * 2 * np.pi * 200 / rate) / 4


@pytest.fixture
def folder(tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    (tmp_path / "s.txt").write_text("a b", encoding="utf-8")
    Image.fromarray(np.uint8(NOISE * 255)).save(tmp_path / "s.png")
    soundfile.write(tmp_path / "s.wav", tone(16000), 16000)
    return tmp_path


@pytest.mark.parametrize("named", [None, "tokenizer.json", "tokenizer_config.json", "."])
def test_padding_goes_where_the_tokenizer_says_without_a_network(named, folder, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    write_json(folder / "tokenizer_config.json", padding_side="left", pad_token="[PAD]")
    options = {"dims": {"t": 5}, "preprocessor": named and folder / named}
    (feed,) = read(folder, *TOKENS, samples=folder / "s.txt", **options)
    rows = [array[0].tolist() for array in feed.values()]
    assert (rows, attempts) == ([[2, 2, 1, 3, 4], [0, 0, 1, 1, 1], [0, 0, 0, 1, 2]], [])


@pytest.mark.parametrize("dims", [{"t": 2**20 + 1}, {"n": 2**27}])
def test_a_huge_size_is_refused(dims, folder):
    with pytest.raises(SweepError, match=r"over the limit.*--dim"):
        load(folder, ("x", INT64, ["n", "t"]), samples=folder / "s.txt", dims=dims)


@pytest.mark.parametrize(
    ("name", "key", "auto", "ports", "samples"),
    [
        ("tokenizer_config.json", "tokenizer_class", "AutoTokenizer", TOKENS, "s.txt"),
        (
            "preprocessor_config.json",
            "image_processor_type",
            "AutoImageProcessor",
            [PIXELS],
            "s.png",
        ),
        (
            "preprocessor_config.json",
            "feature_extractor_type",
            "AutoFeatureExtractor",
            [WAVE],
            "s.wav",
        ),
    ],
)
def test_a_repositorys_code_is_never_run(name, key, auto, ports, samples, folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')", encoding="utf-8")
    write_json(folder / name, **{key: "Own"}, auto_map={auto: ["own.Own", None]})
    with pytest.raises(SweepError, match="needs code from the model's repository"):
        load(folder, *ports, samples=folder / samples)
    assert not (folder / "ran").exists()


def test_the_library_is_imported_late_and_prints_nothing(folder):
    program = (
        "import pathlib, sys; from tests.workload.samples.reading import load\n"
        "folder, port = pathlib.Path(sys.argv[1]), ('x', 7, [1, 't'])\n"
        "load(folder, port); assert 'transformers' not in sys.modules\n"
        "load(folder, port, samples=folder / 's.txt'); assert 'transformers' in sys.modules"
    )
    command = [sys.executable, "-c", program, folder]
    done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[3])
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_without_the_library_the_python_that_has_it_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SweepError, match=r"Windows ARM64 needs Python 3\.12"):
        load(folder, *TOKENS, samples=folder / "s.txt")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("family", ["MobileViT", "Levit"])
def test_images_are_those_of_the_real_processor(family, nested, folder):
    real = getattr(transformers, f"{family}ImageProcessorPil")()
    real.save_pretrained(folder)
    if nested:
        (folder / "preprocessor_config.json").unlink()
        write_json(
            folder / "processor_config.json", image_processor=json.loads(real.to_json_string())
        )
    with Image.open(folder / "s.png") as image:
        wanted = real(image, return_tensors="np")["pixel_values"]
    np.testing.assert_array_equal(read(folder, PIXELS, samples=folder / "s.png")[0]["x"], wanted)


@pytest.mark.parametrize("named", [{}, {"image_processor_type": "ViTImageProcessor"}])
@pytest.mark.parametrize(("key", "meant"), [("mean", "image_mean"), ("crop_sise", "crop_size")])
def test_a_misspelt_key_is_named(key, meant, named, folder):
    write_steps(folder, size=8, **{key: 1}, **named)
    with pytest.raises(SweepError, match=f"Unknown key '{key}'. Did you mean '{meant}'"):
        load(folder, PIXELS, samples=folder / "s.png")


@pytest.mark.parametrize(
    ("name", "stored", "steps"),
    [
        ("g.png", np.uint16(NOISE[..., 0] * 65535), {"rescale_factor": 1 / 65535}),
        ("g.png", np.uint16(NOISE[..., 0] * 4095), {"rescale_factor": 1 / 4095}),
        ("g.tif", NOISE[..., 0], {"do_rescale": False}),
        ("g.tif", NOISE[..., 0] * 255, {}),
    ],
)
def test_deep_images_keep_their_bits(name, stored, steps, tmp_path):
    write_steps(tmp_path, size={"height": 20, "width": 30}, **steps)
    Image.fromarray(stored).save(tmp_path / name)
    wanted = Image.fromarray(NOISE[..., 0]).resize((30, 20), Image.Resampling.BILINEAR)
    (feed,) = read(tmp_path, GREYS, samples=tmp_path / name)
    np.testing.assert_allclose(feed["x"][0, 0], wanted, atol=3e-4)


@pytest.mark.parametrize(
    ("stored", "steps"),
    [
        (NOISE[..., 0], {}),
        (np.uint16(NOISE[..., 0] * 1023), {}),
        (np.uint16(NOISE[..., 0] * 65535), {"do_rescale": False}),
        (np.uint8(NOISE * 255), {"rescale_factor": 1 / 65535}),
    ],
)
def test_an_image_in_another_scale_is_refused(stored, steps, tmp_path):
    write_steps(tmp_path, size=8, **steps)
    Image.fromarray(stored).save(tmp_path / "g.tif")
    with pytest.raises(SweepError, match=r"g\.tif.*rescale_factor"):
        load(tmp_path, GREYS, samples=tmp_path / "g.tif")


@pytest.mark.parametrize(("name", "rate"), [("a.wav", 8000), ("a.FLAC", 44100), ("a.mp3", 48000)])
def test_audio_becomes_one_channel_at_the_models_rate(name, rate, tmp_path):
    write_steps(tmp_path, sampling_rate=16000)
    soundfile.write(tmp_path / name, np.outer(tone(rate), [1.5, 0.5]), rate)
    (feed,) = read(tmp_path, WAVE, samples=tmp_path)
    assert feed["x"].shape == (1, 8000)
    np.testing.assert_allclose(feed["x"][0, 500:-500], tone(16000)[500:-500], atol=0.01)


def test_audio_takes_the_length_and_the_features_that_the_model_wants(folder):
    write_steps(folder, sampling_rate=16000)
    ports = ("x", FLOAT, [1, 1, 9000]), ("attention_mask", INT64, [1, 9000])
    (feed,) = read(folder, *ports, samples=folder / "s.wav")
    assert (feed["x"].shape, feed["attention_mask"].sum()) == ((1, 1, 9000), 8000)
    (real := transformers.WhisperFeatureExtractor(chunk_length=1)).save_pretrained(folder)
    wanted = real(soundfile.read(folder / "s.wav")[0], sampling_rate=16000)["input_features"]
    (feed,) = read(folder, ("mel", FLOAT, ["n", 80, 100]), samples=folder / "s.wav")
    np.testing.assert_allclose(feed["mel"], wanted, atol=1e-5)


def test_a_bad_clip_is_named(folder):
    write_steps(folder, sampling_rate=16000)
    soundfile.write(folder / "s.wav", np.zeros(601), 1)
    with pytest.raises(SweepError, match=r"s\.wav lasts 601 s.*limit of 600 s"):
        load(folder, WAVE, samples=folder / "s.wav")
    (folder / "s.wav").write_bytes(b"no sound")
    with pytest.raises(
        SweepError, match=r"Cannot read the clip .*s\.wav \(Format not recognised\)"
    ):
        load(folder, WAVE, samples=folder / "s.wav")
