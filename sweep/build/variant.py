"""Building the file that a list of flags describes, in three cached stages.

pinned shapes -> exact flags -> precision

A stage that changes nothing hands on its input, so the trials of a cell share what they can.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import onnxruntime

import sweep
from sweep import cache
from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.exact import apply_flags, pin
from sweep.build.precision import lower_precision, reason_to_keep
from sweep.documents import Record, parse, read_json, write_json
from sweep.flags.parse import changes_graph, is_precision
from sweep.flags.registry import GRAPH_FLAGS, OFF
from sweep.graph.load import model_files
from sweep.models.inputs import load_saved, make_inputs
from sweep.models.npz import digest

_MODEL, _OUTCOME = "model.onnx", "outcome.json"
_GENERATED = (
    "Calibrated on generated inputs, which is enough for timing but understates the loss. "
    "For a model to deploy, give real ones with --inputs."
)


@dataclass(frozen=True)
class Variant:
    path: Path
    exact_path: Path
    """The variant before its precision step."""
    notes: tuple[str, ...] = ()
    matched: tuple[str, ...] = ()
    """The flags that changed the graph."""


class _Outcome(Record):
    matched: tuple[str, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Stage:
    path: Path
    key: str
    op_libraries: tuple[str, ...]
    notes: tuple[str, ...] = ()
    matched: tuple[str, ...] = ()


def build_variant(
    model: Path,
    flags: Sequence[str],
    *,
    content: str,
    shapes: Mapping[str, Sequence[int]] | None = None,
    calibration: Sequence[Path] = (),
    target: str | None = None,
    own_inputs: bool = False,
    op_libraries: Sequence[str] = (),
) -> Variant:
    """Apply parsed flags to the model whose `content_hash` is `content`.

    `shapes` pins the inputs first. `calibration` holds saved inputs, which are the user's where
    `own_inputs`. Where nothing changes, the
    variant's path is the model's. Raises ModelError where a flag cannot be applied.
    """
    versions = sweep.__version__, onnxruntime.__version__, version("onnx"), version("onnx-ir")
    stage = _Stage(model, cache.key(content, versions, op_libraries), tuple(op_libraries))
    if shapes:
        sizes = {name: [int(size) for size in shape] for name, shape in shapes.items()}
        stage = _advance(stage, sizes, partial(_pin, sizes))
    if exact := _exact_flags(flags):
        stage = _advance(stage, exact, lambda draft, scratch: apply_flags(draft, exact, scratch))
    exact_path = stage.path
    for flag in filter(is_precision, flags):
        fuse_gelu = "no_gelu_fusion" not in flags
        stage = _lower(
            stage, flag.partition("=")[2], fuse_gelu, next(iter(calibration), None), own_inputs
        )
    matched = tuple(flag for flag in flags if flag.partition("=")[0] in stage.matched)
    return Variant(stage.path, exact_path, stage.notes, matched)


def _exact_flags(flags: Sequence[str]) -> list[str]:
    """The flags of the second stage, with the `no_` flags that keep out something they need."""
    exact = [flag for flag in flags if changes_graph(flag) and not is_precision(flag)]
    rows = filter(None, (GRAPH_FLAGS.get(flag.partition("=")[0]) for flag in exact))
    needs = {OFF + need for row in rows for need in row.needs}
    return exact + [flag for flag in flags if flag in needs]


def _pin(shapes: Mapping[str, Sequence[int]], draft: Draft, scratch: Path) -> Edit:
    pinned = pin(draft, shapes, scratch)
    return Edit(draft, pinned, () if pinned is draft else ("shapes",))


def _lower(
    stage: _Stage, precision: str, fuse_gelu: bool, calibration: Path | None, own_inputs: bool
) -> _Stage:
    calibrates = precision != "fp16"

    def work(draft: Draft, scratch: Path) -> Edit:
        if reason := reason_to_keep(draft.model):
            return Edit(draft, draft, (), (reason,))
        if not calibrates:
            return lower_precision(draft, precision, {}, scratch)
        feeds = load_saved(calibration) if calibration else make_inputs(draft.model).arrays
        return lower_precision(draft, precision, feeds, scratch, fuse_gelu=fuse_gelu)

    inputs = digest(load_saved(calibration)) if calibration and calibrates else None
    lowered = _advance(stage, (precision, inputs, fuse_gelu), work)
    if calibrates and lowered.path != stage.path and not own_inputs:
        return replace(lowered, notes=(*lowered.notes, _GENERATED))
    return lowered


def _advance(stage: _Stage, recipe: object, work: Callable[[Draft, Path], Edit]) -> _Stage:
    def make(folder: Path) -> None:
        with cache.scratch() as scratch:
            step = work(Draft.read(stage.path, stage.op_libraries), scratch)
            if step.matched:
                # Stored as the baseline is, so that a trial differs from it by its flags alone.
                step.after.save(folder / _MODEL, external_data=len(model_files(stage.path)) > 1)
        write_json(folder / _OUTCOME, _Outcome(matched=step.matched, notes=step.notes))

    key = cache.key(stage.key, recipe)
    folder = cache.entry("variant", key, make)
    outcome = parse(_Outcome, read_json(folder / _OUTCOME), folder)
    notes = (*stage.notes, *outcome.notes)
    if not outcome.matched:
        return replace(stage, notes=notes)
    matched = (*stage.matched, *outcome.matched)
    return replace(stage, path=folder / _MODEL, key=key, notes=notes, matched=matched)
