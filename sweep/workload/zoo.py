"""The zoo: real exported graphs, shipped without weights and filled with seeded ones.

A weight is stored as an external tensor that has its statistics in place of its data.
"""

import gzip
import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from sweep import cache
from sweep.errors import ModelError, spelling, unknown
from sweep.files import writing
from sweep.graph import external
from sweep.workspace import PACKAGED

FOLDER = PACKAGED / "catalog" / "zoo"
SUFFIX = ".onnx.gz"
ABSENT = "weights.absent"
STATISTICS = ("mean", "std", "min", "max")


def names() -> list[str]:
    return sorted(file.name.removesuffix(SUFFIX) for file in FOLDER.glob(f"*{SUFFIX}"))


def spell(name: str) -> str:
    """The zoo's own spelling of `name`, if it has such a model."""
    return next((known for known in names() if spelling(known) == spelling(name)), name)


def seeded(name: str) -> Path:
    """A model that runs, with the same random weights every time."""
    return _cached(name, "zoo", write_seeded)


def blank(name: str) -> Path:
    """The graph with all weights zero, which is quicker to make and takes little room."""
    return _cached(name, "zoo-graph", _write_blank)


def write_seeded(model: onnx.ModelProto, path: Path) -> None:
    """Write a weightless graph to `path`, and its weights beside it, one at a time."""
    rng = np.random.default_rng(0)
    data = path.with_name(f"{path.name}.data")
    with data.open("wb") as file:
        for tensor in _absent(model):
            external.append(tensor, [_draw(tensor, rng).data], file)
    path.write_bytes(model.SerializeToString())


def _write_blank(model: onnx.ModelProto, path: Path) -> None:
    data = path.with_name(f"{path.name}.data")
    weights = _absent(model)
    with data.open("wb") as file:
        file.truncate(max(map(external.size_bytes, weights)))
    for tensor in weights:
        external.locate(tensor, external.Extent(data.name, 0, external.size_bytes(tensor)))
    path.write_bytes(model.SerializeToString())


def _cached(name: str, kind: str, write: Callable[[onnx.ModelProto, Path], None]) -> Path:
    name = spell(name)
    if name not in names():
        raise ModelError(unknown("zoo model", name, names()))
    packed = (FOLDER / f"{name}{SUFFIX}").read_bytes()

    def make(folder: Path) -> None:
        with writing(cache.root()):
            write(onnx.load_model_from_string(gzip.decompress(packed)), folder / f"{name}.onnx")

    key = cache.key(name, hashlib.sha256(packed).hexdigest())
    return cache.entry(kind, key, make) / f"{name}.onnx"


def _absent(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in model.graph.initializer if _info(tensor).get("location") == ABSENT]


def _info(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _draw(tensor: onnx.TensorProto, rng: np.random.Generator) -> np.ndarray:
    mean, std, low, high = (float(_info(tensor)[key]) for key in STATISTICS)
    values = rng.standard_normal(math.prod(tensor.dims), np.float32)
    values *= std
    values += mean
    return np.clip(values, low, high, out=values)  # Keeps variances positive.
