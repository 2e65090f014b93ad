"""Arrays in a folder of the cache, so that no more than one layer's are held in memory."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sweep import cache
from sweep.files import writing


@dataclass(frozen=True)
class ArrayStore:
    folder: Path

    def __contains__(self, subject: object) -> bool:
        return self._file(subject).is_file()

    def load(self, subject: object) -> list[np.ndarray]:
        with np.load(self._file(subject)) as arrays:
            return list(arrays.values())

    def save(self, subject: object, *arrays: np.ndarray) -> None:
        with writing(self.folder):
            np.savez(self._file(subject), *arrays, allow_pickle=False)

    def _file(self, subject: object) -> Path:
        return self.folder / f"{cache.key(subject)}.npz"
