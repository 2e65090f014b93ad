"""The model that samples are read for, and the files that say how it wants them prepared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from sweep.errors import ModelError
from sweep.workload import hub
from sweep.workload.inputs import Inputs, make_inputs
from sweep.workload.signature import Ports, ports_of
from sweep.workload.sources import ModelFile, hub_address, is_zoo


@dataclass(frozen=True)
class Consumer:
    graph: onnx.ModelProto
    file: ModelFile
    dims: Mapping[str, int]
    preprocessor: Path | None = None
    one_size: bool = False

    @cached_property
    def ports(self) -> Ports:
        return ports_of(self.graph, self.dims)

    def inputs(self, given: Mapping[str, np.ndarray]) -> Inputs:
        """With generated values for those that are not given."""
        return make_inputs(self.graph, self.dims, given=given)

    def companions(self, of: str, mains: Sequence[str], others: Sequence[str]) -> dict[str, Path]:
        """The first of `mains` that there is, and the `others` that come with it, by name.

        They are where `--preprocessor` says, or else with the model.
        """
        given = self.preprocessor
        if given and given.is_dir():
            found, where = _in_folders([given], mains, others), f"in {given}"
        elif given and given.name in (*mains, *others) and given.exists():
            found, where = _in_folders([given.parent], mains, others), f"in {given.parent}"
        elif given:
            return {mains[0]: given}
        elif hub_address(self.file.source):
            main = next(filter(None, (beside(self.file, [name]) for name in mains)), {})
            found, where = main and main | beside(self.file, others), "in its repository"
        else:
            found = _in_folders(_folders(self.file), mains, others)
            where = "beside it or one folder up"
        if not found:
            raise ModelError(
                f"It is not known how {self.file.source} takes {of}: there is no {mains[0]} "
                f"{where}. Name one with --preprocessor FILE, or make the inputs in "
                "--samples FILE.py:FUNCTION."
            )
        return found


def beside(file: ModelFile, names: Sequence[str], levels: int = 2) -> dict[str, Path]:
    """Those of these files that come with a model: in its folder, or else above."""
    if address := hub_address(file.source):
        found = {name: hub.companion(address, name) for name in names}
        return {name: path for name, path in found.items() if path}
    folders = _folders(file)[:levels][::-1]
    return {n: folder / n for folder in folders for n in names if (folder / n).is_file()}


def _folders(file: ModelFile) -> Sequence[Path]:
    return () if is_zoo(file.source) else Path(file.source).parents[:2]


def _in_folders(
    folders: Sequence[Path], mains: Sequence[str], others: Sequence[str]
) -> dict[str, Path]:
    for main in (folder / name for name in mains for folder in folders):
        if main.is_file():
            files = [main, *map(main.with_name, others)]
            return {file.name: file for file in files if file.is_file()}
    return {}
