"""What a command must know before it writes where the user says."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sweep.errors import SweepError
from sweep.files import writing
from sweep.study.catalog import ModelEntry
from sweep.transform.output import input_files


def files_read(entries: Sequence[ModelEntry], models: Iterable[Path]) -> list[Path]:
    """The `models` of these entries and all else that they name, which no output may replace."""
    named: list[object] = []
    for entry in entries:
        named += (entry.pipeline and entry.pipeline.sources) or [entry.source]
        named += entry.inputs, entry.samples, entry.preprocessor, *entry.op_libraries
        named += (function.file for function in entry.functions)
    return input_files(models, named)


def require_new_folder(path: Path, purpose: str) -> None:
    """An empty one will do, unless it is the current one, which cannot be replaced."""
    with writing(path):
        is_empty = path.is_dir() and not any(path.iterdir()) and not path.samefile(".")
        if path.is_symlink() or (path.exists() and not is_empty):
            raise SweepError(f"{path} exists. Name a new folder for {purpose}.")
