"""What a graph's inputs and outputs mean: which input is a mask, and which output has classes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx

from sweep.check.structure import selection_of, varying, without_functions
from sweep.graph import walk
from sweep.models.axes import axes_of, needed_inputs
from sweep.models.uses import Uses

_SAME_VALUES = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Resize", "Upsample")
_REARRANGING = (
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Gather",
    "Slice",
    "Split",
    "ReduceMean",
)
_LINEAR = ("Gemm", "MatMul", "MatMulNBits", "FusedMatMul", "QGemm", "DynamicQuantizeMatMul")
_CONVOLUTIONS = ("Conv", "ConvTranspose", "QLinearConv")
_BOX_SIZE = 4
_COLOURS = 3
_Producers = Mapping[str, onnx.NodeProto]


@dataclass(frozen=True)
class Meanings:
    """Without a graph, nothing is known and the values decide."""

    tables: frozenset[str] = frozenset()
    """The inputs that index a table, as token types do. They are no masks."""
    heads: Mapping[str, onnx.NodeProto] = field(default_factory=dict)
    """The node that makes each output's values."""
    embeddings: frozenset[str] = frozenset()
    """The outputs that a normalization or a pooler makes."""
    without_tokens: frozenset[str] = frozenset()
    """The outputs whose sizes are fixed although the inputs' lengths are not."""
    listed: frozenset[str] = frozenset()
    """The outputs whose rows are picked by score, as detections are."""

    def is_listed(self, output: str) -> bool:
        return output in self.listed or output.partition("[")[0] in self.listed

    def class_axes(self, outputs: Mapping[str, np.ndarray], *, insist: bool) -> dict[str, int]:
        """For each output whose largest value is an answer, the axis of its classes.

        A softmax or a last layer with weights shows them. Without one, a plain vector or table is
        taken for classes; and with `insist`, for a user who set a top-1 limit, any output is.
        """
        shapes = {n: a.shape for n, a in outputs.items() if max(a.shape, default=0) > 1}
        plain = {
            n: s for n, s in shapes.items() if not self.is_listed(n) and n not in self.embeddings
        }
        by_head = {n: _head_axis(self.heads[n], s) for n, s in plain.items() if n in self.heads}
        by_shape = {name: _plain_axis(shape) for name, shape in plain.items()}
        by_force = {name: _likely_axis(shape) for name, shape in shapes.items() if insist}
        for axes in (by_head, by_shape, by_force):
            if found := {n: a for n, a in axes.items() if a is not None and shapes[n][a] > 1}:
                return found
        return {}

    def real_tokens(self, feed: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """True where a sample's attention mask lets a token in. None without any padding."""
        for name, array in feed.items():
            others = (other.shape[:2] for key, other in feed.items() if key != name)
            if name not in self.tables and _is_padding_mask(array) and array.shape in others:
                return np.asarray(array != 0)
        return None


def _head_axis(head: onnx.NodeProto, shape: tuple[int, ...]) -> int | None:
    if head.op_type in _CONVOLUTIONS and len(shape) > 2:
        return None if shape[1] == _COLOURS and max(shape[2:]) > 1 else 1
    if not (head.op_type.endswith("Softmax") or head.op_type in (*_LINEAR, *_CONVOLUTIONS)):
        return None
    if (axis := _plain_axis(shape)) is not None:
        return axis
    if head.op_type.endswith("Softmax"):
        return int(walk.attribute(head, "axis", -1)) % len(shape)
    return 2 if len(shape) == 3 and shape[2] != _BOX_SIZE else None


def _plain_axis(shape: tuple[int, ...]) -> int | None:
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    if len(shape) <= 2:
        return len(shape) - 1
    return long_axes[0] if len(long_axes) == 1 and long_axes[0] else None


def _likely_axis(shape: tuple[int, ...]) -> int:
    """The last, but for a map with its channels first."""
    is_map = (
        len(shape) > 3 and shape[1] != shape[2] and (shape[-1] == shape[-2] or shape[1] < shape[-1])
    )
    return 1 if is_map else len(shape) - 1


def _is_padding_mask(array: np.ndarray) -> bool:
    """Rows of ones, with zeros on one side."""
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
        return False
    steps = np.count_nonzero(array[:, 1:] != array[:, :-1], axis=1)
    return bool(steps.any() and steps.max() == 1)


def meanings_of(model: onnx.ModelProto) -> Meanings:
    model = without_functions(model)
    uses, inputs = Uses(model), needed_inputs(model)
    producers = {name: node for node in model.graph.node for name in node.output}
    computed = varying(model)
    heads = {value.name: _head(value.name, producers, computed) for value in model.graph.output}
    has_open_length = any(axis.is_open for value in inputs for axis in (axes_of(value) or ())[1:])
    return Meanings(
        tables=frozenset(value.name for value in inputs if uses.of(value.name).indexes),
        listed=frozenset(selection_of(model, heads).outputs),
        heads={name: node for name, node in heads.items() if node},
        embeddings=frozenset(n for n, node in heads.items() if _embeds(node, producers, computed)),
        without_tokens=frozenset(
            value.name
            for value in model.graph.output
            if has_open_length and (axes := axes_of(value)) and not any(a.is_open for a in axes[1:])
        ),
    )


def _head(name: str, producers: _Producers, computed: Collection[str]) -> onnx.NodeProto | None:
    """The last node that does more to a value than move it or add a bias."""
    node = producers.get(name)
    while node is not None:
        terms = [term for term in node.input if term in computed]
        if node.op_type in (*_SAME_VALUES, *_REARRANGING):
            node = producers.get(node.input[0])
        elif node.op_type == "Add" and len(terms) == 1:
            node = producers.get(terms[0])
        else:
            break
    return node


def _embeds(node: onnx.NodeProto | None, producers: _Producers, computed: Collection[str]) -> bool:
    """Normalized, as one node or written out; mixed by attention; or from a pooler's Tanh."""
    if node is None:
        return False
    if node.op_type == "Mul":
        factors = (producers.get(name) for name in node.input)
        return any(f and f.op_type == "Div" and f.input[1] in computed for f in factors)
    if node.op_type in ("Div", "MatMul"):
        return node.input[1] in computed
    return node.op_type == "Tanh" or node.op_type.endswith(
        ("LayerNormalization", "LpNormalization")
    )
