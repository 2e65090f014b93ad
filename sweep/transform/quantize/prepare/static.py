"""All that a static recipe does to the float model, in its order."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.transform.bake import Baker
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor
from sweep.transform.exact import LAYER_NORM_OPSET, convert_opset
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.choose.masks import SOFT_MASK, soften_masks
from sweep.transform.quantize.observe.products import SAMPLES_FOR_PEAKS
from sweep.transform.quantize.observe.tensors import agree
from sweep.transform.quantize.prepare.equalize import equalize
from sweep.transform.quantize.prepare.smooth import smooth
from sweep.transform.quantize.prepare.stems import align_channels
from sweep.transform.queries import MICROSOFT, array, attribute, given, weight_shape
from sweep.transform.rewrites.linear import fold_scales, matmul_to_gemm
from sweep.transform.rewrites.spell_out import multiply_out_powers
from sweep.transform.samples import Calibration


def prepare_for_integers(
    draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path
) -> tuple[Draft, tuple[str, ...]]:
    notes = []
    if "conv_bn_fusion" in recipe.fusions and {"Conv", "BatchNormalization"} <= draft.operators:
        baked = Baker(draft, scratch).bake(["conv_bn_fusion"])
        draft = baked.after if baked else draft
    names = {node.output[0]: node.name for node in walk.all_nodes(draft.model) if node.output}
    fusions = recipe.fusions if recipe.whole_graph else ()
    if "layer_norm_fusion" in fusions and (fused := _fuse_norms(draft, calibration, scratch)):
        draft = fused
        notes.append("Layer normalization was fused for quantization, at opset 17 or later.")
    if "gelu_fusion" in fusions and (fused := _fuse_gelu(draft)):
        draft = fused
        notes.append("GELU was fused for quantization, as QNN has no quantized Erf.")
    if "gelu_fusion" in fusions and (fused := _fuse_tanh_gelu(draft, calibration, scratch)):
        draft = fused
        notes.append("The Tanh form of GELU became the NPU's own, which is within 0.0005 of it.")
    editor = Editor.of(draft)
    for node in editor.nodes:  # A fused node takes the name of its last part, which users can keep.
        node.name = names.get(node.outputs[0].name or "", node.name)
    if recipe.whole_graph:
        _spell_out_batch_norms(editor)
    if recipe.whole_graph and not recipe.ops and multiply_out_powers(editor.model).changed:
        editor = Editor.of(editor.draft())
    if "matmul_add_fusion" in fusions and not recipe.ops:
        # The HTP adds a Gemm's bias for nothing, and that bias can make up for the rounding.
        fold_scales(editor.model)
        matmul_to_gemm(editor.model)
        editor = Editor.of(editor.draft())
    if recipe.whole_graph and soften_masks(editor):
        notes.append(f"Attention masks were raised to {SOFT_MASK:g}, which float16 can hold.")
    if recipe.align_channels:
        align_channels(editor, recipe)
        notes.append("The image's channels were filled up to a multiple of 4, which is quicker.")
    if recipe.smooth and recipe.per_channel:  # One scale for all channels could not take it.
        rescaled = equalize(editor, recipe.smooth, calibration.first(SAMPLES_FOR_PEAKS))
        recipe = replace(recipe, keep_float=rescaled)  # They need no second smoothing.
        if rescaled:
            notes.append("Smoothing rescaled the channels between convolutions.")
    divisors, smoothed = smooth(editor, recipe, calibration)
    return editor.draft(), (*notes, *(smoothed if divisors else ()))


def _spell_out_batch_norms(editor: Editor) -> None:
    """On one grid, small variances would be zero. And the HTP gets its integer form wrong."""
    for norm in editor.find("BatchNormalization"):
        x, *constants = given(norm)
        rank = len(editor.shape(x))
        if rank < 2 or len(norm.outputs) > 1 or not all(map(weight_shape, constants)):
            continue
        gain, bias, mean, variance = map(array, constants)
        gain = gain / np.sqrt(variance + np.float32(attribute(norm, "epsilon", 1e-5)))
        shape = -1, *[1] * (rank - 2)
        times, plus = (editor.constant(v.reshape(shape)) for v in (gain, bias - mean * gain))
        editor.replace(norm, "Add", editor.add(norm.graph, "Mul", x, times), plus)


def _fuse_norms(draft: Draft, calibration: Calibration, scratch: Path) -> Draft | None:
    """Spelled out, a norm has squares among its tensors, whose range no grid can hold."""
    if not {"ReduceMean", "Sub", "Sqrt", "Div"} <= draft.operators:
        return None
    opset = max(walk.opsets(draft.model)[""], LAYER_NORM_OPSET)
    try:
        baked = Baker(convert_opset(draft, opset).after, scratch).bake(["layer_norm_fusion"])
    except ModelError:
        return None
    nodes = walk.all_nodes(baked.after.model) if baked else ()
    norms = {node.output[0] for node in nodes if node.op_type == "LayerNormalization"}
    # ONNX Runtime takes some graphs for a norm that are none.
    return baked.after if baked and agree(draft, baked.after, norms, calibration) else None


def _fuse_gelu(draft: Draft) -> Draft | None:
    """The step of `qnn_preprocess_model`, which knows more spellings than `gelu_fusion`."""
    if "Erf" not in draft.operators:
        return None
    from onnxruntime.quantization.fusions import FusionGelu
    from onnxruntime.quantization.onnx_model import ONNXModel

    model = ONNXModel(Editor.of(draft).draft().model)
    if not FusionGelu(model).apply():
        return None
    model.set_opset_import(MICROSOFT, 1)
    return draft.with_model(model.model)


def _fuse_tanh_gelu(draft: Draft, calibration: Calibration, scratch: Path) -> Draft | None:
    """Spelled out it takes eight passes over a transformer's widest tensor, and the HTP's one."""
    baked = Baker(draft, scratch).bake(["fast_gelu_fusion"]) if "Tanh" in draft.operators else None
    if baked is None:
        return None
    model = baked.after.copy()
    nodes = [n for n in walk.all_nodes(model) if n.op_type == "FastGelu" and len(n.input) == 1]
    if not (nodes and agree(draft, baked.after, {node.output[0] for node in nodes}, calibration)):
        return None
    for node in nodes:
        node.op_type = "Gelu"
    return baked.after.with_model(model)
