"""The model that a night swept, for as long as it is somewhere on this machine."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sweep import cache
from sweep.errors import ModelError
from sweep.files import remove_files, require_space, write_atomic
from sweep.graph.hashing import content_hash
from sweep.graph.load import model_files
from sweep.models.snapshot import copy_model, find_snapshot, model_bytes
from sweep.models.sources import fetch
from sweep.results.records import Cell
from sweep.workspace import Workspace

_MODELS, _FOLDER, _NAME = "models", "model", "name"


def find_model(workspace: Workspace, cell: Cell) -> Path | None:
    with suppress(ModelError):  # The source, which comes last, may be gone.
        for path in _places(workspace, cell):
            if path and _has_content(path, cell):
                return path
    return None


def keep_model(workspace: Workspace, cell: Cell) -> bool:
    """Copy it into the workspace, where no pruning reaches it. False if it is nowhere."""
    folder, path = _kept(workspace, cell), find_model(workspace, cell)
    if path and not (path.is_relative_to(folder) and _is_unshared(path)):
        require_space(workspace.results, model_bytes(path))
        copy_model(path, folder / _FOLDER)
        write_atomic(folder / _NAME, path.name.encode("utf-8", "surrogateescape"))
    return path is not None


def _is_unshared(model: Path) -> bool:
    """An edit to a hard link of it would change it too."""
    return all(file.stat().st_nlink == 1 for file in model_files(model))


def drop_models(workspace: Workspace, but: Collection[Cell]) -> None:
    """A copy is known by lying in the folder that is named after its content."""
    needed, sources = {_kept(workspace, cell) for cell in but}, {cell.source for cell in but}
    for folder in set(workspace.standards.glob(f"{_MODELS}/*")) - needed:
        with suppress(ModelError):
            path = _model_in(folder)
            if path and str(path) not in sources and cache.key(content_hash(path)) == folder.name:
                remove_files(workspace.standards, [*model_files(path), folder / _NAME])


def _kept(workspace: Workspace, cell: Cell) -> Path:
    """The cells of one model share a copy."""
    return workspace.standards / _MODELS / cache.key(cell.content)


def _places(workspace: Workspace, cell: Cell) -> Iterator[Path | None]:
    yield _model_in(_kept(workspace, cell))
    yield find_snapshot(cell.content or "")
    first_release = cache.lookup("nightly", cache.key(cell.model, cell.content))
    yield first_release and _model_in(first_release)
    yield fetch(cell.source).path if cell.source else None


def _model_in(folder: Path) -> Path | None:
    try:
        return folder / _FOLDER / (folder / _NAME).read_bytes().decode("utf-8", "surrogateescape")
    except OSError:
        return None


def _has_content(path: Path, cell: Cell) -> bool:
    try:
        return content_hash(path) == cell.content
    except ModelError:
        return False
