"""The catalog that a preflight leaves for the device: its few candidates, already built."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import tomli_w

from sweep.files import write_atomic
from sweep.results.champions import folder_of
from sweep.results.records import Cell, Shortlisted
from sweep.results.store import SHORTLIST_FILE
from sweep.targets import TARGETS

_OPENING = f"""\
# What the estimate cannot tell apart. Copy this run's folder to the device, and there:
#     sweep run --catalog {SHORTLIST_FILE}
# Ship the folder that it names, or that of the first `source` if no other is faster.

"""


def write_shortlist(cells: Sequence[Cell], folder: Path) -> None:
    if listed := [cell for cell in cells if cell.shortlist]:
        targets = Counter(cell.model for cell in listed)
        models = [_model(cell, targets[cell.model] > 1, folder) for cell in listed]
        write_atomic(folder / SHORTLIST_FILE, _OPENING + tomli_w.dumps({"models": models}))


def _model(cell: Cell, has_other_targets: bool, folder: Path) -> dict[str, Any]:
    first, *others = cell.shortlist
    libraries = sorted(folder_of(first, folder).glob("lib/*/*"))
    table = {
        "name": cell.model + f" on {cell.target}" * has_other_targets,
        "target": cell.target,
        **_file(first),
        "dims": {} if TARGETS[cell.target].needs_static_shapes else cell.dims,
        "op_libraries": [library.relative_to(folder).as_posix() for library in libraries],
    }
    rivals = {str(folder_of(each, PurePosixPath())): _file(each) for each in others}
    return {key: value for key, value in table.items() if value} | {"rivals": rivals}


def _file(listed: Shortlisted) -> dict[str, Any]:
    return {"source": listed.path, "flags": list(listed.session_flags)}
