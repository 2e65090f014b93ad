"""Tensors whose bytes lie in a file: where they are, and whether they may be read."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import onnx
from onnx import TensorProto

from sweep.graph.limits import GraphError

_LFS_POINTER = b"version https://git-lfs"
_CHUNK_BYTES = 2**20
_PAGE_BYTES = 4096


@dataclass(frozen=True, slots=True)
class Extent:
    """A tensor's bytes, in a file that is named relative to the model's folder."""

    location: str
    offset: int
    length: int

    def read(self, folder: str | os.PathLike[str]) -> bytes:
        with Path(folder, self.location).open("rb") as file:
            file.seek(self.offset)
            return file.read(self.length)

    def chunks(self, folder: Path) -> Iterator[bytes]:
        with (folder / self.location).open("rb") as file:
            file.seek(self.offset)
            for done in range(0, self.length, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, self.length - done))


def extent(tensor: TensorProto) -> Extent | None:
    """None for a tensor that holds its own bytes."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        offset, length = (int(entries.get(key) or 0) for key in ("offset", "length"))
        needed = size_bytes(tensor)
        if min(offset, length, *tensor.dims) < 0 or 0 < length < needed:
            raise damaged(tensor)
        return Extent(os.fsdecode(entries["location"]), offset, needed)
    except (KeyError, ValueError) as error:
        raise damaged(tensor) from error


def locate(tensor: TensorProto, place: Extent) -> None:
    """Make the tensor refer to these bytes in place of its own."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in asdict(place).items():
        tensor.external_data.add(key=key, value=str(value))


def embed(tensor: TensorProto, folder: Path) -> None:
    """Put an external tensor's bytes into it."""
    if place := extent(tensor):
        tensor.raw_data = place.read(folder)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def append(tensor: TensorProto, chunks: Iterable[bytes | memoryview], file: BinaryIO) -> None:
    """Write a tensor's bytes at the end of a data file that lies beside its model."""
    file.write(bytes(-file.tell() % _PAGE_BYTES))  # So that the runtime can map it.
    offset = file.tell()
    file.writelines(chunks)
    locate(tensor, Extent(Path(file.name).name, offset, file.tell() - offset))


def holds_its_size(tensor: TensorProto) -> bool:
    """Of a type that is newer than onnx, the size cannot be told."""
    known = tensor.data_type in onnx.helper.get_all_tensor_dtypes()
    return not known or len(tensor.raw_data) == size_bytes(tensor)


def damaged(tensor: TensorProto) -> GraphError:
    return GraphError(
        f"is damaged: the data of tensor {tensor.name[:80]!r} does not fit its description. "
        "Export it again."
    )


def size_bytes(tensor: TensorProto) -> int:
    packed = re.fullmatch(
        r"(?:U?INT|FLOAT)([246])(?:E.*)?", TensorProto.DataType.Name(tensor.data_type)
    )
    item_bytes = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return (math.prod(tensor.dims) * (int(packed[1]) if packed else 8 * item_bytes) + 7) // 8


def is_lfs_pointer(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER


def checked_file(model: Path, location: str, needed_bytes: int) -> Path:
    """The data file at `location`, which must lie in the model's folder and be long enough."""
    file = model.parent / location
    needs = f"needs the data file {location[:200]!r}"
    # Windows reads the most into a path: drives, shares and both kinds of slash.
    spelled = PureWindowsPath(location)
    if "\0" in location or spelled.anchor or ".." in spelled.parts or not _stays_in(model, file):
        raise GraphError(f"{needs}, which lies outside its folder. Save both in one folder.")
    if not os.path.isfile(file):  # noqa: PTH113 - Path.is_file raises on an overlong name.
        raise GraphError(f"{needs}, which is missing. Copy it to {model.parent}.")
    if is_lfs_pointer(file):
        raise GraphError(f"{needs}, which is a Git LFS pointer. Run `git lfs pull`.")
    if (size := file.stat().st_size) < needed_bytes:
        raise GraphError(
            f"{needs}, which is truncated: {size:,} bytes of {needed_bytes:,}. Copy it again."
        )
    return file


def _stays_in(model: Path, file: Path) -> bool:
    if _real(file).is_relative_to(_real(model.parent)):
        return True
    # In the Hugging Face cache, the model and its data are both links into one folder of blobs.
    blobs = _linked_folder(model)
    return blobs is not None and blobs == _linked_folder(file)


def _linked_folder(link: Path) -> Path | None:
    return _real((link.parent / link.readlink()).parent) if link.is_symlink() else None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.
