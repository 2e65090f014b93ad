"""w8a8 and w8a16: activations on grids that calibration sets, in the Q/DQ form."""

from pathlib import Path

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.choice import follow_names
from sweep.build.precision.coverage import cover
from sweep.build.precision.qdq import write_qdq
from sweep.build.precision.study import study
from sweep.build.precision.tables import Packed, Use
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe


def lower(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path, packed: dict[Use, Packed]
) -> Edit:
    found = study(draft, recipe, calibration, scratch)
    ready = found.wiring.draft
    coverage = cover(found, follow_names(recipe, draft.model, ready.model))
    if not coverage.bits and not coverage.stored_only:
        return Edit(draft, draft, (), coverage.notes, coverage.warnings)
    lowered = ready.with_model(write_qdq(found, coverage, recipe, packed))
    notes = (*found.notes, *coverage.notes)
    return Edit(draft, lowered, (PRECISION.name,), notes, coverage.warnings)
