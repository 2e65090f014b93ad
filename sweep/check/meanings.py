"""What a graph's inputs and outputs mean: which input is a mask, and which output has classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx

from sweep.check.structure import selection_of, without_functions
from sweep.graph import walk
from sweep.models.axes import axes_of, needed_inputs
from sweep.models.uses import Uses

_SAME_VALUES = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Resize", "Upsample")
_REARRANGING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice", "ReduceMean")
_LINEAR = ("Gemm", "MatMul", "MatMulNBits", "FusedMatMul", "QGemm", "DynamicQuantizeMatMul")
_CONVOLUTIONS = ("Conv", "ConvTranspose", "QLinearConv")
_BOX_SIZE = 4
_COLOURS = 3


@dataclass(frozen=True)
class Meanings:
    """Without a graph, nothing is known and the values decide."""

    tables: frozenset[str] = frozenset()
    """The inputs that index a table, as token types do. They are no masks."""
    heads: Mapping[str, onnx.NodeProto] = field(default_factory=dict)
    """The node that makes each output's values, where it is no embedding."""
    embeddings: frozenset[str] = frozenset()
    """The outputs that a normalization or a pooler makes."""
    without_tokens: frozenset[str] = frozenset()
    """The outputs whose sizes are fixed although the inputs' lengths are not."""
    listed: frozenset[str] = frozenset()
    """The outputs whose rows are picked by score, as detections are."""

    def is_listed(self, output: str) -> bool:
        return output in self.listed or output.partition("[")[0] in self.listed

    def class_axis(self, output: str, shape: tuple[int, ...]) -> int | None:
        """The axis along which the output's largest value is an answer, if there is one."""
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        if not long_axes or output in self.embeddings:
            return None
        kind = self.heads[output].op_type if output in self.heads else ""
        if len(long_axes) == 1 and (len(shape) <= 2 or kind not in _CONVOLUTIONS or shape[1] > 1):
            return None if long_axes == [0] and len(shape) > 1 else long_axes[0]
        if kind.endswith("Softmax"):
            axis = int(walk.attribute(self.heads[output], "axis", -1))
            return axis % len(shape) if axis % len(shape) in long_axes else None
        if kind in _CONVOLUTIONS and len(shape) > 2:
            return 1 if shape[1] not in (1, _COLOURS) else None
        if shape[-1] == 1 or (shape[-1] == _BOX_SIZE and kind not in _LINEAR):
            return None
        return len(shape) - 1 if len(shape) == 2 or (len(shape) == 3 and kind in _LINEAR) else None

    def real_tokens(self, feed: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """True where a sample's attention mask lets a token in. None without any padding."""
        for name, array in feed.items():
            others = (other.shape[:2] for key, other in feed.items() if key != name)
            if name not in self.tables and _is_padding_mask(array) and array.shape in others:
                return np.asarray(array != 0)
        return None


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
    heads = {value.name: _head(value.name, producers) for value in model.graph.output}
    has_open_length = any(axis.is_open for value in inputs for axis in (axes_of(value) or ())[1:])
    return Meanings(
        tables=frozenset(value.name for value in inputs if uses.of(value.name).indexes),
        listed=frozenset(selection_of(model, heads).outputs),
        heads={name: node for name, node in heads.items() if node},
        embeddings=frozenset(n for n, node in heads.items() if _embeds(node, producers)),
        without_tokens=frozenset(
            value.name
            for value in model.graph.output
            if has_open_length and (axes := axes_of(value)) and not any(a.is_open for a in axes[1:])
        ),
    )


def _head(name: str, producers: Mapping[str, onnx.NodeProto]) -> onnx.NodeProto | None:
    """The last node that does more to a value than move it or add a bias."""
    node = producers.get(name)
    while node is not None:
        computed = [n for n in node.input if n in producers and producers[n].op_type != "Constant"]
        if node.op_type in (*_SAME_VALUES, *_REARRANGING):
            node = producers.get(node.input[0])
        elif node.op_type == "Add" and len(computed) == 1:
            node = producers[computed[0]]
        else:
            break
    return node


def _embeds(node: onnx.NodeProto | None, producers: Mapping[str, onnx.NodeProto]) -> bool:
    """Normalized, as one node or written out, or squashed by a pooler's Tanh."""
    if node is None:
        return False
    if node.op_type == "Mul":
        factors = (producers.get(name) for name in node.input)
        return any(factor and factor.op_type == "Div" for factor in factors)
    if node.op_type == "Div":
        return node.input[1] in producers and producers[node.input[1]].op_type != "Constant"
    return node.op_type == "Tanh" or node.op_type.endswith(
        ("LayerNormalization", "LpNormalization")
    )
