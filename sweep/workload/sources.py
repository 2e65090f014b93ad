"""Model sources: a file, a folder, a glob, `hf:REPO[/FILE][@REVISION]` or `zoo:NAME`."""

import difflib
import glob
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from sweep.errors import ModelError, SweepError
from sweep.files import at_home, encodable
from sweep.grouping import grouped
from sweep.workload import hub, zoo
from sweep.workload.snapshot import without_links


@dataclass(frozen=True)
class ModelRef:
    """One model, not yet fetched."""

    name: str
    source: str


@dataclass(frozen=True)
class ModelFile:
    path: Path
    source: str  # With the file and the pinned revision, for a model from the hub.
    seeded: bool  # Random weights: right for latency, meaningless for accuracy.


def expand(source: str, base: Path | None = None) -> list[ModelRef]:
    """The models that `source` names; a relative path starts at `base`.

    Downloads nothing. A model that does not exist is still returned, for `fetch` to report.
    """
    scheme, rest = _split(source)
    if scheme == "zoo":
        name = zoo.spell(rest)
        return [ModelRef(name, f"zoo:{name}")]
    if scheme == "hf":
        return [ModelRef(hub.parse(rest).name, f"hf:{rest}")]
    path = _absolute(rest, base)
    return [ModelRef(_name_of(file), str(file)) for file in _matches(path) or [path]]


def _name_of(file: Path) -> str:
    """Exporters call every file `model.onnx`, and often put it into a folder `onnx`."""
    folder = Path(os.path.normpath(file.parent))
    if folder.name.lower() == "onnx":
        folder = folder.parent
    if file.name.lower() != "model.onnx" or not folder.name or folder == Path.home():
        return file.stem
    in_hub_cache = folder.parent.name == "snapshots" and "--" in folder.parents[1].name
    return folder.parents[1].name.rpartition("--")[2] if in_hub_cache else folder.name


def unique_names(refs: Iterable[ModelRef]) -> list[ModelRef]:
    """The same models in the same order; those that share a name get their folder before it."""
    # As a record stores it, or a cell could not be found again by its name.
    models = [replace(ref, name=encodable(ref.name).strip() or "model") for ref in refs]
    shared = {name for name, count in Counter(ref.name for ref in models).items() if count > 1}
    models = [_by_own_name(ref) if ref.name in shared else ref for ref in models]
    counts = Counter(ref.name for ref in models)
    taken = {name for name, count in counts.items() if count == 1}
    origins = grouped((ref.name, _origin(ref.source)) for ref in models)
    depths = {name: _telling_depth(found) for name, found in origins.items()}
    for index, ref in enumerate(models):
        if counts[ref.name] > 1:
            name = "/".join((*_origin(ref.source)[: depths[ref.name]][::-1], ref.name))
            models[index] = replace(ref, name=_claim(name, taken))
    return models


def _by_own_name(ref: ModelRef) -> ModelRef:
    """Where a folder's name does not tell a file apart, it goes by its own again."""
    file = Path(ref.source)
    is_by_folder = file.is_absolute() and ref.name == _name_of(file) != file.stem
    return replace(ref, name=file.stem) if is_by_folder else ref


def fetch(source: str) -> ModelFile:
    """The ONNX file of one model, downloaded or filled with weights where that is needed."""
    scheme, rest = _split(source)
    if scheme == "zoo":
        return ModelFile(zoo.seeded(rest), f"zoo:{zoo.spell(rest)}", seeded=True)
    if scheme == "hf":
        path, pinned = hub.download(hub.parse(rest))
        return ModelFile(without_links(path), f"hf:{pinned}", seeded=False)
    path = _one_file(_absolute(rest, None))
    return ModelFile(without_links(path), str(path), seeded=False)


def graph_only(source: str) -> Path:
    """A file to read the graph from. Its weights may be blank, so it is not for running."""
    scheme, rest = _split(source)
    return zoo.blank(rest) if scheme == "zoo" else fetch(source).path


def is_zoo(source: str) -> bool:
    return _split(source)[0] == "zoo"


def hub_address(source: str) -> hub.Address | None:
    scheme, rest = _split(source)
    return hub.parse(rest) if scheme == "hf" else None


def whole(source: str, base: Path | None = None) -> ModelRef:
    """As `expand`, with a folder or a glob left as one."""
    scheme, rest = _split(source)
    if scheme != "file":
        return expand(source)[0]
    path = Path(os.path.normpath(_absolute(rest, base)))
    is_folder = os.path.isdir(path)  # noqa: PTH112 (never raises)
    return ModelRef(_name_of(path / "model.onnx" if is_folder else path), str(path))


def _split(source: str) -> tuple[str, str]:
    scheme, colon, rest = source.partition(":")
    if colon and scheme.strip().lower() in ("hf", "zoo"):
        return scheme.strip().lower(), rest.strip()
    if not source.strip() or "\0" in source:
        raise SweepError(f"{source!r} is no model. Name an ONNX file, hf:REPO or zoo:NAME.")
    return "file", source


def _absolute(text: str, base: Path | None) -> Path:
    """Links stay unresolved: external data lies beside the link in the hub's cache."""
    folder = (base or Path()).absolute()
    if not os.path.lexists(folder / text):
        return folder / at_home(text.strip().replace("\\", "/"))
    return folder / text


def _matches(path: Path) -> list[Path]:
    """What exists is taken literally, whatever characters its name holds."""
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return _onnx_files(path.glob("*")) or _onnx_files(path.rglob("*"))
    if os.path.exists(path):  # noqa: PTH110
        return [path]
    folder = next(filter(os.path.isdir, path.parents), path.parent)
    pattern = str(path.relative_to(folder))
    found = glob.iglob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return _onnx_files(folder / name for name in found)


def _onnx_files(paths: Iterable[Path]) -> list[Path]:
    return sorted(path for path in paths if path.suffix.lower() == ".onnx" and not path.is_dir())


def _one_file(path: Path) -> Path:
    files = _matches(path)
    if len(files) > 1:
        raise ModelError(f"{path} holds {len(files)} models. Name one, such as {files[0]}.")
    if files:
        return files[0]
    if os.path.isdir(path):  # noqa: PTH112
        raise ModelError(f"The folder {path} holds no .onnx file. Name a model.")
    raise ModelError(f"Cannot find the model {path}. {_nearest(path)}")


def _nearest(path: Path) -> str:
    known = {name.lower(): f"zoo:{name}" for name in zoo.names()}
    if os.path.isdir(path.parent):  # noqa: PTH112
        known |= {file.stem.lower(): file.name for file in _onnx_files(path.parent.glob("*"))}
    close = difflib.get_close_matches(path.stem.lower()[:200], known, n=1)
    return f"Did you mean {known[close[0]]}?" if close else "Name a file, hf:REPO or zoo:NAME."


def _origin(source: str) -> tuple[str, ...]:
    """What can tell a model from its namesakes, the nearest first."""
    scheme, rest = _split(source)
    if scheme == "file":
        return Path(rest).parent.parts[:0:-1]
    return (rest.partition("/")[0], scheme) if scheme == "hf" else (scheme,)


def _telling_depth(origins: list[tuple[str, ...]]) -> int:
    """The fewest folders that tell apart all that can be told apart."""
    distinct, depth = len(set(origins)), 0
    while len({origin[:depth] for origin in origins}) < distinct:
        depth += 1
    return depth


def _claim(name: str, taken: set[str]) -> str:
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}-{number}"
    taken.add(free)
    return free
