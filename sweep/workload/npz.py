"""Inputs in .npz files: reading them without pickle, and checking a user's against the model."""

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from sweep.errors import ModelError, SweepError
from sweep.files import writing
from sweep.workload.axes import Axis

T = TypeVar("T")

MAX_INPUT_BYTES = 2 * 2**30
_HOW = "Write it with numpy.savez(FILE, input_name=array, ...)."


def save(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """Names go in an array of their own, since not every name can be a file in a zip."""
    with writing(path), path.open("wb") as file:
        np.savez(file, *arrays.values(), names=np.array(list(arrays), dtype=np.str_))


def save_plainly(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """For other people's programs: `dict(numpy.load(path))` is the arrays by name."""
    with writing(path), zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def digest(arrays: Mapping[str, np.ndarray]) -> str:
    """Of the arrays: their file holds the time of its writing too."""
    hashed = hashlib.sha256()
    for name, array in arrays.items():
        hashed.update(ascii((name, array.shape, array.dtype.str)).encode("ascii"))
        hashed.update(array.tobytes())
    return hashed.hexdigest()[:24]


def load_saved(path: Path) -> dict[str, np.ndarray]:
    """The arrays by input name, from a file of `save` or of `numpy.savez`."""
    arrays = _read(path)
    return named(arrays, arrays["names"]) if "names" in arrays else arrays


def named(arrays: dict[str, T], names: np.ndarray) -> dict[str, T]:
    """The arrays under the names that `save` kept apart. Those of other files stay as they are."""
    numbered = [f"arr_{index}" for index in range(len(arrays) - 1)]
    if arrays.keys() == {"names", *numbered} and names.shape == (len(numbered),):
        return {str(name): arrays[key] for name, key in zip(names, numbered, strict=True)}
    return arrays


def _read(path: Path) -> dict[str, np.ndarray]:
    with reading(path), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_INPUT_BYTES:
            raise SweepError(
                f"{path} is over the limit of {MAX_INPUT_BYTES >> 30} GiB. Use smaller inputs."
            )
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
            for name in archive.namelist()
        }


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to decode an array file into one line that names the file."""
    try:
        yield
    except SweepError:
        raise
    except Exception as error:  # Each decompressor, and NumPy's header parser, has its own errors.
        raise SweepError(_problem(path, error)) from error


def _problem(path: Path, error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"Cannot read {path}: {error.strerror}. Check the path."
    if isinstance(error, ValueError | MemoryError | OverflowError):
        problem = "pickled objects" if "pickle" in str(error) else "something other than arrays"
        return f"{path} holds {problem}, which sweep does not load. {_HOW}"
    return f"{path} is not a whole {'.npy' if path.suffix == '.npy' else '.npz'} file. {_HOW}"


def convert(array: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    """The array in the model's type, provided that nothing but float precision is lost."""
    if dtype.kind == "U" and array.dtype.kind in "SU":
        return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
    if dtype.kind != "U" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        before, after = (np.isfinite(a) if dtype.kind == "f" else a for a in (array, converted))
        if np.array_equal(before, after):
            return converted
    wanted = "strings" if dtype.kind == "U" else dtype.name
    raise ModelError(
        f"{what} has {array.dtype.name} values that do not fit the model's {wanted}. "
        f"Save it as {wanted}."
    )


def open_sizes(array: np.ndarray, axes: tuple[Axis, ...], what: str) -> list[tuple[str, int]]:
    """The sizes that the array gives to open axes, provided that it fits the fixed ones."""
    pairs = list(zip(axes, array.shape, strict=False))
    if array.ndim != len(axes) or any(not a.is_open and a.stated != size for a, size in pairs):
        wanted = ", ".join(str(axis.stated or axis.label or "any") for axis in axes)
        raise ModelError(
            f"{what} has the shape {list(array.shape)}, and the model wants [{wanted}]. "
            "Save it in that shape."
        )
    return [(axis.name, size) for axis, size in pairs if axis.is_open]
