"""Plain copies of models that runtimes refuse: data behind a link, or a path that is not UTF-8."""

import shutil
from pathlib import Path

from sweep import cache
from sweep.files import encodable, require_space, safe_name, writing
from sweep.graph.load import model_files


def without_links(model: Path) -> Path:
    """The model itself, or a copy if it is odd in either way. The hub's cache has such links."""
    odd_path = encodable(str(model)) != str(model)
    files = model_files(model) if odd_path or model.is_symlink() else [model]
    if not odd_path and not any(file.is_symlink() for file in files[1:]):
        return model
    name = f"{safe_name(model.stem)}.onnx" if odd_path else model.name
    stamps = [
        (file, file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files
    ]

    def copy(folder: Path) -> None:
        require_space(folder, sum(file.stat().st_size for file in files))
        with writing(cache.root()):
            for file in files:
                destination = folder / (name if file == model else file.relative_to(model.parent))
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, destination)

    return cache.entry("linked", cache.key(stamps), copy) / name
