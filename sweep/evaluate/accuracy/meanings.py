"""What a graph says of each output: what its values are, and whether some are masked."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

import onnx

from sweep.evaluate.accuracy.masks import MOVES, PICKS, AddedMasks
from sweep.evaluate.structure import from_values, selection_of
from sweep.graph import walk
from sweep.graph.layout import size_of
from sweep.graph.shapes import infer
from sweep.graph.walk import without_functions

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "ReduceMean", "GlobalAveragePool", "Clip")
_LINEAR = ("Gemm", "MatMul", "MatMulNBits", "FusedMatMul", "QGemm", "DynamicQuantizeMatMul")
_CONVOLUTIONS = ("Conv", "ConvTranspose", "QLinearConv")
_LAYERS = (*_LINEAR, *_CONVOLUTIONS)
_WITH_STATE = ("Attention", "LSTM", "GRU", "RNN")


class Kind(Enum):
    UNKNOWN = auto()
    LOGITS = auto()
    SOFTMAX = auto()
    SIGMOID = auto()
    LABELS = auto()
    EMBEDDING = auto()
    LIKELY_EMBEDDING = auto()
    STATE = auto()


@dataclass(frozen=True)
class Meaning:
    """Only `masked_below` and `padding` take values out of a comparison."""

    kind: Kind = Kind.UNKNOWN
    axis: int = -1
    """Of the classes. A Reshape may have moved it, which their count then shows."""
    classes: int | None = None
    is_listed: bool = False
    """Its rows are picked by score, as detections are."""
    masked_below: float | None = None
    padding: tuple[str, int] | None = None
    """An input that masks tokens, and the axis of the output that lies under it."""


def meanings_of(model: onnx.ModelProto, folder: Path) -> dict[str, Meaning]:
    """`folder` has the weights of a light model."""
    graph = _Graph(model := without_functions(model), folder)
    outputs = [value.name for value in model.graph.output]
    listed = selection_of(model, outputs).outputs
    return {name: replace(graph.meaning(name), is_listed=name in listed) for name in outputs}


class _Graph:
    def __init__(self, model: onnx.ModelProto, folder: Path) -> None:
        self.scope, self.computed = infer(model), from_values(model)
        self.masks = AddedMasks(self.scope, folder)
        layers = [n for n in self.scope.nodes if n.op_type in _LAYERS]
        mixers = [n for n in self.scope.nodes if n.op_type.endswith(_WITH_STATE)]
        mixers += [n for n in layers if n.op_type == "MatMul" and n.input[1] in self.computed]
        self.features = {name for node in layers for name in self._trail(node.input[0])}
        self.states = {name for node in mixers for i in node.input[1:] for name in self._trail(i)}

    def _trail(self, name: str) -> list[str]:
        """The value, and those before it up to one that is more than moved, scaled or masked."""
        trail = [name]
        while node := self.scope.producers.get(trail[-1]):
            terms = node.input[1:] if node.op_type == "Where" else node.input
            terms = [term for term in terms if term in self.computed and not self.masks.term(term)]
            if node.op_type in MOVES:
                trail.append(node.input[0])
            elif node.op_type in (*_ARITHMETIC, "Where") and len(terms) == 1:
                trail += terms
            else:
                break
        return trail

    def meaning(self, name: str) -> Meaning:
        *steps, source = trail = self._trail(name)
        if (head := self.scope.producers.get(source)) is None:
            return Meaning(masked_below=self.masks.below(steps))
        axis = 1 if head.op_type in _CONVOLUTIONS else -1
        if head.op_type in ("Softmax", "LogSoftmax"):
            axis = walk.attribute(head, "axis", -1)
        classes = size_of(self.scope[source].shape, axis)
        for step in reversed(steps):
            node, shape = self.scope.producers[step], self.scope[step].shape
            if node.op_type == "Transpose":
                order = list(walk.attribute(node, "perm", range(len(shape or "ab"))[::-1]))
                axis = order.index(axis % len(order))
            elif node.op_type in PICKS and shape and classes and classes not in shape:
                is_cut = len(shape) == len(self.scope[node.input[0]].shape or ())
                classes = size_of(shape, axis) if is_cut else 1
        trail_of_logits = self._trail(head.input[0]) if head.op_type == "LogSoftmax" else []
        below = self.masks.below([*steps, *trail_of_logits])
        return Meaning(self._kind(head, trail), axis, classes, masked_below=below)

    def _kind(self, head: onnx.NodeProto, trail: list[str]) -> Kind:
        op, steps = head.op_type, {self.scope.producers[name].op_type for name in trail}
        if op in ("ArgMax", "ArgMin"):
            return Kind.LABELS
        if op == "Softmax" or op.endswith("Sigmoid"):
            is_scaled = not steps.isdisjoint(("Add", "Sub", "Mul", "Div"))
            return Kind.UNKNOWN if is_scaled else Kind.SOFTMAX if op == "Softmax" else Kind.SIGMOID
        if op.endswith(("LayerNormalization", "RMSNormalization", "LpNormalization")):
            return Kind.EMBEDDING
        if op in ("Div", "Mul") and any(map(self._is_norm, head.input)):
            return Kind.EMBEDDING
        if op.endswith(_WITH_STATE) or not self.states.isdisjoint(trail):
            return Kind.STATE
        if op == "LogSoftmax" or (op in _LAYERS and head.input[1] not in self.computed):
            return Kind.LOGITS
        if not self.features.isdisjoint(trail):
            return Kind.EMBEDDING
        return Kind.LIKELY_EMBEDDING if op in ("Div", "MatMul", "Tanh") else Kind.UNKNOWN

    def _is_norm(self, name: str) -> bool:
        node = self.scope.producers.get(self._trail(name)[-1])
        return node is not None and node.op_type in ("Sqrt", "ReduceL2")
