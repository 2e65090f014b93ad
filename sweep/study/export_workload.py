"""A workload's champion: a copy of the user's folder, and a program that runs the whole job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep.evaluate.candidate import Candidate
from sweep.evaluate.setup import Setup, Workload
from sweep.files import safe_name, write_atomic, writing
from sweep.graph.load import model_files
from sweep.results.champions import MODEL_FOLDER
from sweep.results.records import Champion
from sweep.study.metadata import cut_folders, folders_of
from sweep.study.readme import plain_flag
from sweep.study.sessions import SNIPPETS, for_snippets, render, session_of
from sweep.study.task import CellTask
from sweep.study.workloads import parts_of
from sweep.transform.draft import Draft
from sweep.transform.flags.parse import flags_for
from sweep.workload.pipelines.layout import Kind
from sweep.workload.samples.readers import medium_of
from sweep.workload.snapshot import copy_model

_SESSIONS = "sessions"


def copy_workload(task: CellTask, setup: Setup, candidate: Candidate, folder: Path) -> Path:
    """Every file under the name that it had, so that what loaded the original loads this."""
    workload = setup.model.workload
    assert workload
    layout, models = workload.layout, folder / workload.layout.subfolder
    built = {name: own.portable.model for name, own in candidate.components.items()}
    for unused in layout.unused:
        cut_folders(copy_model(unused, models), unused)
    for name, original in workload.files.items():
        file, source = models / original.path.name, Path(layout.models[name].source)
        _save(built.get(name, original.path), file, original.path, workload)
        cut_folders(file, source)
    given = [file for file in [task.model.preprocessor] if file and file.is_file()]
    for name, file in {
        **layout.companions,
        **workload.vocabulary,
        **{f.name: f for f in given},
    }.items():
        with writing(folder / name):
            text = file.read_bytes().decode("utf-8", "surrogateescape")
        text = folders_of(file).sub("~", text) if name.endswith("config.json") else text
        write_atomic(folder / name, text.encode("utf-8", "surrogateescape"))
    return folder


def _save(built: Path, file: Path, original: Path, workload: Workload) -> None:
    """Weights that had a file of their own go to one of that name, unless another model has it."""
    others = *workload.layout.unused, *(each.path for each in workload.files.values())
    taken = {data.name for each in others if each != original for data in model_files(each)}
    _, *data = (each.name for each in model_files(original))
    if built == original and taken.isdisjoint(data):
        copy_model(original, file.parent)
        return
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    name = data[0] if len(data) == 1 and data[0] not in taken else ""
    Draft.read(built).save(file, external_data=bool(data), data_name=name)


def workload_settings(setup: Setup, candidate: Candidate, champion: Champion) -> dict[str, Any]:
    workload = setup.model.workload
    assert workload
    layout = workload.layout
    places = {
        name: Path(MODEL_FOLDER, layout.subfolder, file.path.name).as_posix()
        for name, file in workload.files.items()
    }
    components: dict[str, Any] = {name: {"model": place} for name, place in places.items()}
    for name, (own, part) in parts_of(setup, candidate).items():
        flags = flags_for(name, champion.flags, setup.baseline_flags)
        code = f"{_SESSIONS}/{safe_name(name)}"
        components[name] = session_of(own, part, flags, places[name]) | {"code": code}
    return {
        "model": MODEL_FOLDER,
        "target": champion.target,
        "flags": list(map(plain_flag, champion.flags)),
        "baseline_flags": list(map(plain_flag, setup.baseline_flags)),
        "pipeline": layout.label,
        "pipeline_settings": layout.settings,
        "components": components,
    }


def write_workload_code(
    task: CellTask, setup: Setup, candidate: Candidate, about: Mapping[str, Any], folder: Path
) -> None:
    """The user's own function stays theirs: it may hold anything, and need files beside it."""
    workload = setup.model.workload
    assert workload
    parts = {}
    for name, (own, part) in parts_of(setup, candidate).items():
        parts[name] = values = about["components"][name] | for_snippets(own, part)
        for snippet in SNIPPETS:
            render(snippet, values | {"component": name}, folder / values["code"] / snippet)
    is_own = workload.layout.kind is Kind.OWN
    if not is_own:
        write_atomic(folder / "pipeline.py", workload.layout.function.text)
    medium = None if is_own else medium_of(task.model.samples)
    values = {**about, "parts": parts, "is_own": is_own, "medium": medium and medium.name.lower()}
    render("workload.py", values, folder / "run.py")
    render("workload.md", values, folder / "README.md")
