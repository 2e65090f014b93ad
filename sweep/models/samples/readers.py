"""Choosing the reader for a file or a folder."""

from collections.abc import Sequence
from pathlib import Path

from sweep.errors import SweepError
from sweep.models.samples.arrays import array_source
from sweep.models.samples.signature import Ports
from sweep.models.samples.source import Source, joined

ARRAYS = (".npz", ".npy")


def open_source(path: Path, files: Sequence[Path], ports: Ports) -> Source:
    """`files` are those of the folder `path`, or else the file itself."""
    if arrays := [file for file in files if file.suffix.lower() in ARRAYS or file == path]:
        return joined([array_source(file, ports) for file in arrays])
    raise SweepError(f"{path} holds no samples.")
