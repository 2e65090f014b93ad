"""A champion, ready to ship: the model, its settings, and snippets that do not need sweep."""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import jinja2

from sweep import cache
from sweep.cell.champion import Winner
from sweep.cell.readme import facts, rebuild_command
from sweep.cell.records import rounded
from sweep.cell.task import CellTask
from sweep.check.candidate import Candidate
from sweep.check.setup import Setup, is_pinned
from sweep.files import write_atomic, writing
from sweep.flags.parse import combine
from sweep.flags.recipe import spelled_out
from sweep.flags.registry import PINNED
from sweep.flags.settings import with_settings
from sweep.graph.hashing import content_hash
from sweep.models.snapshot import copy_model
from sweep.results.records import Champion
from sweep.targets.cpu import processor_features
from sweep.worker.job import CPU_PROVIDER, Job

CHAMPIONS_FOLDER = "champions"
MODEL_FOLDER = "model"
_SNIPPETS = ("run.py", "Run.cs", "run.cpp", "README.md")


def export(task: CellTask, setup: Setup, winner: Winner, run_folder: Path) -> Champion:
    """Write the champion's folder, and return its record."""
    candidate = winner.candidate
    folder = run_folder / CHAMPIONS_FOLDER / (task.file_name + ("" if winner.exact else ".inexact"))
    model = copy_model(candidate.portable.model, folder / MODEL_FOLDER)
    flags = combine(setup.baseline_flags, candidate.hypothesis.flags)
    champion = Champion(
        model=task.model.name,
        target=task.target,
        hypothesis=candidate.name,
        flags=spelled_out(candidate.hypothesis.flags, setup.target),
        ratio=winner.ratio and rounded(winner.ratio),
        ratio_ci=winner.ratio_ci and (rounded(winner.ratio_ci[0]), rounded(winner.ratio_ci[1])),
        median_ms=winner.median_ms and rounded(winner.median_ms),
        path=model.relative_to(run_folder).as_posix(),
        exact=winner.exact,
        pinned=is_pinned(setup.model, flags, setup.target),
        recommended=winner.recommended,
        accuracy=candidate.facts.accuracy,
        size_mb=candidate.facts.size_mb,
        precision_loss=candidate.facts.precision_loss,
        emulated=candidate.facts.emulated,
    )
    settings = _settings(setup, candidate, champion, model.relative_to(folder).as_posix())
    write_atomic(folder / "settings.json", json.dumps(settings, indent=2) + "\n")
    with writing(folder):
        shutil.copyfile(setup.model.inputs_file, folder / "inputs.npz")
    about = {"facts": facts(setup, champion), "rebuild": rebuild_command(task, setup, champion)}
    _write_snippets(folder, settings | about | {"baseline_session": _baseline_session(setup)})
    return champion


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
        "flags": champion.flags,
        "baseline_flags": setup.baseline_flags,
        "session": {**_session(job), "op_libraries": job.op_libraries},
        "provider": {
            "name": job.provider,
            "is_default": job.provider == CPU_PROVIDER,
            "plugin": job.plugin,
            "device": setup.target.device,
            "options": dict(candidate.job.provider_options),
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
    """Where an app saves what it compiles. Another champion in its place gets another name."""
    job = candidate.portable
    if candidate.job.model == job.model:
        return None
    key = cache.key(content_hash(job.model), _session(job), job.provider_options)
    return f"{MODEL_FOLDER}/compiled-{key[:12]}.onnx"


def _session(asked: Job) -> dict[str, Any]:
    held_off = {"optimization.disable_specified_optimizers": ";".join(asked.disabled)}
    return {
        "graph_optimization_level": asked.opt_level,
        "intra_op_num_threads": asked.threads or 0,
        "config": {**asked.config, **(held_off if asked.disabled else {})},
        "enable_mem_pattern": asked.mem_pattern,
        "enable_cpu_mem_arena": asked.mem_arena,
        "run_options": dict(asked.run_options),
        "io_binding": asked.io_binding,
    }


def _baseline_session(setup: Setup) -> dict[str, Any]:
    job = with_settings(setup.connection.job(setup.model.path), setup.baseline_flags, setup.target)
    return _session(job) | {"provider_options": dict(job.provider_options)}
