"""A champion, ready to ship: the model, its settings, and snippets that do not need sweep."""

import functools
import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from sweep import cache
from sweep.device.job import CPU_PROVIDER, Job
from sweep.errors import ModelError
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.compiled import compile_seconds
from sweep.evaluate.setup import Setup, is_pinned
from sweep.evaluate.timing.readings import rounded
from sweep.files import write_atomic, writing
from sweep.graph.hashing import content_hash
from sweep.graph.load import read_graph
from sweep.results.champions import (
    CHAMPIONS_FOLDER,
    MODEL_FOLDER,
    SETTINGS_FILE,
    write_checksums,
)
from sweep.results.records import Champion
from sweep.study.journal import Entry
from sweep.study.metadata import cut_folders
from sweep.study.readme import (
    facts,
    plain_flag,
    plain_value,
    rebuild_command,
    unmet_limit,
    without_folders,
)
from sweep.study.task import CellTask
from sweep.study.trials import Account
from sweep.targets.cpu import processor_features
from sweep.transform.flags.parse import combine
from sweep.transform.flags.recipe import spelled_out
from sweep.transform.flags.registry import PINNED
from sweep.transform.flags.settings import session_settings, with_settings
from sweep.workload.inputs import make_inputs
from sweep.workload.snapshot import copy_model

_SEED = 60_221  # Not a common one, from which a user's own samples might have been drawn.
_SNIPPETS = ("run.py", "Run.cs", "run.cpp", "README.md")


def export(
    task: CellTask, setup: Setup, account: Account, entry: Entry, run_folder: Path, suffix: str
) -> Champion:
    """Write the folder of a champion, or of one that the device may yet make it."""
    candidate, ranking = entry.shipped, account.ranking
    folder = run_folder / CHAMPIONS_FOLDER / (task.file_name + suffix)
    model = copy_model(candidate.portable.model, folder / MODEL_FOLDER)
    cut_folders(model, Path(task.source))
    flags = combine(setup.baseline_flags, candidate.hypothesis.flags)
    timed = account.timed if entry is ranking.baseline else entry.confirmation or entry.timed
    assert timed
    figures = timed.readings[entry.name].figures
    champion = Champion(
        model=task.model.name,
        target=task.target,
        hypothesis=entry.name,
        flags=spelled_out(candidate.hypothesis.flags, setup.target),
        ratio=figures.ratio,
        ratio_ci=figures.ratio_ci,
        median_ms=figures.median_ms and rounded(figures.median_ms),
        path=model.relative_to(run_folder).as_posix(),
        exact=candidate.exact,
        pinned=is_pinned(setup.model, flags, setup.target),
        recommended=entry is ranking.recommended,
        accuracy=entry.accuracy,
        size_mb=candidate.facts.size_mb,
        precision_loss=entry.precision_loss,
        emulated=candidate.facts.emulated,
    )
    settings = _settings(setup, candidate, champion, model.relative_to(folder).as_posix())
    for key in ("notes", "accuracy", "versions"):
        settings[key] = without_folders(settings[key], task)
    write_atomic(folder / SETTINGS_FILE, json.dumps(settings, indent=2) + "\n")
    _copy_libraries(candidate.portable.op_libraries, folder)
    _write_inputs(setup, folder / "inputs.npz")
    about = {
        "facts": facts(task, setup, champion),
        "unmet": unmet_limit(task, setup, champion),
        "rebuild": rebuild_command(task, setup, champion),
        "compile_s": compile_seconds(candidate.job),
        "wheels": setup.target.wheels,
        "nuget_packages": setup.target.nuget_packages,
        "inputs": {name: list(shape) for name, shape in setup.model.inputs.shapes.items()},
        "baseline_session": _baseline_session(setup),
    }
    _write_snippets(folder, settings | about)
    write_checksums(folder)
    return champion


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
    for library, place in zip(libraries, _library_places(libraries), strict=True):
        with writing(folder / place):
            (folder / place).parent.mkdir(parents=True)
            shutil.copyfile(library, folder / place)


def _library_places(libraries: Sequence[str]) -> list[str]:
    """A folder each, since two may share a name."""
    return [f"lib/{number}/{Path(file).name}" for number, file in enumerate(libraries, 1)]


def _write_snippets(folder: Path, settings: dict[str, Any]) -> None:
    for name in _SNIPPETS:
        write_atomic(folder / name, _templates().get_template(f"{name}.jinja").render(settings))


@functools.cache
def _templates() -> jinja2.Environment:
    # Code, not markup: every value goes through `literal`.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("snippets"), encoding="utf-8"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["literal"] = lambda text: json.dumps(text, ensure_ascii=False)
    return templates


def _settings(setup: Setup, candidate: Candidate, champion: Champion, model: str) -> dict[str, Any]:
    job, device = candidate.portable, candidate.connection.device
    pinned = PINNED in (*setup.baseline_flags, *champion.flags) or setup.target.needs_static_shapes
    return {
        "format": 1,
        "model": model,
        "context": _context(candidate),
        "pinned_shapes": setup.model.inputs.shapes if pinned else None,
        "target": champion.target,
        "flags": list(map(plain_flag, champion.flags)),
        "baseline_flags": list(map(plain_flag, setup.baseline_flags)),
        "session": {**_session(job), "op_libraries": _library_places(job.op_libraries)},
        "provider": {
            "name": job.provider,
            "is_default": job.provider == CPU_PROVIDER,
            "plugin": job.plugin and Path(job.plugin).name,
            "device": setup.target.device,
            "options": _provider_options(setup, candidate.job, champion.flags),
        },
        "device": device.name,
        "versions": device.versions,
        "median_ms": None if champion.emulated else champion.median_ms,
        "processor_features": processor_features(),
        "accuracy": champion.accuracy and champion.accuracy.model_dump(mode="json"),
        "emulated": champion.emulated,
        "seeded_weights": setup.model.seeded,
        "notes": candidate.facts.notes,
    }


def _context(candidate: Candidate) -> str | None:
    """The file in which an app saves what it compiles. All champions' files share one folder."""
    job, versions = candidate.portable, candidate.connection.device.versions
    if candidate.job.model == job.model:
        return None
    key = cache.key(content_hash(job.model), _session(job), job.provider_options, versions)
    return f"compiled-{key[:12]}.onnx"


def _session(asked: Job) -> dict[str, Any]:
    held_off = {"optimization.disable_specified_optimizers": ";".join(asked.disabled)}
    return {
        "graph_optimization_level": asked.opt_level,
        "intra_op_num_threads": asked.threads or 0,
        "config": {**_plain(asked.config), **(held_off if asked.disabled else {})},
        "enable_mem_pattern": asked.mem_pattern,
        "enable_cpu_mem_arena": asked.mem_arena,
        "run_options": _plain(asked.run_options),
        "io_binding": asked.io_binding,
    }


def _provider_options(setup: Setup, job: Job, flags: Sequence[str] = ()) -> dict[str, str]:
    """The chip that an emulator has to be told of would keep an app from suiting any other."""
    asked = session_settings((*setup.baseline_flags, *flags)).provider_options
    unasked = {setup.target.chip_option} - asked.keys()
    return _plain({key: text for key, text in job.provider_options.items() if key not in unasked})


def _plain(options: Mapping[str, str]) -> dict[str, str]:
    return {key: plain_value(value) for key, value in options.items()}


def _baseline_session(setup: Setup) -> dict[str, Any]:
    job = with_settings(setup.connection.job(setup.model.path), setup.baseline_flags, setup.target)
    return _session(job) | {"provider_options": _provider_options(setup, job)}
