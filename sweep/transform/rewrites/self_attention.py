"""`self_attention_fusion`: self-attention and its three projections to one Attention node.

Before: Softmax(scale * heads(x Wq) heads(x Wk)' + mask) heads(x Wv), with the heads merged again
After:  Attention(x, [Wq Wk Wv], biases, mask)

ONNX Runtime's own fusion knows few of today's exports. The mask must be one of zeros and a large
negative number, as only then can `int8_dynamic` quantize the fused node.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor
from sweep.transform.queries import (
    MICROSOFT,
    is_op,
    is_weight,
    made_by,
    scalar,
    scaling,
    source,
    weight,
)
from sweep.transform.rewrites.editing import MismatchError, Rewritten, Writer, left_alone, require
from sweep.transform.rewrites.sizes import Size, sizes_in

_BY_HEAD, _KEYS_BY_HEAD = (0, 2, 1, 3), (0, 2, 3, 1)
_MASKS_FROM = -1e4
_FIRST_OPSET = 9
_OTHER_FORM = "it is not plain self-attention with three projections of one float32 tensor"
_OTHER_MASK = "what is added to its scores is not known to be one mask for all heads"
_OTHER_READER = "other nodes read its inner values"

_Flags = dict[tuple[ir.Value, ir.Graph | None], ir.Value]
"""Masks as integers, which the layers of a graph share."""


@dataclass(frozen=True)
class _Projection:
    product: ir.Node
    weights: np.ndarray
    bias: np.ndarray
    split: ir.Node
    """The Reshape into heads."""


def fuse_self_attention(model: ir.Model) -> Rewritten:
    editor = Editor(model)
    softmaxes = editor.find("Softmax", _FIRST_OPSET)
    layers, obstacles = [], []
    for softmax in (node for node in softmaxes if len(editor.shape(source(node))) == 4):
        try:
            layers.append(_Layer(editor, softmax))
        except MismatchError as mismatch:
            obstacles.append(str(mismatch))
    order = {node: index for index, node in enumerate(editor.nodes)}
    flags: _Flags = {}
    for layer in sorted(layers, key=lambda layer: order[layer.merge]):
        _fuse(editor, layer, flags)
    return Rewritten(len(layers), left_alone("Softmax node", obstacles))


class _Layer:
    """The parts of the attention around a Softmax. Raises MismatchError where it is none."""

    def __init__(self, editor: Editor, softmax: ir.Node) -> None:
        self.editor = editor
        self.nodes = [softmax]
        self.scale = 1.0
        self.mask: ir.Value | None = None
        self.mask_value = 0.0
        _require(editor.is_along_last_axis(softmax))
        scores = self._before(self._unscaled(self._unmasked(source(softmax))), "MatMul")
        weighing = self._after(softmax, "MatMul")
        self.projections = (
            self._projection(self._unscaled(source(scores, 0)), _BY_HEAD),
            self._projection(self._unscaled(source(scores, 1)), _KEYS_BY_HEAD),
            self._projection(source(weighing, 1), _BY_HEAD),
        )
        by_token = self._after(weighing, "Transpose")
        _require(editor.perm(by_token) == _BY_HEAD and self.scale != 0)
        self.merge = self._after(by_token, "Reshape")
        self.heads = self._count_heads()
        _require(all(node.graph is softmax.graph for node in self.nodes))
        inner = (node.outputs[0] for node in self.nodes if node is not self.merge)
        _require(all(map(self._is_private, inner)), _OTHER_READER)

    @property
    def tokens(self) -> ir.Value:
        """Read anew, as fusing the layer before may have replaced them."""
        return source(self.projections[0].product)

    def _is_private(self, value: ir.Value) -> bool:
        outside = (node for node in value.consumers() if node not in self.nodes)
        return not value.is_graph_output() and all(is_op(node, "Shape") for node in outside)

    def _before(self, value: ir.Value, op_type: str) -> ir.Node:
        if not (node := made_by(value, op_type)):
            raise MismatchError(_OTHER_FORM)
        self.nodes.append(node)
        return node

    def _after(self, node: ir.Node, op_type: str) -> ir.Node:
        for reader in (use.node for use in node.outputs[0].uses() if use.idx == 0):
            casts = is_op(reader, "Cast") and reader.attributes.get_int("to") == ir.DataType.FLOAT
            if casts or is_op(reader, op_type):
                self.nodes.append(reader)
                return self._after(reader, op_type) if casts else reader
        raise MismatchError(_OTHER_FORM)

    def _unscaled(self, value: ir.Value) -> ir.Value:
        if (node := value.producer()) and (found := scaling(node)) and found[1].size == 1:
            self.nodes.append(node)
            self.scale *= found[1].item()
            return self._unscaled(found[0])
        return value

    def _unmasked(self, value: ir.Value) -> ir.Value:
        if not (node := made_by(value, "Add")):
            return value
        self.nodes.append(node)
        for index in (1, 0):
            shape = self.editor.shape(mask := source(node, index))
            low = _mask_value(self.editor, mask)
            if low is not None and len(shape) == 4 and shape[1] == 1:
                self.mask, self.mask_value = mask if low else None, low
                return source(node, 1 - index)
        raise MismatchError(_OTHER_MASK)

    def _projection(self, value: ir.Value, order: tuple[int, ...]) -> _Projection:
        axes: tuple[int, ...] = (0, 1, 2, 3)
        while node := made_by(value, "Transpose"):
            self.nodes.append(node)
            _require(len(perm := self.editor.perm(node) or ()) == len(axes))
            axes, value = tuple(perm[axis] for axis in axes), source(node)
        split = self._before(value, "Reshape")
        value, bias = source(split), None
        if node := made_by(value, "Add"):
            self.nodes.append(node)
            index = int(not is_weight(source(node)))
            bias, value = weight(source(node, index)), source(node, 1 - index)
            _require(bias is not None)
        product = self._before(value, "MatMul")
        weights = weight(source(product, 1))
        if weights is None or weights.ndim != 2 or axes != order:
            raise MismatchError(_OTHER_FORM)
        bias = np.zeros(weights.shape[1], np.float32) if bias is None else bias
        _require(bias.shape == weights.shape[1:])
        return _Projection(product, weights, bias, split)

    def _count_heads(self) -> int:
        """Each Reshape must keep the batch and the sequence, and cut or join the last axis."""
        first = self.projections[0]
        alike = ((source(p.product), p.weights.shape) for p in self.projections)
        _require(len(set(alike)) == 1 and len(self.editor.shape(self.tokens)) == 3)
        width = first.weights.shape[1]
        match sizes_in(self.editor, source(first.split, 1)):
            case [_, _, int(heads), _] if heads > 0:
                pass
            case [_, _, _, int(size)] if 0 < size <= width:
                heads = width // size
            case _:
                raise MismatchError(_OTHER_FORM)
        _require(width % heads == 0 and self._reshapes(self.merge, [width]))
        _require(all(self._reshapes(p.split, [heads, width // heads]) for p in self.projections))
        return heads

    def _reshapes(self, node: ir.Node, last: list[int]) -> bool:
        sizes = sizes_in(self.editor, source(node, 1)) or []
        if len(sizes) != 2 + len(last):
            return False
        rest = zip(sizes[2:], last, strict=True)
        leading = (self._is_axis(sizes[axis], axis, node) for axis in (0, 1))
        return all(leading) and all(size in (wanted, -1) for size, wanted in rest)

    def _is_axis(self, size: Size, axis: int, reshape: ir.Node) -> bool:
        if isinstance(size, int):
            copies = size == 0 and not reshape.attributes.get_int("allowzero")
            return copies or size in (-1, self.editor.shape(self.tokens)[axis])
        by_token = {self.tokens, source(self.merge), *(source(p.split) for p in self.projections)}
        return size[0] in by_token and size[1] == axis


def _require(condition: bool, reason: str = _OTHER_FORM) -> None:
    require(condition, reason)


def _mask_value(editor: Editor, mask: ir.Value) -> float | None:
    """The one value other than zero that it holds; zero where it masks nothing."""
    node, levels = mask.producer(), set[float | None]()
    if (values := weight(mask)) is not None:
        levels = set(np.unique(values).tolist())
    elif is_op(node, "Where"):
        levels = {scalar(source(node, 1)), scalar(source(node, 2))}
    elif is_op(node, "Mul"):
        pairs = ((source(node, index), source(node, 1 - index)) for index in (0, 1))
        levels = {scalar(low) for flags, low in pairs if _is_inverted_flag(editor, flags)}
    match list(levels - {0}):
        case [] if levels:
            return 0.0
        case [float(low)] if low <= _MASKS_FROM:
            return max(low, float(np.finfo(np.float32).min))
    return None


def _is_inverted_flag(editor: Editor, value: ir.Value) -> bool:
    """`1 - Cast(integers)`. As ONNX Runtime does, this takes the integers for zeros and ones."""
    node = made_by(value, "Sub")
    if not (node and scalar(source(node)) == 1 and (cast := made_by(source(node, 1), "Cast"))):
        return False
    kind = ir.DataType(editor.fact(source(cast)).elem_type)
    return kind.is_integer() or kind == ir.DataType.BOOL


def _fuse(editor: Editor, layer: _Layer, flags: _Flags) -> None:
    weights = editor.initializer(np.hstack([p.weights for p in layer.projections]), layer.merge)
    bias = editor.initializer(np.hstack([p.bias for p in layer.projections]), layer.merge)
    inputs = [layer.tokens, weights, bias]
    attributes: dict[str, float] = {"num_heads": layer.heads, "scale": layer.scale}
    if layer.mask is not None:
        inputs.append(_integer_mask(editor, layer, layer.mask, flags))
        attributes["mask_filter_value"] = layer.mask_value
    editor.replace(layer.merge, "Attention", *inputs, domain=MICROSOFT, **attributes)


def _integer_mask(editor: Editor, layer: _Layer, mask: ir.Value, flags: _Flags) -> ir.Value:
    """One where a key counts: [batch, keys], or [batch, queries, keys] where queries differ."""
    add = Writer(editor, layer.merge).op
    by_query = editor.shape(mask)[2] != 1
    if (key := (mask, layer.merge.graph)) not in flags:
        counts = add("Greater", mask, np.array(-1, np.float32))
        flags[key] = add("Cast", counts, to=int(ir.DataType.INT32))
        for _ in range(1 if by_query else 2):
            flags[key] = add("Gather", flags[key], np.array(0, np.int64), axis=1)
    axes = [0, 1, 1] if by_query else [0, 1]
    return add("Expand", flags[key], add("Gather", add("Shape", layer.tokens), axes))
