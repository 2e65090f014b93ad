"""A workload's champion: a copy of the user's folder, and a program that runs the whole job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweep.evaluate.candidate import Candidate
from sweep.evaluate.setup import Setup, Workload
from sweep.files import safe_name, write_atomic, writing
from sweep.graph.load import model_files
from sweep.results.champions import MODEL_FOLDER
from sweep.study.metadata import cut_folders, folders_of
from sweep.study.readme import plain_flag
from sweep.study.sessions import SNIPPETS, for_snippets, render, session_of
from sweep.study.task import CellTask
from sweep.study.workloads import parts_of, spelled_out_in
from sweep.transform.draft import Draft
from sweep.transform.flags.parse import flags_for
from sweep.workload.pipelines.layout import Kind
from sweep.workload.samples.readers import medium_of
from sweep.workload.snapshot import copy_model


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
    given = {file.name: file for file in [task.model.preprocessor] if file and file.is_file()}
    for name, file in {**layout.companions, **workload.vocabulary, **given}.items():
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


def write_workload_code(
    task: CellTask, setup: Setup, candidate: Candidate, about: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Returns its settings. The user's own function stays theirs: it may hold or need anything."""
    workload = setup.model.workload
    assert workload
    layout, flags = workload.layout, spelled_out_in(setup, candidate.hypothesis.flags)
    components: dict[str, Any] = {
        name: {"model": Path(MODEL_FOLDER, layout.subfolder, file.path.name).as_posix()}
        for name, file in workload.files.items()
    }
    parts = {}
    for name, (own, part) in parts_of(setup, candidate).items():
        place, code = components[name]["model"], f"sessions/{safe_name(name)}"
        session = session_of(own, part, flags_for(name, flags, setup.baseline_flags), place)
        components[name] = session | {"code": code}
        parts[name] = components[name] | for_snippets(own, part) | {"component": name}
        for snippet in SNIPPETS:
            render(snippet, parts[name], folder / code / snippet)
    settings = {
        "model": MODEL_FOLDER,
        "target": task.target,
        "flags": list(map(plain_flag, flags)),
        "baseline_flags": list(map(plain_flag, setup.baseline_flags)),
        "pipeline": layout.label,
        "pipeline_settings": layout.settings,
        "components": components,
    }
    is_own = layout.kind is Kind.OWN
    if not is_own:
        write_atomic(folder / "pipeline.py", layout.function.text)
    medium = None if is_own else medium_of(task.model.samples)
    job = {"parts": parts, "is_own": is_own, "medium": medium and medium.name.lower()}
    render("workload.py", {**settings, **about, **job}, folder / "run.py")
    render("workload.md", {**settings, **about, **job}, folder / "README.md")
    return settings
