"""What a champion's README says of it."""

from collections.abc import Iterator
from pathlib import Path

from sweep.cell.task import CellTask
from sweep.check.setup import Setup
from sweep.flags.parse import combine
from sweep.flags.recipe import spelled_out
from sweep.report.accuracy import accuracy_text
from sweep.report.gain import gain_text, size_text, speed_up
from sweep.report.text import command_line, duration, printable
from sweep.results.records import Champion


def facts(setup: Setup, champion: Champion) -> list[tuple[str, str]]:
    return [(label, _one_line(text)) for label, text in _facts(setup, champion)]


def _facts(setup: Setup, champion: Champion) -> Iterator[tuple[str, str]]:
    device = setup.connection.device
    yield "Model", champion.model
    yield "Target", ", ".join(filter(None, (champion.target, device.name)))
    yield "Versions", ", ".join(map(" ".join, device.versions.items()))
    if champion.median_ms and not champion.emulated:
        yield "Latency", duration(champion.median_ms)
        if champion.ratio and champion.ratio_ci:
            low, high = map(speed_up, reversed(champion.ratio_ci))
            gain = gain_text(champion.ratio, setup.protocol.objective)
            yield "Gain", f"{gain}, against the baseline (95% interval {low} to {high})"
    yield "Accuracy", accuracy_text(champion.accuracy)
    if champion.size_mb:
        yield "Size", size_text(champion.size_mb)


def rebuild_command(task: CellTask, setup: Setup, champion: Champion) -> str:
    flags = spelled_out(combine(setup.baseline_flags, champion.flags), setup.target)
    if not flags:
        return "It is the model as given."
    entry, words = task.model, ["sweep", "optimize", task.source, "--target", task.target]
    words += [word for flag in flags for word in ("--flag", flag)]
    dims = {**entry.dims, **entry.phase_dims} if champion.pinned else {}  # --dim would pin it.
    words += [word for name, size in dims.items() for word in ("--dim", f"{name}={size}")]
    files = {
        "--samples": entry.samples,
        "--inputs": entry.inputs,
        "--preprocessor": entry.preprocessor,
    }
    for option, file in files.items():
        words += [option, str(file) if isinstance(file, Path) else "SAMPLES"] if file else []
    return _one_line(command_line(words))


def _one_line(text: str) -> str:
    """So that it cannot end its code block."""
    return printable(text).replace("\n", "\\n")
