"""The flags that keep a model's precision, in their one order: opset, fusions, rewrites."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import onnx.inliner
import onnx.version_converter

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.transform.bake import Baker, Edit
from sweep.transform.draft import Draft
from sweep.transform.flags.flag import Optimizer
from sweep.transform.flags.optimizers import FOLD
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF, OPSET, REWRITES
from sweep.transform.rewrite import rewrite
from sweep.transform.runtime import open_session, refusing
from sweep.workload.shapes import pin_shapes

LAYER_NORM_OPSET = 17
_LAYER_NORM = "LayerNormalization"
_FIRST_RESIZE = 10


def apply_flags(draft: Draft, flags: Sequence[str], scratch: Path) -> Edit:
    """Apply parsed flags. Those of the session, and the precision, are not this step's."""
    values = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
    held_off = [name.removeprefix(OFF) for name in values if name.startswith(OFF)]
    steps = [convert_opset(draft, int(values[OPSET.name]))] if OPSET.name in values else []
    baker = Baker(steps[-1].after if steps else draft, scratch)
    fusions = [name for name in values if isinstance(GRAPH_FLAGS.get(name), Optimizer)]
    if baked := baker.bake(fusions, held_off):
        if OPSET.name not in values and _LAYER_NORM in _nonstandard(baked.after):
            baked = _at_newer_opset(draft, fusions, held_off, scratch) or baked
        steps.append(_with_checker_note(baked, draft))
        baker = Baker(baked.after, scratch)
    for row in (row for row in REWRITES if row.name in values):
        folds = FOLD in row.needs and FOLD not in held_off and row.may_match(baker.draft.operators)
        steps.append(step := rewrite(baker.folded if folds else baker.draft, row, values[row.name]))
        if step.matched:
            baker = Baker(step.after, scratch)
    matched = tuple(name for step in steps for name in step.matched)
    after = baker.draft if FOLD in values else _no_larger(baker.draft, draft)
    return Edit(draft, after, matched, tuple(note for step in steps for note in step.notes))


def _no_larger(folded: Draft, original: Draft) -> Draft:
    if folded.weight_bytes <= original.weight_bytes:
        return folded
    from sweep.transform.repairs import without_copies  # onnx-ir is slow to import.

    return without_copies(folded)


def _nonstandard(draft: Draft) -> set[str]:
    """Operators that ONNX Runtime puts in ONNX's domain, though the model's opset lacks them."""
    opset = walk.opsets(draft.model).get("", 0)
    used = {node.op_type for node in walk.all_nodes(draft.model) if not walk.domain(node.domain)}
    return {name for name in used if not onnx.defs.has(name, opset)}


def _at_newer_opset(
    draft: Draft, fusions: Sequence[str], held_off: Collection[str], scratch: Path
) -> Edit | None:
    """The same fusions at an opset that has LayerNormalization, if the model can be converted."""
    try:
        converted = convert_opset(draft, LAYER_NORM_OPSET).after
    except ModelError:
        return None
    baked = Baker(converted, scratch).bake(fusions, held_off)
    note = f"The opset was raised to {LAYER_NORM_OPSET}, the first that has {_LAYER_NORM}."
    return baked and replace(baked, notes=(*baked.notes, note))


def _with_checker_note(baked: Edit, original: Draft) -> Edit:
    notes = (
        f"{name} is not in the model's opset. ONNX Runtime runs it; ONNX's checker refuses it."
        for name in sorted(_nonstandard(baked.after) - original.operators)
    )
    return replace(baked, notes=(*baked.notes, *notes))


def pin(draft: Draft, shapes: Mapping[str, Sequence[int]], scratch: Path) -> Draft:
    """Fix the inputs' shapes, and fold what follows from them. Itself, if they were fixed."""
    model = draft.copy()
    pin_shapes(model, shapes)
    if model.graph.input == draft.model.graph.input:
        return draft
    return _no_larger(Baker(draft.with_model(model), scratch).folded, draft)


def convert_opset(draft: Draft, opset: int) -> Edit:
    current = walk.opsets(draft.model).get("", opset)
    if current == opset:
        return Edit(draft, draft, ())
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise ModelError(f"There is no opset {opset} yet. Choose one up to {newest}.")
    with refusing(f"Cannot convert the model from opset {current} to {opset}"):
        model = draft.copy()
        if model.functions:  # The converter would drop them.
            model = onnx.inliner.inline_local_functions(model)
        model = onnx.version_converter.convert_version(model, opset)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    converted = draft.with_model(model)
    if current == _FIRST_RESIZE < opset and "Resize" in draft.operators:
        from sweep.transform.repairs import with_nearest_pixels

        converted = with_nearest_pixels(converted)
    try:
        open_session(converted)
    except ModelError as error:
        raise ModelError(f"At opset {opset}, {error}") from error
    return Edit(draft, converted, (OPSET.name,))
