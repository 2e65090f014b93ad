"""What a Reshape's computed shape consists of, where the sizes themselves are free."""

import onnx_ir as ir

from sweep.transform.rewrites.editing import Editor, is_op, source

Size = int | tuple[ir.Value, int]
"""A number, or a tensor and one of its axes."""

_KEEP_THE_ORDER = ("Identity", "Reshape", "Squeeze", "Unsqueeze")


def sizes_in(editor: Editor, value: ir.Value) -> list[Size] | None:
    """The elements of a list of sizes. None, unless each is a constant or is read off a tensor."""
    if (known := editor.fact(value).array()) is not None:
        return [int(size) for size in known.flat]
    node = value.producer()
    if node is None:
        return None
    if is_op(node, "Shape"):
        return _of_tensor(editor, node)
    if is_op(node, "Concat"):
        parts = [sizes_in(editor, source(node, index)) for index in range(len(node.inputs))]
        return None if None in parts else [size for part in parts for size in part or ()]
    if any(is_op(node, op_type) for op_type in _KEEP_THE_ORDER):
        return sizes_in(editor, source(node))
    if is_op(node, "Gather") or is_op(node, "Slice"):
        return _picked(editor, node)
    return None


def _of_tensor(editor: Editor, node: ir.Node) -> list[Size] | None:
    tensor = source(node)
    if (shape := editor.fact(tensor).shape) is None:
        return None
    sizes: list[Size] = [(tensor, axis) if n is None else n for axis, n in enumerate(shape)]
    return sizes[node.attributes.get_int("start") : node.attributes.get_int("end")]


def _picked(editor: Editor, node: ir.Node) -> list[Size] | None:
    sizes = sizes_in(editor, source(node))
    given = [sizes_in(editor, value) if value else [] for value in node.inputs[1:]]
    if sizes is None or editor.fact(source(node)).shape != (len(sizes),):
        return None
    match node.op_type, given:
        case "Gather", [[int(index)]] if -len(sizes) <= index < len(sizes):
            return [sizes[index]]
        case "Slice", [[int(start)], [int(end)], *rest] if rest[1:] in ([], [[]], [[1]]):
            return sizes[start:end]
    return None
