"""The little that listings and trends need of a run, read several times faster than all of it."""

from collections import Counter
from pathlib import Path
from typing import Literal, NotRequired

from pydantic import BaseModel, ValidationError
from typing_extensions import TypedDict

from sweep.documents import STORED
from sweep.evaluate.status import FAULTS, Status
from sweep.files import read_text
from sweep.objective import Objective
from sweep.results.history import read_each
from sweep.results.records import Alarm, Interval, Results, Run
from sweep.results.store import PENDING_FOLDER, RESULTS_FILE, read_results, run_folders
from sweep.stats import Verdict
from sweep.targets.device import State
from sweep.workspace import Workspace


class InCell(TypedDict):
    model: str
    target: str


def key_of(row: InCell) -> tuple[str, str]:
    return row["model"], row["target"]


class TrialDigest(InCell):
    hypothesis: str
    flags: tuple[str, ...]
    status: Status
    verdict: Verdict | None
    ratio: float | None
    ratio_ci: Interval | None
    ratio_ci_corrected: Interval | None
    median_ms: float | None
    cycles: NotRequired[int | None]


class ChampionDigest(InCell):
    hypothesis: NotRequired[str | None]
    flags: tuple[str, ...]
    median_ms: float | None
    exact: bool
    recommended: bool


class DeviceDigest(TypedDict):
    state: State
    name: str
    versions: dict[str, str]


class CellDigest(InCell):
    source: str
    family: NotRequired[str | None]
    content: NotRequired[str | None]
    architecture: str | None
    tags: tuple[str, ...]
    dims: dict[str, int]
    baseline_flags: tuple[str, ...]
    device: DeviceDigest | None
    void: bool
    disturbed: bool
    objective: Objective
    pace_ms: float | None


class Digest(BaseModel):
    """Its keys are required, so that one which is missing or spelled loosely is noticed."""

    format: Literal[1]
    run: Run
    trials: list[TrialDigest]
    champions: list[ChampionDigest]
    cells: list[CellDigest]
    alarms: list[Alarm]


def read_digest(folder: Path) -> Digest:
    if (folder / PENDING_FOLDER).exists():
        return digest_of(read_results(folder))
    try:
        return Digest.model_validate_json(read_text(folder / RESULTS_FILE), context=STORED)
    except ValidationError:  # Old, edited or damaged: the full reader takes it, or says why not.
        return digest_of(read_results(folder))


def digest_of(results: Results) -> Digest:
    return Digest.model_validate_json(results.model_dump_json(), context=STORED)


class Overview(BaseModel):
    """A line of `sweep results list`."""

    run: str
    started: str | None
    kind: str
    catalog: str | None
    complete: bool
    models: int
    targets: list[str]
    trials: int
    faster: int
    slower: int
    faults: int
    alarms: int


def list_runs(workspace: Workspace, damaged: list[str]) -> list[Overview]:
    return list(read_each(run_folders(workspace), _overview, damaged))


def _overview(folder: Path) -> Overview:
    digest = read_digest(folder)
    run, rows = digest.run, [*digest.cells, *digest.trials]
    families = {cell["model"]: cell.get("family") for cell in digest.cells}
    verdicts = Counter(trial["verdict"] for trial in digest.trials)
    return Overview(
        run=folder.name,
        started=run.started,
        kind=run.kind,
        catalog=run.catalog,
        complete=run.complete,
        models=len({families.get(row["model"]) or row["model"] for row in rows}),
        targets=sorted({row["target"] for row in rows}),
        trials=len(digest.trials),
        faster=verdicts[Verdict.FASTER],
        slower=verdicts[Verdict.SLOWER],
        faults=sum(trial["status"] in FAULTS for trial in digest.trials),
        alarms=sum(alarm.confirmed for alarm in digest.alarms),
    )
