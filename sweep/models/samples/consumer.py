"""The model that samples are read for, and the file that says how it wants text or images."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx

from sweep.errors import ModelError
from sweep.models import hub
from sweep.models.samples.signature import Ports
from sweep.models.sources import ModelFile


@dataclass(frozen=True)
class Consumer:
    graph: onnx.ModelProto
    file: ModelFile
    dims: Mapping[str, int]
    ports: Ports
    preprocessor: Path | None
    one_size: bool

    def companion(self, name: str, of: str) -> Path:
        """The file that `--preprocessor` names, or else the one that comes with the model."""
        if self.preprocessor:
            return self.preprocessor / name if self.preprocessor.is_dir() else self.preprocessor
        scheme, _, address = self.file.source.partition(":")
        if scheme == "hf":
            found, where = hub.companion(hub.parse(address), name), "in its repository"
        else:
            folders = () if scheme == "zoo" else Path(self.file.source).parents[:2]
            found = next((f / name for f in folders if (f / name).is_file()), None)
            where = "beside it or one folder up"
        if found is None:
            raise ModelError(
                f"It is not known how {self.file.source} takes {of}: there is no {name} {where}. "
                "Name one with --preprocessor FILE, or make the inputs in "
                "--samples FILE.py:FUNCTION."
            )
        return found
