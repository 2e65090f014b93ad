"""Changes to the float model that keep its outputs, and make it quantize better."""

from dataclasses import replace
from pathlib import Path

from sweep.build.bake import Baker
from sweep.build.draft import Draft
from sweep.build.exact import LAYER_NORM_OPSET, convert_opset
from sweep.build.precision.calibration import Calibration, agree
from sweep.build.precision.equalize import equalize
from sweep.build.precision.masks import SOFT_MASK, soften_masks
from sweep.build.precision.prepare import in_order, tidy
from sweep.build.precision.smooth import SAMPLES_FOR_PEAKS, smooth
from sweep.build.precision.stems import align_channels
from sweep.errors import ModelError
from sweep.flags.recipe import Recipe
from sweep.graph import walk


def reshape_for_integers(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path
) -> tuple[Draft, tuple[str, ...]]:
    notes = []
    if "conv_bn_fusion" in recipe.fusions and {"Conv", "BatchNormalization"} <= draft.operators:
        baked = Baker(draft, scratch).bake(["conv_bn_fusion"])
        draft = tidy(baked.after) if baked else draft
    if recipe.whole_graph:
        fused = _fuse_norms(draft, scratch) if "layer_norm_fusion" in recipe.fusions else None
        if fused and _agree(draft, fused, calibration):
            draft = _named_like(draft, fused)
            notes.append("Layer normalization was fused for quantization, at opset 17 or later.")
        if "gelu_fusion" in recipe.fusions and (fused := _fuse_gelu(draft)):
            draft = _named_like(draft, fused)
            notes.append("GELU was fused for quantization, as QNN has no quantized Erf.")
        if (softened := soften_masks(draft)) is not draft:
            draft = softened
            notes.append(f"Attention masks were raised to {SOFT_MASK:g}, which float16 can hold.")
    if recipe.align_channels:
        draft = align_channels(draft, recipe)
        notes.append("The image's channels were filled up to a multiple of 4, which is quicker.")
    if recipe.smooth and recipe.per_channel:  # One scale for all channels could not take it.
        draft, rescaled = equalize(draft, recipe.smooth, calibration.first(SAMPLES_FOR_PEAKS))
        recipe = replace(recipe, keep_float=tuple(rescaled))  # They need no second smoothing.
        if rescaled:
            notes.append("Smoothing rescaled the channels between convolutions.")
    if (smoothed := smooth(draft, recipe, calibration)).matched:
        return tidy(smoothed.after), (*notes, *smoothed.notes)
    return draft, tuple(notes)


def _fuse_norms(draft: Draft, scratch: Path) -> Draft | None:
    """Spelled out, a norm has squares among its tensors, whose range no grid can hold."""
    if not {"ReduceMean", "Sub", "Sqrt", "Div"} <= draft.operators:
        return None
    opset = max(walk.opsets(draft.model)[""], LAYER_NORM_OPSET)
    try:
        baked = Baker(convert_opset(draft, opset).after, scratch).bake(["layer_norm_fusion"])
    except ModelError:
        return None
    return tidy(baked.after) if baked else None


def _fuse_gelu(draft: Draft) -> Draft | None:
    """The step of `qnn_preprocess_model`, which knows more spellings than `gelu_fusion`."""
    if "Erf" not in draft.operators:
        return None
    from onnxruntime.quantization.fusions import FusionGelu
    from onnxruntime.quantization.onnx_model import ONNXModel

    model = ONNXModel(draft.copy())
    if not FusionGelu(model).apply():
        return None
    model.set_opset_import("com.microsoft", 1)
    return draft.with_model(in_order(model.model))


def _named_like(before: Draft, after: Draft) -> Draft:
    """A fused node takes the name of the last of its parts, by which the user can keep it."""
    names = {node.output[0]: node.name for node in walk.all_nodes(before.model)}
    model = after.copy()
    for node in walk.all_nodes(model):
        node.name = names.get(node.output[0], node.name)
    return after.with_model(model)


def _agree(before: Draft, after: Draft, calibration: Calibration) -> bool:
    """ONNX Runtime takes some graphs for a norm that are none."""
    norms = (node for node in walk.all_nodes(after.model) if node.op_type == "LayerNormalization")
    return agree(before, after, {node.output[0] for node in norms}, calibration)
