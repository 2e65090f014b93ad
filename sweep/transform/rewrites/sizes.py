"""What a Reshape's computed shape consists of, where the sizes themselves are free."""

import math

import onnx_ir as ir

from sweep.graph.layout import static
from sweep.transform.editor import Editor, discard
from sweep.transform.queries import attribute, constant_tensor, given, is_op, made_by, source

Size = int | tuple[ir.Value, int]
"""A number, or a tensor and one of its axes. The axis -1 stands for a computed size itself."""

_KEEP_THE_ORDER = ("Identity", "Reshape", "Squeeze", "Unsqueeze")
_LISTS = ((), *((length,) for length in range(1, 9)))


def sizes_in(editor: Editor, value: ir.Value) -> list[Size] | None:
    """The elements of a list of sizes. None where they cannot be told apart."""
    if (known := editor.fact(value).array()) is not None:
        return [int(size) for size in known.flat]
    node = value.producer()
    if is_op(node, "Shape"):
        return _of_tensor(editor, node)
    if is_op(node, "Concat"):
        parts = [sizes_in(editor, part) for part in given(node)]
        return None if None in parts else [size for part in parts for size in part or ()]
    if is_op(node, *_KEEP_THE_ORDER):
        return sizes_in(editor, source(node))
    if is_op(node, "Gather", "Slice"):
        return _picked(editor, node)
    return [(value, -1)] if node and editor.fact(value).shape in ((), (1,)) else None


def unmarked(value: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """Exporters write `expand` with Where(Equal(sizes, marks), 1, sizes): the sizes and marks."""
    where = made_by(value, "Where")
    if where and (test := made_by(source(where), "Equal")) and source(test) is source(where, 2):
        return source(test), source(test, 1)
    return None


def share_sizes(editor: Editor) -> int:
    """Compute each list of sizes once, and give a Reshape that needs none a constant target."""
    first: dict[object, ir.Value] = {}
    same: dict[ir.Value, ir.Value] = {}
    targets: dict[ir.Node, list[int]] = {}
    for node in (node for node in editor.nodes if node.outputs):
        fact = editor.fact(result := node.outputs[0])
        if is_op(node, "Reshape") and (target := _constant_target(editor, node)):
            targets[node] = target
        is_list = fact.elem_type == ir.DataType.INT64 and static(fact.shape) in _LISTS
        if is_list and node.inputs and (sizes := _symbols_in(editor, result)):
            earlier = first.setdefault((node.graph, fact.shape, *sizes), result)
            if earlier is not result and not result.is_graph_output():
                same[result] = earlier
    for value, earlier in same.items():
        value.replace_all_uses_with(earlier)
    for node, target in targets.items():
        if node.graph:
            editor.set_input(node, 1, target)
            node.attributes.pop("allowzero", None)
    for value in same:
        discard(value)
    return len(same) + len(targets)


def _symbols_in(editor: Editor, value: ir.Value) -> list[object]:
    def symbol(tensor: ir.Value, axis: int) -> object:
        shape = editor.symbols.get(tensor, ())
        return shape[axis] if 0 <= axis < len(shape) else (tensor, axis)

    return [n if isinstance(n, int) else symbol(*n) for n in sizes_in(editor, value) or ()]


def _constant_target(editor: Editor, reshape: ir.Node) -> list[int] | None:
    """A zero copies the input's size. Where it can, a number takes the place of -1."""
    if constant_tensor(source(reshape, 1)):
        return None
    shape, sizes = editor.symbols.get(source(reshape), ()), _symbols_in(editor, source(reshape, 1))
    copied = [0 if shape[at : at + 1] == (size,) else size for at, size in enumerate(sizes)]
    target = [size for size in copied if isinstance(size, int)]
    if not sizes or (0 in sizes and attribute(reshape, "allowzero")) or len(target) < len(sizes):
        return None
    rest = [size for at, size in enumerate(shape) if target[at : at + 1] != [0]]
    numbers = [size for size in rest if isinstance(size, int)]
    if -1 in target and rest and numbers == rest:
        target[target.index(-1)] = math.prod(numbers) // math.prod(n for n in target if n > 0)
    return target


def _of_tensor(editor: Editor, node: ir.Node) -> list[Size] | None:
    tensor = source(node)
    if (shape := editor.fact(tensor).shape) is None:
        return None
    sizes: list[Size] = [(tensor, axis) if n is None else n for axis, n in enumerate(shape)]
    return sizes[node.attributes.get_int("start") : node.attributes.get_int("end")]


def _picked(editor: Editor, node: ir.Node) -> list[Size] | None:
    sizes = sizes_in(editor, source(node))
    controls = [sizes_in(editor, value) if value else [] for value in node.inputs[1:]]
    if sizes is None or editor.fact(source(node)).shape != (len(sizes),):
        return None
    match node.op_type, controls:
        case "Gather", [[int(index)]] if -len(sizes) <= index < len(sizes):
            return [sizes[index]]
        case "Slice", [[int(start)], [int(end)], *rest] if rest[1:] in ([], [[]], [[1]]):
            return sizes[start:end]
    return None
