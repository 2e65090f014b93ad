"""How a champion's session is made, as data and as code that does not need sweep."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from sweep import cache
from sweep.device.job import CPU_PROVIDER, Job
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.compiled import compile_seconds
from sweep.evaluate.setup import Setup
from sweep.files import write_atomic
from sweep.graph.hashing import content_hash
from sweep.study.readme import plain_flag, plain_value
from sweep.transform.flags.registry import PINNED
from sweep.transform.flags.settings import session_settings, with_settings

SNIPPETS = ("run.py", "Run.cs", "run.cpp")


def session_of(
    setup: Setup, candidate: Candidate, flags: Sequence[str], model: str
) -> dict[str, Any]:
    """The part of `settings.json` that is about one model."""
    job = candidate.portable
    pinned = PINNED in (*setup.baseline_flags, *flags) or setup.target.needs_static_shapes
    return {
        "model": model,
        "context": _context(candidate),
        "pinned_shapes": setup.model.inputs.shapes if pinned else None,
        "target": setup.target.name,
        "flags": list(map(plain_flag, flags)),
        "baseline_flags": list(map(plain_flag, setup.baseline_flags)),
        "session": {**_session(job), "op_libraries": library_places(job.op_libraries)},
        "provider": {
            "name": job.provider,
            "is_default": job.provider == CPU_PROVIDER,
            "plugin": job.plugin and Path(job.plugin).name,
            "device": setup.target.device,
            "options": _provider_options(setup, candidate.job, flags),
        },
    }


def for_snippets(setup: Setup, candidate: Candidate) -> dict[str, Any]:
    """What the templates need beside that."""
    return {
        "compile_s": compile_seconds(candidate.job),
        "wheels": setup.target.wheels,
        "nuget_packages": setup.target.nuget_packages,
        "inputs": {name: list(shape) for name, shape in setup.model.inputs.shapes.items()},
        "baseline_session": _baseline_session(setup),
    }


def library_places(libraries: Sequence[str]) -> list[str]:
    """A folder each, since two may share a name."""
    return [f"lib/{number}/{Path(file).name}" for number, file in enumerate(libraries, 1)]


def render(template: str, values: Mapping[str, Any], file: Path) -> None:
    write_atomic(file, _templates().get_template(f"{template}.jinja").render(values))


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
