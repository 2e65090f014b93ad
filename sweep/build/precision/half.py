"""Float16."""

from pathlib import Path

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.build.precision.calibration import Calibration
from sweep.build.precision.prepare import in_order, typed
from sweep.flags.quant import PRECISION
from sweep.flags.recipe import Recipe
from sweep.graph.traits import traits


def lower(draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path) -> Edit:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(
        typed(draft).with_weights(), keep_io_types=True, disable_shape_infer=True
    )
    matched = (PRECISION.name,) if traits(model).half_precision else ()
    return Edit(draft, draft.with_model(in_order(model)), matched)
