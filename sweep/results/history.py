"""All of a workspace's runs: finding one, and their trials as a table."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from sweep.documents import in_bulk
from sweep.errors import SweepError, unknown
from sweep.evaluate.accuracy.limits import METRICS
from sweep.files import at_home
from sweep.results.records import Results, Trial
from sweep.results.store import RESULTS_FILE, read_results, run_folders
from sweep.workspace import PathLike, Workspace

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")
Stored = tuple[Path, Results]
_FIELDS = tuple(Trial.model_fields)
_OF_CELL = ("device", "seeded_weights", "void", "disturbed")
_OF_ACCURACY = {
    **{metric: metric for metric in METRICS},
    "meets_limit": "meets",
    "held_out": "held_out",
    "accuracy_inputs": "origin",
}
COLUMNS = ("run", "started", *_FIELDS, *_OF_CELL, *_OF_ACCURACY)


def find_run(workspace: Workspace, name: str | None) -> Path:
    """The folder of the run with this id, start of an id or path; without a name, the latest.

    A results file that goes by another name than `results.json` is returned as it is.
    """
    folders = {folder.name: folder for folder in run_folders(workspace)}
    if name in folders:
        return folders[name]
    if name and (path := at_home(name)).is_file():
        return path.parent if path.name == RESULTS_FILE else path
    if name and (path / RESULTS_FILE).is_file():
        return path
    if not folders:
        missing = f"Cannot find the run '{name}': there" if name else "There"
        raise SweepError(f"{missing} are no runs in {workspace.results}. Start with `sweep run`.")
    if not name or name == "latest":
        return list(folders.values())[-1]
    found = [run_id for run_id in folders if run_id.startswith(name)]
    if not found:
        raise SweepError(unknown("run", name, folders))
    if len(found) > 1:
        raise SweepError(f"{len(found)} runs start with '{name}', up to {found[-1]}. Type more.")
    return folders[found[0]]


def find_runs(workspace: Workspace, name: str) -> list[Path]:
    """As `find_run`, but a workspace or a folder of runs stands for all that it holds."""
    return _runs_below(at_home(name)) or [find_run(workspace, name)]


def find_pair(workspace: Workspace, before: str | None, after: str | None) -> tuple[Path, Path]:
    """Two runs to compare; the latest stands in for the second, its forerunner for the first."""
    if before:
        return find_run(workspace, before), find_run(workspace, after)
    folders = run_folders(workspace)
    if len(folders) < 2:
        raise SweepError(f"There are fewer than two runs in {workspace.results}. Name two.")
    return folders[-2], folders[-1]


def read_each(
    folders: Iterable[Path], read: Callable[[Path], T], damaged: list[str]
) -> Iterator[T]:
    """Read runs one at a time. A damaged one is named in `damaged` and hides no other."""
    for folder in folders:
        try:
            yield read(folder)
        except SweepError as error:
            damaged.append(str(error))


def newest_first(folders: list[Path], kind: str, damaged: list[str]) -> Iterator[Stored]:
    runs = read_each(reversed(folders), lambda folder: (folder, read_results(folder)), damaged)
    return ((folder, results) for folder, results in runs if results.run.kind == kind)


def load_results(
    path: PathLike | None = None, *, workspace: PathLike | Workspace | None = None
) -> "pd.DataFrame":
    """One row a trial: of a results file, a run's folder or id, or else of all the runs.

    Among all the runs, a damaged one is left out with a warning.
    """
    space = workspace if isinstance(workspace, Workspace) else Workspace.at(workspace)
    folders = run_folders(space) if path is None else _runs_below(at_home(path))
    if path is not None and not folders:
        return trial_table([read_results(find_run(space, str(path)))])
    damaged: list[str] = []
    table = trial_table(read_each(folders, read_results, damaged))
    for problem in damaged:
        warnings.warn(problem, stacklevel=2)
    return table


def _runs_below(path: Path) -> list[Path]:
    """The runs of a workspace, or of its `results` folder."""
    if (path / RESULTS_FILE).is_file():
        return []
    inside = sorted(file.parent for file in path.glob(f"*/{RESULTS_FILE}"))
    return run_folders(Workspace(path)) or inside


@in_bulk()
def trial_table(runs: Iterable[Results]) -> "pd.DataFrame":
    import pandas as pd  # Slow to import, and a run needs only find_run.

    table = pd.DataFrame([row for results in runs for row in _rows(results)], columns=COLUMNS)
    table["started"] = pd.to_datetime(table["started"], utc=True, format="ISO8601", errors="coerce")
    numbers = [name for name, f in Trial.model_fields.items() if f.annotation == float | None]
    sizes = pd.DataFrame(table["dims"].tolist(), dtype="Int64").add_prefix("dim_")
    return table.astype(dict.fromkeys((*numbers, *METRICS), float)).join(sizes)


def _rows(results: Results) -> Iterator[tuple[object, ...]]:
    run = results.run
    cells = {
        cell.key: (cell.device and cell.device.name, cell.seeded_weights, cell.void, cell.disturbed)
        for cell in results.cells
    }
    for trial in results.model_dump(mode="json", include={"trials"})["trials"]:
        key = trial["model"], trial["target"]
        accuracy = map((trial["accuracy"] or {}).get, _OF_ACCURACY.values())
        cell = cells.get(key, (None, False, False, False))
        trial["confirmed"] &= not cell[-1]  # What a disturbed cell saw does not count.
        yield (run.id, run.started, *(trial[name] for name in _FIELDS), *cell, *accuracy)
