"""Reading samples for a model that only declares its inputs."""

import json

import onnx
import pytest

from sweep.workload.npz import load_saved
from sweep.workload.samples.load import load_samples
from sweep.workload.sources import ModelFile
from tests.workload.graphs import declared

FLOAT, INT64, STRING = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.STRING
WORDS = ["[UNK]", "[CLS]", "[PAD]", "a", "b", "c", "é"]


def load(folder, *inputs, dims=None, **options):
    """The timed set and the samples, for a model that lies in `folder`/onnx."""
    path = folder / "onnx" / "model.onnx"
    file = ModelFile(path, str(path), seeded=False)
    return load_samples(declared(*inputs), file, dims=dims or {}, **options)


def feeds(samples):
    """All of them, in the order in which they were given."""
    return [load_saved(file) for file in sorted(samples.files)]


def read(folder, *inputs, **options):
    return feeds(load(folder, *inputs, **options)[1])


def write_tokenizer(path):
    pytest.importorskip("transformers", reason="Python 3.11 on Windows ARM64 lacks it")
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS] $A $B:1", [("[CLS]", 1)]
    )
    tokenizer.save(str(path))


def write_steps(folder, **steps):
    pytest.importorskip("transformers", reason="Python 3.11 on Windows ARM64 lacks it")
    (folder / "preprocessor_config.json").write_text(json.dumps(steps), encoding="utf-8")
