#!/usr/bin/env python3
"""Three tuning jobs with published weights and real samples. Usage: build.py OUT_DIR

Needs onnx, huggingface_hub, safetensors, tokenizers<1, scikit-image and pillow; no torch.
Each job is NAME.onnx, NAME.given.npz (what a user hands the tool) and NAME.unseen.npz (for
judging its answer afterwards). The first axis of every array counts the samples.
"""

import pydoc_data.topics
import random
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import skimage.data
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from sweep.workload import zoo

GIVEN, UNSEEN = 200, 200


def save_samples(stem, arrays):
    np.savez(f"{stem}.given.npz", **{k: v[:GIVEN] for k, v in arrays.items()})
    np.savez(f"{stem}.unseen.npz", **{k: v[GIVEN:] for k, v in arrays.items()})


def sentences():
    """English prose that every Python ships."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][^.*=|>]{50,400}\.", text)))
    return random.Random(0).sample(found, GIVEN + UNSEEN)


def minilm(folder, length=64):
    repo, lines = "Xenova/all-MiniLM-L6-v2", sentences()
    shutil.copy(hf_hub_download(repo, "onnx/model.onnx"), folder / "minilm.onnx")
    (folder / "minilm.given.txt").write_text("\n".join(lines[:GIVEN]) + "\n", encoding="utf-8")
    words = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    words.enable_truncation(length)
    words.enable_padding(length=length)
    rows = words.encode_batch(lines)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    arrays = {k: np.array([getattr(row, f) for row in rows], np.int64) for k, f in fields.items()}
    save_samples(folder / "minilm", arrays)


def crops():
    """Crops of the dozen photographs that scikit-image ships, normalized as for ImageNet."""
    files = sorted(Path(skimage.data.__file__).parent.glob("*.[pj][np]g"))
    photos = [photo for photo in map(Image.open, files) if photo.mode == "RGB"]
    rng, made = random.Random(0), []
    for _ in range(GIVEN + UNSEEN):
        photo = rng.choice(photos)
        side = min(photo.size) * rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, size - side) for size in photo.size)
        pixels = np.asarray(photo.resize((224, 224), box=(left, top, left + side, top + side)))
        made.append((pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    return np.array(made, np.float32).transpose(0, 3, 1, 2).copy()


def resnet(folder, name):
    """A timm ResNet from its safetensors file, with batch normalization folded in."""
    state = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    nodes, weights = [], []

    def op(kind, label, *inputs, **attributes):
        names = [x if isinstance(x, str) else f"{label}.p{i}" for i, x in enumerate(inputs)]
        arrays = [(x, n) for x, n in zip(inputs, names, strict=True) if not isinstance(x, str)]
        weights.extend(numpy_helper.from_array(x.astype("f4"), n) for x, n in arrays)
        nodes.append(helper.make_node(kind, names, [f"{label}.out"], label, **attributes))
        return f"{label}.out"

    def conv(x, label, norm, stride):
        scale = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        kernel = state[f"{label}.weight"] * scale[:, None, None, None]
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * scale
        return op(
            "Conv", label, x, kernel, bias, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4
        )

    x = op("Relu", "relu", conv("image", "conv1", "bn1", 2))
    x = op("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for at in sorted({key[:9] for key in state if key.startswith("layer")}):
        stride = 2 if at.endswith(".0.") and at != "layer1.0." else 1
        strides = (1, stride, 1) if f"{at}conv3.weight" in state else (stride, 1)
        y = x
        for i, step in enumerate(strides, 1):
            y = conv(y, f"{at}conv{i}", f"{at}bn{i}", step)
            y = op("Relu", f"{at}relu{i}", y) if i < len(strides) else y
        if f"{at}downsample.0.weight" in state:
            x = conv(x, f"{at}downsample.0", f"{at}downsample.1", stride)
        x = op("Relu", f"{at}relu", op("Add", f"{at}add", y, x))
    x = op("Flatten", "flat", op("GlobalAveragePool", "mean", x))
    x = op("Gemm", "fc", x, state["fc.weight"], state["fc.bias"], transB=1)
    ends = [
        [helper.make_tensor_value_info(n, 1, s)]
        for n, s in (("image", [1, 3, 224, 224]), (x, [1, 1000]))
    ]
    graph = helper.make_graph(nodes, name, *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / f"{name}.onnx")
    save_samples(folder / name, {"image": crops()})


def dinov2(folder):
    """The zoo's export, with the published weights. It returns the class token."""
    state = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    model = onnx.load(zoo.seeded("dinov2-small"))
    spelled = {"q_proj": "attention.query", "k_proj": "attention.key", "v_proj": "attention.value"}
    spelled["o_proj"] = "output.dense"
    readers = {name: node for node in model.graph.node for name in node.input}
    places = state["embeddings.position_embeddings"]
    for weight in model.graph.initializer:
        reader, key = readers[weight.name], weight.name.removeprefix("model.")
        if reader.op_type == "MatMul":  # The exporter has transposed it, and dropped its name.
            (bias,) = set(readers[reader.output[0]].input) - set(reader.output)
            key = bias.removeprefix("model.").replace(".bias", ".weight")
        key = ".".join(spelled.get(part, part) for part in key.split("."))
        if key in state:
            values = state[key].T if reader.op_type == "MatMul" else state[key]
        else:
            values = {"Concat": places[:, :1], "Reshape": places[:, 1:]}[reader.op_type]
        assert list(values.shape) == weight.dims, key
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    model.graph.initializer.append(numpy_helper.from_array(np.int64(0), "first"))
    tokens = model.graph.output.pop().name
    model.graph.node.append(helper.make_node("Gather", [tokens, "first"], ["embedding"], axis=1))
    model.graph.output.append(helper.make_tensor_value_info("embedding", 1, [1, 384]))
    onnx.save(model, folder / "dinov2.onnx")
    save_samples(folder / "dinov2", {"pixel_values": crops()})


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    minilm(out)
    resnet(out, "resnet18")
    dinov2(out)
