"""A champion, ready to ship: the model, its settings, and snippets that do not need sweep."""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sweep.errors import ModelError
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.setup import Setup, is_pinned
from sweep.evaluate.timing.readings import rounded
from sweep.files import write_atomic, writing
from sweep.graph.load import read_graph
from sweep.results.champions import CHAMPIONS_FOLDER, MODEL_FOLDER, SETTINGS_FILE, write_checksums
from sweep.results.records import Champion
from sweep.study.export_workload import copy_workload, write_workload_code
from sweep.study.journal import Entry
from sweep.study.metadata import cut_folders
from sweep.study.readme import readme_of, without_folders
from sweep.study.sessions import SNIPPETS, for_snippets, library_places, render, session_of
from sweep.study.task import CellTask
from sweep.study.trials import Account
from sweep.study.workloads import parts_of, spelled_out_in
from sweep.workload.inputs import make_inputs
from sweep.workload.snapshot import copy_model

_SEED = 60_221  # Not a common one, from which a user's own samples might have been drawn.


def export(
    task: CellTask, setup: Setup, account: Account, entry: Entry, run_folder: Path, suffix: str
) -> Champion:
    """Write the folder of a champion, or of one that the device may yet make it."""
    candidate, ranking = entry.shipped, account.ranking
    folder = run_folder / CHAMPIONS_FOLDER / (task.file_name + suffix)
    copy = copy_workload if setup.components else _copy_model
    model = copy(task, setup, candidate, folder / MODEL_FOLDER)
    timed = account.timed if entry is ranking.baseline else entry.confirmation or entry.timed
    assert timed
    figures = timed.readings[entry.name].figures
    champion = Champion(
        model=task.model.name,
        target=task.target,
        hypothesis=entry.name,
        flags=spelled_out_in(setup, candidate.hypothesis.flags),
        ratio=figures.ratio,
        ratio_ci=figures.ratio_ci,
        median_ms=figures.median_ms and rounded(figures.median_ms),
        path=model.relative_to(run_folder).as_posix(),
        exact=candidate.exact,
        pinned=any(
            is_pinned(s.model, (*s.baseline_flags, *c.hypothesis.flags), s.target)
            for s, c in parts_of(setup, candidate).values()
        ),
        recommended=entry is ranking.recommended,
        accuracy=entry.accuracy,
        size_mb=candidate.facts.size_mb,
        precision_loss=entry.precision_loss,
        emulated=candidate.facts.emulated,
    )
    device, accuracy = candidate.connection.device, entry.accuracy
    measured = {
        "device": device.name,
        "versions": without_folders(device.versions, task),
        "median_ms": None if champion.emulated else champion.median_ms,
        "processor_features": list(setup.connection.processor_features),
        "accuracy": without_folders(accuracy and accuracy.model_dump(mode="json"), task),
        "emulated": champion.emulated,
        "seeded_weights": setup.model.seeded,
        "notes": without_folders(candidate.facts.notes, task),
    }
    about = measured | readme_of(task, setup, champion, figures)
    if setup.components:
        own = write_workload_code(task, setup, candidate, about, folder)
    else:
        own = session_of(setup, candidate, champion.flags, model.relative_to(folder).as_posix())
        _write_inputs(setup, folder / "inputs.npz")
        for name in (*SNIPPETS, "README.md"):
            render(name, own | about | for_snippets(setup, candidate), folder / name)
    settings = {"format": 1, **own, **measured}
    write_atomic(folder / SETTINGS_FILE, json.dumps(settings, indent=2) + "\n")
    _copy_libraries(setup.model.op_libraries, folder)
    write_checksums(folder)
    return champion


def _copy_model(task: CellTask, setup: Setup, candidate: Candidate, folder: Path) -> Path:
    cut_folders(model := copy_model(candidate.portable.model, folder), Path(task.source))
    return model


def _write_inputs(setup: Setup, file: Path) -> None:
    """Generated values of the timed shapes, where there can be any. Never the user's own."""
    graph, timed = read_graph(setup.model.path), setup.model.inputs
    for value in graph.graph.input:
        if value.name in timed.shapes and not value.type.tensor_type.HasField("shape"):
            value.type.tensor_type.shape.SetInParent()
            for size in timed.shapes[value.name]:
                value.type.tensor_type.shape.dim.add(dim_value=size)
    with suppress(ModelError):
        if (generated := make_inputs(graph, timed.dims, seed=_SEED)).shapes == timed.shapes:
            generated.save(file)


def _copy_libraries(libraries: Sequence[str], folder: Path) -> None:
    for library, place in zip(libraries, library_places(libraries), strict=True):
        with writing(folder / place):
            (folder / place).parent.mkdir(parents=True)
            shutil.copyfile(library, folder / place)
