"""Joining the run folders of shards into one run."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from sweep.errors import SweepError
from sweep.files import beside, replace, safe_name, writing
from sweep.results.records import Results, Run
from sweep.results.store import (
    LOGS_FOLDER,
    RESULTS_FILE,
    SAMPLES_FOLDER,
    joined,
    read_results,
    write_results,
)
from sweep.workspace import Workspace


def merge_runs(workspace: Workspace, paths: Sequence[Path]) -> tuple[Path, Results]:
    """Store the runs as one, with their champions, samples and logs. They stay as they are."""
    by_path = {path.resolve(): read_results(path) for path in paths}
    parts = sorted(by_path.values(), key=lambda part: part.run.id)
    _refuse_overlap(parts)
    merged = joined(Results(run=_joint_run([p.run for p in parts])), parts).with_unknown_of(*parts)
    return store_run(workspace, merged, by_path), merged


def copy_run(workspace: Workspace, file: Path) -> tuple[Path, Results]:
    """Bring a run of another workspace into this one, under its own id."""
    results = read_results(file)
    return store_run(workspace, results, [file]), results


def _refuse_overlap(parts: Sequence[Results]) -> None:
    owners: dict[tuple[str, str], Results] = {}
    for part in parts:
        for model, target in (row.key for row in (*part.cells, *part.trials)):
            if (owner := owners.setdefault((model, target), part)) is not part:
                raise SweepError(
                    f"The runs {owner.run.id} and {part.run.id} both have {model} on "
                    f"{target}. Merge the shards of one sweep, each once."
                )


def _joint_run(runs: Sequence[Run]) -> Run:
    ids = [run.id for run in runs]
    missing = _missing_shards(runs)
    warnings = [warning for run in runs for warning in run.warnings] + missing
    if any((run.catalog, run.protocol) != (runs[0].catalog, runs[0].protocol) for run in runs):
        warnings.append("The merged runs differ in catalog or protocol; the first one's is shown.")
    digest = hashlib.sha256(repr(runs).encode("utf-8", "replace")).hexdigest()[:4]
    return (
        runs[0]
        .with_unknown_of(*runs)
        .replace(
            id=f"{ids[-1]}-{digest}",  # Sorts just after its last shard.
            kind="merge",
            complete=all(run.complete for run in runs) and not missing,
            shard=None,
            request=None,
            resume=None,
            host=runs[0].host | {"merged": {run.id: run.host for run in runs}},
            wall_s=sum(run.wall_s for run in runs),
            timed_s=sum(run.timed_s for run in runs),
            warnings=tuple(dict.fromkeys(warnings)),
        )
    )


def _missing_shards(runs: Sequence[Run]) -> list[str]:
    shards = {found for run in runs if (found := re.fullmatch(r"\d+/(\d{1,9})", run.shard or ""))}
    have = len({found[0] for found in shards})
    total = max((int(found[1]) for found in shards), default=0)
    return [f"Only {have} of {total} shards were merged."] if have < total else []


def store_run(workspace: Workspace, results: Results, sources: Iterable[Path] = ()) -> Path:
    """With the files of the runs at `sources`. To store it again changes nothing."""
    folder = workspace.results / safe_name(results.run.id)
    if folder.exists():
        if not (folder / RESULTS_FILE).exists() or read_results(folder) != results:
            raise SweepError(f"{folder} already holds another run, or other files. Move it away.")
        return folder
    with beside(folder) as aside, writing(folder):  # A run is listed only once it is whole.
        draft, taken = aside / "run", set()
        for number, source in enumerate(sources, 1):
            for file, relative in _belongings(source, results):
                place = draft / (f"shard-{number}" if relative in taken else "") / relative
                taken.add(relative)
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, place)  # With its mode: what was private stays so.
        write_results(draft, results)
        replace(draft, folder)
    return folder


def _belongings(source: Path, results: Results) -> list[tuple[Path, Path]]:
    """A run's samples, logs and champions, and nothing else that happens to lie beside it."""
    root = (source if source.is_dir() else source.parent).resolve()
    paths = (champion.path for champion in results.champions if champion.path)
    champions = [path.replace("\\", "/").split("/")[0] for path in paths]
    wanted = (SAMPLES_FOLDER, LOGS_FOLDER, *champions)
    tops = [top for top in sorted(root.iterdir()) if top.name.removesuffix(".data") in wanted]
    files = [file for top in tops for file in (top, *sorted(top.rglob("*"))) if file.is_file()]
    return [(file, file.relative_to(root)) for file in files if file.resolve().is_relative_to(root)]
