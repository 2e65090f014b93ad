"""The model that a night swept, for as long as it is somewhere on this machine."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from sweep import cache
from sweep.errors import ModelError
from sweep.files import remove_files
from sweep.graph.hashing import content_hash
from sweep.graph.load import model_files
from sweep.results.records import Cell
from sweep.results.upgrade import cached_copy
from sweep.workload.snapshot import NAME_FILE, find_snapshot, keep_in, model_in
from sweep.workload.sources import fetch
from sweep.workspace import Workspace

_MODELS = "models"


def find_model(workspace: Workspace, cell: Cell) -> dict[str, Path] | None:
    """The file of each component, or that of the one model under no name."""
    found = {name: _find(workspace, each) for name, each in _parts(cell).items()}
    files = {name: path for name, path in found.items() if path}
    return files if len(files) == len(found) else None


def _parts(cell: Cell) -> dict[str, Cell]:
    own = {c.name: cell.replace(source=c.source, content=c.content) for c in cell.components}
    return own or {"": cell}


def _find(workspace: Workspace, cell: Cell) -> Path | None:
    with suppress(ModelError):  # The source, which comes last, may be gone.
        for path in _places(workspace, cell):
            if path and _has_content(path, cell):
                return path
    return None


def keep_model(workspace: Workspace, cell: Cell) -> bool:
    """Copy it into the workspace, where no pruning reaches it. False if it is nowhere."""
    found, parts = find_model(workspace, cell), _parts(cell)
    for name, path in (found or {}).items():
        folder = _kept(workspace, parts[name])
        if not (path.is_relative_to(folder) and _is_unshared(path)):
            keep_in(folder, path)
    return found is not None


def _is_unshared(model: Path) -> bool:
    """An edit to a hard link of it would change it too."""
    return all(file.stat().st_nlink == 1 for file in model_files(model))


def drop_models(workspace: Workspace, but: Collection[Cell]) -> None:
    """A copy is known by lying in the folder that is named after its content."""
    parts = [part for cell in but for part in _parts(cell).values()]
    needed, sources = {_kept(workspace, part) for part in parts}, {part.source for part in parts}
    for folder in set(workspace.standards.glob(f"{_MODELS}/*")) - needed:
        with suppress(ModelError):
            path = model_in(folder)
            if path and str(path) not in sources and cache.key(content_hash(path)) == folder.name:
                remove_files(workspace.standards, [*model_files(path), folder / NAME_FILE])


def _kept(workspace: Workspace, cell: Cell) -> Path:
    """The cells of one model share a copy."""
    return workspace.standards / _MODELS / cache.key(cell.content)


def _places(workspace: Workspace, cell: Cell) -> Iterator[Path | None]:
    yield model_in(_kept(workspace, cell))
    yield find_snapshot(cell.content or "")
    yield model_in(cached_copy(cell))
    yield fetch(cell.source).path if cell.source else None


def _has_content(path: Path, cell: Cell) -> bool:
    try:
        return content_hash(path) == cell.content
    except ModelError:
        return False
