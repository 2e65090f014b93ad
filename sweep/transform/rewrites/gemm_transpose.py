"""`gemm_transpose_fusion`: fold a Transpose into the Gemm beside it.

Before: Gemm(Transpose(a), b)     After: Gemm<transA=1>(a, b)
Before: Transpose(Gemm(a, b))     After: Gemm<transA=1, transB=1>(b, a)

Only a Transpose that swaps the two axes is folded. `perm=[0, 1]` swaps nothing.
"""

import onnx_ir as ir

from sweep.transform.rewrites.editing import (
    Editor,
    Rewritten,
    checked,
    is_op,
    only_consumer,
    source,
)

_FLAGS = ("transA", "transB")


def fuse_gemm_transposes(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    gemms = [node for node in editor.find("Gemm") if len(node.inputs) > 1]
    changed = sum(_fold_input(editor, gemm, index) for gemm in gemms for index in (0, 1))
    matches = ((gemm, after) for gemm in gemms if (after := _transpose_after(gemm)))
    passed, result = checked("Transpose", matches, lambda match: _check(editor, match[0]))
    for gemm, transpose in passed:
        _fold_output(editor, gemm, transpose)
    return Rewritten(changed + result.changed, result.notes)


def _transpose_after(gemm: ir.Node) -> ir.Node | None:
    node = only_consumer(gemm.outputs[0])
    return node if node and _swaps(node) and node.graph is gemm.graph else None


def _swaps(node: ir.Node) -> bool:
    """Beside a Gemm the rank is 2, so an absent `perm` swaps too."""
    return is_op(node, "Transpose") and tuple(node.attributes.get_ints("perm", (1, 0))) == (1, 0)


def _flipped(gemm: ir.Node, flag: str) -> int:
    return int(not gemm.attributes.get_int(flag))


def _fold_input(editor: Editor, gemm: ir.Node, index: int) -> int:
    folded, flag = 0, _FLAGS[index]
    while (transpose := source(gemm, index).producer()) and _swaps(transpose):
        gemm.attributes[flag] = ir.AttrInt64(flag, _flipped(gemm, flag))
        editor.set_input(gemm, index, source(transpose))
        folded += 1
    return folded


def _check(editor: Editor, gemm: ir.Node) -> str | None:
    bias = gemm.inputs[2] if len(gemm.inputs) > 2 else None
    is_symmetric = bias is None or editor.fact(bias).shape in ((), (1,), (1, 1))
    return (
        None if is_symmetric else "the bias of the Gemm before it would have to be transposed too"
    )


def _fold_output(editor: Editor, gemm: ir.Node, transpose: ir.Node) -> None:
    a, b, *bias = gemm.inputs
    attributes = {name: found.value for name, found in gemm.attributes.items()}
    attributes |= {"transA": _flipped(gemm, "transB"), "transB": _flipped(gemm, "transA")}
    editor.replace(transpose, ir.node("Gemm", [b, a, *bias], attributes))
