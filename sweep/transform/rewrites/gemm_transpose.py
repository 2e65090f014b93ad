"""`gemm_transpose_fusion`: fold a Transpose into the Gemm beside it.

Before: Gemm(Transpose(a), b)     After: Gemm<transA=1>(a, b)
Before: Transpose(Gemm(a, b))     After: Gemm<transA=1, transB=1>(b, a)

Only a Transpose that swaps the two axes is folded. `perm=[0, 1]` swaps nothing.
"""

from functools import partial

import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import only_consumer, operand, source, swaps_axes
from sweep.transform.rewrites.editing import Rewritten, rewrite_each

_FLAGS = ("transA", "transB")


def fuse_gemm_transposes(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    gemms = [node for node in editor.find("Gemm") if len(node.inputs) > 1]
    changed = sum(_fold_input(editor, gemm, index) for gemm in gemms for index in (0, 1))
    check, fold = partial(_check, editor), partial(_fold_output, editor)
    after = rewrite_each("Transpose", filter(_is_transposed, gemms), check, fold)
    return Rewritten(changed + after.changed, after.notes)


def _is_transposed(gemm: ir.Node) -> bool:
    return swaps_axes(node := only_consumer(gemm.outputs[0])) and node.graph is gemm.graph


def _flipped(gemm: ir.Node, flag: str) -> int:
    return int(not gemm.attributes.get_int(flag))


def _fold_input(editor: Editor, gemm: ir.Node, index: int) -> int:
    folded, flag = 0, _FLAGS[index]
    while swaps_axes(transpose := source(gemm, index).producer()):
        gemm.attributes[flag] = ir.AttrInt64(flag, _flipped(gemm, flag))
        editor.set_input(gemm, index, source(transpose))
        folded += 1
    return folded


def _check(editor: Editor, gemm: ir.Node) -> str | None:
    if (bias := operand(gemm, 2)) and editor.fact(bias).shape not in ((), (1,), (1, 1)):
        return "the bias of the Gemm before it would have to be transposed too"
    return None


def _fold_output(editor: Editor, gemm: ir.Node) -> None:
    (a, b, *bias), (transpose,) = gemm.inputs, gemm.successors()
    flags = {"transA": _flipped(gemm, "transB"), "transB": _flipped(gemm, "transA")}
    editor.replace(transpose, "Gemm", b, a, *bias, **{**gemm.attributes, **flags})
