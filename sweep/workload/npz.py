"""Arrays by name in .npz files, which are read without pickle."""

import hashlib
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from sweep.errors import SweepError
from sweep.files import reading, writing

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
    with reading(path), path.open("rb") as file, decoding(path):
        arrays = dict(np.load(file))
    return named(arrays, arrays["names"]) if "names" in arrays else arrays


def named(arrays: dict[str, T], names: np.ndarray) -> dict[str, T]:
    """The arrays under the names that `save` kept apart. Those of other files stay as they are."""
    numbered = [f"arr_{index}" for index in range(len(arrays) - 1)]
    if arrays.keys() == {"names", *numbered} and names.shape == (len(numbered),):
        return {str(name): arrays[key] for name, key in zip(names, numbered, strict=True)}
    return arrays


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn any failure to decode an array file into one line that names the file."""
    try:
        yield
    except SweepError:
        raise
    except (ValueError, MemoryError, OverflowError) as error:
        raise unloadable(path, "something other than arrays") from error
    except Exception as error:  # Each decompressor, and NumPy's header parser, has its own errors.
        kind = ".npy" if path.suffix == ".npy" else ".npz"
        raise SweepError(f"{path} is not a whole {kind} file. {_HOW}") from error


def unloadable(path: Path, content: str) -> SweepError:
    return SweepError(f"{path} holds {content}, which sweep does not load. {_HOW}")
