"""What a champion's README says of it. Its folder is shipped, so it names no folder of its user."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.errors import printable
from sweep.evaluate.setup import Setup
from sweep.evaluate.timing.readings import Figures
from sweep.privacy import anonymous
from sweep.results.records import Champion
from sweep.results.wording.accuracy import accuracy_text
from sweep.results.wording.gain import (
    gain_text,
    generation_text,
    interval_text,
    size_text,
)
from sweep.results.wording.text import command_line, duration
from sweep.study.task import CellTask
from sweep.study.workloads import spelled_out_in
from sweep.transform.flags.parse import changes_graph, combine
from sweep.workload.pipelines.layout import Pipeline


def readme_of(task: CellTask, setup: Setup, champion: Champion, figures: Figures) -> dict[str, Any]:
    """For its template. `unmet` has the limits, and why they are not shown to be met."""
    accuracy, limits, unmet = champion.accuracy, " and ".join(map(str, setup.limits)), ""
    facts = [("Model", ", ".join(_sources(task))), *_facts(setup, champion, figures)]
    if limits and not (accuracy and accuracy.meets):
        reason = accuracy.reason if accuracy else "No output could be compared."
        unmet = f"The limit is {limits}. {reason or ''}".strip()
    if limits:
        facts.append(("Limit", f"{limits}: {'not shown to be met' if unmet else 'met'}"))
    if champion.size_mb:
        facts.append(("Size", size_text(champion.size_mb)))
    return {
        "facts": [(label, _one_line(without_folders(text, task))) for label, text in facts],
        "unmet": _one_line(without_folders(unmet, task)),
        "rebuild": _rebuild_command(task, setup, champion),
    }


def _facts(setup: Setup, champion: Champion, figures: Figures) -> Iterator[tuple[str, str]]:
    device = setup.connection.device
    yield "Target", ", ".join(filter(None, (champion.target, device.name)))
    yield "Versions", ", ".join(map(" ".join, device.versions.items()))
    if champion.median_ms and not champion.emulated:
        yield "Latency", duration(champion.median_ms) + " a sample" * bool(setup.components)
        if tokens := generation_text(figures.first_token_ms, figures.tokens_per_s):
            yield "Tokens", tokens
        if champion.ratio and champion.ratio_ci:
            gain = gain_text(champion.ratio, setup.protocol.objective)
            yield "Gain", f"{gain}, against the baseline {interval_text(champion.ratio_ci)}"
    yield "Accuracy", accuracy_text(champion.accuracy)


def _rebuild_command(task: CellTask, setup: Setup, champion: Champion) -> str:
    flags = spelled_out_in(setup, combine(setup.baseline_flags, champion.flags))
    if not flags:
        return "It is the model as given."
    entry, own = task.model, task.model.pipeline or Pipeline()
    words = ["sweep", "optimize", *_sources(task), "--target", task.target]
    words += ["--pipeline", str(own.function)] if own.function else []
    words += [word for flag in flags for word in ("--flag", plain_flag(flag))]
    is_sized = champion.pinned or entry.pipeline  # --dim would pin any other.
    dims = {**entry.dims, **entry.phase_dims} if is_sized else {}
    words += [word for name, size in dims.items() for word in ("--dim", f"{name}={size}")]
    files = entry.samples, entry.inputs, entry.preprocessor
    for option, file in zip(("--samples", "--inputs", "--preprocessor"), files, strict=True):
        words += [option, _name(file) if isinstance(file, Path) else "SAMPLES"] if file else []
    words += [word for file in entry.op_libraries for word in ("--op-library", _name(file))]
    return _one_line(command_line(words))


def without_folders(value: Any, task: CellTask) -> Any:
    """Messages, or JSON data that holds some, with each path cut to its last part."""
    entry = task.model
    code = [*(f.file for f in entry.functions), *(entry.pipeline.sources if entry.pipeline else ())]
    files = task.source, entry.samples, entry.inputs, entry.preprocessor, *entry.op_libraries, *code
    paths = [Path(file) for file in files if isinstance(file, str | Path)]
    folders = Path.home(), Path.cwd(), cache.root(), Path(sys.prefix), *(p.parent for p in paths)
    return anonymous(value, [str(folder) for folder in folders if folder.is_absolute()], ())


def plain_flag(flag: str) -> str:
    """A graph flag's value may be a node's name, which looks like a path."""
    name, equals, value = flag.partition("=")
    return flag if changes_graph(flag) else f"{name}{equals}{plain_value(value)}"


def plain_value(value: str) -> str:
    """An option's value. Of a path on this machine, the last part."""
    path = Path(value)
    is_here = path.is_absolute() and any(map(os.path.isdir, path.parents[:-1]))
    return _name(path) if is_here else value


def _sources(task: CellTask) -> list[str]:
    sources = task.model.pipeline.sources if task.model.pipeline else ()
    return [_name(each) if Path(each).is_absolute() else each for each in sources or [task.source]]


def _name(file: str | Path) -> str:
    return "HOME" if Path(file) == Path.home() else Path(file).name


def _one_line(text: str) -> str:
    """So that it cannot end its code block."""
    return printable(text).replace("\n", "\\n")
