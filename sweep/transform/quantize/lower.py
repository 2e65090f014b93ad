"""From a recipe to the model that carries it out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx.inliner
from onnx import ModelProto
from threadpoolctl import threadpool_limits

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.graph.traits import traits
from sweep.transform.bake import Baker, Edit
from sweep.transform.draft import Draft, unlist_weights
from sweep.transform.editor import Editor, release
from sweep.transform.exact import convert_opset
from sweep.transform.flags.quant import PRECISION, STATIC
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.nodes import check_names, follow_names
from sweep.transform.quantize.choose.plan import choose
from sweep.transform.quantize.layers import Outcome
from sweep.transform.quantize.observe.study import study
from sweep.transform.quantize.observe.tensors import agree
from sweep.transform.quantize.prepare.products import prepare_products
from sweep.transform.quantize.write.half import write_half
from sweep.transform.quantize.write.products import write_products
from sweep.transform.quantize.write.qdq import write_qdq
from sweep.transform.quantize.write.tables import write_tables
from sweep.transform.repairs import store_once, with_tables_transposed
from sweep.transform.runtime import refusing
from sweep.transform.samples import Calibration

_OLDEST_OPSETS = {"int8_dynamic": 11} | dict.fromkeys(STATIC, 13)


def lower_precision(
    draft: Draft,
    recipe: Recipe,
    calibration: Calibration,
    scratch: Path,
    original: ModelProto | None = None,
) -> Edit:
    """Inputs and outputs keep their types. The recipe may name the nodes of `original`."""
    if state := finished_state(draft.model):
        note = f"The model is {state}, so its precision is left as it is."
        return Edit(draft, draft, (), (note,))
    with converting(draft, f"Cannot convert the model to {recipe.precision}"):
        prepared, recipe = prepare(draft, recipe, calibration, scratch, original or draft.model)
        after, outcome = _convert(prepared.after, recipe, calibration, scratch)
    if after is None:
        nothing = f"The model has nothing to convert to {recipe.precision}."
        return Edit(draft, draft, (), (nothing, *outcome.notes), outcome.warnings)
    notes = (*prepared.notes, *outcome.notes)
    return Edit(draft, after, (PRECISION.name,), notes, outcome.warnings)


def finished_state(model: ModelProto) -> str | None:
    """What keeps a recipe from this model."""
    found = traits(model)
    if found.precompiled:
        return "precompiled"
    if found.quantized:
        return "already quantized"
    return "already in half precision" if found.half_precision else None


@contextmanager
def converting(draft: Draft, problem: str) -> Iterator[None]:
    """Silent and on one thread of BLAS.

    The converters log a line for each tensor that they leave alone. Rounding takes thousands of
    small products, in each of which BLAS's threads would wait for the one that lost its core.
    """
    previous = logging.root.manager.disable
    silent = logging.NullHandler()  # Or `logging.warning` installs a handler for good.
    logging.root.addHandler(silent)
    logging.disable(logging.WARNING)
    try:
        quiet, one_thread = warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas")
        with quiet, one_thread, refusing(problem), draft.reading_weights():
            yield
    finally:
        logging.disable(previous)
        logging.root.removeHandler(silent)
        release(draft)


def prepare(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, original: ModelProto
) -> tuple[Edit, Recipe]:
    """The model without functions and at an opset that suffices, and the recipe in its names."""
    has_functions = bool(draft.model.functions)
    model = onnx.inliner.inline_local_functions(draft.model) if has_functions else draft.copy()
    unlist_weights(model)
    prepared, notes = draft.with_model(model), []
    needed = _OLDEST_OPSETS.get(recipe.precision, 0)
    if (opset := walk.opsets(model).get("", needed)) < needed:
        old, prepared = prepared, convert_opset(prepared, needed).after
        if not _computes_the_same(old, prepared, calibration):
            raise ModelError(
                f"{recipe.precision} needs opset {needed}, and converting the model from opset "
                f"{opset} changes its outputs. Export it at opset {needed} or later."
            )
        notes.append(f"Quantization moved the model from opset {opset} to {needed}.")
    # Unfolded, a weight behind an Identity or a Transpose would be taken for an activation.
    prepared = with_tables_transposed(prepared, scratch)
    prepared = Editor.of(Baker(prepared, scratch).folded).draft()
    source = draft.with_model(original)
    check_names(recipe, source, prepared)
    return Edit(draft, prepared, (), tuple(notes)), follow_names(recipe, source, prepared)


def _computes_the_same(old: Draft, new: Draft, calibration: Calibration) -> bool:
    try:
        return agree(old, new, {value.name for value in old.model.graph.output}, calibration)
    except ModelError:
        if calibration.files:
            raise
        return True  # Generated inputs do not run it, and not every recipe needs them to.


def _convert(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path
) -> tuple[Draft | None, Outcome]:
    """No draft, where there was nothing to convert."""
    if recipe.precision in STATIC:
        found = study(draft, recipe, calibration, scratch)
        editor, choice = found.editor, choose(found, follow_names(recipe, draft, found.draft))
        outcome = write_qdq(found, choice, recipe)
    elif recipe.precision == "fp16":
        outcome = write_half(editor := Editor.of(draft), recipe, calibration)
    else:
        ready = prepare_products(draft, recipe, calibration)
        editor, outcome = ready.editor, write_products(ready, recipe)
    if recipe.embeddings and not recipe.shortlist_only:
        notes = write_tables(editor, recipe, outcome.tied)
        outcome = Outcome(outcome.changed or bool(notes), outcome.notes + notes, outcome.warnings)
    store_once(editor)
    return editor.draft() if outcome.changed else None, outcome
