"""Samples in .npz and .npy files, read a sample at a time."""

import math
import sys
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

import numpy as np

from sweep.errors import ModelError, SweepError, quoted
from sweep.files import reading
from sweep.workload import npz
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.sequences import Shapes, sequence_inputs
from sweep.workload.samples.source import Sample, Source, joined
from sweep.workload.signature import Port, Ports, by_input


class _Stored:
    """An array in an open file, of which only the header has been read."""

    def __init__(self, stream: IO[bytes], path: Path, length: int) -> None:
        read_header = np.lib.format.read_array_header_2_0
        if np.lib.format.read_magic(stream) == (1, 0):
            read_header = np.lib.format.read_array_header_1_0
        self.shape, self._by_column, self._dtype = read_header(stream)
        if self._dtype.hasobject:
            raise npz.unloadable(path, "pickled objects")
        if min(self.shape, default=0) < 0:
            raise ValueError
        self._stream, self._start, self._path = stream, stream.tell(), path
        if self._start + self.size_bytes > length or max(self.shape, default=0) > sys.maxsize:
            raise EOFError

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self._dtype.itemsize

    @cached_property
    def whole(self) -> np.ndarray:
        return self._values(0, self.shape, "F" if self._by_column else "C")

    def rows(self, first: int, count: int) -> np.ndarray:
        if self._by_column:  # Its rows are spread over the whole file.
            return self.whole[first : first + count]
        return self._values(first * math.prod(self.shape[1:]), (count, *self.shape[1:]), "C")

    def _values(self, first: int, shape: tuple[int, ...], order: str) -> np.ndarray:
        size = math.prod(shape) * self._dtype.itemsize
        if size > npz.MAX_INPUT_BYTES:
            raise SweepError(
                f"{self._path}: an array of the shape {list(shape)} is over the limit of "
                f"{npz.MAX_INPUT_BYTES >> 30} GiB. Save smaller samples, in C order."
            )
        with npz.decoding(self._path):
            self._stream.seek(self._start + first * self._dtype.itemsize)
            if len(raw := self._stream.read(size)) < size:
                raise EOFError
            flat = np.frombuffer(raw, self._dtype)
        return flat.reshape(shape[::-1]).T if order == "F" else flat.reshape(shape)


@dataclass(frozen=True)
class _Cut:
    """How an array divides into samples."""

    count: int = 1
    """With 1, every sample gets the same values."""
    rows: int | None = None
    """How many make a sample. None for the whole array."""
    drops_axis: bool = False

    def take(self, stored: _Stored, position: int) -> np.ndarray:
        if self.rows is None:
            return stored.whole
        rows = stored.rows(position * self.rows if self.count > 1 else 0, self.rows)
        return rows.reshape(rows.shape[1:]) if self.drops_axis else rows


def array_source(groups: Sequence[Sequence[Path]], model: Consumer) -> Source:
    """The samples of files. Those of one group hold an input each."""
    ports, shapes = model.ports, []
    for files in groups:
        with _opened(files, ports) as arrays:
            shapes.append({name: stored.shape for name, stored in arrays.items()})
    whole = sequence_inputs(model.graph, shapes)
    sources = [_group(files, own, ports, whole) for files, own in zip(groups, shapes, strict=True)]
    note = "The first axis of {} is taken for a sequence, and is not cut into samples."
    return joined(sources, [note.format(quoted(whole))] if whole else [])


def _group(files: Sequence[Path], shapes: Shapes, ports: Ports, whole: Sequence[str]) -> Source:
    path = files[0] if len(files) == 1 else files[0].parent
    cuts = _cuts(shapes, ports, whole, path)
    count = next((cut.count for cut in cuts.values() if cut.count != 1), 1)

    def read(positions: Sequence[int]) -> Iterator[Sample]:
        with _opened(files, ports) as arrays:
            for position in positions:
                values = {name: cut.take(arrays[name], position) for name, cut in cuts.items()}
                yield Sample(f"{path}, index {position}" if count > 1 else str(path), values)

    return Source(count, read)


def one_set(path: Path, ports: Ports) -> dict[str, np.ndarray] | None:
    """The file's arrays, if the model takes them all at once."""
    with _opened([path], ports) as arrays:
        fits = all(name in ports and ports[name].takes(a.shape) for name, a in arrays.items())
        if fits and sum(a.size_bytes for a in arrays.values()) <= npz.MAX_INPUT_BYTES:
            return {n: ports[n].fitted(a.whole, f"{path}: '{n}'") for n, a in arrays.items()}
    return None


@contextmanager
def _opened(files: Sequence[Path], ports: Ports) -> Iterator[dict[str, _Stored]]:
    """The files' arrays, by the input that each feeds."""
    with ExitStack() as stack:
        arrays: dict[str, _Stored] = {}
        for path in files:
            with reading(path):
                file = stack.enter_context(path.open("rb"))
            with npz.decoding(path):
                arrays |= _members(file, path, ports)
        yield by_input(arrays, ports, files[0])


def _members(file: IO[bytes], path: Path, ports: Ports) -> dict[str, _Stored]:
    is_npy = file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX
    file.seek(0)
    if is_npy:
        name = path.stem if path.stem in ports else "arr_0"
        return {name: _Stored(file, path, path.stat().st_size)}
    archive = zipfile.ZipFile(file)
    arrays = {
        m.filename.removesuffix(".npy"): _Stored(archive.open(m), path, m.file_size)
        for m in archive.infolist()
    }
    is_saved = "names" in arrays and "names" not in ports
    return npz.named(arrays, arrays["names"].whole) if is_saved else arrays


def _cuts(shapes: Shapes, ports: Ports, whole: Sequence[str], path: Path) -> dict[str, _Cut]:
    has_batch = any(len(port.sizes) > 1 for port in ports.values())
    cuts = {}
    for name in (name for name in shapes if name in ports):
        shape, port = shapes[name], ports[name]
        if not (cut := _sequences(shape, port) if name in whole else _cut(shape, port, has_batch)):
            raise port.misfit(shape, f"{path}: '{name}'")
        cuts[name] = cut
    if len({cut.count for cut in cuts.values()} - {1}) > 1:
        counts = ", ".join(f"{cut.count} of '{name}'" for name, cut in cuts.items())
        raise ModelError(
            f"{path} holds {counts}. The first axis counts the samples: save as many of each."
        )
    leading = next((name for name, cut in cuts.items() if cut.count > 1), None)
    for name in (name for name in shapes if name not in ports):  # Labels follow their samples.
        if leading is None:
            cuts[name] = _Cut()
        elif shapes[name][:1] == shapes[leading][:1]:
            cuts[name] = _Cut(cuts[leading].count, cuts[leading].rows)
    return cuts


def _cut(shape: tuple[int, ...], port: Port, has_batch: bool) -> _Cut | None:
    rows = (port.sizes[0] if port.sizes else None) or 1
    is_signal = port.sizes == (None,) and port.dtype.kind != "U" and not has_batch
    if not shape or (is_signal and len(shape) == 1):
        return _Cut()
    if port.takes((rows, *shape[1:])) and shape[0] >= rows:
        return _Cut(shape[0] // rows, rows)
    if port.takes(shape[1:]):
        return _Cut(shape[0], 1, drops_axis=True)
    if port.takes((rows, *shape[1:])):  # Less than a batch, which other files may fill.
        return _Cut(shape[0], 1)
    return _Cut() if port.takes((rows, *shape)) else None


def _sequences(shape: tuple[int, ...], port: Port) -> _Cut | None:
    if port.takes(shape):
        return _Cut()
    return _Cut(shape[0], 1, drops_axis=True) if shape and port.takes(shape[1:]) else None
