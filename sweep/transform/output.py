"""Writing a built model where the user wants it, at the cost of no other file."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from sweep.destinations import remember, require_apart, require_own, require_plain, sha256
from sweep.files import at_home, beside, replace, writing
from sweep.graph.load import model_files
from sweep.transform.draft import Draft, data_file


def input_files(models: Iterable[Path], others: Iterable[object]) -> list[Path]:
    """All that a command reads. Of `others`, paths count, and the file of `FILE.py:FUNCTION`."""
    texts = [os.fspath(each) for each in others if isinstance(each, str | os.PathLike)]
    code = [re.sub(r"\s*:\s*\w+\s*$", "", text).strip().replace("\\", "/") for text in texts]
    named = [at_home(text) for text in (*texts, *code)]
    return [file for model in models for file in model_files(model)] + named


def require_model_destination(output: Path, inputs: Iterable[Path], *, named: bool) -> None:
    """Before the work. To have `named` an `.onnx` file is to ask that it be replaced."""
    require_plain(output)
    read = list(inputs)
    for file in (output, data_file(output)):
        require_apart(file, read)
    if not (named and output.suffix.lower() == ".onnx"):
        require_own(output)


def write_model(built: Path, output: Path, *, external_data: bool = False) -> tuple[str, ...]:
    """Whole or not at all. Returns what the user must know of its file of weights.

    Such a file is never replaced: an earlier output that was renamed or copied still names it,
    and would compute garbage from other bytes.
    """
    with beside(output) as folder, writing(output):
        draft, usual = folder / output.name, data_file(output)
        if external_data or len(model_files(built)) > 1:
            Draft.read(built).save(draft, external_data=external_data)
        else:
            shutil.copyfile(built, draft)
        notes = []
        if data_file(draft).exists():
            if _is_taken(usual, data_file(draft)):
                name = f"{output.name}.{sha256(data_file(draft))[:12]}"
                data_file(draft).unlink()
                Draft.read(built).save(draft := folder / name, external_data=True)
                notes.append(f"{usual.name} stays as it is, for the models that were made with it.")
            weights = output.with_name(data_file(draft).name)
            replace(data_file(draft), weights)
            notes.insert(0, f"Its weights are in {weights}: keep that beside it, by that name.")
        replace(draft, output)
    remember(output)
    return tuple(notes)


def _is_taken(place: Path, content: Path) -> bool:
    """filecmp calls only ordinary files equal."""
    return place.is_symlink() or (place.exists() and not filecmp.cmp(place, content, shallow=False))
