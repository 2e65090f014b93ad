"""Samples with a file a tensor: ONNX's test data sets, and Qualcomm's input lists."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from sweep.errors import ModelError, SweepError
from sweep.workload import npz
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.source import Sample, Source, one_each
from sweep.workload.samples.tables import read_lines
from sweep.workload.signature import Port, Ports, by_input
from sweep.workload.uses import Uses

_LOOKED_AT = 16
_MOST_COLOURS = 4
PROTO_INPUT = re.compile(r"input_(\d+)\.pb", re.IGNORECASE)
_LISTED = re.compile(r"\S+\s*:=\s*.*[./\\].*|.*\.(raw|bin)\"?", re.IGNORECASE)
_BETWEEN_NAMED = re.compile(r"[\s,]+(?=\S+\s*:=)")
_AFTER_FILE = re.compile(
    r"(?:(?<=\.raw)|(?<=\.bin)|(?<=\.raw\")|(?<=\.bin\"))[\s,]+", re.IGNORECASE
)


def proto_source(files: Sequence[Path], ports: Ports) -> Source:
    """A sample for each folder of `input_N.pb` files."""

    def read(inputs: list[Path]) -> Sample:
        arrays, folder = dict(_read_proto(file, ports) for file in inputs), inputs[0].parent
        return Sample(str(folder), by_input(arrays, ports, folder))

    return one_each([list(group) for _, group in groupby(files, key=lambda f: f.parent)], read)


def _read_proto(file: Path, ports: Ports) -> tuple[str, np.ndarray]:
    """A tensor whose own name is no input's feeds the input with its file's number."""
    try:
        tensor = onnx.load_tensor_from_string(_bytes(file, str(file)))
        if tensor.external_data:
            raise ValueError
        array = onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise SweepError(
            f"{file} is not a whole tensor. Write it with onnx.save_tensor."
        ) from error
    number = int(match[1]) if (match := PROTO_INPUT.fullmatch(file.name)) else 0
    by_order = list(ports)[number] if number < len(ports) else file.stem
    array = array.astype(np.str_) if array.dtype.hasobject else array
    return tensor.name if tensor.name in ports else by_order, array


@dataclass(frozen=True)
class Listed:
    """One line of an input list."""

    where: str
    files: Mapping[str, Path]
    """By input."""


def is_input_list(file: Path) -> bool:
    """A sentence may end in "firmware.bin" too, but it has spaces and names no file."""
    lines = [line for _, line in _entries(file)[:_LOOKED_AT]]
    if not lines or not _LISTED.fullmatch(lines[0]):
        return False
    paths = [path for line in lines for _, path in _items(line)]
    with suppress(OSError):
        return not any(" " in p for p in paths) or any(_beside(file, p).is_file() for p in paths)
    return False


def read_input_list(file: Path, ports: Ports) -> list[Listed]:
    """Each line names a sample's files, in the inputs' order or as `name:=path`."""
    # Also as QNN's converter writes them.
    spellings = {re.sub(r"\W", "_", name): name for name in ports}
    spellings |= {name: name for name in ports}
    listed = []
    for where, line in _entries(file):
        files = {}
        for index, (name, text) in enumerate(_items(line)):
            files[spellings.get(name, name or f"arr_{index}")] = _beside(file, text)
        files = by_input(files, ports, where)
        listed.append(Listed(where, {name: files[name] for name in files if name in ports}))
    return listed


def _items(line: str) -> list[tuple[str, str]]:
    """The name, if any, and the path of each file."""
    items = (_BETWEEN_NAMED if ":=" in line else _AFTER_FILE).split(line)
    parts = (item.rpartition(":=") for item in items if item)
    return [(name.strip(' \t"'), path.strip(' \t"')) for name, _, path in parts]


def _entries(file: Path) -> list[tuple[str, str]]:
    """Lines with # or % name outputs."""
    lines = enumerate((line.strip() for line in read_lines(file)), 1)
    return [(f"{file}, line {n}", line) for n, line in lines if line[:1] not in ("", "#", "%")]


def _beside(listing: Path, text: str) -> Path:
    """Relative to the list, or else to the current folder, as qnn-net-run reads it."""
    path = Path(text.replace("\\", "/"))
    with suppress(OSError):  # A sentence can be too long for a name.
        if path.exists() and not (listing.parent / path).exists():
            return path.absolute()
    return listing.parent / path


def raw_source(listed: Sequence[Listed], model: Consumer) -> Source:
    """Lists for Qualcomm's converted models hold the channels last, and do not say so."""

    def raw(line: Listed, name: str) -> np.ndarray:
        return _read_raw(line.files[name], model.ports[name], line.where)

    uses = Uses(model.graph)
    turned = [
        name
        for name, port in model.ports.items()
        if _has_channels_first(port, uses)
        if _are_channels_last(raw(line, name) for line in listed[:_LOOKED_AT] if name in line.files)
    ]

    def read(line: Listed) -> Sample:
        arrays = {name: raw(line, name) for name in line.files}
        arrays = {n: _from_channels_last(a) if n in turned else a for n, a in arrays.items()}
        return Sample(line.where, arrays)

    notes = [f"The .raw files of '{n}' hold the channels last, and are read so." for n in turned]
    return one_each(listed, read, notes)


def _has_channels_first(port: Port, uses: Uses) -> bool:
    rank = len(port.sizes)
    if rank < 3 or port.sizes[1] == 1:
        return False
    has_colours = rank > 3 and (port.sizes[1] or math.inf) <= _MOST_COLOURS
    return has_colours or uses.fixed_size(port.name, 1, rank) is not None


def _from_channels_last(array: np.ndarray) -> np.ndarray:
    batch, channels, *sides = array.shape
    return np.moveaxis(array.reshape(batch, *sides, channels), -1, 1)


def _are_channels_last(arrays: Iterable[np.ndarray]) -> bool:
    """Neighbours in a picture or a signal are alike, which the wrong layout spoils.

    The margin is several times what chance gives on noise, where the layout does not matter.
    """
    first, last, count = 0.0, 0.0, 0
    for array in arrays:
        first, last = first + _roughness(array), last + _roughness(_from_channels_last(array))
        count += array.size
    return count > 0 and last < first * (1 - max(0.02, 5 / math.sqrt(count)))


def _roughness(array: np.ndarray) -> float:
    values = np.nan_to_num(array.astype(np.float32), posinf=0, neginf=0)
    steps = (np.abs(np.diff(values, axis=axis)) for axis in range(2, array.ndim))
    return sum(float(step.sum(dtype=np.float64)) for step in steps)


def _read_raw(file: Path, port: Port, where: str) -> np.ndarray:
    """In the model's own layout, as float32 (Qualcomm's default) or in the input's type."""
    raw = _bytes(file, where)
    shape = [
        size or (1 if axis == 0 and len(port.sizes) > 1 else -1)
        for axis, size in enumerate(port.sizes)
    ]
    if port.axes is None or shape.count(-1) > (port.dtype == np.float32):
        raise ModelError(
            f"{where}: a .raw file does not say its shape, and '{port.name}' is {port.wanted}. "
            "Give the sizes with --dim NAME=N."
        )
    width, left = divmod(len(raw), abs(math.prod(shape)))
    if -1 in shape and width and not (left or width % 4):
        return np.frombuffer(raw, np.float32).reshape(shape)
    types = " or ".join(dict.fromkeys(("float32", port.dtype.name)))
    if -1 in shape or left or width not in (4, port.dtype.itemsize) or not width:
        raise ModelError(
            f"{where}: {file.name} has {len(raw)} bytes, which is not '{port.name}' {port.wanted} "
            f"in {types}. Write it in that shape."
        )
    return _values(raw, width, port.dtype).reshape(shape)


def _values(raw: bytes, width: int, dtype: np.dtype) -> np.ndarray:
    """Small 32-bit integers, read as floats, are never whole numbers."""
    if width != 4:
        return np.frombuffer(raw, dtype)
    floats = np.frombuffer(raw, np.float32)
    are_floats = dtype.kind == "f" or (np.isfinite(floats).all() and not (floats % 1).any())
    return floats if are_floats else np.frombuffer(raw, np.int32)


def _bytes(file: Path, where: str) -> bytes:
    try:
        if file.stat().st_size > npz.MAX_INPUT_BYTES:
            raise SweepError(f"{file} is over the limit of 2 GiB. Use smaller samples.")
        return file.read_bytes()
    except OSError as error:
        raise SweepError(
            f"{where}: cannot read {file}: {error.strerror}. Check the path."
        ) from error
