"""All that is known of earlier releases. What they stored is brought up to date as it is loaded."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from sweep import cache
from sweep.evaluate.accuracy.record import Accuracy
from sweep.results.records import VOID, Cell, Champion, Results, Trial
from sweep.workload.samples import Provenance

Row = TypeVar("Row", Trial, Champion)
_RUINOUS_LOSS = 0.25
_NAMED_BY_FILE = re.compile(r"((?:.*/)?model)(\[.*\])?", re.IGNORECASE)


def upgraded(results: Results) -> Results:
    """The first release kept sizes by cell, one figure of accuracy, and no recommendation."""
    cells = {cell.key: cell for cell in results.cells}
    marked = {best.key for best in results.champions if best.recommended}
    trials, champions = [], []
    for trial in results.trials:
        if (cell := cells.get(trial.key)) and cell.dims and not trial.dims:
            trial = trial.replace(dims=cell.dims)
        if VOID in (trial.reason or ""):  # Earlier releases said so in words alone.
            trial = trial.replace(voided=True)
        trials.append(trial if trial.search else _with_accuracy(trial, cell))
    for best in results.champions:
        if best.exact and best.hypothesis is None and best.key not in marked:
            best = best.replace(recommended=True)
        champions.append(_with_accuracy(best, cells.get(best.key)))
    return results.model_copy(update={"trials": tuple(trials), "champions": tuple(champions)})


def _with_accuracy(row: Row, cell: Cell | None) -> Row:
    if row.accuracy or row.precision_loss is None:
        return row
    accuracy = Accuracy(
        error=row.precision_loss,
        samples=1,
        held_out=False,
        origin=Provenance.INPUTS if cell and cell.inputs else Provenance.GENERATED,
        seeded_weights=bool(cell and cell.seeded_weights),
        ruined=row.precision_loss > _RUINOUS_LOSS,
    )
    return row.replace(accuracy=accuracy)


def cached_copy(cell: Cell) -> Path | None:
    """The folder in which the first release kept a night's model, in place of a standard's."""
    return cache.lookup("nightly", cache.key(cell.model, cell.content))


def current_name(name: str, source: str, sources: Mapping[str, str]) -> str:
    """What a stored cell's model is called among those of today, whose `sources` are by name.

    A file called `model.onnx` went by `model`, with folders before it where there were several.
    Its workspace may have moved since, so the end of its path has to do.
    """
    found = _NAMED_BY_FILE.fullmatch(name)
    if name in sources or not found or PureWindowsPath(source).stem.lower() != "model":
        return name
    size, ending = found[2] or "", f"/{found[1]}.onnx".lower()
    alike = {n: s for n, s in sources.items() if n.endswith(size) and n.endswith("]") == bool(size)}
    same = [n for n, s in alike.items() if s == source] or [
        n for n, s in alike.items() if s.replace("\\", "/").lower().endswith(ending)
    ]
    return same[0] if len(same) == 1 else name
