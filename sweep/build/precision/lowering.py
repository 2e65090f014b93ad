"""From a recipe to the file that carries it out."""

import importlib
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.choice import check_names, follow_names
from sweep.build.precision.prepare import converting, prepare
from sweep.build.precision.tables import Packed, Use, shrink_tables, tied_uses
from sweep.build.runtime import refusing
from sweep.build.tied import store_once
from sweep.flags.recipe import Recipe
from sweep.graph.traits import traits

_MODULES = {
    "fp16": "half",
    "w8a8": "static",
    "w8a16": "static",
    "int8_dynamic": "dynamic",
    "w4": "blocks",
    "w8": "blocks",
}
"""Each has `lower(draft, recipe, calibration, scratch, packed) -> Edit`, and gets a prepared draft.

The edit's `matched` is `("precision",)`, or empty where there was nothing to convert.
"""


def reason_to_keep(model: ModelProto) -> str | None:
    """Why this model's precision is left as it is."""
    found = traits(model)
    if found.precompiled:
        return "The model is precompiled, so its precision is left as it is."
    if found.quantized:
        return "The model is already quantized, so its precision is left as it is."
    if found.half_precision:
        return "The model is already in half precision, so its precision is left as it is."
    return None


def lower_precision(
    draft: Draft,
    recipe: Recipe,
    calibration: Calibration,
    scratch: Path,
    original: ModelProto | None = None,
) -> Edit:
    """Inputs and outputs keep their types. The recipe may name the nodes of `original`."""
    if reason := reason_to_keep(draft.model):
        return Edit(draft, draft, (), (reason,))
    module = importlib.import_module(f"{__package__}.{_MODULES[recipe.precision]}")
    with converting(), refusing(f"Cannot convert the model to {recipe.precision}"):
        prepared, recipe = prepare_for(draft, recipe, calibration, scratch, original or draft.model)
        packed: dict[Use, Packed] = {}
        edit: Edit = module.lower(prepared.after, recipe, calibration, scratch, packed)
        uses = tied_uses(prepared.after) if recipe.embeddings else {}
        tied = {table: packed[use] for use, table in uses.items() if use in packed}
        if recipe.embeddings and (tables := shrink_tables(edit.after, recipe, tied)).matched:
            notes = (*edit.notes, *tables.notes)
            edit = replace(edit, after=tables.after, matched=tables.matched, notes=notes)
    if not edit.matched:
        nothing = f"The model has nothing to convert to {recipe.precision}."
        return replace(edit, before=draft, after=draft, notes=(nothing, *edit.notes))
    return replace(
        edit, before=draft, after=store_once(edit.after), notes=(*prepared.notes, *edit.notes)
    )


def prepare_for(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, original: ModelProto
) -> tuple[Edit, Recipe]:
    """The prepared model, and the recipe in the names of that model."""
    prepared = prepare(draft, recipe, calibration, scratch)
    check_names(recipe, original, prepared.after.model)
    return prepared, follow_names(recipe, original, prepared.after.model)
